"""The l2 sketch: a few principal components, and the length of what they leave out.

Take any matrix P that lengthens no vector, and Q with Q'Q = I - P'P. Then |a|^2 = |Pa|^2 + |Qa|^2, and so

    |a - b|^2 >= |Pa - Pb|^2 + (|Qa| - |Qb|)^2.

P is a matrix of integers over a bound on its largest singular value, so Pa is computed exactly, and
neither the accuracy of the components nor the BLAS in use can affect an answer.

The sketch is these coordinates, scaled, shifted, clipped to its type and rounded. Clipping never widens a
gap, and what rounding adds is measured. The type is int16 or, where bytes multiply twice as fast, uint8.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...blas import one_blas_thread
from ..compiler import kernel, read_only
from ..simd.instructions import multiplies_bytes, square_sums
from ..simd.vectors import LINE, aligned_zeros, convert, larger, load, smaller, splat, store, sum_of_lanes
from ..workers import Workers, spans
from .quantisation import in_whole_lines
from .tiles import GROUP, LEAF, sum_over_words

LONGEST_SKETCH = 16_000
"""No sketch is longer. Twice this fits an int16, and the square of that an int32, with room for rounding."""
_LANES = 16
_READS_CODES = int(multiplies_bytes())
_ROUNDER = 1.5 * 2.0**52
"""Adding and subtracting this rounds a float64 of either sign to an integer."""


class Scaling(NamedTuple):
    """A sketch is its coordinates times `gain` plus `shifts`, within the range of `dtype`."""

    dtype: type
    gain: float
    shifts: NDArray[np.float64]


@one_blas_thread()
def principal_axes(
    sample: NDArray[Any], n_axes: int, n_rounds: int
) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    """Return an integer centre, and approximate leading axes as rows, by subspace iteration."""
    centred = sample.astype(np.float32)
    centre = centred.mean(axis=0).round()
    centred -= centre
    axes = np.resize(centred[:: -(-len(sample) // n_axes)], (n_axes, len(centre)))
    for _ in range(n_rounds):
        spanning = ((axes @ centred.T) @ centred).astype(np.float64)
        strengths, mixtures = np.linalg.eigh(spanning @ spanning.T)
        # Directions that the sample does not span come out shorter than 1, which is allowed.
        lengths = np.sqrt(np.maximum(strengths, 1e-12 * strengths[-1] + 1e-30))
        axes = ((mixtures / lengths).T @ spanning)[::-1].astype(np.float32)
    return centre.astype(np.int16), axes


def with_more_axes(
    sample: NDArray[np.uint8], centre: NDArray[np.int16], axes: NDArray[np.float32], n_more: int
) -> NDArray[np.float32]:
    """Append the leading axes of what these leave out."""
    with one_blas_thread():
        rest = np.subtract(sample[::-1], centre, dtype=np.float32)
        rest -= (rest @ axes.T) @ axes
    more = principal_axes(rest, n_more, 1)[1]
    with one_blas_thread():
        return np.vstack([axes, more - (more @ axes.T) @ axes])


@one_blas_thread()
def projected_distances(
    queries: NDArray[np.uint8], rows: NDArray[np.uint8], centre: NDArray[np.int16], axes: NDArray[Any]
) -> tuple[dict[int, NDArray[np.float32]], NDArray[np.float32]]:
    """Estimate the distances between sketches of 16, 32, ... axes, well enough to choose among them.

    Also returns the sample's coordinates, of which the first is the length that all the axes leave out.
    """
    centred = np.subtract(np.vstack([queries, rows]), centre, dtype=np.float32)
    along, n = centred @ axes.T, len(queries)
    left_out, rdists, found = np.einsum("ij,ij->i", centred, centred), np.float32(0), {}
    for start, stop in spans(len(axes), 16):
        part = along[:, start:stop]
        lengths = np.einsum("ij,ij->i", part, part)
        rdists = rdists + (lengths[:n, None] + lengths[n:] - 2 * part[:n] @ part[n:].T)
        left_out = np.maximum(left_out - lengths, 0)
        rest = np.sqrt(left_out)
        found[stop] = np.sqrt(np.maximum(rdists, 0) + np.square(rest[:n, None] - rest[n:]))
    return found, np.column_stack([rest, along])


def to_bytes(along: NDArray[np.float32]) -> Scaling:
    """Fit a sample's coordinates into bytes. Any choice is correct."""
    low, high = along.min(axis=0).astype(np.float64), along.max(axis=0)
    gain = 255 / max(float((high - low).max()), 1)
    return Scaling(np.uint8, gain, 127.5 - gain * (low + high) / 2)


