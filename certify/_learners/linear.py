"""A linear classifier that trains against a threat, and whose robust loss has a closed form."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack
from scipy.special import expit, softmax

from certify._core.arguments import NormLike, as_count, as_radius
from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._data import Sample, column_divisors, require_inside
from certify._models import class_scores
from certify._threat import Moves, Norm, Threat

from .base import RobustClassifier
from .protocol import RobustLoss

MOST_CLASSES = 500
"""The classes are limited because each step of training compares every two of them."""

_SMOOTHINGS = (1e-1, 1e-2, 1e-3, 1e-4)
"""The dual norms have corners, which stall L-BFGS. Each stage rounds them less than the one before."""
_MARGIN = 3.0
"""Added to each rival's score. It brings the loss nearer to a hinge, which outliers sway less."""


class RobustLinearClassifier(RobustClassifier):
    """A linear classifier for two or more classes, trained against every move within a ball.

    It minimises the cross-entropy after raising each rival class's score by the most that the ball allows,
    `radius` times the dual norm of the difference of the two classes' weights, and by a fixed margin. That is
    convex, and for two classes it is exactly the worst loss over the ball.

    Parameters
    ----------
    radius : float or Threat
        The attack's radius, in the units of X. With 0 this is ordinary training. Free columns get no weight.
    norm : {1, 2, "inf", "cosine"}
    alpha : float
        The strength of a ridge penalty on the weights of the standardised columns.
    max_iter : int
        The most iterations of L-BFGS. Stopping early can raise the robust loss, but never makes it false.

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_
        As in scikit-learn's linear classifiers: with two classes, `coef_` has one row. After the table's
        columns it has a weight for each category, and for each column's missing cells.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [4.0], [5.0]], ["low", "low", "high", "high"]
    >>> model = RobustLinearClassifier(radius=1.0).fit(X, y)
    >>> print(model.robust_loss([[0.0], [2.0]], ["low", "low"]))
    The model's robust loss within l-infinity radius 1 is 50.0%, 1 of 2 rows (proved).
    """

    _encoding: "_Encoding | None" = None

    def __init__(
        self,
        radius: float | Threat = 0.0,
        norm: NormLike = "inf",
        *,
        alpha: float = 1e-6,
        max_iter: int = 400,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.alpha = alpha
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on rows of any shape, or on a table."""
        alpha, max_iter = as_radius(self.alpha, "alpha"), as_count(self.max_iter, "max_iter")
        sample = self._training_sample(X, y)
        if len(self.classes_) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_):,} labels, and RobustLinearClassifier takes at most "
                f"{MOST_CLASSES}; is y an id or a quantity? The conflict bound takes any number"
            )
        require_inside(sample.table, sample.moves.bounds, "X")
        self._encoding = encoding = _Encoding.of(sample)
        moves, values = encoding.moves(sample), sample.table.values[:]
        weights, intercepts, self.n_iter_ = _minimize_surrogate(
            encoding.numbers(values),
            encoding.indicators(values),
            sample.labels.codes,
            moves.half_widths,
            moves.norm,
            alpha,
            max_iter,
        )
        self._set_scores(weights, intercepts)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return a score for each class or, with two classes, the second's lead over the first."""
        scores = self._scores(self._queries(X))
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Floats:
        """Return the softmax of the scores. The margin of robust training leaves it uncalibrated."""
        scores = self._scores(self._queries(X))
        if len(self.classes_) == 2:
            return np.column_stack([1 - expit(scores[:, 1]), expit(scores[:, 1])])
        return np.asarray(softmax(scores, axis=1))

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row the label with the highest score."""
        best = self._scores(self._queries(X)).argmax(axis=1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def robust_loss(self, X: Any, y: Any = None) -> RobustLoss:
        """Measure the share of the rows that some allowed move takes to another label.

        A row is robust if its lead over every rival class is strictly more than the attacker can take away.
        That is exact, except within rounding of a tie, under the cosine, and for whole steps outside
        l-infinity, where it is an upper bound.
        """
        sample, codes = self._labelled_queries(X, y)
        require_inside(sample.table, sample.moves.bounds, "X")
        encoding, rows = self._encoding or _Encoding.of(sample), sample.table.values
        weights, intercepts = self._class_scores()
        moves = encoding.moves(sample)
        slopes = weights[:, : moves.n_columns]
        moved = np.abs(slopes) @ moves.half_widths + np.abs(intercepts)
        # A sum of d products errs by less than d * eps times the sum of their sizes. The sizes cover any
        # point of the ball, so `predict` agrees there too. The factor 4 covers both sums and the norms.
        rounding = 4 * (2 * rows.shape[1] + 4) * np.finfo(np.float64).eps
        robust, broken = np.zeros(len(rows), bool), codes >= len(weights)
        for code in np.unique(codes[~broken]):
            members, rivals = np.flatnonzero(codes == code), np.arange(len(weights)) != code
            gaps = slopes[code] - slopes[rivals]
            for part in row_slices(np.broadcast_to(False, (len(members), rows.shape[1] + len(weights)))):
                values = rows[members[part]]
                inputs = encoding.inputs(values)
                scores, sizes = inputs @ weights.T + intercepts, abs(inputs) @ np.abs(weights).T + moved
                leads = scores[:, [code]] - scores[:, rivals]
                margins = rounding * (sizes[:, [code]] + sizes[:, rivals])
                least, most = _falls(values, gaps, leads, margins, moves)
                robust[members[part]] = (leads - most > margins).all(axis=1)
                broken[members[part]] = (leads - least < -margins).any(axis=1)
        return RobustLoss(~robust, sample.threat, bound="exact" if np.all(robust | broken) else "upper")

    def _set_scores(self, weights: Floats, intercepts: Floats) -> None:
        if len(weights) == 2:
            weights, intercepts = np.diff(weights, axis=0), np.diff(intercepts)
        self.coef_, self.intercept_ = weights, intercepts

    def _class_scores(self) -> tuple[Floats, Floats]:
        """Return weights and an intercept for each class. A model of one class has only one of each."""
        weights, intercepts = class_scores(self.coef_, self.intercept_)
        return weights[-len(self.classes_) :], intercepts[-len(self.classes_) :]

    def _scores(self, sample: Sample) -> Floats:
        weights, intercepts = self._class_scores()
        encoding, rows = self._encoding or _Encoding.of(sample), sample.table.values
        return np.concatenate(
            [encoding.inputs(rows[part]) @ weights.T + intercepts for part in row_slices(rows)]
        )


@dataclass(frozen=True, eq=False)
class _Encoding:
    """Turns a table into a linear model's inputs: the numbers, then indicators.

    There is an indicator for each category and for each column's missing cells, and no attack changes one.
    Each array has an entry for each of the table's columns.
    """

    spreads: Floats | None
    """What each column's budget is a share of, if the threat has a scale."""
    is_budgeted: Mask
    is_number: Mask
    """False for a category, and for a free column: the attacker could exploit any weight on that."""
    fills: Floats
    """The value that stands in for a missing number."""
    n_categories: Indices
    has_indicators: Mask
    by_direction: bool
    """Whether each row is scaled to length 1."""

    @classmethod
    def of(cls, sample: Sample) -> Self:
        table, moves = sample.table, sample.moves
        is_free, is_coded = moves.free, np.isin(table.kinds, ("category", "wide"))
        fills, by_direction = np.zeros(table.n_columns), moves.norm.by_direction
        if not by_direction and not table.is_numeric:
            values = table.values[:]
            fills = np.nansum(values, 0, np.float64) / np.maximum(1, np.sum(values == values, 0))
        counts = np.zeros(table.n_columns, np.int64)
        counts[is_coded] = [
            len(table.columns[place].categories) for place in np.flatnonzero(is_coded).tolist()
        ]
        has_indicators = ~is_free & (is_coded | table.has_missing)
        is_number = ~is_free & ~is_coded
        return cls(
            column_divisors(sample), moves.budgeted, is_number, fills, counts, has_indicators, by_direction
        )

    def moves(self, sample: Sample) -> Moves:
        """Return a sample's moves in the columns' own units. A scale is that of the training rows."""
        return sample.moves.scaled(self.spreads)

    def numbers(self, values: NDArray[Any]) -> NDArray[Any]:
        if not self.is_number.all() or np.isnan(values).any():
            values = np.where(self.is_number, np.where(np.isnan(values), self.fills, values), 0)
        if not self.by_direction:
            return values
        lengths = np.hypot.reduce(values * self.is_budgeted, axis=1, dtype=np.float64, initial=0)
        if not lengths.all():
            raise ValueError("a row of X is all zeros, so it has no direction for the cosine distance")
        return np.asarray(values / np.where(self.is_budgeted, lengths[:, None], 1))

    def indicators(self, values: NDArray[Any]) -> Any:
        """Return the indicators as a sparse matrix. A category that training never saw has none."""
        cells, counts = values[:, self.has_indicators], self.n_categories[self.has_indicators]
        starts, is_missing = np.cumsum(counts + 1) - counts - 1, np.isnan(cells)
        rows, places = np.nonzero(is_missing | ((cells < counts) & (counts > 0)))
        columns = starts[places] + np.where(is_missing, counts, cells)[rows, places].astype(np.int64)
        return csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(values), int(np.sum(counts + 1))))

    def inputs(self, values: NDArray[Any]) -> Any:
        numbers = np.asarray(self.numbers(values), np.float64)
        return (
            hstack([csr_array(numbers), self.indicators(values)], "csr")
            if self.has_indicators.any()
            else numbers
        )


