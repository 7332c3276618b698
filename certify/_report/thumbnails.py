"""Small pictures of the first rows to re-check, where the rows are images."""

import base64
import io
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._data import Table

from .parts import Row, Thumbnails

_ROWS_PICTURED = 12
_SHORTEST_SIDE, _LONGEST_SIDE = 8, 72
_LONGEST_SIDE_OF_A_PHOTO = 128
_CHANNELS = (1, 3, 4)


def thumbnails(table: Table, rows: tuple[Row, ...]) -> tuple[Thumbnails, ...]:
    shape = (*table.shape, 1) if len(table.shape) == 2 else table.shape
    if len(shape) != 3 or not rows:
        return ()
    channel_axis = 2 if shape[2] in _CHANNELS else 0
    if shape[channel_axis] not in _CHANNELS or min(np.delete(shape, channel_axis)) < _SHORTEST_SIDE:
        return ()
    rows = rows[:_ROWS_PICTURED]
    pairs = np.array(
        [(row.index, row.index if row.witness_index is None else row.witness_index) for row in rows]
    )
    images = np.moveaxis(table.values[pairs.ravel()].reshape(*pairs.shape, *shape), 2 + channel_axis, -1)
    # One scale for all, since the values may be bytes, fractions or standardised.
    low, span = float(images.min()), float(images.max()) - float(images.min())
    pixels = ((images.astype(np.float64) - low) / (span or 1) * 255).round()
    return tuple(
        Thumbnails(_png(own), None if row.witness_index is None else _png(other))
        for row, (own, other) in zip(rows, pixels, strict=True)
    )


def picture_thumbnails(pairs: Iterable[Iterable[Any]]) -> tuple[Thumbnails, ...]:
    """From pairs of Pillow images."""
    return tuple(
        Thumbnails(*(_encoded(picture, _LONGEST_SIDE_OF_A_PHOTO) for picture in pair))
        for pair in islice(pairs, _ROWS_PICTURED)
    )


def _png(pixels: NDArray[np.float64]) -> str:
    from PIL import Image

    return _encoded(Image.fromarray(pixels.astype(np.uint8).squeeze()), _LONGEST_SIDE)


def _encoded(image: Any, longest_side: int) -> str:
    image.thumbnail((longest_side, longest_side))
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
