"""Images of any size and mode, as the upright RGB picture that a viewer would show."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more formats, but hands some of them to other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_MOST_ELONGATED = 200
"""An encoder scales the shorter side up, so a thin strip would fill the memory."""


class UnreadableImage(ValueError):
    """The message is the reason alone."""


def has_image_suffix(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(_SUFFIXES)


def picture_of(item: Any) -> "Image":
    """From a path, a Pillow image or an array of bytes."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        if isinstance(item, os.PathLike):
            with Image.open(os.fspath(item), formats=_FORMATS) as stored:
                image = ImageOps.exif_transpose(stored)
        else:
            image = ImageOps.exif_transpose(Image.fromarray(item) if isinstance(item, np.ndarray) else item)
        if not 0 < max(image.size) <= _MOST_ELONGATED * min(image.size):
            raise ValueError(f"at {image.width} x {image.height} pixels it is too thin")
        return _as_rgb(image)
    except UnidentifiedImageError:
        raise UnreadableImage("it is no image, or of an unknown format") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def _as_rgb(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would cut these off at 255.
        values = np.nan_to_num(np.asarray(image, np.float64))
        low, span = (0, 2**16 - 1) if image.mode.startswith("I;16") else (values.min(), np.ptp(values) or 1)
        image = Image.fromarray(((values - low) * (255 / span)).round().astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
