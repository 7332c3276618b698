"""The choices that must ignore the data. Both are part of the certificate format."""

import hashlib
import math
import numbers

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_generator


def as_seed(rng: Seed) -> int:
    """The seed that a certificate records: the caller's own, or one drawn from their Generator."""
    generator = as_generator(rng)
    return int(rng) if isinstance(rng, numbers.Integral) else int(generator.integers(2**53))


def split_rows(n_rows: int, seed: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The anchors and the probes, each in rising order. The probes are a random fifth of the rows."""
    # NumPy may change its random streams between releases, and a certificate has to outlive that.
    keys = np.frombuffer(hashlib.shake_256(f"certify split {seed}".encode()).digest(8 * n_rows), "<u8")
    last = max(1, n_rows // 5) - 1
    is_probe = keys <= np.partition(keys, last)[last]
    return np.flatnonzero(~is_probe), np.flatnonzero(is_probe)


def band_ranks(n_probes: int) -> NDArray[np.int64]:
    """Ranks from 1 to n, a binomial standard deviation apart: closer ones cost more delta than they gain."""
    ranks = [1]
    while (rank := ranks[-1]) < n_probes:
        ranks.append(rank + max(1, math.isqrt(rank * (n_probes - rank) // n_probes)))
    return np.array(ranks)
