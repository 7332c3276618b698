"""How far a library's own sums can be from the true ones, in the whole units that the search counts in."""

import math
from typing import NamedTuple

import numpy as np

from certify._core.arrays import Floats, Indices

from ..problem import Unsupported
from .ensemble import Ensemble


class Margins(NamedTuple):
    units: float
    leaf_doubt: int
    head_start: Indices
    clear: int


def sizes_and_errors(ensemble: Ensemble, scores: Floats, roots: Indices) -> tuple[Floats, Floats]:
    """For each class, the most that its sum can be, and can be rounded by.

    A sum of m numbers in any order, each step rounded by a share u, errs by at most m u / (1 - m u) times
    the sum of their sizes (Higham, Accuracy and Stability of Numerical Algorithms, section 4.2). For m u
    below 1/4, `errors` exceeds that, with room for a weight on each leaf and a division at the end.
    """
    n_trees, n_classes = len(roots), len(ensemble.base)
    largest = np.ones(n_trees) if ensemble.is_vote else np.maximum.reduceat(np.abs(scores).max(axis=1), roots)
    sizes, counts = np.abs(ensemble.base), np.zeros(n_classes)
    for position in range(scores.shape[1]):
        sizes = sizes + np.bincount(ensemble.first_class + position, largest, n_classes)
        counts += np.bincount(ensemble.first_class + position, minlength=n_classes)
    if not np.isfinite(sizes).all() or counts.max() * ensemble.rounding > 1 / 4:
        raise Unsupported("the sums of the model's leaves have no useful bound")
    return sizes, 2 * (counts + 4) * ensemble.rounding * sizes


def margins_of(ensemble: Ensemble, sizes: Floats, errors: Floats) -> Margins:
    n_trees, n_classes = len(ensemble.trees), len(ensemble.base)
    doubt = errors[:, None] + errors + ensemble.slack
    units = 2.0 ** (58 - math.frexp(sizes.max() + doubt.max() + 1)[1])
    most_doubt = math.ceil(doubt.max() * units) + 2
    if ensemble.is_vote:
        # Multiples of 2**-20 add up with no error, and stay apart when divided. So ties among them are real
        # ones, and only other leaves bring doubt: each of them brings all of it.
        loses_ties = np.triu(np.ones((n_classes, n_classes), np.int64), 1)
        return Margins(units, most_doubt, -loses_ties, (n_trees + 1) * (most_doubt + 2))
    lead = ensemble.base - ensemble.base[:, None]
    head_start = np.ceil(lead * units).astype(np.int64) + np.ceil(doubt * units).astype(np.int64)
    return Margins(units, 0, head_start, 2 * (most_doubt + n_trees))
