"""What every section measures from: one split, one scan, and the shares of delta.

Whatever is chosen from the data (the scale, a missing radius, the balls' centres) is chosen on the training
rows, and every confidence limit is counted on the test or held-out rows. So no choice can bias a limit, and
the limits fail together with at most the sum of their shares of delta.
"""

import math
from dataclasses import dataclass, field, replace
from decimal import ROUND_FLOOR, Context, Decimal
from threading import Lock

import numpy as np

from certify._bounds import BallSearch, NearPairs, ProbeScan
from certify._core.arrays import Codes, Floats, Indices
from certify._core.slices import nearest_rows, part_of
from certify._data import Sample, Split, split_of
from certify_kernels import Execution
from certify_kernels.execution import silent

from .embedded import Embedded

_LEADING_SHARE = Decimal("0.9")
_MOST_SEEDS = 100
_ROWS_SAMPLED = 1000
_ERRORS_OF_CHANCE = 3
_MOST_UNSEEN_AGREEMENT = 0.3


@dataclass(frozen=True, eq=False)
class AuditContext:
    split: Split
    """It has all the probes. That of `scan` has only those that attack."""
    scan: ProbeScan
    shares: dict[str, float]
    """The part of delta that each statistical claim may use."""
    seed: int
    radius_given: bool
    embedded: Embedded | None
    """The texts or images, if the rows are their features."""
    _listed: list[NearPairs | None] = field(default_factory=list)
    _listing: Lock = field(default_factory=Lock)

    @property
    def sample(self) -> Sample:
        return self.scan.sample

    @property
    def execution(self) -> Execution:
        return self.scan.execution

    def running(self, execution: Execution) -> "AuditContext":
        """Return the context for a part with run settings of its own."""
        return replace(self, scan=replace(self.scan, execution=execution))

    def near_pairs(self) -> NearPairs | None:
        """Return the pairs in the enclosing ball, if they are few. The first part to ask lists them."""
        with self._listing:
            if not self._listed:
                geometry = self.scan.geometry.enclosing
                self._listed.append(NearPairs.of(geometry.rows, BallSearch(geometry.ball, self.execution)))
        return self._listed[0]

    def on_real_rows(self, assumptions: tuple[str, ...]) -> tuple[str, ...]:
        """Adapt the assumptions of a bound whose attacks end at real rows, if those are texts or images."""
        return assumptions if self.embedded is None else self.embedded.about_items(assumptions)


def split_with_attackers(sample: Sample, seed: int) -> Split:
    """Take the first seed, from this one on, that holds out a row which attacks.

    A model's audit must not fail because a fifth of the rows has none of a rare class. The choice looks only
    at the labels, given which the floor's count is still binomial.
    """
    splits = (split_of(sample, later) for later in range(seed, seed + _MOST_SEEDS))
    if sample.test is not None:
        return next(splits)
    attacks = sample.goal.attacks(sample.labels.codes)
    return next((split for split in splits if attacks[split.probes].any()), split_of(sample, seed))


def share_out(delta: float, claims: list[str]) -> dict[str, float]:
    """Give most of delta to the first claim, and the rest in equal parts, each rounded down."""
    if len(claims) == 1:
        return {claims[0]: delta}
    whole, down = Decimal(str(delta)), Context(prec=3, rounding=ROUND_FLOOR)
    first = down.multiply(whole, _LEADING_SHARE)
    rest = down.divide(whole - first, len(claims) - 1)
    return {claim: float(rest if index else first) for index, claim in enumerate(claims)}


@dataclass(frozen=True)
class NeighborStatistics:
    """How far a sample of the training rows lies from its neighbours, and whether their labels agree.

    Distances are those of the ball that encloses any rules.
    """

    distance: float | None = None
    """The median distance to the nearest row."""
    rival_distance: float | None = None
    """The median distance within which two labels occur."""
    matched_share: float = 0.0
    """The share of rows that agree with some other row on all fixed columns."""
    kappa: float = 0.0
    """Cohen's kappa between the labels of rows and those of their nearest neighbours."""
    kappa_error: float = math.inf
    """Its standard error, were the labels shuffled."""

    @property
    def agree_by_chance(self) -> bool:
        """Whether kappa is within its error of 0, and that error is too small to hide a clear agreement."""
        return abs(self.kappa) < _ERRORS_OF_CHANCE * self.kappa_error < _MOST_UNSEEN_AGREEMENT


def measure_neighbors(context: AuditContext) -> NeighborStatistics:
    found = _among(context.scan.anchors, context)
    if not len(context.scan.left_out):
        return found
    # Shuffling leaves most repeated rows out, and they show it best.
    whole = _among(context.scan.split.training, context)
    return replace(whole, distance=found.distance, rival_distance=found.rival_distance)


def _among(indices: Indices, context: AuditContext) -> NeighborStatistics:
    if len(indices) < 2:
        return NeighborStatistics()
    shuffled = np.random.default_rng(context.seed).permutation(indices)
    sample, others = map(np.sort, np.split(shuffled, [min(_ROWS_SAMPLED, max(1, len(indices) // 3))]))
    geometry, codes = context.scan.geometry.enclosing, context.sample.labels.codes
    found = nearest_rows(
        part_of(geometry.rows, others),
        codes[others],
        part_of(geometry.rows, sample),
        None,
        geometry.metric,
        replace(context.execution, progress=silent),
    )
    has_neighbor = found.indices[:, 0] >= 0
    own, theirs = codes[sample[has_neighbor]], codes[others[found.indices[has_neighbor, 0]]]
    nearest, rival = map(median_distance, found.distances.T)
    return NeighborStatistics(nearest, rival, float(has_neighbor.mean()), *_kappa(own, theirs))


def _kappa(own: Codes, theirs: Codes) -> tuple[float, float]:
    if not len(own):
        return 0.0, math.inf
    size = int(max(own.max(), theirs.max())) + 1
    first, second = (np.bincount(codes, minlength=size) / len(own) for codes in (own, theirs))
    if (chance := float(first @ second)) == 1:
        return 0.0, math.inf
    variance = (chance + chance**2 - float(first * second @ (first + second))) / len(own)
    return (float(np.mean(own == theirs)) - chance) / (1 - chance), math.sqrt(max(0, variance)) / (1 - chance)


def median_distance(distances: Floats) -> float | None:
    value = float(np.quantile(distances, 0.5, method="inverted_cdf")) if len(distances) else np.inf
    return value if value < np.inf else None