def projector(
    centre: NDArray[np.int16], axes: NDArray[Any], scaling: Scaling, workers: Workers
) -> Callable[[NDArray[np.uint8]], tuple[NDArray[Any], float]]:
    """Return a function from codes to their sketches, and to the furthest that rounding has moved one.

    For int16, the gain must keep the sketches within LONGEST_SKETCH.
    """
    width, entry = len(centre), np.int8 if multiplies_bytes() else np.int16
    # Entries must fit their type, and a product with any centred row an int32.
    size = min(
        np.iinfo(entry).max / max(0.01, float(np.abs(axes).max())),
        2**30 / (255 * math.sqrt(width) * max(1.0, float(np.linalg.norm(axes, axis=1).max())))
        - math.sqrt(width),
    )
    matrix = np.zeros((len(axes) + 1 + ~len(axes) % LEAF, width))  # The first column is for what is left out.
    matrix[1 : len(axes) + 1] = np.rint(axes * max(size, 0))
    with one_blas_thread():
        stretch = math.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1]) * (1 + 1e-9) + 1e-9
        # Bytes are multiplied as they are, so the centre's products are taken off. Sums may wrap on the way.
        terms = (-(matrix @ centre) * multiplies_bytes()).astype(np.int32).reshape(-1, LEAF)
    words = matrix.astype(entry).view(np.int32).reshape(len(terms), LEAF, -1)
    tiles = aligned_zeros((words.size // LEAF, LEAF), np.int32)
    tiles[:] = words.transpose(0, 2, 1).reshape(-1, LEAF)
    shifts, limits = np.zeros((1, len(matrix))), np.iinfo(scaling.dtype)
    shifts[0, : len(axes) + 1] = scaling.shifts[: len(axes) + 1]
    terms_of_scaling = stretch, scaling.gain, shifts, float(limits.min), float(limits.max)

    def project(codes: NDArray[np.uint8]) -> tuple[NDArray[Any], float]:
        sketches = in_whole_lines(len(codes), len(axes) + 1, scaling.dtype)

        def fill(start: int, stop: int) -> float:
            centred = np.empty((GROUP, width), np.int16)
            factors = codes[start:stop].view(np.uint32) if multiplies_bytes() else centred.view(np.int32)
            return _project(
                codes[start:stop],
                centre[None],
                centred,
                factors,
                tiles,
                terms,
                *terms_of_scaling,
                sketches[start:stop],
            )

        squares = workers.share(fill, len(codes), width * len(matrix) // 16)
        # Cancellation moves the root of what is left out by under 3e-7 of the row's length.
        cancelled = 3e-7 * 255 * math.sqrt(width) * scaling.gain
        return read_only(sketches), math.sqrt(max(squares) + 0.25) + cancelled + 1e-6

    return project


@kernel
def _project(
    codes: NDArray[np.uint8],
    centre: NDArray[np.int16],
    centred: NDArray[np.int16],
    factors: NDArray[Any],
    tiles: NDArray[np.int32],
    terms: NDArray[np.int32],
    stretch: float,
    gain: float,
    shifts: NDArray[np.float64],
    least: float,
    greatest: float,
    sketches: NDArray[Any],
) -> float:
    """Write the sketches, and return the largest squared length of the rounding errors along the axes.

    `factors` has the words that the tiles multiply. It is a view either of `codes` or of `centred`.
    """
    products, left_out, errors = np.empty((GROUP, LEAF), np.int32), np.empty(GROUP), np.empty(GROUP)
    n_words, worst, zero = factors.shape[1], 0.0, splat(0, load(shifts, 0, 0, _LANES))
    slots, no_limits = (0, 1, 2, 3), (2**31 - 1, 2**31 - 1, 2**31 - 1, 2**31 - 1)
    for first in range(0, len(codes), GROUP):
        count = smaller(GROUP, len(codes) - first)
        for member in range(count):
            parts = splat(0, convert(square_sums(load(centre, 0, 0, LINE)), np.int64))
            for column in range(0, codes.shape[1], LINE):
                offsets = convert(load(codes, first + member, column, LINE), np.int16)
                offsets = offsets - load(centre, 0, column, LINE)
                parts = parts + convert(square_sums(offsets), np.int64)
                if not _READS_CODES:
                    store(centred, member, column, offsets)
            left_out[member], errors[member] = sum_of_lanes(parts), 0
        at, last = first * _READS_CODES, first * _READS_CODES + count - 1
        group = at, smaller(at + 1, last), smaller(at + 2, last), last
        for done in range(0, sketches.shape[1], LEAF):
            part = done // LEAF
            sum_over_words(
                tiles, part * n_words, 0, n_words, factors, group, terms[part:], products, slots, no_limits
            )
            for member in range(count):
                squares = rounding = zero
                for lane in range(0, smaller(LEAF, sketches.shape[1] - done), _LANES):
                    along = convert(load(products, member, lane, _LANES), np.float64) * splat(
                        1 / stretch, zero
                    )
                    scaled = along * splat(gain, zero) + load(shifts, 0, done + lane, _LANES)
                    scaled = smaller(larger(scaled, splat(least, zero)), splat(greatest, zero))
                    whole = scaled + splat(_ROUNDER, zero) - splat(_ROUNDER, zero)
                    store(
                        sketches,
                        first + member,
                        done + lane,
                        convert(convert(whole, np.int32), sketches.dtype),
                    )
                    squares, rounding = (
                        squares + along * along,
                        rounding + (scaled - whole) * (scaled - whole),
                    )
                left_out[member] -= sum_of_lanes(squares)
                errors[member] += sum_of_lanes(rounding)
        for member in range(count):
            rest = math.sqrt(larger(left_out[member], 0.0)) * gain + shifts[0, 0]
            sketches[first + member, 0] = smaller(larger(rest, 0.0), greatest) + 0.5
            worst = larger(worst, errors[member])
    return worst
