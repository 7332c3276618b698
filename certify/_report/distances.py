"""How far apart the rows lie, and a radius to start from."""

from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context, Decimal

import numpy as np
from numpy.typing import NDArray

from certify_kernels import RowSubset, nearest_two
from certify_kernels.execution import silent

from .setting import Setting

_ROWS_SAMPLED = 500
# Early enough to show where the risk starts, and late enough for most balls to have a majority.
_SHARE_VULNERABLE = 0.25


@dataclass(frozen=True)
class Distances:
    neighbor: float | None
    """The median distance to the nearest row."""
    rival: float | None
    """The median distance within which two labels occur."""
    radius: float
    """A round radius at which about a quarter of the inputs are vulnerable; 0 if none ever is."""


def measure_distances(setting: Setting) -> Distances:
    """From the anchors alone, so that the radius is independent of the probes."""
    anchors = np.random.default_rng(setting.seed).permutation(setting.scan.anchors)
    if len(anchors) < 2:
        return Distances(None, None, 0.0)
    sample, others = map(np.sort, np.split(anchors, [min(_ROWS_SAMPLED, max(1, len(anchors) // 5))]))
    found = nearest_two(
        RowSubset(setting.rows, sample),
        RowSubset(setting.rows, others),
        setting.codes[others],
        setting.metric,
        replace(setting.execution, progress=silent),
    )
    neighbors, rivals = found.distances.T
    radius = rounded_up(_quantile(rivals, _SHARE_VULNERABLE) or 0.0, digits=2)
    return Distances(_quantile(neighbors, 0.5), _quantile(rivals, 0.5), radius)


def rounded_up(radius: float, *, digits: int) -> float:
    return float(Context(prec=digits, rounding=ROUND_CEILING).plus(Decimal(str(radius))))


def _quantile(distances: NDArray[np.float64], share: float) -> float | None:
    value = float(np.quantile(distances, share, method="inverted_cdf"))
    return value if value < np.inf else None
