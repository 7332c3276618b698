"""Label noise and backdoor triggers, for experiments.

`uniform_noise`, `class_conditional_noise` and `LongTailNoise` return noisy labels. A trigger is an array in
the shape of one row: `x_trigger`, `random_trigger` and `orthogonal_trigger` make one, `add_backdoor` plants
it, and `backdoor_success` measures whether a model learnt it.
"""

from certify._noise_models import LongTailNoise

from ._backdoor import (
    PoisonedSet,
    add_backdoor,
    add_backdoors,
    backdoor_success,
    orthogonal_trigger,
    random_trigger,
    x_trigger,
)
from ._noise import class_conditional_noise, uniform_noise

__all__ = [
    "LongTailNoise",
    "PoisonedSet",
    "add_backdoor",
    "add_backdoors",
    "backdoor_success",
    "class_conditional_noise",
    "orthogonal_trigger",
    "random_trigger",
    "uniform_noise",
    "x_trigger",
]
