"""The distributions of Paleka and Sanyal, whose risks are known, and its distances between classes."""

from ._cubes import TwoCubes
from ._distances import ClassDistances, class_distances
from ._long_tail import LongTail
from ._sample import NoisySample
from ._slab import ThinSlab
from ._sphere import Sphere
from ._t_shapes import GappedSegment, TShapedClassifier

__all__ = [
    "ClassDistances",
    "GappedSegment",
    "LongTail",
    "NoisySample",
    "Sphere",
    "TShapedClassifier",
    "ThinSlab",
    "TwoCubes",
    "class_distances",
]
