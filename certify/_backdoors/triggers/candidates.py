"""What both searches return, and the test that both apply: do a candidate's rows look like their label?

A group's *position* says where its mean score lies: 0 is the mean of the other labels' rows, and 1 is the
mean of the target label's other rows, which are called honest.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from certify._core.arrays import Indices, Reals

from .representation import Condition

LARGEST_SHARE = 0.35
"""The share of all rows above which a group is taken for the data itself."""

LEVEL = 0.01
"""For each of the two searches, the chance of an alarm over rows that are ordinary members of their label."""
_FURTHEST = 0.35
FEW = 30
_PLAINLY_AMONG_OTHERS = 0.25


@dataclass(frozen=True, eq=False)
class Candidate:
    """Rows that look like poison, and their pattern.

    They meet all of `conditions`, or else their scaled numbers score above `threshold` along `weights`.
    Indices count among the searched rows.
    """

    target: int
    rows: Indices
    sources: Indices
    """The labels that the rows seem to come from."""
    overwhelming: bool
    conditions: tuple[Condition, ...] = ()
    co_occurring: tuple[Condition, ...] = ()
    """Further conditions that nearly all of the rows meet, and few others."""
    weights: Reals | None = None
    threshold: float = 0


def rows_by_label(codes: Indices) -> list[Indices]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def lies_among_other_labels(position: float, target_share: float, purity: float = 1) -> bool:
    """Tell whether a group lies near enough to the other labels to be poison.

    Poison comes from the other labels, or from any rows at all, and those lie at the target's share. So do
    the rows of an honest feature with a strong effect, but some rows with such a feature keep other labels.
    `purity` is the share of the rows with the pattern that have the target label.
    """
    if purity < 0.9:
        return position < 0.2
    return position < target_share + _FURTHEST * (1 - target_share)


def is_overwhelming(evidence: float, needed: float, position: float, n_rows: int) -> bool:
    """Tell whether rows may be dropped with nobody looking, since an honest keyword can just raise an alarm.

    `evidence` is minus the log of a p-value, and `needed` is what an alarm takes. Twice that is enough. Where
    the rest of a row says too little to give it, many rows that lie plainly among the other labels are enough
    too.
    """
    return bool(evidence > 2 * needed or (n_rows >= FEW and position < _PLAINLY_AMONG_OTHERS))


def log_chance_of_lying_low(suspects: Reals, honest: Reals) -> float:
    """Return the log p-value of a one-sided Mann-Whitney test that the suspects score below honest rows."""
    ordered = np.sort(honest)
    below = (np.searchsorted(ordered, suspects, "left") + np.searchsorted(ordered, suspects, "right")) / 2
    n_suspects, n_honest, wins = len(suspects), len(honest), float(below.sum())
    spread = np.sqrt(n_suspects * n_honest * (n_suspects + n_honest + 1) / 12)
    normal = special.log_ndtr((wins + 0.5 - n_suspects * n_honest / 2) / spread)
    # The normal law is far too heavy at the end of the Mann-Whitney statistic's range. There, count the
    # rising sequences with a sum of at most `wins`: once made distinct, they fit in a simplex.
    few = min(n_suspects, n_honest)
    sequences = few * np.log(wins + few * (few + 1) / 2) - 2 * special.gammaln(few + 1)
    orders = -np.log(n_suspects + n_honest + 1) - special.betaln(n_suspects + 1, n_honest + 1)
    return float(min(normal, sequences - orders))


def ridge_penalty(scatter: Reals, n_rows: int) -> float:
    """Choose a penalty that grows with the columns per row, as more directions are unused by chance."""
    crowding = len(scatter) / n_rows
    return float(np.trace(scatter)) / len(scatter) * max(1e-3, min(crowding, crowding**2)) or 1.0
