"""A linear function of the columns as further trees, so that one search takes it together with an ensemble.

Each tree has a leaf for each cell of one column, with the most that the function gains there. The other
trees are constant on a cell, so within a box this loses nothing.
"""

import numpy as np

from certify._core.arrays import Floats, Indices
from certify._threat import Parts
from certify_kernels.trees import SPLIT, Forest

from ..problem import Problem
from .variables import Variables


class Ramps:
    """The trees, whose leaves are written for one part of a row at a time."""

    def __init__(self, variables: Variables, problem: Problem, is_wanted: bool) -> None:
        features, moves = problem.features, problem.moves
        # Where rounding moves a column's thresholds, its cells have no sure ends.
        blurred = features.curves if features.short_type is not None else features.bent
        is_sharp = moves.budgeted & (is_wanted and not features.were_integers)
        is_sharp[features.source[list(blurred)]] = False
        self._variables = [at for at, column in enumerate(variables.thresholds) if is_sharp[column]]
        self.columns: Indices = np.array(list(variables.thresholds), np.int64)[self._variables]
        self._ends: list[tuple[Floats, Floats]] = []
        """The least and the greatest value of each cell."""
        for column in self.columns.tolist():
            edges = variables.thresholds[column]
            after = np.maximum(np.nextafter(edges, np.inf), edges + moves.whole[column])
            self._ends.append((np.append(-np.inf, after), np.append(edges, np.inf)))
        self._widths = np.array([1 << (len(least) - 1).bit_length() for least, _ in self._ends], np.int64)
        self._first_tree = len(variables.forest.roots)
        self._roots = len(variables.forest.splits) + np.cumsum(2 * self._widths) - 2 * self._widths

    def added_to(self, forest: Forest) -> Forest:
        """Lay each tree out as a heap, after one more leaf that adds nothing and stands in for it."""
        trees = [forest.splits]
        for variable, root, width, (least, _) in zip(
            self._variables, self._roots, self._widths, self._ends, strict=True
        ):
            tree, places = np.zeros(2 * width, SPLIT), np.arange(1, width)
            spans = width >> np.log2(places).astype(np.int64)
            tree["variable"], tree["cut"] = -1, 1
            tree["variable"][places] = variable
            tree["cut"][places] = np.minimum(places * spans - width + spans // 2 - 1, len(least) - 1)
            tree["left"][places], tree["right"][places] = root + 2 * places, root + 2 * places + 1
            trees.append(tree)
        splits = np.concatenate(trees)
        scores = np.pad(forest.scores, [(0, len(splits) - len(forest.splits)), (0, 0)])
        return forest._replace(splits=splits, roots=np.append(forest.roots, self._roots), scores=scores)

    def write(self, forest: Forest, parts: Parts, slopes: Floats | None) -> None:
        """Give the leaves what these slopes gain in the one part. Without slopes the trees add nothing."""
        forest.roots[self._first_tree :] = self._roots
        if slopes is None:
            return
        for at, column in enumerate(self.columns.tolist()):
            if slopes[column] and not np.isnan(own := parts.rows[0, column]):
                ends = self._ends[at][int(slopes[column] > 0)].clip(
                    parts.lower[0, column], parts.upper[0, column]
                )
                start = self._roots[at] + self._widths[at]
                forest.scores[start : start + len(ends), 0] = slopes[column] * (ends - own)
                forest.roots[self._first_tree + at] += 1

    def climb(self, point: Floats, parts: Parts, slopes: Floats) -> None:
        """Move the point, in place, to the best end of each of its cells."""
        for column, ends in zip(self.columns.tolist(), self._ends, strict=True):
            if slopes[column] and not np.isnan(point[column]):
                best = ends[int(slopes[column] > 0)][np.searchsorted(ends[1], point[column])]
                point[column] = np.clip(best, parts.lower[0, column], parts.upper[0, column])
