"""Images as one array of pixels, for a search that must see what an encoder would overlook."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .images import UnreadableImage, picture_of
from .items import Items

_LONGEST_SIDE, _SIZES_SAMPLED = 64, 50


def pixels_of(items: Items) -> NDArray[np.uint8]:
    """At the commonest size, made smaller if that is large. Grey images keep a single channel."""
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
