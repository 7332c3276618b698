"""The l2 sketch: a few principal components, and the length of what they leave out.

Take any matrix P that lengthens no vector, and Q with Q'Q = I - P'P. Then |a|^2 = |Pa|^2 + |Qa|^2, and so

    |a - b|^2 >= |Pa - Pb|^2 + (|Qa| - |Qb|)^2.

P is a matrix of integers over a bound on its largest singular value, so Pa is computed exactly, and
neither the accuracy of the components nor the BLAS in use can affect an answer.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...blas import one_blas_thread
from ..compiler import kernel, read_only
from ..simd.instructions import square_sums
from ..simd.vectors import LINE, aligned_zeros, convert, load, splat, store, sum_of_lanes
from ..workers import Workers, spans
from .quantisation import in_whole_lines
from .tiles import GROUP, LEAF, sum_over_words

LONGEST_SKETCH = 16_000
"""No sketch is longer. Twice this fits an int16, and the square of that an int32, with room for rounding."""
_LANES = 16


@one_blas_thread()
def principal_axes(
    sample: NDArray[np.uint8], n_axes: int, n_rounds: int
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


@one_blas_thread()
def projected_distances(
    queries: NDArray[np.uint8], rows: NDArray[np.uint8], centre: NDArray[np.int16], axes: NDArray[Any]
) -> list[tuple[int, NDArray[np.float32]]]:
    """Estimate the distances between sketches of 16, 32, ... axes, well enough to choose among them."""
    centred = np.subtract(np.vstack([queries, rows]), centre, dtype=np.float32)
    along, n = centred @ axes.T, len(queries)
    left_out, rdists, found = np.einsum("ij,ij->i", centred, centred), np.float32(0), []
    for start, stop in spans(len(axes), 16):
        part = along[:, start:stop]
        lengths = np.einsum("ij,ij->i", part, part)
        rdists = rdists + (lengths[:n, None] + lengths[n:] - 2 * part[:n] @ part[n:].T)
        left_out = np.maximum(left_out - lengths, 0)
        rest = np.sqrt(left_out)
        found.append((stop, np.sqrt(np.maximum(rdists, 0) + np.square(rest[:n, None] - rest[n:]))))
    return found


def projector(
    centre: NDArray[np.int16], axes: NDArray[Any], gain: float, workers: Workers
) -> Callable[[NDArray[np.uint8]], NDArray[np.int16]]:
    """Return a function from codes to their sketches times `gain`, rounded.

    The caller's gain must keep the sketches within LONGEST_SKETCH.
    """
    width = len(centre)
    # Entries must fit an int16, and a product with any centred row an int32.
    longest_axis = min(32_000, 2**30 / (255 * math.sqrt(width)))
    matrix = np.zeros((len(axes) + 1 + ~len(axes) % LEAF, width))  # The first column is for what is left out.
    matrix[1 : len(axes) + 1] = np.trunc(axes * (longest_axis / max(1.0, np.linalg.norm(axes, axis=1).max())))
    with one_blas_thread():
        stretch = math.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1]) * (1 + 1e-9) + 1e-9
    words = matrix.astype(np.int16).view(np.int32).reshape(-1, LEAF, width // 2)
    tiles = aligned_zeros((words.size // LEAF, LEAF), np.int32)
    tiles[:] = words.transpose(0, 2, 1).reshape(-1, LEAF)

    def project(codes: NDArray[np.uint8]) -> NDArray[np.int16]:
        sketches = in_whole_lines(len(codes), len(axes) + 1, np.int16)
        task = partial(_project, codes, centre[None], tiles, stretch, gain, sketches)
        workers.share(task, len(codes), width * len(matrix) // 16)
        return read_only(sketches)

    return project


@kernel
def _project(
    codes: NDArray[np.uint8],
    centre: NDArray[np.int16],
    tiles: NDArray[np.int32],
    stretch: float,
    gain: float,
    sketches: NDArray[np.int16],
    start: int,
    stop: int,
) -> None:
    width, group = codes.shape[1], (np.uint32(0), np.uint32(1), np.uint32(2), np.uint32(3))
    words, products = np.zeros((GROUP, width // 2), np.int32), np.empty((GROUP, LEAF), np.int32)
    centred, left_out = words.view(np.int16), np.empty(GROUP)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        for member in range(count):
            square = 0
            for column in range(0, width, LINE):
                offsets = convert(load(codes, first + member, column, LINE), np.int16) - load(
                    centre, 0, column, LINE
                )
                store(centred, member, column, offsets)
                square += sum_of_lanes(square_sums(offsets))
            left_out[member] = square
        for done in range(0, sketches.shape[1], LEAF):
            sum_over_words(tiles, done // LEAF * (width // 2), 0, width // 2, words, group, products, group)
            for member in range(count):
                for lane in range(0, min(LEAF, sketches.shape[1] - done), _LANES):
                    along = convert(load(products, member, lane, _LANES), np.float64)
                    along = along * splat(1 / stretch, along)
                    left_out[member] -= sum_of_lanes(along * along)
                    raised = convert(along * splat(gain, along) + splat(2**15 + 0.5, along), np.int32)
                    store(
                        sketches,
                        first + member,
                        done + lane,
                        convert(raised - splat(2**15, raised), np.int16),
                    )
        for member in range(count):
            # Cancellation moves this root by under 3e-7 of the row's length: 0.005 after the gain.
            sketches[first + member, 0] = math.sqrt(max(left_out[member], 0.0)) * gain + 0.5
