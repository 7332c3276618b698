"""What every part of an audit works from.

Whatever is chosen from the data (the scale, a missing radius, the balls' centres) is chosen on the anchors,
and every confidence limit is counted on the probes. So no choice can bias a limit, and the limits fail
together with at most the sum of their shares of delta.
"""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal

from certify._bounds import ProbeScan
from certify._core.arrays import Codes
from certify._data import Sample
from certify_kernels import Execution, Metric, Rows

_LEADING_SHARE = Decimal("0.9")


@dataclass(frozen=True, eq=False)
class Setting:
    scan: ProbeScan
    seed: int
    radius_given: bool
    execution: Execution

    @property
    def sample(self) -> Sample:
        return self.scan.sample

    @property
    def rows(self) -> Rows:
        return self.scan.geometry.rows

    @property
    def metric(self) -> Metric:
        return self.scan.geometry.metric

    @property
    def codes(self) -> Codes:
        return self.sample.labels.codes


def share_out(delta: float, claims: list[str]) -> dict[str, float]:
    """Most of delta for the first claim, and the rest in equal parts, each rounded down."""
    if len(claims) == 1:
        return {claims[0]: delta}
    whole, down = Decimal(str(delta)), Context(prec=3, rounding=ROUND_FLOOR)
    first = down.multiply(whole, _LEADING_SHARE)
    rest = down.divide(whole - first, len(claims) - 1)
    return {claim: float(rest if index else first) for index, claim in enumerate(claims)}
