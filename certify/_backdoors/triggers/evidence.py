"""The test that both searches share: do these rows, apart from their pattern, look like their own label?"""

import numpy as np
from scipy import special

from .shapes import Floats

LEVEL = 0.01
"""For each of the two searches, the chance of an alarm over rows that are ordinary members of their label."""
_FURTHEST = 0.35
FEW = 30
_PLAINLY_FOREIGN = 0.25


def is_foreign(position: float, target_share: float, purity: float = 1) -> bool:
    """A position is 0 at the other labels' mean score, and 1 at the target's.

    Poison comes from the other labels, or from any rows at all, and those lie at the target's share. So do
    the rows of an honest feature with a strong effect, but that leaves some of its bearers other labels.
    """
    if purity < 0.9:
        return position < 0.2
    return position < target_share + _FURTHEST * (1 - target_share)


def is_overwhelming(evidence: float, needed: float, position: float, n_rows: int) -> bool:
    """Whether rows may be dropped with nobody looking. An honest keyword can just pass for a trigger.

    `evidence` is minus the log of a chance, and `needed` is what an alarm takes. Twice that is enough. Where
    the rest of a row says too little to give it, many rows that lie plainly among the other labels are.
    """
    return bool(evidence > 2 * needed or (n_rows >= FEW and position < _PLAINLY_FOREIGN))


def log_chance_of_lying_low(suspects: Floats, honest: Floats) -> float:
    """That rows drawn like the honest ones would rank as low among them."""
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
