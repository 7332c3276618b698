"""The trained trees, as tests on features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices
from certify_kernels.boosting import TEST, GrownTree, add_scores
from certify_kernels.cpu.compiler import read_only
from certify_kernels.cpu.workers import Workers

from .binning import BinEdges


@dataclass(frozen=True, eq=False)
class FittedTrees:
    """The nodes of all trees, one tree after another. A node's children come after it."""

    tests: NDArray[Any]
    roots: Indices
    scores: NDArray[np.float32]
    """What a leaf adds to each class or, of two, to the second's lead. They are multiples of one power of 2,
    so that float32 adds them exactly in any order, and XGBoost finds the very same sums."""
    gains: NDArray[np.float32]
    weights: NDArray[np.float32]
    """The weight that reached each node as its tree grew."""

    @classmethod
    def of(cls, trees: list[GrownTree], binning: BinEdges) -> Self:
        nodes, scores = (np.concatenate(parts) for parts in zip(*trees, strict=True))
        roots = np.cumsum([0, *(len(tree.nodes) for tree in trees[:-1])])
        tests, is_test = np.zeros(len(nodes), TEST), nodes["column"] >= 0
        columns, cuts = nodes["column"][is_test], nodes["cut"][is_test]
        tests["feature"], tests["left"] = -1, nodes["left"]
        tests["feature"][is_test] = binning.features[columns]
        tests["threshold"][is_test] = binning.edges[columns, cuts]
        tests["missing_left"][is_test] = binning.blank_bins[columns] <= cuts
        scores = np.diff(scores) if scores.shape[1] == 2 else scores
        largest = np.maximum.reduceat(np.abs(scores), roots).sum(axis=0).max()
        # A finer grid would give leads that XGBoost's probabilities round to a tie.
        grid = 2.0 ** max(-16, math.frexp(largest)[1] - 22)
        scores = (np.round(scores / grid) * grid).astype(np.float32)
        return cls(tests, roots, scores, nodes["gain"].copy(), nodes["weight"].copy())

    def parts(self) -> Iterator[slice]:
        """Give the nodes of each tree."""
        return map(slice, self.roots.tolist(), [*self.roots[1:].tolist(), len(self.tests)])

    def sums(self, features: NDArray[np.float32], workers: Workers) -> Floats:
        sums = np.zeros((len(features), self.scores.shape[1]))
        # A model that was mapped from a file has read-only arrays, for which Numba would compile again.
        tests, roots, scores = map(read_only, (self.tests, self.roots, self.scores))

        def add_part(start: int, stop: int) -> None:
            add_scores(features[start:stop], tests, roots, scores, sums[start:stop])

        workers.share(add_part, len(features), len(roots) * (16 + sums.shape[1]))
        return sums
