"""What some anchors show of their neighbours: how far apart they lie, and whether labels agree."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Codes, Indices, nearest_rows, part_of
from certify_kernels.execution import silent

from .setting import Setting

_ROWS_SAMPLED = 1000
_ERRORS_OF_CHANCE = 3
_MOST_UNSEEN_AGREEMENT = 0.3


@dataclass(frozen=True)
class Neighbors:
    distance: float | None
    """The median distance to the nearest row."""
    rival_distance: float | None
    """The median distance within which two labels occur."""
    agree_by_chance: bool
    """Whether the labels of neighbours agree no more often than those of any two rows."""


def measure_neighbors(setting: Setting) -> Neighbors:
    distances, agree_by_chance = _among(setting.scan.anchors, setting)
    if len(setting.scan.left_out):  # Shuffling leaves most repeated rows out, and they show it best.
        agree_by_chance = _among(setting.scan.split.training, setting)[1]
    return Neighbors(_median(distances[:, 0]), _median(distances[:, 1]), agree_by_chance)


def _among(indices: Indices, setting: Setting) -> tuple[NDArray[np.float64], bool]:
    if len(indices) < 2:
        return np.full((1, 2), np.inf), False
    shuffled = np.random.default_rng(setting.seed).permutation(indices)
    sample, others = map(np.sort, np.split(shuffled, [min(_ROWS_SAMPLED, max(1, len(indices) // 3))]))
    rows, codes, execution = setting.rows, setting.codes, replace(setting.execution, progress=silent)
    found = nearest_rows(
        part_of(rows, others), codes[others], part_of(rows, sample), None, setting.metric, execution
    )
    has_neighbor = found.indices[:, 0] >= 0
    own, theirs = codes[sample[has_neighbor]], codes[others[found.indices[has_neighbor, 0]]]
    return found.distances, _agree_by_chance(own, theirs)


def _agree_by_chance(own: Codes, theirs: Codes) -> bool:
    """Cohen's kappa is within its error of 0, and that error is too small to hide a clear agreement."""
    if not len(own):
        return False
    size = int(max(own.max(), theirs.max())) + 1
    first, second = (np.bincount(codes, minlength=size) / len(own) for codes in (own, theirs))
    chance = float(first @ second)
    variance = (chance + chance**2 - float(first * second @ (first + second))) / len(own)
    error = _ERRORS_OF_CHANCE * math.sqrt(max(0, variance))
    return abs(float(np.mean(own == theirs)) - chance) < error < _MOST_UNSEEN_AGREEMENT * (1 - chance)


def _median(distances: NDArray[np.float64]) -> float | None:
    value = float(np.quantile(distances, 0.5, method="inverted_cdf"))
    return value if value < np.inf else None
