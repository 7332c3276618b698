"""Checks of scalar arguments. Each returns the canonical value or raises an error naming the argument."""

import math
import numbers
from typing import Any

import numpy as np

NormLike = str | int | float
Seed = int | np.random.Generator


class _Default(str):
    """A default that equals the plain text, but shows by its identity that the caller left it out."""


DEFAULT_NORM: str = _Default("inf")


def as_real(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def as_radius(radius: Any, name: str = "radius") -> float:
    value = as_real(radius, name)
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value:g}")
    return value


def as_fraction(fraction: Any, name: str, *, zero: bool = False, one: bool = False) -> float:
    """Check a number between 0 and 1; `zero` and `one` admit the ends."""
    value = as_real(fraction, name)
    if not (0 < value < 1 or (zero and value == 0) or (one and value == 1)):
        low, high = "at least 0" if zero else "above 0", "at most 1" if one else "below 1"
        raise ValueError(f"{name} must be {low} and {high}, not {value:g}")
    return value


def as_count(count: Any, name: str, *, least: int = 1) -> int:
    is_whole = isinstance(count, numbers.Integral) or (isinstance(count, float) and count.is_integer())
    if isinstance(count, bool) or not is_whole:
        raise TypeError(f"{name} must be a whole number, not {count!r}")
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return int(count)


def as_generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed of 0 or more, or a NumPy Generator, not {rng!r}") from None


def own_stream(rng: Seed, purpose: str) -> np.random.Generator:
    """A seed gives each purpose a stream apart from `default_rng(seed)`, which may have made the data."""
    generator = as_generator(rng)
    return (
        np.random.default_rng([*purpose.encode(), int(rng)])
        if isinstance(rng, numbers.Integral)
        else generator
    )
