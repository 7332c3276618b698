"""Proofs that hold both for rows in float64 and for rows in the type that the user has them in.

The model is asked in float64. In a shorter type of floats a scaler rounds otherwise, and LightGBM rounds
integers to float32. Either can take a value across a threshold, so the search gets that much more room.
"""

import numpy as np

from certify._core.arrays import Floats, Indices
from certify_kernels.trees import Queries

from ..affine import STEPS_OF_SCALERS
from ..moves import ORDERS
from ..problem import Problem, Unsupported
from .ensemble import EXACT_IN_FLOAT32

_LARGEST = float(np.finfo(np.float64).max)


class WholeForm:
    obstacle = (
        "LightGBM rounds large integers to float32, and a safe row must be so both as integers and as "
        "floats; give X as floats if the model gets those"
    )

    def __init__(self, problem: Problem, lines: list[Floats]) -> None:
        features = problem.features
        if any(features.slope[feature] for feature in features.curves):
            raise Unsupported("LightGBM rounds large integers to float32 after they are weighted")
        sizes = [np.abs(line) for line in lines]
        self.variables = np.flatnonzero(
            [((size >= EXACT_IN_FLOAT32) & (size < 2.0**64)).any() for size in sizes]
        )
        """Those with a threshold that an integer can cross as it is cast."""

    def widen(self, queries: Queries) -> None:
        at, lower, upper = self.variables, queries.lower, queries.upper
        with np.errstate(over="ignore"):
            whole = np.array([np.ceil(lower[:, at]), np.floor(upper[:, at])], np.float32)
        least, most = np.clip(whole, -_LARGEST, _LARGEST, dtype=np.float64)
        lower[:, at], upper[:, at] = np.minimum(lower[:, at], least), np.maximum(upper[:, at], most)
        queries.prices[at] = 0


class ShortForm:
    def __init__(self, problem: Problem, columns: Indices) -> None:
        features, moves = problem.features, problem.moves
        self.obstacle = (
            f"a scaler rounds {features.short_type} rows otherwise than float64 ones, and a safe row must "
            "be so as both; give X as float64 if the model gets that"
        )
        # Each rounding on the way to a feature is as if the column had moved by a share of these sizes.
        scaled = [feature for feature in features.curves if features.slope[feature]]
        shifts, is_scaled = np.zeros(len(moves.budgets)), np.isin(columns, features.source[scaled])
        np.maximum.at(
            shifts, features.source[scaled], features.shifts[scaled] / np.abs(features.slope[scaled])
        )
        ends = np.abs(moves.box(np.array([np.fmin.reduce(problem.rows), np.fmax.reduce(problem.rows)])))
        sizes = np.where(np.isfinite(ends), ends, 0).max(axis=(0, 1)) + shifts
        self._room = (
            STEPS_OF_SCALERS * float(np.finfo(features.short_type).eps) / 2 * sizes[columns] * is_scaled
        )
        self._order = ORDERS[moves.norm]

    def widen(self, queries: Queries, short_values: Floats) -> None:
        """`short_values` are those of the variables that do not move."""
        n_columns, lower, upper = len(self._room), queries.lower, queries.upper
        lower[:, :n_columns] -= self._room
        upper[:, :n_columns] += self._room
        lower[:, n_columns:] = np.minimum(lower[:, n_columns:], short_values)
        upper[:, n_columns:] = np.maximum(upper[:, n_columns:], short_values)
        queries.prices[:] /= 1 + np.linalg.norm(
            np.append(self._room * queries.prices[:n_columns], 0), self._order
        )
