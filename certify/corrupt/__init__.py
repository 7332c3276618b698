"""Label noise and backdoor triggers, for experiments."""

from ._noise import class_conditional_noise, uniform_noise

__all__ = [
    "class_conditional_noise",
    "uniform_noise",
]
