"""Pictures of a trigger in rows that are images."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .shapes import Floats

_SHORTEST_SIDE, _LONGEST_SIDE = 8, 96
_CHANNELS = (1, 3, 4)


def as_image(row: NDArray[Any]) -> Floats | None:
    """Height, width and channels, or None if the row is no image."""
    image = row[..., None] if row.ndim == 2 else row
    if image.ndim == 3 and image.shape[2] not in _CHANNELS:
        image = np.moveaxis(image, 0, 2)
    is_image = image.ndim == 3 and image.shape[2] in _CHANNELS and min(image.shape[:2]) >= _SHORTEST_SIDE
    return image.astype(np.float64) if is_image else None


def side_by_side(change: Floats, example: Floats) -> NDArray[np.uint8]:
    """The change, with grey for none, beside a row that has it. Each fills the range of a byte."""
    left = 0.5 + change / (2 * np.abs(change).max() or 1)
    right = (example - example.min()) / (np.ptp(example) or 1)
    gap = np.ones((len(left), max(1, left.shape[1] // 14), left.shape[2]))
    pixels = np.round(255 * np.hstack([left, gap, right])[..., :3]).astype(np.uint8)
    return np.asarray(pixels.repeat(3 // pixels.shape[2], axis=2))


def as_png(pixels: NDArray[np.uint8]) -> str:
    """In base 64, and small enough for a page."""
    from PIL import Image

    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((2 * _LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
