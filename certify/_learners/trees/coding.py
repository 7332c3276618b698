"""A table as the features that the trees test."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Floats, Indices
from certify._data import Table

_SMOOTHING = 10
"""A category's shares of the classes are drawn towards the overall ones by so many rows."""


@dataclass(frozen=True, eq=False)
class FeatureCoding:
    """Numbers become float32, and a category its rank, so that every test is a threshold.

    Categories are ranked once, along the first principal component of their shares of the classes (Wright and
    König, "Splitting on categorical predictors in random forests"). One that training never saw is a blank.
    """

    ranks: dict[int, Indices]
    """For each column of categories, the rank of each code."""
    n_common: dict[int, int]
    """The ranks from this one on are too rare to tell apart: their order would give away their labels."""

    @classmethod
    def of(cls, table: Table, values: NDArray[Any], labels: Codes, counts: Floats) -> Self:
        """Rank the categories among these rows of the table, of which each stands for `counts` rows."""
        ranks, n_common = {}, {}
        for place in np.flatnonzero(np.isin(table.kinds, ("category", "wide"))).tolist():
            is_present = ~np.isnan(values[:, place])
            codes, weights = values[is_present, place].astype(np.int64), counts[is_present]
            sizes = np.bincount(codes, weights, len(table.columns[place].categories))
            is_common = sizes >= np.clip(counts.sum() / 100, 2, _SMOOTHING)
            scores, kept = np.full(len(sizes), np.inf), is_common[codes]
            if is_common.any():
                lines = (np.cumsum(is_common) - 1)[codes[kept]]
                scores[is_common] = _first_component(lines, labels[is_present][kept], weights[kept])
            ranks[place], n_common[place] = (
                np.argsort(np.argsort(scores, kind="stable")),
                int(is_common.sum()),
            )
        return cls(ranks, n_common)

    def features(self, values: NDArray[Any]) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            # Through float64, as the proofs take a large integer.
            features = np.asarray(values, np.float64).astype(np.float32, order="C")
        for place, ranks in self.ranks.items():
            codes = np.fmin(values[:, place], np.int64(len(ranks))).clip(0).astype(np.int64)
            features[:, place] = np.append(ranks, np.nan)[codes]
        return features

    def categories(self, table: Table) -> dict[int, list[Any]]:
        """List the categories of the training table's columns by rank."""
        return {
            place: [table.columns[place].categories[code] for code in np.argsort(ranks).tolist()]
            for place, ranks in self.ranks.items()
        }


def _first_component(categories: Indices, labels: Codes, weights: Floats) -> Floats:
    n_classes = int(labels.max()) + 1
    cells = np.bincount(categories * n_classes + labels, weights, (categories.max() + 1) * n_classes)
    cells = cells.reshape(-1, n_classes)
    sizes = cells.sum(axis=1, keepdims=True)
    excess = (cells - sizes * cells.sum(axis=0) / sizes.sum()) / (sizes + _SMOOTHING)
    direction = np.linalg.eigh(excess.T @ (sizes * excess))[1][:, -1].round(9)
    # The sign and the last bits are the linear algebra library's own.
    return np.asarray((excess @ direction * np.sign(direction[np.abs(direction).argmax()])).round(9))
