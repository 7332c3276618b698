"""Items, which are texts or images: checking them, hashing their content, and reading their pixels."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .images import DECODING, UnreadableImage, has_image_suffix, picture_of, pixel_digest

Kind = Literal["text", "image"]

_LONGEST_SIDE, _SIZES_SAMPLED = 64, 50


@dataclass(frozen=True, eq=False)
class Items:
    """The texts or the images of one argument, which `source` names."""

    kind: Kind
    values: list[Any]
    """The strings, or else the paths, Pillow images and arrays of bytes."""
    source: str = "items"
    decoding: int = DECODING

    def __len__(self) -> int:
        return len(self.values)

    def name(self, index: int) -> str:
        value = self.values[index]
        return repr(str(value)) if isinstance(value, Path) else f"row {index} of {self.source}"

    @cached_property
    def keys(self) -> list[bytes]:
        """A hash of each item's content. That of a file covers its bytes."""
        return [self._key(index) for index in range(len(self))]

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.keys)).hexdigest()

    def content(self, index: int) -> bytes:
        """Return a hash like the item's key, but equal for two files that hold one picture."""
        value = self.values[index]
        return pixel_digest(value, self.decoding) if isinstance(value, Path) else self.keys[index]

    def _key(self, index: int) -> bytes:
        value = self.values[index]
        if isinstance(value, str):
            return hashlib.sha256(value.encode()).digest()
        if isinstance(value, Path):
            with value.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        try:
            return pixel_digest(value, self.decoding)
        except UnreadableImage as error:
            raise ValueError(f"cannot read the image in {self.name(index)}: {error}") from None


def as_items(given: Any, source: str, kind: Kind | None = None) -> Items:
    """Check a sequence of items. Unless `kind` is given, strings that all end as images do are paths."""
    if (
        isinstance(given, str | bytes | Mapping)
        or hasattr(given, "columns")
        or not isinstance(given, Iterable)
    ):
        raise TypeError(f"{source} must be a sequence of texts or of images, not {given!r:.60}")
    values = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    if not values:
        raise ValueError(f"{source} is empty")
    if kind is None:
        kind = "text" if any(isinstance(v, str) and not has_image_suffix(v) for v in values) else "image"
    checked = _as_text if kind == "text" else _as_image
    return Items(kind, [checked(value, f"row {row} of {source}") for row, value in enumerate(values)], source)


def holds_items(X: Any) -> bool:
    """Whether X is a flat sequence of texts, paths or Pillow images."""
    if hasattr(X, "to_pylist") and not hasattr(X, "columns"):
        X = X[:1].to_pylist()
    is_flat = (
        len(getattr(X, "shape", (0,))) == 1 and hasattr(X, "__len__") and not isinstance(X, str | Mapping)
    )
    if not is_flat or hasattr(X, "__dask_graph__") or hasattr(X, "columns"):
        return False
    first = next(iter(X), None)
    return isinstance(first, str | os.PathLike) or hasattr(first, "getpixel")


def _as_text(value: Any, place: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{place} must be text, as the others are, not {value!r:.40}")
    return value.strip().encode(errors="replace").decode()  # A tokenizer refuses half of a surrogate pair.


def _as_image(value: Any, place: str) -> Any:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if hasattr(value, "getpixel"):
        return value
    pixels = np.asarray(value)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        found = f"{pixels.dtype} of shape {pixels.shape}" if pixels.ndim else f"{value!r:.40}"
        raise TypeError(
            f"{place} must be text, a path, a Pillow image or a uint8 array of height x width (x 3), not "
            f"{found}"
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def pixels_of(items: Items) -> NDArray[np.uint8]:
    """Stack images into one array, for a search that must see what an encoder would overlook.

    All get the commonest size, made smaller if that is large. Grey images keep a single channel.
    """
    from PIL.Image import Resampling

    def picture(row: int) -> Any:
        try:
            return picture_of(items.values[row])
        except UnreadableImage as error:
            raise ValueError(f"cannot read the image {items.name(row)}: {error}") from None

    sampled = range(0, len(items), -(-len(items) // _SIZES_SAMPLED))
    [(usual, _)] = Counter(picture(row).size for row in sampled).most_common(1)
    size = tuple(max(1, side * min(_LONGEST_SIDE, max(usual)) // max(usual)) for side in usual)
    pixels = np.array([picture(row).resize(size, Resampling.BOX) for row in range(len(items))])
    return pixels[..., 0].copy() if (pixels == pixels[..., :1]).all() else pixels
