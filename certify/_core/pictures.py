"""Rows as pictures, and pictures as PNG files for a page."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats

_SHORTEST_SIDE = 8
_CHANNELS = (1, 3, 4)


def as_picture(row: NDArray[Any]) -> Floats | None:
    """Give a row the axes height, width and channels. Return None if it has no shape of an image."""
    image = row[..., None] if row.ndim == 2 else row
    if image.ndim == 3 and image.shape[2] not in _CHANNELS:
        image = np.moveaxis(image, 0, 2)
    is_image = image.ndim == 3 and image.shape[2] in _CHANNELS and min(image.shape[:2]) >= _SHORTEST_SIDE
    return image.astype(np.float64) if is_image else None


def as_png(picture: Any, width: int, height: int) -> str:
    """Shrink a Pillow image or an array of bytes to fit this size, and return its PNG file in base 64."""
    from PIL import Image

    image = Image.fromarray(picture.squeeze()) if isinstance(picture, np.ndarray) else picture
    image.thumbnail((width, height))
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
