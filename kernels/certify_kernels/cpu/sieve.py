"""A float32 copy of the forks, whose measures rule out most boxes and rows at a quarter of the rule's cost.

A value x stands for u = clip(scale * (x - centre) / budget). The scale brings usual values near 1, and
clipping never widens a gap. The copy lies within 2**-23 * |u| + 1e-23 of u. A row's u is at most the query's
and their gap, so between the copies

    |query - row| <= (1 + 2**-23) * scale * distance + 2**-22 * |query| + 2e-23 * columns.

Float32 measures that over d columns to within a factor of (1 + 2**-24)**(d + 2), or 1e-22 * sqrt(d) where
squares underflow. The rule's own rounding is far less, and what underflow hides from it stays under
1e-20 * sqrt(d) at any scale up to 1e140. The margin and the slack exceed all of these. A measure that
overflows has a ceiling that does too. A box is never further than a row inside it.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiling import Place, aligned_zeros, inner, lean_kernel
from .forks import BRANCHES, LEAF, Forks
from .metric import NormTag, as_float64, is_l2, length_at, with_rough_gaps
from .vectors import convert, larger, load, size_of, smaller, splat, store
from .workers import Workers

_LARGEST = 1e38
"""No difference of two copies overflows."""
_ROWS_THAT_SET_THE_CENTRE = 15


class Sieve(NamedTuple):
    boxes: NDArray[np.float32]
    tiles: NDArray[np.float32]
    scaling: NDArray[np.float64]
    """Half of each column's centre, and twice its factor. Halves can be subtracted without overflow."""
    scale: float
    margin: float
    is_exact: bool
    """Its measures are the rule's own."""


def build_sieve(
    forks: Forks, rows: NDArray[Any], budgets: NDArray[np.float64] | None, is_exact: bool, workers: Workers
) -> Sieve:
    width = rows.shape[1]
    sample = np.sort(rows[:: -(-len(rows) // _ROWS_THAT_SET_THE_CENTRE)], axis=0)
    least, centre, greatest = sample[[0, len(sample) // 2, -1]].astype(np.float64) / 2
    # Float64 rounds a uint64 by a share of its own size, which a centre would magnify.
    centre *= rows.dtype != np.uint64
    with np.errstate(all="ignore"):
        factors = np.full(width, 2.0) if budgets is None else 2 / np.maximum(budgets, 1e-300)
        spread = float(((greatest - least) * factors).max())
        scale = 1.0 if is_exact or not spread else min(max(1 / spread, 1e-140), 1e140)
        factors = np.minimum(factors * scale, 1e300)  # A smaller factor is safe.
    scaling = np.array([centre, factors * (factors > 1e-300)])
    tables = []
    for exact in (forks.boxes, forks.tiles):
        tables.append(aligned_zeros(exact.shape, np.float32))
        workers.share(partial(_copy, exact, scaling, tables[-1]), len(exact) // width, width * LEAF)
    return Sieve(tables[0], tables[1], scaling, scale, math.exp((width + 8) * 2.0**-23), is_exact)


@lean_kernel
def _copy(
    exact: NDArray[Any], scaling: NDArray[np.float64], copy: NDArray[np.float32], start: int, stop: int
) -> None:
    width = np.uint64(scaling.shape[1])
    for node in range(np.uint64(start), np.uint64(stop)):
        for column in range(width):
            place, centre, factor = node * width + column, scaling[0, column], scaling[1, column]
            for first in range(0, exact.shape[1], BRANCHES):
                values = as_float64(load(exact, place, first, BRANCHES))
                values = (values * splat(0.5, values) - splat(centre, values)) * splat(factor, values)
                values = smaller(larger(values, splat(-_LARGEST, values)), splat(_LARGEST, values))
                store(copy, place, first, convert(values, np.float32))


@inner
def copy_query(
    sieve: Sieve, points: NDArray[Any], query: Place, copies: NDArray[np.float32], place: Place
) -> float:
    """Gives its slack."""
    size = 0.0
    for column in range(points.shape[1]):
        value = (points[query, column] * 0.5 - sieve.scaling[0, column]) * sieve.scaling[1, column]
        copies[place, column] = value = smaller(larger(value, -_LARGEST), _LARGEST)
        size += size_of(value)
    return float(size * 2.0**-21 + points.shape[1] * 1e-18)


@inner
def doubtful_range(norm: NormTag, sieve: Sieve, slack: float, distance: float) -> tuple[float, float]:
    """A measure under the first is very likely nearer than `distance`. One over the second is further."""
    length = length_at(norm, distance) * sieve.scale
    floor, ceiling = larger(length * (2 - sieve.margin) - slack, 0.0), (length + slack) * sieve.margin
    return (floor * floor, ceiling * ceiling) if is_l2(norm) else (floor, ceiling)


@inner
def pair_to_branches(
    norm: NormTag,
    boxes: NDArray[np.float32],
    fork: Place,
    points: NDArray[np.float32],
    one: Place,
    two: Place,
) -> tuple[Any, Any]:
    """Two queries at a time, since each sum must wait for its last term."""
    width = np.uint64(points.shape[1])
    first = second = splat(0, load(boxes, 0, 0, BRANCHES))
    for column in range(width):
        low = load(boxes, fork * width + column, 0, BRANCHES)
        high = load(boxes, fork * width + column, BRANCHES, BRANCHES)
        a, b = splat(points[one, column], low), splat(points[two, column], low)
        first = with_rough_gaps(norm, first, a - smaller(larger(a, low), high))
        second = with_rough_gaps(norm, second, b - smaller(larger(b, low), high))
    return first, second


@inner
def pair_to_rows(
    norm: NormTag,
    tiles: NDArray[np.float32],
    leaf: Place,
    points: NDArray[np.float32],
    one: Place,
    two: Place,
) -> tuple[Any, Any]:
    width = np.uint64(points.shape[1])
    first = second = splat(0, load(tiles, 0, 0, LEAF))
    for column in range(width):
        values = load(tiles, leaf * width + column, 0, LEAF)
        first = with_rough_gaps(norm, first, values - splat(points[one, column], values))
        second = with_rough_gaps(norm, second, values - splat(points[two, column], values))
    return first, second
