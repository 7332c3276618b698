"""Texts and images, together called items, as features from a pretrained encoder.

`audit`, `repair`, `rank_labels` and `verify` all come in through `as_item_data`:

    X, y, text=...
       | as_item_data                                                            datasets.py
    ItemData        the items, each with a hash of its content, and the labels   items.py, images.py
       | .encoded(threat, encoder)      `verify` takes the saved features instead: .dataset(features)
    Encoded         a Dataset of features, and the threat to apply to them

The `Encoder` (encoder.py, which also has the public `embed`) looks each item up in the cache (cache.py), and
runs the network (network.py) on the rest. hub.py finds the network's files. augmentations.py measures how far
a typo or a crop moves the features, which gives an audit its default radius. gradients.py has features of
small grey images that need no network.
"""

from .augmentations import HarmlessChange, as_augmentations, measure_augmentations
from .datasets import Encoded, ItemData, as_item_data, made_distinct
from .encoder import Encoder, Features, embed
from .gradients import GRADIENTS, gradient_features
from .images import DECODING, has_image_suffix, picture_of
from .items import Items, Kind, as_items, holds_items, pixels_of

__all__ = [
    "DECODING",
    "GRADIENTS",
    "Encoded",
    "Encoder",
    "Features",
    "HarmlessChange",
    "ItemData",
    "Items",
    "Kind",
    "as_augmentations",
    "as_item_data",
    "as_items",
    "embed",
    "gradient_features",
    "has_image_suffix",
    "holds_items",
    "made_distinct",
    "measure_augmentations",
    "picture_of",
    "pixels_of",
]
