"""Which rows of X to give up, for each number of errors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._certificates import Distinct
from certify._core.identical import first_identical, outvoted
from certify._core.slices import Indices, part_of
from certify._inputs import Geometry, Sample
from certify_kernels import Execution

from ..blame_scores import blame_scores
from .lower import Charging
from .upper import Orders, orders_to_give_up


@dataclass(frozen=True, eq=False)
class Choice:
    forced: Indices
    """These always go."""
    others: Indices
    anchors: Distinct
    """Among `others`."""
    orders: Orders

    @classmethod
    def of(cls, forced: Indices, others: Indices, charging: Charging, focus: int | None = None) -> "Choice":
        spare = None if focus is None else min(focus - len(forced), len(others))
        orders = orders_to_give_up(charging.sampled, charging.levels.loads, focus=spare)
        return cls(forced, others, charging.sampled.balls.anchors, orders)

    def rows(self, n_errors: int) -> Indices:
        return np.union1d(self.forced, self.others[self.orders.given_up(self._spare(n_errors), self.anchors)])

    def n_vulnerable(self, n_errors: Any) -> Any:
        return self.orders.counts[self._spare(n_errors)]

    def _spare(self, n_errors: Any) -> Any:
        return np.clip(n_errors - len(self.forced), 0, len(self.others))


def blame_and_forced(
    sample: Sample, geometry: Geometry, training: Indices, execution: Execution
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For each anchor, its blame and whether identical rows outvote it. In a tie the more blamed loses."""
    codes, among_anchors = (
        sample.labels.codes[training],
        replace(geometry, rows=part_of(geometry.rows, training)),
    )
    blame = blame_scores(among_anchors, codes, sample.threat.radius, execution)
    return blame, outvoted(first_identical(part_of(sample.table.comparable, training)), codes, blame)