def _falls(
    rows: NDArray[Any], gaps: Floats, leads: Floats, margins: Floats, moves: Moves
) -> tuple[Floats, Floats]:
    """Bracket how far the attacker can lower each row's lead over each rival, whose slopes are `gaps`.

    The dual norm gives the fall within the whole ball. Where a box, whole steps or a blank cut it, the
    worst step is found, but only for the leads on which the row's verdict depends.
    """
    most = np.tile(moves.norm.dual_lengths(np.abs(gaps) * moves.half_widths), (len(rows), 1))
    if moves.norm.by_direction:
        return np.zeros_like(most), most  # The unit rows within an angle fill only a part of the ball.
    is_cut = np.isnan(rows).any(axis=1) | (moves.bounds is not None or moves.has_rules)
    least = np.where(is_cut[:, None], 0, most)
    is_open = (leads - most <= margins) & (is_cut & (leads >= -margins).all(axis=1))[:, None]
    open_rows = np.flatnonzero(is_open.any(axis=1))
    down, up = moves.room(rows[open_rows].astype(np.float64))
    for rival in np.flatnonzero(is_open.any(axis=0)):
        chosen = is_open[open_rows, rival]
        step, most[open_rows[chosen], rival] = moves.worst_step(gaps[[rival]], down[chosen], up[chosen])
        least[open_rows[chosen], rival] = -np.where(moves.whole, np.trunc(step), step) @ gaps[rival]
    return least, most


