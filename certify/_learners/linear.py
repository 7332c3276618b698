"""A linear classifier that trains against a ball, and whose robust loss has a closed form."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_count, as_radius
from certify._core.slices import row_slices
from certify._data import Sample, require_inside
from certify._threat import Threat

from .base import RobustClassifier
from .features import Features
from .protocol import RobustLoss
from .surrogate import Floats, minimize_surrogate

MOST_CLASSES = 500
"""Each step of training compares every two classes."""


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

    _features: Features | None = None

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
        self._features = features = Features.of(sample)
        (reaches, norm), values = features.ball(sample.threat), sample.table.values[:]
        weights, intercepts, self.n_iter_ = minimize_surrogate(
            features.numbers(values),
            features.levels(values),
            sample.labels.codes,
            reaches,
            norm,
            alpha,
            max_iter,
        )
        self._set_scores(weights, intercepts)
        return self

    def decision_function(self, X: Any) -> Floats:
        """A score for each class or, with two classes, the second's lead over the first."""
        scores = self._scores(self._queries(X))
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> NDArray[Any]:
        """The label with the highest score."""
        best = self._scores(self._queries(X)).argmax(axis=1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def robust_loss(self, X: Any, y: Any = None) -> RobustLoss:
        """The share of the rows that some allowed move takes to another label.

        A row is robust if its lead over every rival class is strictly more than the attacker can take away.
        That is exact, or else an upper bound: within rounding of a tie, under the cosine, and where an l1 or
        l2 ball meets the box or a missing cell.
        """
        sample, codes = self._labelled_queries(X, y)
        require_inside(sample.table, sample.moves.bounds, "X")
        features, rows = self._features or Features.of(sample), sample.table.values
        weights, intercepts = class_scores(self.coef_, self.intercept_, len(self.classes_))
        reaches = features.ball(sample.threat)[0]
        moved = np.abs(weights[:, : len(reaches)]) @ reaches + np.abs(intercepts)
        # A sum of d products errs by less than d * eps times the sum of their sizes. The sizes cover any
        # point of the ball, so `predict` agrees there too. The factor 4 covers both sums and the norms.
        rounding = 4 * (2 * rows.shape[1] + 4) * np.finfo(np.float64).eps
        robust, broken = np.zeros(len(rows), bool), codes >= len(weights)
        for code in np.unique(codes[~broken]):
            members, rivals = np.flatnonzero(codes == code), np.arange(len(weights)) != code
            gaps = (weights[code] - weights[rivals])[:, : len(reaches)]
            for part in row_slices(np.broadcast_to(False, (len(members), rows.shape[1] + len(weights)))):
                values = rows[members[part]]
                inputs = features.joined(values)
                scores, sizes = inputs @ weights.T + intercepts, abs(inputs) @ np.abs(weights).T + moved
                leads, doubt = scores[:, [code]] - scores[:, rivals], sizes[:, [code]] + sizes[:, rivals]
                least, most = features.taken_away(values, gaps, sample)
                robust[members[part]] = (leads - most > rounding * doubt).all(axis=1)
                broken[members[part]] = (leads - least < -rounding * doubt).any(axis=1)
        return RobustLoss(~robust, sample.threat, bound="exact" if np.all(robust | broken) else "upper")

    def _set_scores(self, weights: Floats, intercepts: Floats) -> None:
        if len(weights) == 2:
            weights, intercepts = np.diff(weights, axis=0), np.diff(intercepts)
        self.coef_, self.intercept_ = weights, intercepts

    def _scores(self, sample: Sample) -> Floats:
        weights, intercepts = class_scores(self.coef_, self.intercept_, len(self.classes_))
        features, rows = self._features or Features.of(sample), sample.table.values
        return np.concatenate(
            [features.joined(rows[part]) @ weights.T + intercepts for part in row_slices(rows)]
        )


def class_scores(coef: Any, intercept: Any, n_classes: int) -> tuple[Floats, Floats]:
    """Weights and an intercept for each class, from scikit-learn's form with one row for two classes."""
    weights = np.array(coef, np.float64, ndmin=2)
    intercepts = np.broadcast_to(np.asarray(intercept, np.float64), len(weights))
    if n_classes == 2:
        return np.vstack([np.zeros_like(weights), weights]), np.append(0.0, intercepts)
    return weights, intercepts
