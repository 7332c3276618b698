"""A model's inputs as affine functions of the attacker's moves, for linear models and nearest neighbours."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Parts

from .problem import Problem

EPS = float(np.finfo(np.float64).eps)
STEPS_OF_SCALERS = 64
"""The roundings allowed for on the way to one input. A scaler makes at most four."""


class FreeOptions(NamedTuple):
    """The values of a free column among which is the worst for any linear score, the row's own aside.

    A number has its two ends first. Where one is open, a finite value stands in for it.
    """

    cells: Floats
    is_possible: Mask
    """With `cells`, it has a line for each part and an entry for each option."""
    values: Floats
    sizes: Floats
    """The column's inputs at each option, and the sizes of their terms. One line may serve all parts."""


@dataclass(frozen=True, eq=False)
class FreeColumn:
    """The states that a free column can take, and what each does to the model's inputs."""

    column: int
    states: Floats
    """The code of each category, or the two ends of a number, followed by NaN if the cell may be blank."""
    inputs: Indices
    """The inputs that it changes. No other column does."""
    values: Floats
    """The values of those inputs in each state."""
    slopes: Floats
    open_ends: tuple[int, ...]
    """The directions, -1 and 1, in which a number has no end. Its state there is a stand-in."""
    chosen: Indices
    """The states that the attacker may set: all, or the column's choices."""

    def options_in(self, parts: Parts, inputs: Floats) -> FreeOptions:
        """List what the column can become in each part. `inputs` are those of the parts' rows."""
        own, lower, upper, may_blank = (
            cells[:, [self.column]] for cells in (parts.rows, parts.lower, parts.upper, parts.may_blank)
        )
        if parts.moves.n_categories[self.column]:
            states, values = self.states[self.chosen], self.values[None, self.chosen]
            is_possible = ((states >= lower) & (states <= upper)) | (np.isnan(states) & may_blank)
            return FreeOptions(
                np.broadcast_to(states, is_possible.shape), is_possible, values, np.abs(values)
            )
        start = np.where(np.isnan(own), self.states[0], own)
        at_start = np.where(np.isnan(own), self.values[0], inputs[:, self.inputs])[:, None]
        ends = np.hstack([lower, upper])
        cells = np.where(np.isinf(ends), np.clip(start, lower, upper), ends)
        beyond = np.nan_to_num(cells - start)[:, :, None] * self.slopes
        if_blank = np.where(may_blank[:, None], self.values[-1], at_start)
        return FreeOptions(
            np.hstack([cells, np.full_like(own, np.nan)]),
            np.hstack([~np.isnan(ends), may_blank]),
            np.hstack([at_start + beyond, if_blank]),
            np.hstack([np.abs(at_start) + np.abs(beyond), np.abs(if_blank)]),
        )


class AffineInputs:
    """Each input is affine in one of the user's numbers, depends on one category or blank, or is fixed."""

    def __init__(
        self,
        problem: Problem,
        inputs_of: Callable[[Floats], Floats],
        source: Indices,
        slope: Floats,
        shifts: Floats,
    ) -> None:
        problem.features.require_straight("this kind of model")
        self.inputs_of, moves = inputs_of, problem.moves
        moving = np.flatnonzero((source >= 0) & moves.budgeted[source] & (slope != 0))
        self.slopes = csr_array((slope[moving], (moving, source[moving])), (len(source), moves.n_columns))
        """The slope of each input in each column that has a budget."""
        self.free = [self._free(problem, int(column), source, slope) for column in np.flatnonzero(moves.free)]
        self.shifts = 2 * shifts
        """No value on the way through the scalers is larger than the input by more than this."""

    @classmethod
    def of(cls, problem: Problem) -> "AffineInputs":
        features = problem.features
        return cls(problem, features.transform, features.source, features.slope, features.shifts)

    def inputs_at(self, rows: Floats, points: Floats, given: Floats | None = None) -> tuple[Floats, Floats]:
        """Compute the inputs at points in the rows' boxes as the proofs do, and the sizes of their terms.

        A caller who has the inputs of the rows may pass them.
        """
        given, steps = self.inputs_of(rows) if given is None else given, np.nan_to_num(points - rows)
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
        moves, cells, open_ends = problem.moves, problem.rows[:, column], ()
        states = np.arange(moves.n_categories[column], dtype=np.float64)
        if not len(states):
            ends = np.array([moves.low[column], moves.high[column]])
            seen = np.append(cells[~np.isnan(cells)], np.clip(0, *ends))
            states = np.where(np.isinf(ends), [seen.min(), seen.max()], ends)
            open_ends = tuple(np.sign(ends[np.isinf(ends)]).astype(int).tolist())
        if moves.may_blank[column] or np.isnan(cells).any():
            states = np.append(states, np.nan)
        probes = np.repeat(problem.rows[:1], len(states), axis=0)
        probes[:, column] = states
        values = self.inputs_of(probes)
        inputs = np.flatnonzero((source == column) | (values != values[0]).any(axis=0))
        chosen = np.flatnonzero(
            np.isin(states, moves.choices.get(column, states)) | np.isnan(states) & moves.may_blank[column]
        )
        return FreeColumn(column, states, inputs, values[:, inputs], slope[inputs], open_ends, chosen)


def coarsest_type(dtype: np.dtype[Any], problem: Problem) -> np.dtype[Any]:
    """Find the least precise type in which a model with such parameters may compute.

    A tensor rounds what is put into it, so the type of the input counts too.
    """
    fed = problem.features.feed(problem.rows[:1])
    types = [dtype, np.dtype(np.float64), *([np.asarray(fed).dtype] if hasattr(fed, "detach") else [])]
    types += [problem.features.short_type] if problem.features.short_type is not None else []
    return min((each for each in types if each.kind == "f"), key=lambda each: each.itemsize)
