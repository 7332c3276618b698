"""An l2 sketch in small bytes, whose products AVX2 sums twice as fast as those of int16.

The instruction adds two products into an int16, and those are added up in an int16 too, over one cache line
of columns. Alternate pairs of columns share such a sum, so a line has two interleaved *halves*. Nothing
overflows if no value is beyond LARGEST and no half is longer than 181, since 2 * (2 * 90) * 90 and 181**2 are
under 2**15.

So a point is centred and scaled, each half is shrunk into a ball, and each value is clipped. The last two
steps are projections onto convex sets, which never widen a distance. What rounding then adds is measured.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..compiler import inner, kernel, lean_kernel, read_only
from ..simd.vectors import LINE, convert, in_lanes, larger, load, smaller, splat, store, sum_of_lanes
from ..workers import Workers
from .quantisation import in_whole_lines

LARGEST = 90
"""Values are clipped to this size. It is then added to each, to make the bytes unsigned."""
_LONGEST_HALF = 178.0
"""This leaves room below 181, since rounding 32 values adds under 2.9 to their length."""
_FIRST_HALF = np.uint64(0x3333_3333_3333_3333)


def centre_and_gain(sample: NDArray[np.uint8]) -> tuple[NDArray[np.float32], float]:
    """Choose a centre and a gain that clip few points and round little. Any choice is correct."""
    centre = sample.mean(axis=0, dtype=np.float32).round()
    offsets = (sample - centre).reshape(len(sample), -1, LINE // 4, 2, 2)
    longest = np.sqrt(np.einsum("ijklm,ijklm->ijl", offsets, offsets)).mean(axis=0).max()
    widest = np.sqrt(np.square(offsets).mean(axis=0).max())
    gain = min(0.88 * _LONGEST_HALF / max(longest, 1), LARGEST / 2 / max(widest, 1))
    return centre, min(1.0, float(gain))


def coarsened(
    points: NDArray[np.uint8], centre: NDArray[np.float32], gain: float, workers: Workers
) -> tuple[NDArray[np.uint8], float]:
    """Return the sketches, and the furthest that rounding has moved any point."""
    coarse = in_whole_lines(len(points), len(centre), np.uint8)
    squares = workers.share(
        partial(_coarsen, points, centre[None], gain, coarse), len(points), 4 * len(centre)
    )
    # Float32 computes each value to within 1e-3, and each line's sum to within 1e-5 of its size.
    return read_only(coarse), math.sqrt(max(squares)) * (1 + 1e-5) + 1e-3 * math.sqrt(len(centre))


@kernel
def signed_words(points: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Pack each query, negated, as signed bytes, followed by the initial values of each line's two sums."""
    width = points.shape[1]
    words = np.empty((len(points), width // 4 + width // LINE), np.uint32)
    signed, starts = words.view(np.int8), words.view(np.int16)
    for row in range(len(points)):
        for first in range(0, width, LINE):
            values = convert(load(points, row, first, LINE), np.int16)
            values = splat(LARGEST, values) - values
            store(signed, row, first, convert(values, np.int8))
            even, place = (
                sum_of_lanes(in_lanes(_FIRST_HALF, values, splat(0, values))),
                width // 2 + 2 * first // LINE,
            )
            starts[row, place] = -LARGEST * even  # It wraps, as the sums do.
            starts[row, place + 1] = -LARGEST * (sum_of_lanes(values) - even)
    return words


@lean_kernel
def _coarsen(
    points: NDArray[np.uint8],
    centre: NDArray[np.float32],
    gain: float,
    coarse: NDArray[np.uint8],
    start: int,
    stop: int,
) -> float:
    """Write these points' sketches, and return the largest squared length of a point's rounding errors."""
    worst = 0.0
    for row in range(start, stop):
        total = 0.0
        for first in range(0, points.shape[1], LINE):
            offsets = convert(load(points, row, first, LINE), np.float32) - load(centre, 0, first, LINE)
            offsets = offsets * splat(gain, offsets)
            squares = offsets * offsets
            even = sum_of_lanes(in_lanes(_FIRST_HALF, squares, splat(0, squares)))
            odd = sum_of_lanes(in_lanes(_FIRST_HALF, splat(0, squares), squares))
            offsets = offsets * in_lanes(
                _FIRST_HALF, splat(_shrinking(even), offsets), splat(_shrinking(odd), offsets)
            )
            raised = smaller(larger(offsets, splat(-LARGEST, offsets)), splat(LARGEST, offsets)) + splat(
                LARGEST, offsets
            )
            whole = convert(raised + splat(0.5, raised), np.int32)
            store(coarse, row, first, convert(whole, np.uint8))
            errors = raised - convert(whole, np.float32)
            total += sum_of_lanes(errors * errors)
        worst = max(worst, total)
    return worst


@inner
def _shrinking(square: float) -> float:
    return 1.0 if square <= _LONGEST_HALF**2 else _LONGEST_HALF / math.sqrt(square)
