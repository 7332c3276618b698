"""Label noise and backdoor triggers, for experiments."""

from certify._noise_models import LongTailNoise

from ._backdoor import PoisonedSet, add_backdoor, add_backdoors, backdoor_success
from ._noise import class_conditional_noise, uniform_noise
from ._triggers import orthogonal_trigger, random_trigger, x_trigger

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
