"""What each search proposes: a pattern, and the rows that have it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from certify._core.arrays import Indices, Reals

from .representation import Condition

LARGEST_SHARE = 0.35
"""The share of all rows above which a pattern is taken for the data itself."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pattern that may be a trigger. Indices count among the searched rows."""

    target: int | None
    """The label that the pattern may win, or None if each label may be sent to another."""
    carriers: Indices
    """The rows that have the pattern, whatever their labels."""
    n_tried: float
    """The number of patterns among which this one shares the level of a test."""
    strength: Callable[[NDArray[Any]], Reals] = field(repr=False)
    """Scores rows of the table, with about 1 for those that have the pattern and 0 for the others."""
    conditions: tuple[Condition, ...] = ()
    """The values or words that make the pattern, if it was found as those."""
    strengths: Reals | None = field(default=None, repr=False)
    """The strength in each searched row, if the pattern comes in degrees."""
    stamp: Callable[[NDArray[Any]], Reals] | None = field(default=None, repr=False)
    """Puts the pattern on rows of the table, if it is at a different place in each."""
    needs_all: bool = True
    """Whether a row must meet all of the conditions, or any one of them."""
    is_texture: bool = False
    """Whether the pattern is how smooth or rough an image is, which cannot be stamped on another."""


def can_be_poison(n_with_target: Any, n_carriers: Any, n_rows: int) -> Any:
    """Tell whether a pattern is rare enough, and has at most three cover rows for each poisoned one."""
    return (n_with_target >= n_carriers / 4) & (n_carriers <= LARGEST_SHARE * n_rows)


def excess(inside: Any, outside: Any, share: Reals | float) -> Reals:
    """Return the log likelihood ratio for `inside` being over this share of both, or else 0."""
    both, share = inside + outside, np.clip(share, 1e-9, 1 - 1e-9)
    ratio = special.rel_entr(inside, both * share) + special.rel_entr(outside, both * (1 - share))
    return np.where(inside > both * share, ratio, 0)


def largest(values: Reals, count: int) -> Indices:
    """Return the places of the largest values that are positive, the largest first."""
    order = np.argsort(-values, kind="stable")[:count]
    return order[values[order] > 0]
