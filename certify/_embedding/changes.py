"""Changes that should never alter a label. Each takes an item and a generator, and returns an item."""

import io
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.random import Generator

from .items import Kind

if TYPE_CHECKING:
    from PIL.Image import Image

Change = Callable[[Any, Generator], Any]

_SHARE_CROPPED, _JPEG_QUALITY, _BRIGHTENING = 0.05, 75, 0.1


def typo(text: str, generator: Generator) -> str:
    """A letter inside a word is dropped, doubled or swapped with the next."""
    places = [match.start() for match in re.finditer(r"(?<=[^\W\d_])[^\W\d_](?=[^\W\d_])", text)]
    if not places:
        return text
    at = generator.choice(places)
    letter, following = text[at], text[at + 1]
    slips = (following, 2 * letter + following, following + letter)
    return text[:at] + slips[generator.integers(len(slips))] + text[at + 2 :]


def case(text: str, _: Generator) -> str:
    return text.lower() if text != text.lower() else text.capitalize()


def punctuation(text: str, _: Generator) -> str:
    """It is left out or, if there is none, a full stop is added."""
    bare = "".join(sign for sign in text if not unicodedata.category(sign).startswith("P"))
    return bare if bare != text else f"{text}."


def crop(picture: "Image", generator: Generator) -> "Image":
    cuts = [min(side - 1, max(1, round(_SHARE_CROPPED * side))) for side in picture.size]
    left, top = (int(generator.integers(cut + 1)) for cut in cuts)
    return picture.crop((left, top, left + picture.width - cuts[0], top + picture.height - cuts[1]))


def jpeg(picture: "Image", _: Generator) -> "Image":
    from PIL import Image

    picture.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return Image.open(file).convert("RGB")


def brightness(picture: "Image", generator: Generator) -> "Image":
    from PIL import ImageEnhance

    return ImageEnhance.Brightness(picture).enhance(1 + generator.choice([-_BRIGHTENING, _BRIGHTENING]))


USUAL: dict[Kind, dict[str, Change]] = {
    "text": {"typo": typo, "case": case, "punctuation": punctuation},
    "image": {"crop": crop, "JPEG": jpeg, "brightness": brightness},
}
