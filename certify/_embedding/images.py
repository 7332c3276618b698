"""Decoding an image of any size and mode into the upright RGB picture that a viewer would show."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_MOST_ELONGATED = 200
"""An encoder scales the shorter side up, so a thin strip would fill the memory."""

DECODING = 2
"""A certificate names the way in which its images were decoded, so that it can be checked in that way.

The first lays every image on white, and takes 16-bit values to fill their range. Some then turn blank.
"""
_USUAL_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
_BACKGROUNDS = (255, 0, 128)
_LEAST_CONTRAST = 1 / 8
_MOST_HIDDEN = 0.1


class UnreadableImage(ValueError):
    """An image cannot be decoded. The message gives the reason, and the caller names the image."""


def has_image_suffix(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(_SUFFIXES)


def picture_of(item: Any, decoding: int = DECODING) -> "Image":
    """Decode a path, a Pillow image or an array of bytes."""
    from PIL import Image

    with _opened(item) as stored:
        is_deep_colour, image = _is_deep_colour(stored), _upright(stored)
        if _is_deep(image):  # Pillow's own conversion would cut these off at 255.
            values = np.asarray(image, np.float64)
            levels = _levels(values) if decoding > 1 else _first_levels(values, image.mode)
            return Image.fromarray(levels.round().astype(np.uint8)).convert("RGB")
        if _has_transparency(image):
            image = image.convert("RGBA")
            level = _background(np.asarray(image)) if decoding > 1 else 255
            return Image.alpha_composite(Image.new("RGBA", image.size, (level,) * 3), image).convert("RGB")
        image = image.convert("RGB")
        if (
            is_deep_colour and decoding > 1 and np.asarray(image).max() < 16
        ):  # The high bytes of 12-bit values.
            return image.point(lambda level: 17 * level)
        return image


def pixel_digest(item: Any, decoding: int = DECODING) -> bytes:
    """Hash the pixels. Different pixels get different hashes, even where `picture_of` shows them alike."""
    if decoding == 1:
        return _digest(picture_of(item, decoding))
    with _opened(item) as stored:
        if isinstance(item, os.PathLike) and (_is_deep_colour(stored) or getattr(stored, "n_frames", 1) > 1):
            with open(item, "rb") as file:  # Only a part of such a file is decoded.
                return hashlib.file_digest(file, "sha256").digest()
        image = _upright(stored)
        if _is_deep(image):
            return _digest(image, image.mode)
        image = image.convert("RGBA")
        is_opaque = np.asarray(image)[..., 3].min() == 255
        return _digest(image.convert("RGB")) if is_opaque else _digest(image, image.mode)


@contextmanager
def _opened(item: Any) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    try:
        if isinstance(item, os.PathLike):
            with Image.open(os.fspath(item), formats=_FORMATS) as stored:
                yield stored
        else:
            yield Image.fromarray(item) if isinstance(item, np.ndarray) else item
    except UnidentifiedImageError:
        raise UnreadableImage("it is no image, or of an unknown format") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def _upright(stored: "Image") -> "Image":
    from PIL import ImageOps

    image = ImageOps.exif_transpose(stored)
    if not 0 < max(image.size) <= _MOST_ELONGATED * min(image.size):
        raise ValueError(f"at {image.width} x {image.height} pixels it is too thin")
    return image


def _digest(image: "Image", prefix: str = "") -> bytes:
    return hashlib.sha256(f"{prefix}{image.size}".encode() + image.tobytes()).digest()


def _is_deep(image: "Image") -> bool:
    """Whether the image is grey, with more than 8 bits."""
    return image.mode.startswith(("I", "F"))


def _is_deep_colour(stored: "Image") -> bool:
    """Whether the file has 16-bit colours, of which Pillow keeps the high byte. Ask before it is loaded."""
    return not _is_deep(stored) and any(";16" in str(tile[3]) for tile in getattr(stored, "tile", ()))


def _has_transparency(image: "Image") -> bool:
    return image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info


def _levels(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Map values to 0..255 by the least usual scale that holds them, so that brightness keeps its meaning.

    An image that fits none, or would be too faint on it, is spread over its own range.
    """
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0, 0)
    white = next((white for white in _USUAL_WHITES if low >= 0 and high <= white), None)
    if white is not None and not 0 < high - low < _LEAST_CONTRAST * white:
        low, high = 0, white
    return np.asarray((np.nan_to_num(values, nan=low).clip(low, high) - low) * (255 / (high - low or 1)))


def _first_levels(values: NDArray[np.float64], mode: str) -> NDArray[np.float64]:
    """Map values to 0..255 as the certificates with decoding 1 did."""
    values = np.nan_to_num(values)
    low, span = (0, 2**16 - 1) if mode.startswith("I;16") else (values.min(), np.ptp(values) or 1)
    return np.asarray((values - low) * (255 / span))


def _background(pixels: NDArray[np.uint8]) -> int:
    """Choose white, unless that would hide much of what is drawn. Then choose the level that hides least."""
    opacity, darkest, lightest = pixels[..., 3], pixels[..., :3].min(axis=2), pixels[..., :3].max(axis=2)
    margin = 255 * _LEAST_CONTRAST
    hidden = [
        opacity[(darkest > level - margin) & (lightest < level + margin)].sum() for level in _BACKGROUNDS
    ]
    return _BACKGROUNDS[0 if hidden[0] <= _MOST_HIDDEN * opacity.sum() else int(np.argmin(hidden))]
