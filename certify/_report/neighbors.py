"""What some anchors show of their neighbours: how far apart they lie, and whether labels agree."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Indices
from certify._core.slices import nearest_rows, part_of
from certify_kernels.execution import silent

from .setting import Setting

_ROWS_SAMPLED = 1000
_ERRORS_OF_CHANCE = 3
_MOST_UNSEEN_AGREEMENT = 0.3


@dataclass(frozen=True)
class Neighbors:
    distance: float | None = None
    """The median distance to the nearest row."""
    rival_distance: float | None = None
    """The median distance within which two labels occur."""
    matched_share: float = 0.0
    """The share of rows that agree with some other row on all fixed columns."""
    kappa: float = 0.0
    """Cohen's kappa between the labels of rows and those of their nearest neighbours."""
    kappa_error: float = math.inf
    """Its standard error, were the labels shuffled."""

    @property
    def agree_by_chance(self) -> bool:
        """Whether kappa is within its error of 0, and that error is too small to hide a clear agreement."""
        return abs(self.kappa) < _ERRORS_OF_CHANCE * self.kappa_error < _MOST_UNSEEN_AGREEMENT


def measure_neighbors(setting: Setting) -> Neighbors:
    found = _among(setting.scan.anchors, setting)
    if not len(setting.scan.left_out):
        return found
    # Shuffling leaves most repeated rows out, and they show it best.
    whole = _among(setting.scan.split.training, setting)
    return replace(whole, distance=found.distance, rival_distance=found.rival_distance)


def _among(indices: Indices, setting: Setting) -> Neighbors:
    if len(indices) < 2:
        return Neighbors()
    shuffled = np.random.default_rng(setting.seed).permutation(indices)
    sample, others = map(np.sort, np.split(shuffled, [min(_ROWS_SAMPLED, max(1, len(indices) // 3))]))
    rows, codes, execution = setting.rows, setting.codes, replace(setting.execution, progress=silent)
    found = nearest_rows(
        part_of(rows, others), codes[others], part_of(rows, sample), None, setting.metric, execution
    )
    has_neighbor = found.indices[:, 0] >= 0
    own, theirs = codes[sample[has_neighbor]], codes[others[found.indices[has_neighbor, 0]]]
    nearest, rival = map(median_distance, found.distances.T)
    return Neighbors(nearest, rival, float(has_neighbor.mean()), *_kappa(own, theirs))


def _kappa(own: Codes, theirs: Codes) -> tuple[float, float]:
    if not len(own):
        return 0.0, math.inf
    size = int(max(own.max(), theirs.max())) + 1
    first, second = (np.bincount(codes, minlength=size) / len(own) for codes in (own, theirs))
    if (chance := float(first @ second)) == 1:
        return 0.0, math.inf
    variance = (chance + chance**2 - float(first * second @ (first + second))) / len(own)
    return (float(np.mean(own == theirs)) - chance) / (1 - chance), math.sqrt(max(0, variance)) / (1 - chance)


def median_distance(distances: NDArray[np.float64]) -> float | None:
    value = float(np.quantile(distances, 0.5, method="inverted_cdf")) if len(distances) else np.inf
    return value if value < np.inf else None
