"""The l2 sketch: a few principal components, and the length of what they leave out.

Take any matrix P that lengthens no vector, and Q with Q'Q = I - P'P. Then |a|^2 = |Pa|^2 + |Qa|^2, and so

    |a - b|^2 >= |Pa - Pb|^2 + (|Qa| - |Qb|)^2.

P is a matrix of integers over a bound on its largest singular value, so Pa is computed exactly, and
neither the accuracy of the components nor the BLAS in use can affect an answer.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .codes import in_whole_lines
from .compiling import aligned_zeros, kernel, read_only
from .tiles import GROUP, LEAF, sum_over_words
from .workers import Workers, one_blas_thread

LONGEST_SKETCH = 16_000
"""Twice this fits an int16, and the square of that fits an int32, with room for rounding."""


@one_blas_thread()
def principal_axes(sample: NDArray[np.uint8], n_axes: int) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    """A whole-numbered centre, and roughly the leading axes as rows, by subspace iteration."""
    centre = sample.mean(axis=0, dtype=np.float32).round().astype(np.int16)
    centred = (sample - centre).astype(np.float32)
    axes = np.random.default_rng(0).standard_normal((n_axes, sample.shape[1]), np.float32)
    for _ in range(3):
        spanning = ((axes @ centred.T) @ centred).astype(np.float64)
        strengths, mixtures = np.linalg.eigh(spanning @ spanning.T)
        # Directions that the sample does not span come out shorter than 1, which is allowed.
        lengths = np.sqrt(np.maximum(strengths, 1e-12 * strengths[-1] + 1e-30))
        axes = ((mixtures / lengths).T @ spanning)[::-1].astype(np.float32)
    return centre, axes


def project(
    codes: NDArray[np.uint8], centre: NDArray[np.int16], axes: NDArray[Any], gain: float, workers: Workers
) -> NDArray[np.int16]:
    """The sketches times `gain`, rounded. The caller's gain keeps them within LONGEST_SKETCH."""
    width = codes.shape[1]
    # Entries must fit an int16, and a product with any centred row an int32.
    longest_axis = min(32_000, 2**30 / (255 * math.sqrt(width)))
    matrix = np.zeros((len(axes) + -len(axes) % LEAF, width))
    matrix[: len(axes)] = np.trunc(axes * (longest_axis / max(1.0, np.linalg.norm(axes, axis=1).max())))
    with one_blas_thread():
        stretch = math.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1]) * (1 + 1e-9) + 1e-9
    words = matrix.astype(np.int16).view(np.int32).reshape(-1, LEAF, width // 2)
    tiles = aligned_zeros((words.size // LEAF, LEAF), np.int32)
    tiles[:] = words.transpose(0, 2, 1).reshape(-1, LEAF)
    sketches = in_whole_lines(len(codes), len(axes) + 1, np.int16)
    task = partial(_project, codes, centre, tiles, len(axes), stretch, gain, sketches)
    workers.share(task, len(codes), width * len(matrix) // 16)
    return read_only(sketches)


@kernel
def _project(
    codes: NDArray[np.uint8],
    centre: NDArray[np.int16],
    tiles: NDArray[np.int32],
    n_axes: int,
    stretch: float,
    gain: float,
    sketches: NDArray[np.int16],
    start: int,
    stop: int,
) -> None:
    width = codes.shape[1]
    words, products = np.zeros((GROUP, width // 2), np.int32), np.empty((GROUP, LEAF), np.int32)
    centred, left_out = words.view(np.int16), np.empty(GROUP)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        for member in range(count):
            source, target, square = codes[first + member], centred[member], 0
            for column in range(width):
                offset = np.int16(source[column] - centre[column])
                target[column] = offset
                square += int(np.int32(offset * offset))
            left_out[member] = square
        for tile in range(-(-n_axes // LEAF)):
            sum_over_words(tiles, tile, width // 2, words, (0, 1, 2, 3), products)
            for member in range(count):
                sketch = sketches[first + member, tile * LEAF : n_axes]
                kept = 0.0
                for lane in range(min(LEAF, len(sketch))):
                    along = products[member, lane] * (1 / stretch)
                    kept += along * along
                    sketch[lane] = np.rint(along * gain)
                left_out[member] -= kept
        for member in range(count):
            # Cancellation moves this root by under 3e-7 of the row's length: 0.005 after the gain.
            sketches[first + member, n_axes] = np.rint(math.sqrt(max(left_out[member], 0.0)) * gain)
