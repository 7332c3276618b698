"""The nearest-neighbour rule on rows that are free of conflicts."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_norm, as_radius
from certify._core.settings import as_execution
from certify._inputs import RobustLoss
from certify_kernels import Execution, nearest_other, nearest_two
from certify_kernels.execution import Device

from ..conflicts.graph import ConflictGraph
from ..conflicts.search import search
from .base import RobustClassifier


class PrunedNearestNeighbor(RobustClassifier):
    """The nearest-neighbour rule, after dropping the rows in the `cover` of `conflict_bound`.

    Its robust loss on its training rows is the upper end of the conflict bound, so with two classes no
    classifier does better. It memorises any isolated poison, and `screen` never accepts a set on its word.

    Parameters
    ----------
    radius : float
        The attack's radius, in the units of X.
    norm : {1, 2, "inf"}
    device, n_jobs
        As for `conflict_bound`.

    Attributes
    ----------
    classes_ : array
    keep_ : array of bool
        The training rows that it predicts from.

    Examples
    --------
    >>> X, y = [[0.0], [0.1], [0.2], [5.0]], ["a", "b", "a", "b"]
    >>> model = PrunedNearestNeighbor(radius=0.5).fit(X, y)
    >>> model.keep_, float(model.robust_loss(X, y))
    (array([ True, False,  True,  True]), 0.25)
    """

    memorizes = True

    def __init__(
        self,
        radius: float = 0.0,
        norm: NormLike = "inf",
        *,
        device: Device = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Prune rows of any shape, and keep a copy of the rest."""
        self._radius, self._norm = as_radius(self.radius), as_norm(self.norm)
        rows, codes = self._training_set(X, y)
        graph = ConflictGraph.of(rows, codes, self._radius, self._norm, self._execution())
        spared = ~search(graph)[0].cover
        self.keep_ = spared[graph.vertex_of_row]
        self._kept_rows, self._kept_codes = rows[graph.first_rows[spared]], graph.labels[spared]
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of the nearest kept row."""
        _, nearest = nearest_other(self._queries(X), self._kept_rows, self._norm, self._execution())
        return self.classes_[self._kept_codes[nearest]]

    def robust_loss(self, X: Any, y: Any) -> RobustLoss:
        """The robust loss for the fitted ball: exact on the training rows, else an upper bound.

        A row is proved robust if the nearest kept row of another label is more than twice the radius
        farther from it than the nearest of its own.
        """
        rows = self._queries(X)
        codes = self._codes(y, len(rows))
        found = nearest_two(rows, self._kept_rows, self._kept_codes, self._norm, self._execution())
        own, rival = found.distances.T
        is_right = self._kept_codes[found.indices[:, 0]] == codes
        # A kept row is judged as the conflict graph judged it. For the others two roundings add up.
        slack = np.where(own > 0, 2 * (rows.shape[1] + 4) * np.finfo(np.float64).eps, 0)
        robust = is_right & (rival > (own + 2 * self._radius) * (1 + slack))
        # Every kept row holds its whole ball, so a row whose ball meets a rival's is lost for certain.
        broken = ~is_right | (rival <= 2 * self._radius)
        return RobustLoss(~robust, self._radius, self._norm, "exact" if np.all(robust | broken) else "upper")

    def _execution(self) -> Execution:
        return as_execution(self.device, self.n_jobs, progress=False, memory_limit=None)
