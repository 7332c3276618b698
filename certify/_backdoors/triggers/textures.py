"""Proposes a warp or a blur. It adds nothing to the pixels on average, but smooths each part of an image."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Reals

from .candidates import Candidate
from .content import Content
from .directions import by_directions
from .representation import Representation

_N_TILES, _FLAT = 6, 0.01
_DIFFERENCES = (1, 0), (0, 1), (2, 0), (0, 2), (4, 0), (0, 4), (2, 2)


def by_textures(
    data: Representation, content: Content, generator: np.random.Generator
) -> Iterator[Candidate]:
    def log_energies(cells: NDArray[Any]) -> Reals:
        """Sum the squares of each order of finite differences, down and across, in each tile."""
        grey, energies, tiles = data.pixels(cells).mean(axis=2), [], np.arange(_N_TILES)[:, None]
        for down, across in _DIFFERENCES:
            squares = np.square(np.diff(np.diff(grey, down, axis=0), across, axis=1))
            tall, wide = (np.arange(side) * _N_TILES // side == tiles for side in squares.shape[:2])
            energies.append(np.tensordot(tall, wide.astype(np.float32) @ squares, 1).reshape(-1, len(cells)))
        return np.asarray(np.log(np.vstack(energies).T + _FLAT))

    for candidate in by_directions(data.each(log_energies, data.rows), log_energies, content, generator):
        yield replace(candidate, is_texture=True)