def _minimize_surrogate(
    rows: NDArray[Any],
    indicators: Any,
    codes: Codes,
    half_widths: Floats,
    norm: Norm,
    alpha: float,
    max_iter: int,
) -> tuple[Floats, Floats, int]:
    """Fit weights and an intercept for each class by L-BFGS, and count the iterations.

    `half_widths` says how far each column moves if it moves alone. The sparse `indicators` do not move.
    """
    centre = rows.mean(axis=0, dtype=np.float64)
    # One more column, of ones, carries the intercepts.
    table = np.ones((len(rows), rows.shape[1] + 1))
    columns = np.subtract(rows, centre, out=table[:, :-1])
    scales = np.hypot(np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(rows)), half_widths)
    # The rounding of a constant column's mean must not pass for a signal.
    scales[(rows.min(axis=0) == rows.max(axis=0)) | (scales == 0)] = np.inf
    columns /= scales
    if n_indicators := indicators.shape[1]:
        table = hstack([csr_array(columns), indicators, csr_array(table[:, -1:])], format="csr")
        centre, half_widths = np.pad(centre, (0, n_indicators)), np.pad(half_widths, (0, n_indicators))
        scales = np.pad(scales, (0, n_indicators), constant_values=1)

    parameters, n_iterations = np.zeros((codes.max() + 1) * table.shape[1]), 0
    for stage, smoothing in enumerate(_SMOOTHINGS):
        allowed = (max_iter - n_iterations) // (len(_SMOOTHINGS) - stage)
        if allowed:
            solution = minimize(
                _surrogate,
                parameters,
                args=(table, codes, half_widths / scales, norm, alpha, smoothing),
                jac=True,
                method="L-BFGS-B",
                options={"maxiter": allowed, "ftol": 1e-10, "gtol": 1e-8},
            )
            parameters, n_iterations = solution.x, n_iterations + solution.nit
    by_class = parameters.reshape(-1, table.shape[1])
    weights = by_class[:, :-1] / scales
    return weights, by_class[:, -1] - weights @ centre, n_iterations


def _surrogate(
    parameters: Floats,
    table: Floats,
    codes: Codes,
    half_widths: Floats,
    norm: Norm,
    alpha: float,
    smoothing: float,
) -> tuple[float, Floats]:
    """Return the cross-entropy with each rival's score raised by the worst move, and its gradient."""
    by_class = parameters.reshape(-1, table.shape[1])
    weights = by_class[:, :-1]
    scaled, n_classes = weights * half_widths, len(weights)
    raises = np.array([norm.smoothed_dual_lengths(mine - scaled, smoothing)[0] for mine in scaled])
    raises += _MARGIN * (1 - np.eye(n_classes))
    loss, gradient = alpha / 2 * np.vdot(weights, weights), np.zeros_like(by_class)
    rival_shares = np.zeros_like(raises)
    for part in row_slices(np.broadcast_to(False, (len(codes), n_classes))):
        block, own = table[part], (np.arange(len(codes[part])), codes[part])
        scores = block @ by_class.T + raises[own[1]]
        scores -= scores.max(axis=1, keepdims=True)
        shares = np.exp(scores)
        totals = shares.sum(axis=1)
        loss += np.sum(np.log(totals) - scores[own]) / len(codes)
        shares /= len(codes) * totals[:, None]
        shares[own] -= 1 / len(codes)
        gradient += shares.T @ block
        rival_shares += np.array([np.bincount(own[1], column, n_classes) for column in shares.T]).T

    gradient[:, :-1] += alpha * weights
    for code, mine in enumerate(scaled):
        pulls = (
            rival_shares[code, :, None]
            * norm.smoothed_dual_lengths(mine - scaled, smoothing)[1]
            * half_widths
        )
        gradient[code, :-1] += pulls.sum(axis=0)
        gradient[:, :-1] -= pulls
    return float(loss), gradient.ravel()
