"""The training rows that the classifier remembers. A friend has the test row's label, and a rival another."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Indices
from certify_kernels import NormName, nearest_other, pairs_within
from certify_kernels.execution import silent

from ..affine import EPS, STEPS_OF_SCALERS, Affine, coarsest_type
from ..moves import ORDERS
from ..problem import Problem, Unsupported

_NORMS: dict[str, NormName] = {
    "euclidean": "l2",
    "l2": "l2",
    "manhattan": "l1",
    "cityblock": "l1",
    "l1": "l1",
    "chebyshev": "linf",
    "infinity": "linf",
}
_MOST_CELLS = 2**27


class Memory:
    """To win, `needed` rivals must get among the k nearest, leaving fewer than `guards` friends there."""

    def __init__(self, problem: Problem) -> None:
        model, metric = problem.estimator, problem.estimator.effective_metric_
        if not isinstance(metric, str) or metric not in _NORMS:
            raise Unsupported(
                f"the neighbours are found by the metric {getattr(metric, '__name__', metric)}, and not by "
                "the plain Euclidean, Manhattan or Chebyshev one"
            )
        if callable(model.weights):
            raise Unsupported("a function weighs the neighbours")
        if issparse(model._fit_X) and np.prod(model._fit_X.shape) > _MOST_CELLS:
            raise Unsupported(f"the model's sparse rows have more than {_MOST_CELLS:,} cells")
        self.problem, self.affine, self.norm = problem, Affine.of(problem), _NORMS[metric]
        rows = model._fit_X.toarray() if issparse(model._fit_X) else model._fit_X
        self.rows, self.labels = np.ascontiguousarray(rows, np.float64), model._y
        # Weighed by distance, one rival that is near enough outvotes all the others.
        self.needed: int = 1 if model.weights == "distance" else (model.n_neighbors + 1) // 2
        self.guards: int = model.n_neighbors - self.needed + 1
        self._execution = replace(problem.execution, progress=silent)
        self._longest = self.lengths(self.rows).max()
        # scikit-learn expands the squares, so its error is relative to the lengths of the rows themselves.
        theirs = float(np.finfo(coarsest_type(rows.dtype, problem)).eps)
        self._rounding = (rows.shape[1] + STEPS_OF_SCALERS) * (2 * theirs + 32 * EPS)

    def doubt(self, lengths: Floats) -> Floats:
        """For inputs up to these lengths, the most that rounding changes a difference of two distances or,
        under l2, of their squares."""
        sizes = (lengths + self._longest) ** (2 if self.norm == "l2" else 1)
        return np.asarray(self._rounding * sizes + np.finfo(np.float32).tiny)

    def lengths(self, vectors: Floats) -> Floats:
        return np.asarray(np.linalg.norm(vectors, ORDERS[self.norm], axis=-1))

    def nearest(self, rows: Floats, count: int) -> Indices:
        """For rows in the user's columns. No proof rests on these being the nearest."""
        model, feed = self.problem.estimator, self.problem.features.feed
        return self.problem.pace.ask(lambda part: model.kneighbors(feed(part), count, False), rows)

    def nearest_rival(self, points: Floats, own: Indices) -> Indices:
        return nearest_other(
            points, self.rows, self.norm, self._execution, query_labels=own, row_labels=self.labels
        )[1]

    def rivals_within(self, points: Floats, own: Indices, radius: float) -> list[Any]:
        pairs = pairs_within(
            points,
            self.rows,
            radius,
            self.norm,
            self._execution,
            query_labels=own,
            row_labels=self.labels,
            max_pairs=len(points) * len(self.rows),
        )
        return np.split(pairs.indices, pairs.offsets[1:-1])
