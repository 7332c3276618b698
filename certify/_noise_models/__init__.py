"""Ways for labels to go wrong, which `corrupt` applies once and a forecast many times."""

from .labels import as_transition, labels_among, transition_draw, uniform_draw, uniformly_noisy
from .long_tail import LongTailNoise, tail_of

__all__ = [
    "LongTailNoise",
    "as_transition",
    "labels_among",
    "tail_of",
    "transition_draw",
    "uniform_draw",
    "uniformly_noisy",
]
