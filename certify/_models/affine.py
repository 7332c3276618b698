"""How a model's inputs follow the attacker's moves, and the move that lowers a linear score the most."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from certify._core.arrays import Floats, Indices

from .problem import Problem

EPS = float(np.finfo(np.float64).eps)
STEPS_OF_SCALERS = 64
"""The roundings allowed for on the way to one input. A scaler makes at most four."""


@dataclass(frozen=True, eq=False)
class FreeColumn:
    column: int
    states: Floats
    """Each category, or the two ends of a number; and then NaN if the cell may be blank."""
    inputs: Indices
    """The inputs that it changes. No other column does."""
    values: Floats
    """Those inputs in each state."""
    slopes: Floats
    endless: tuple[int, ...]
    """The directions, -1 and 1, in which a number has no end. Its state there is a stand-in."""


class Affine:
    """Each input is a line in one of the user's numbers, or depends on one category or blank, or is fixed."""

    def __init__(
        self,
        problem: Problem,
        inputs_of: Callable[[Floats], Floats],
        source: Indices,
        slope: Floats,
        shifts: Floats,
    ) -> None:
        self.inputs_of, moves = inputs_of, problem.moves
        moving = np.flatnonzero((source >= 0) & moves.budgeted[source] & (slope != 0))
        self.slopes = csr_array((slope[moving], (moving, source[moving])), (len(source), moves.n_columns))
        """Of each input in each column that has a budget."""
        self.free = [self._free(problem, int(column), source, slope) for column in np.flatnonzero(moves.free)]
        self.shifts = 2 * shifts
        """No value on the way through the scalers is larger than the input by more than this."""

    @classmethod
    def of(cls, problem: Problem) -> "Affine":
        features = problem.features
        return cls(problem, features.transform, features.source, features.slope, features.shifts)

    def inputs_at(self, rows: Floats, points: Floats) -> tuple[Floats, Floats]:
        """The inputs at points in the rows' boxes, as the proofs take them, and the sizes of their terms."""
        given, steps = self.inputs_of(rows), np.nan_to_num(points - rows)
        inputs, sizes = given + steps @ self.slopes.T, np.abs(given) + np.abs(steps) @ abs(self.slopes).T
        for free in self.free:
            cells = points[:, free.column]
            # A category is one of the states. A number is reached from the first, and a blank is the last.
            matches = cells[:, None] == free.states
            state = np.where(np.isnan(cells), len(free.states) - 1, matches.argmax(axis=1))
            beyond = np.nan_to_num(cells - free.states[state])[:, None] * free.slopes
            inputs[:, free.inputs] = free.values[state] + beyond
            sizes[:, free.inputs] = np.abs(free.values[state]) + np.abs(beyond)
        return inputs, sizes + self.shifts

    def _free(self, problem: Problem, column: int, source: Indices, slope: Floats) -> FreeColumn:
        moves, cells, endless = problem.moves, problem.rows[:, column], ()
        states = np.arange(moves.n_categories[column], dtype=np.float64)
        if not len(states):
            ends = np.array([moves.low[column], moves.high[column]])
            seen = np.append(cells[~np.isnan(cells)], np.clip(0, *ends))
            states = np.where(np.isinf(ends), [seen.min(), seen.max()], ends)
            endless = tuple(np.sign(ends[np.isinf(ends)]).astype(int).tolist())
        if moves.may_blank[column] or np.isnan(cells).any():
            states = np.append(states, np.nan)
        probes = np.repeat(problem.rows[:1], len(states), axis=0)
        probes[:, column] = states
        values = self.inputs_of(probes)
        inputs = np.flatnonzero((source == column) | (values != values[0]).any(axis=0))
        return FreeColumn(column, states, inputs, values[:, inputs], slope[inputs], endless)


def coarsest_type(dtype: np.dtype[Any], problem: Problem) -> np.dtype[Any]:
    """In which a model with parameters of this type may compute. A tensor rounds what is put into it."""
    fed = problem.features.feed(problem.rows[:1])
    types = [dtype, np.dtype(np.float64), *([np.asarray(fed).dtype] if hasattr(fed, "detach") else [])]
    types += [problem.features.short_type] if problem.features.short_type is not None else []
    return min((each for each in types if each.kind == "f"), key=lambda each: each.itemsize)
