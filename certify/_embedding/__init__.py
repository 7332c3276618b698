"""Texts and images as features from a pretrained encoder, and how far harmless changes move those."""

from .encoder import Encoder, Features, embed
from .harmless import HarmlessChange, as_changes, measured_changes
from .images import DECODING, has_image_suffix, picture_of
from .items import Items, Kind, as_items, holds_items
from .pixels import pixels_of
from .raw import Raw, as_raw, told_apart

__all__ = [
    "DECODING",
    "Encoder",
    "Features",
    "HarmlessChange",
    "Items",
    "Kind",
    "Raw",
    "as_changes",
    "as_items",
    "as_raw",
    "embed",
    "has_image_suffix",
    "holds_items",
    "measured_changes",
    "picture_of",
    "pixels_of",
    "told_apart",
]
