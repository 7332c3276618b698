"""The distributions of Paleka and Sanyal, whose risks are known, and their distances between classes.

Each distribution has `sample`, which draws rows with noisy and true labels, and `label`, its true classifier.
Most also give the exact risk of the *memorizer*: the classifier that is true everywhere except on the
mislabelled rows. `class_distances` measures real data, as their Appendix F does.
"""

from ._distances import ClassDistances, class_distances
from ._distributions import (
    GappedSegment,
    LongTail,
    NoisySample,
    Sphere,
    ThinSlab,
    TShapedClassifier,
    TwoCubes,
)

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
