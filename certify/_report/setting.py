"""What every part of an audit works from.

Whatever is chosen from the data (the scale, a missing radius, the balls' centres) is chosen on the anchors,
and every confidence limit is counted on the probes. So no choice can bias a limit, and the limits fail
together with at most the sum of their shares of delta.
"""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._certificates.scaling import Scale, ScaledRows
from certify._floor.scan import ProbeScan
from certify_kernels import Execution, Norm, Rows, RowSubset

from .inputs import Inputs

_LEADING_SHARE = Decimal("0.9")


@dataclass(frozen=True, eq=False)
class Setting:
    inputs: Inputs
    scan: ProbeScan
    norm: Norm
    scale: Scale | None
    seed: int
    radius_given: bool
    execution: Execution
    progress: bool | None

    @property
    def anchors_shaped_the_ball(self) -> bool:
        """If so, they are no longer a fair sample for any limit."""
        return self.scale is not None or not self.radius_given

    @property
    def unheld_indices(self) -> NDArray[np.int64]:
        """The anchors, with the contradictory rows that were left out of them."""
        return np.union1d(self.scan.anchor_indices, self.scan.left_out)

    @property
    def n_classes(self) -> int:
        """Of the training labels and the trusted test labels together."""
        both = filter(None, (self.inputs.labels, self.inputs.test_labels))
        return len({label for labels in both for label in labels.classes.tolist()})

    @property
    def keywords(self) -> dict[str, Any]:
        """For the public functions that scan."""
        return {
            "norm": self.norm,
            "device": self.execution.device,
            "n_jobs": self.execution.n_threads,
            "progress": self.progress,
            "memory_limit": self.execution.memory_limit,
        }

    @property
    def rows(self) -> Rows:
        return self.scaled(self.inputs.rows)

    @property
    def unscaled_probes(self) -> Rows:
        test_rows = self.inputs.test_rows
        return RowSubset(self.inputs.rows, self.scan.probe_indices) if test_rows is None else test_rows

    def scaled(self, rows: Rows) -> Rows:
        return rows if self.scan.divisors is None else ScaledRows(rows, self.scan.divisors)


def share_out(delta: float, claims: list[str]) -> dict[str, float]:
    """Most of delta for the first claim, and the rest in equal parts, each rounded down."""
    if len(claims) == 1:
        return {claims[0]: delta}
    whole, down = Decimal(str(delta)), Context(prec=3, rounding=ROUND_FLOOR)
    first = down.multiply(whole, _LEADING_SHARE)
    rest = down.divide(whole - first, len(claims) - 1)
    return {claim: float(rest if index else first) for index, claim in enumerate(claims)}
