"""The nearest-neighbour rule on rows that are free of conflicts."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._bounds import ConflictGraph, bracket_cover
from certify._core.arguments import NormLike
from certify._core.arrays import Codes, Floats
from certify._core.settings import as_execution
from certify._core.slices import nearest_rows
from certify._data import Sample, geometry_of
from certify._threat import Ball, Threat
from certify_kernels import Execution

from .base import RobustClassifier, without_rows
from .protocol import RobustLoss


class PrunedNearestNeighbor(RobustClassifier):
    """The nearest-neighbour rule, after dropping the rows in the `cover` of `conflict_bound`.

    Its robust loss on its training rows is the upper end of the conflict bound, so with two classes no
    classifier does better. It memorises any isolated poison, and `screen` never accepts a set on its word.

    Parameters
    ----------
    radius : float or Threat
        The attack's radius, in the units of X. Free columns are not looked at. A row that agrees with no
        kept one on its fixed columns gets the most common label.
    norm : {1, 2, "inf", "cosine"}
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
        radius: float | Threat = 0.0,
        norm: NormLike = "inf",
        *,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Prune rows of any shape, or a table, and keep a copy of the rest."""
        sample = self._training_sample(X, y)
        geometry, codes = geometry_of(sample), sample.labels.codes
        graph = ConflictGraph.of(geometry.rows, codes, geometry.ball, self._execution())
        spared = ~bracket_cover(graph)[0].cover
        self.keep_, self._kept_codes = spared[graph.vertex_of_row], graph.labels[spared]
        self._kept = replace(without_rows(sample.table), values=sample.table.values[graph.first_rows[spared]])
        self._threat, self._divisors = sample.threat, geometry.divisors
        self._commonest = np.bincount(codes).argmax()
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row the label of the nearest kept row."""
        sample = self._queries(X)
        return self.classes_[self._nearest(replace(sample, moves=sample.moves.with_bounds(None)))[0]]

    def robust_loss(self, X: Any, y: Any = None) -> RobustLoss:
        """Measure the robust loss under the fitted threat: exactly on the training rows, else from above.

        A row is proved robust if the nearest kept row of another label is more than twice the radius
        farther from it than the nearest of its own.
        """
        sample, codes = self._labelled_queries(X, y)
        predicted, (own, rival), ball = self._nearest(sample)
        slack = 2 * (sample.table.n_columns + 4) * np.finfo(np.float64).eps
        # Every kept row holds its whole ball, so a row whose ball meets a rival's is lost for certain.
        is_wrong, is_met = predicted != codes, rival <= ball.meeting_distance
        broken = is_wrong | (is_met & (not self._threat.whole))  # The common point may not be whole.
        is_clear = ball.norm.exceeds_sum(rival, own, ball.meeting_distance, float(slack))
        # A kept row is judged as the conflict graph judged it. For the others two roundings add up.
        robust = ~is_wrong & ~is_met & (is_clear | (own == 0) | (rival == np.inf))
        return RobustLoss(~robust, self._threat, bound="exact" if np.all(robust | broken) else "upper")

    def _nearest(self, queries: Sample) -> tuple[Codes, Floats, Ball]:
        """Find each query's label, and its distances to that label and to the nearest other."""
        both = replace(queries, table=self._kept, test=queries.table, threat=self._threat)
        geometry = geometry_of(both, self._divisors)
        rows = geometry.rows if geometry.test_rows is None else geometry.test_rows
        found = nearest_rows(geometry.rows, self._kept_codes, rows, None, geometry.metric, self._execution())
        is_near = found.distances[:, 0] < np.inf
        predicted = np.where(is_near, self._kept_codes[found.indices[:, 0]], self._commonest)
        return predicted, found.distances.T, Ball(geometry.metric, self._threat.radius)

    def _execution(self) -> Execution:
        return as_execution(self.device, self.n_jobs, progress=False, memory_limit=None)
