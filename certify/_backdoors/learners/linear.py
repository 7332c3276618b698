"""A linear classifier that trains against a ball, and whose robust loss has a closed form."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_count, as_norm, as_radius
from certify._core.slices import row_slices
from certify._inputs import RobustLoss
from certify_kernels import Norm

from .base import RobustClassifier
from .surrogate import Floats, minimize_surrogate

# Each reduces absolute values to the dual norm. Squares could underflow, and hypot does not.
_DUAL_NORMS: dict[Norm, np.ufunc] = {"l1": np.maximum, "l2": np.hypot, "linf": np.add}


class RobustLinearClassifier(RobustClassifier):
    """A linear classifier for two or more classes, trained against every move within a ball.

    It minimises the cross-entropy after raising each rival class's score by the most that the ball allows,
    `radius` times the dual norm of the difference of the two classes' weights, and by a fixed margin. That is
    convex, and for two classes it is exactly the worst loss over the ball.

    Parameters
    ----------
    radius : float
        The attack's radius, in the units of X. With 0 this is ordinary training.
    norm : {1, 2, "inf"}
    alpha : float
        The strength of a ridge penalty on the weights of the standardised columns.
    max_iter : int
        The most iterations of L-BFGS. Stopping early can raise the robust loss, but never makes it false.

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_
        As in scikit-learn's linear classifiers: with two classes, `coef_` has one row.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [4.0], [5.0]], ["low", "low", "high", "high"]
    >>> model = RobustLinearClassifier(radius=1.0).fit(X, y)
    >>> print(model.robust_loss([[0.0], [2.0]], ["low", "low"]))
    The model's robust loss within l-infinity radius 1 is 50.0%, 1 of 2 rows (proved).
    """

    def __init__(
        self, radius: float = 0.0, norm: NormLike = "inf", *, alpha: float = 1e-6, max_iter: int = 400
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.alpha = alpha
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any) -> Self:
        """Train on rows of any shape."""
        radius, norm = as_radius(self.radius), as_norm(self.norm)
        alpha, max_iter = as_radius(self.alpha, "alpha"), as_count(self.max_iter, "max_iter")
        rows, codes = self._training_set(X, y)
        weights, intercepts, self.n_iter_ = minimize_surrogate(rows, codes, radius, norm, alpha, max_iter)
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

    def robust_loss(self, X: Any, y: Any) -> RobustLoss:
        """The exact share of the rows that some move within the ball takes to another label.

        A row is robust if its lead over every rival class is strictly more than the ball can take away.
        A row within rounding of a tie counts against the model, and the loss is then an upper bound.
        """
        rows, radius, norm = self._queries(X), as_radius(self.radius), as_norm(self.norm)
        codes = self._codes(y, len(rows))
        weights, intercepts = class_scores(self.coef_, self.intercept_, len(self.classes_))
        reaches = radius * np.array([_DUAL_NORMS[norm].reduce(np.abs(w - weights), axis=1) for w in weights])
        # A sum of d products errs by less than d * eps times the sum of their sizes. The sizes cover any
        # point of the ball, so `predict` agrees there too. The factor 4 covers both sums and the norms.
        rounding = 4 * (rows.shape[1] + 4) * np.finfo(np.float64).eps
        is_known = codes < len(weights)
        robust, broken = is_known.copy(), ~is_known
        for part in row_slices(rows):
            values, own = rows[part].astype(np.float64), np.where(is_known[part], codes[part], 0)[:, None]
            scores = values @ weights.T + intercepts
            sizes = (np.abs(values) + radius) @ np.abs(weights).T + np.abs(intercepts)
            leads = np.take_along_axis(scores, own, 1) - scores - reaches[own[:, 0]]
            np.put_along_axis(leads, own, np.inf, 1)
            doubt = rounding * (np.take_along_axis(sizes, own, 1) + sizes)
            robust[part] &= (leads > doubt).all(axis=1)
            broken[part] |= (leads < -doubt).any(axis=1)
        return RobustLoss(~robust, radius, norm, "exact" if np.all(robust | broken) else "upper")

    def _set_scores(self, weights: Floats, intercepts: Floats) -> None:
        if len(weights) == 2:
            weights, intercepts = np.diff(weights, axis=0), np.diff(intercepts)
        self.coef_, self.intercept_ = weights, intercepts

    def _scores(self, rows: NDArray[Any]) -> Floats:
        weights, intercepts = class_scores(self.coef_, self.intercept_, len(self.classes_))
        return np.concatenate([rows[part] @ weights.T + intercepts for part in row_slices(rows)])


def class_scores(coef: Any, intercept: Any, n_classes: int) -> tuple[Floats, Floats]:
    """Weights and an intercept for each class, from scikit-learn's form with one row for two classes."""
    weights = np.array(coef, np.float64, ndmin=2)
    intercepts = np.broadcast_to(np.asarray(intercept, np.float64), len(weights))
    if n_classes == 2:
        return np.vstack([np.zeros_like(weights), weights]), np.append(0.0, intercepts)
    return weights, intercepts
