"""Testing a proof against the model itself, in the same way for every kind of model.

A proof is about our reading of the model. So the reading's raw scores and labels are compared with the
model's own, on inputs near the rows, and the model is asked about the most dangerous points of each row that
is to be called safe. These tests can find that a reading is wrong, and never show that it is right.
"""

from dataclasses import replace

import numpy as np

from certify._core.arrays import Codes, Floats, Indices
from certify._threat import ExtremePoints

from .expressions import ROUNDING, Expression, Span, enclosed, scores_in, winners
from .problem import Problem, ScoreComparison, Search, Unsupported, Wrapped

POINTS_A_ROW = 5
"""`dangerous_points` gives at most so many for one row."""
COMPARED_POINTS = 256

_COMPARED_ROWS = 64
_COMPARED_CELLS = 2**21
_PATTERNS = 61
_SMALLEST = 1e-30
"""Below this size a scaler or a cast to float32 may turn a number into 0, and LightGBM takes it for 0 in
some containers."""


def through_wrappers(
    wrapped: Wrapped, known: dict[Expression, Span], points: Floats, members: ScoreComparison
) -> ScoreComparison:
    """Add the wrappers' own values to a comparison of their members, and take the wrappers' labels."""
    parts = [] if members.own is None else [(members.read, members.own, members.tolerance)]
    spans = enclosed([*wrapped.scores, *(each for _, read in wrapped.answers for each in read)], known)
    for own, expressions in wrapped.answers:
        low, high = np.transpose([spans[each] for each in expressions], (1, 2, 0))
        given = np.asarray(own(points), np.float64).reshape(len(points), -1)
        if given.shape != low.shape:
            raise Unsupported("the model does not give one score for each class")
        parts.append((given.clip(low, high), given, ROUNDING * np.abs(given)))
    places = winners([spans[score] for score in wrapped.scores])
    labels = np.where(places < 0, -1, wrapped.classes[places])
    if not parts:
        return replace(members, labels=labels)
    read, own_values, tolerance = map(
        np.hstack, zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    )
    return ScoreComparison(read=read, own=own_values, tolerance=tolerance, labels=labels)


class CrossCheck:
    """Raises `Unsupported` wherever the model as it was read differs from the model itself."""

    def __init__(self, problem: Problem, search: Search) -> None:
        self._problem, self._search, self._rng = problem, search, problem.rng.spawn(1)[0]
        # A row's corners depend on its number alone, and not on the batch that it is checked in.
        self._draws = self._rng.random((_PATTERNS, problem.rows.shape[1]))
        self._extremes = ExtremePoints(problem.rows, problem.moves)

    def compare_near_rows(self) -> None:
        """Compare the two on some rows, and on points in their boxes."""
        problem, (n_rows, width) = self._problem, self._problem.rows.shape
        count = int(np.clip(_COMPARED_CELLS // width, 8, COMPARED_POINTS))
        # The rows go alone, so that they keep the types that the user gave them.
        some = self._rng.permutation(n_rows)[: min(count, _COMPARED_ROWS)]
        self._compare(some, problem.rows[some], problem.predict(problem.rows)[some])
        self.compare(*self._points_to_compare(count))

    def compare(self, indices: Indices, points: Floats) -> None:
        """Compare the two at these points, each of which lies in the box of its row."""
        kept = ~((np.abs(points) < _SMALLEST) & (points != 0)).any(axis=1)
        if kept.any():
            self._compare(indices[kept], points[kept], self._problem.predict(points[kept]))

    def dangerous_points(self, indices: Indices, tightest: Floats) -> tuple[Indices, Floats]:
        """List the allowed points at which these rows' proofs would most likely fail, each with its row."""
        rows, moves = self._problem.rows[indices], self._problem.moves
        owners, points = self._extremes.around(rows, tightest, self._draws[indices % _PATTERNS])
        if moves.has_rules and not (allowed := moves.allows(rows[owners], points)).all():
            points[~allowed] = moves.pulled_in(rows[owners[~allowed]], points[~allowed])
        return indices[owners], points

    def _compare(self, indices: Indices, points: Floats, labels: Codes) -> None:
        if (compare := getattr(self._search, "compare", None)) is None:
            raise Unsupported("the model, as it was read, cannot be compared with the model itself")
        problem = self._problem

        def differences(places: Indices) -> Floats:
            found = compare(problem.rows[indices[places]], points[places])
            if problem.wrapped is not None and found.leads is not None:
                (lead,) = scores_in(problem.wrapped.scores)
                found = through_wrappers(problem.wrapped, {lead: found.leads}, points[places], found)
            is_other = (found.labels >= 0) & (found.labels != labels[places])
            if found.own is None:
                return np.column_stack([np.zeros(len(places)), is_other])
            if found.own.shape != found.read.shape:
                raise Unsupported("the model does not give one score for each class")
            gaps = np.nan_to_num(np.abs(found.read - found.own), nan=np.inf)
            return np.column_stack([np.where(gaps > found.tolerance, gaps, 0).max(axis=1), is_other])

        gap, is_other = problem.timer.call(differences, np.arange(len(points))).max(axis=0)
        if gap:
            raise Unsupported(
                f"near the rows, the model's own scores differ by up to {gap:.2g} from those of the model as "
                "it was read"
            )
        if is_other:
            raise Unsupported(
                "near the rows, the model's own labels differ from those of the model as it was read"
            )

    def _points_to_compare(self, count: int) -> tuple[Indices, Floats]:
        """Draw corners of the rows' boxes, and mixtures of those with the rows, zeros and thresholds."""
        problem, rng = self._problem, self._rng
        indices = rng.permutation(np.resize(rng.permutation(len(problem.rows)), count))
        draws = rng.random((count, problem.rows.shape[1]))
        # The first go beyond all the rows in one column, where the model has met least.
        columns = rng.permutation(np.flatnonzero(problem.moves.budgeted))[: count // 8]
        for at, column in enumerate(columns):
            order = np.nan_to_num(problem.rows[:, column] - np.fmin.reduce(problem.rows[:, column]), nan=-1)
            indices[2 * at : 2 * at + 2] = (order == 0).argmax(), order.argmax()
            draws[2 * at : 2 * at + 2, column] = 0, 1
        rows = problem.rows[indices]
        lower, upper = self._extremes.box(rows)
        corners, marks = self._extremes.corners(draws, lower, upper), np.clip(0, lower, upper)
        thresholds = list(getattr(self._search, "thresholds", {}).items())
        for at in rng.permutation(len(thresholds))[:COMPARED_POINTS]:
            column, edges = thresholds[at]
            start, stop = np.searchsorted(edges, [lower[:, column], upper[:, column]])
            crossing = np.flatnonzero((start < stop) & (rng.random(count) < 0.8))
            chosen = edges[rng.integers(start[crossing], stop[crossing])]
            chosen = np.where(rng.random(len(chosen)) < 0.5, chosen, np.nextafter(chosen, np.inf))
            around_zero = rng.integers(-1, 2, len(chosen)) * _SMALLEST
            marks[crossing, column] = np.where(np.abs(chosen) < _SMALLEST, around_zero, chosen)
        marks = np.where(problem.moves.n_categories > 0, corners, np.clip(marks, lower, upper))
        marks = np.where(problem.moves.whole, np.ceil(marks), marks)
        mixed = np.where(
            rng.random(rows.shape) < 0.6, marks, np.where(rng.random(rows.shape) < 0.5, corners, rows)
        )
        return indices, np.where(np.arange(count)[:, None] < 3 * count // 8, corners, mixed)
