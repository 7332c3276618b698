"""Testing a proof against the model itself, in the same way for every kind of model.

A proof is about our reading of the model. So the reading's raw scores and labels are compared with the
model's own, on inputs near the rows, and the model is asked about the most dangerous points of each row that
is to be called safe. These tests can find that a reading is wrong, and never show that it is right.
"""

import numpy as np

from certify._core.arrays import Floats, Indices, Mask

from .moves import ORDERS
from .problem import Codes, Problem, Search, Unsupported

POINTS_A_ROW = 5
"""The most dangerous points that one row has."""
COMPARED_POINTS = 256

_COMPARED_ROWS = 64
_COMPARED_CELLS = 2**21
_PATTERNS = 61
_SHARE_OF_BLANKS = 0.2
_SMALLEST, _LARGEST = 1e-30, 1e30
"""Beyond these sizes a scaler or a cast to float32 may turn a number into 0 or infinity, and LightGBM
takes it for 0 in some containers."""


class CrossCheck:
    def __init__(self, problem: Problem, search: Search) -> None:
        self._problem, self._search, self._rng = problem, search, problem.rng.spawn(1)[0]
        self.has_compared = False
        # A row's corners depend on its number alone, and not on the batch that it is checked in.
        self._draws = self._rng.random((_PATTERNS, problem.rows.shape[1]))
        low, high = np.nan_to_num([np.fmin.reduce(problem.rows), np.fmax.reduce(problem.rows)])
        self._far = 2 * low - high - 1, 2 * high - low + 1

    def compare_near_rows(self) -> None:
        """Raises `Unsupported` where the reading and the model differ. The work is done once."""
        if self.has_compared:
            return
        problem, (n_rows, width) = self._problem, self._problem.rows.shape
        count = int(np.clip(_COMPARED_CELLS // width, 8, COMPARED_POINTS))
        # The rows go alone, so that they keep the types that the user gave them.
        some = self._rng.permutation(n_rows)[: min(count, _COMPARED_ROWS)]
        self._compare(some, problem.rows[some], problem.predict(problem.rows)[some])
        self.compare(*self._points_to_compare(count))
        self.has_compared = True

    def compare(self, indices: Indices, points: Floats) -> None:
        """At points in the boxes of these rows."""
        kept = ~((np.abs(points) < _SMALLEST) & (points != 0)).any(axis=1)
        if kept.any():
            self._compare(indices[kept], points[kept], self._problem.predict(points[kept]))

    def dangerous_points(self, indices: Indices, tightest: Floats) -> tuple[Indices, Floats]:
        """Allowed points of these rows, each with the row that it belongs to."""
        moves, rows = self._problem.moves, self._problem.rows[indices]
        draws, box = self._draws[indices % _PATTERNS], self._box(rows)
        tightest = moves.pulled_in(rows, np.clip(tightest, -_LARGEST, _LARGEST))
        first, second = self._corners(draws, *box), self._corners(1 - draws, *box)
        has_zero = (box[0] <= 0) & (box[1] >= 0) & (moves.n_categories == 0)
        if moves.norm == "linf":
            points = [tightest, first, second, np.where(has_zero, 0, rows), np.where(has_zero, 0, tightest)]
            is_new = [(tightest != rows), True, True, has_zero & (rows != 0), has_zero & (tightest != 0)]
        else:  # The second corner is one of the ball's own, on an axis.
            axis = np.where(moves.budgeted & ~np.isnan(rows), draws, -1).argmax(axis=1)
            second = np.where(moves.free | (np.arange(rows.shape[1]) == axis[:, None]), second, rows)
            first, zeros = moves.pulled_in(rows, first), self._affordable_zeros(rows, has_zero)
            points = [tightest, first, second, np.where(zeros, 0, rows)]
            is_new = [(tightest != rows), True, True, zeros & (rows != 0)]
        asked = [np.broadcast_to(cells, rows.shape).any(axis=1) for cells in is_new]
        owners = np.concatenate([indices[kept] for kept in asked])
        return owners, np.concatenate([each[kept] for each, kept in zip(points, asked, strict=True)])

    def _compare(self, indices: Indices, points: Floats, labels: Codes) -> None:
        if (compare := getattr(self._search, "compare", None)) is None:
            raise Unsupported("the model, as it was read, cannot be compared with the model itself")
        problem = self._problem

        def differences(places: Indices) -> Floats:
            found = compare(problem.rows[indices[places]], points[places])
            is_other = (found.labels >= 0) & (found.labels != labels[places])
            if found.own is None:
                return np.column_stack([np.zeros(len(places)), is_other])
            if found.own.shape != found.read.shape:
                raise Unsupported("the model does not give one score for each class")
            gaps = np.nan_to_num(np.abs(found.read - found.own), nan=np.inf)
            return np.column_stack([np.where(gaps > found.tolerance, gaps, 0).max(axis=1), is_other])

        gap, is_other = problem.pace.ask(differences, np.arange(len(points))).max(axis=0)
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
        """Corners of the rows' boxes; and mixtures of those with the rows, zeros and thresholds."""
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
        lower, upper = self._box(rows)
        corners, marks = self._corners(draws, lower, upper), np.clip(0, lower, upper)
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
        mixed = np.where(
            rng.random(rows.shape) < 0.6, marks, np.where(rng.random(rows.shape) < 0.5, corners, rows)
        )
        return indices, np.where(np.arange(count)[:, None] < 3 * count // 8, corners, mixed)

    def _box(self, rows: Floats) -> tuple[Floats, Floats]:
        """A free number without an end stops well beyond the rows."""
        lower, upper = self._problem.moves.box(rows)
        low, high = self._far
        return np.where(lower < -_LARGEST, np.fmin(low, rows), lower), np.where(
            upper > _LARGEST, np.fmax(high, rows), upper
        )

    def _corners(self, draws: Floats, lower: Floats, upper: Floats) -> Floats:
        """Each draw, from 0 to 1, picks an end, a category or a blank."""
        moves, corners = self._problem.moves, np.where(draws < 0.5, lower, upper)
        if moves.free.any():
            codes = np.minimum(np.floor(draws * moves.n_categories), upper)
            corners = np.where(moves.free & (moves.n_categories > 0), codes, corners)
            corners[moves.may_blank & (draws * 1024 % 1 < _SHARE_OF_BLANKS)] = np.nan
        return corners

    def _affordable_zeros(self, rows: Floats, has_zero: Mask) -> Mask:
        """As many cells as one move in the ball can set to 0."""
        moves = self._problem.moves
        if not (has_zero := has_zero & (rows != 0)).any() or moves.radius == 0:
            return np.asarray(has_zero)
        shares = np.where(has_zero & moves.budgeted, np.abs(rows), 0) / np.where(
            moves.budgeted, moves.budgets, 1
        )
        order = np.argsort(shares, axis=1)
        used = (np.take_along_axis(shares / moves.radius, order, 1) ** ORDERS[moves.norm]).cumsum(axis=1)
        fits = np.empty_like(has_zero)
        np.put_along_axis(fits, order, used <= 1, 1)
        return np.asarray(has_zero & fits)
