"""Augmentations that should never alter a label, and how far they move an item's features.

Each takes an item and a generator, and returns an item. Users know them as harmless changes. The measurement
sees training rows only, and no label.
"""

import io
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._threat import Norm

from .encoder import Encoder, Features
from .images import picture_of
from .items import Items, Kind, as_items

if TYPE_CHECKING:
    from PIL.Image import Image

Augmentation = Callable[[Any, Generator], Any]

_SHARE_CROPPED, _JPEG_QUALITY, _BRIGHTENING = 0.05, 75, 0.1

_ROWS_CHANGED = {"text": 200, "image": 64}
_ROWS_AT_ONCE = {"text": 200, "image": 8}
_ROUNDING = 1e-4
"""Features this close in l2 differ only by the encoder's last bits."""


def typo(text: str, generator: Generator) -> str:
    """Drop or double a letter inside a word, or swap it with the next."""
    places = [match.start() for match in re.finditer(r"(?<=[^\W\d_])[^\W\d_](?=[^\W\d_])", text)]
    if not places:
        return text
    at = generator.choice(places)
    letter, following = text[at], text[at + 1]
    slips = (following, 2 * letter + following, following + letter)
    return text[:at] + slips[generator.integers(len(slips))] + text[at + 2 :]


def case(text: str, _: Generator) -> str:
    """Write the text in lower case or, if it is so already, with a capital."""
    return text.lower() if text != text.lower() else text.capitalize()


def punctuation(text: str, _: Generator) -> str:
    """Leave the punctuation out or, if there is none, add a full stop."""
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


_DEFAULT_AUGMENTATIONS: dict[Kind, dict[str, Augmentation]] = {
    "text": {"typo": typo, "case": case, "punctuation": punctuation},
    "image": {"crop": crop, "JPEG": jpeg, "brightness": brightness},
}


@dataclass(frozen=True)
class HarmlessChange:
    """The distances by which one augmentation moved the features of `n_rows` rows."""

    name: str
    n_rows: int
    median: float
    high: float
    """Nine in ten rows move no farther."""


def as_augmentations(harmless: Any, kind: Kind) -> dict[str, Augmentation]:
    """Check the argument `harmless`, whose functions take the place of the default augmentations."""
    if harmless is None:
        return _DEFAULT_AUGMENTATIONS[kind]
    name = getattr(harmless, "__name__", "")
    named = {name if name.isidentifier() else "your change": harmless} if callable(harmless) else harmless
    if not isinstance(named, Mapping) or not named or not all(map(callable, named.values())):
        raise TypeError(
            f"harmless must be a function that returns a changed {kind}, or a dict of those by name, not "
            f"{harmless!r:.40}"
        )
    return {str(name): _unseeded(function) for name, function in named.items()}


def measure_augmentations(
    augmentations: dict[str, Augmentation],
    encoder: Encoder,
    items: Items,
    features: Features,
    rows: Indices,
    norm: Norm,
) -> tuple[HarmlessChange, ...]:
    """Apply each augmentation to some of these rows, and measure how far their features move.

    Content decides which rows change and how, so that a second audit finds them in the cache.
    """
    by_key = {items.keys[row]: row for row in rows.tolist() if items.keys[row] not in encoder.unreadable}
    chosen = [by_key[key] for key in sorted(by_key)[: _ROWS_CHANGED[items.kind]]]
    step = _ROWS_AT_ONCE[items.kind]
    moved: dict[str, list[float]] = {name: [] for name in augmentations}
    with encoder.execution.progress("Trying harmless changes") as advance:
        for start in range(0, len(chosen), step):
            part = chosen[start : start + step]
            for name, augmentation in augmentations.items():
                made = [_changed(items, row, augmentation) for row in part]
                changed = as_items(made, f"what {name!r} returned", items.kind)
                moved[name] += _distances(
                    features[part], encoder.features(changed, quietly=True), norm
                ).tolist()
                advance(len(part) / len(chosen) / len(augmentations))
    return tuple(
        HarmlessChange(name, len(chosen), *(float(f"{at:.2g}") for at in np.quantile(distances, [0.5, 0.9])))
        for name, distances in moved.items()
        if distances
    )


def _unseeded(function: Any) -> Augmentation:
    return lambda item, _: function(item)


def _changed(items: Items, row: int, augmentation: Augmentation) -> Any:
    item = items.values[row] if items.kind == "text" else picture_of(items.values[row])
    return augmentation(item, np.random.default_rng(list(items.keys[row])))


def _distances(before: Features, after: Features, norm: Norm) -> NDArray[np.float64]:
    steps = after.astype(np.float64) - before
    return np.where(np.linalg.norm(steps, axis=1) < _ROUNDING, 0, norm.distance_of(norm.lengths(steps)))
