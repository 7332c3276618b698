"""Example 28 and Theorem 26 of Manoj and Blum: no capacity, so no attack."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from certify._core.arguments import as_fraction
from certify._core.assumptions import Assumption
from certify._core.plotting import BOUND_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.rows import as_rows
from certify._core.wording import Evidence, counted, percent_down
from certify._data import as_sample

from .span import Floats, numbers_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class BackdoorCost(Result):
    """The clean error that a halfspace must pay for a backdoor, where the data fills a ball.

    Attributes
    ----------
    lower_bound : float
        On the clean error of every halfspace that mislabels at least the share `success` of the patched rows.
    costs : array
        For each patched row, the least clean error of a halfspace that mislabels it.
    """

    _shown = ("lower_bound", "success")

    lower_bound: float
    success: float
    costs: Floats
    evidence: Evidence = "proved"
    assumptions: tuple[str, ...] = (Assumption.ROUND_INPUTS, Assumption.HALFSPACES)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The least clean error against the backdoor's success."""
        from matplotlib.ticker import PercentFormatter

        ax = axes_or_new(ax)
        ax.stairs(
            np.sort(self.costs), np.linspace(0, 1, len(self.costs) + 1), baseline=None, color=BOUND_COLOR
        )
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="Backdoor success", ylabel="Clean error, at least", ylim=(0, None))
        return ax

    def _lines(self) -> list[str]:
        return [
            f"Every halfspace that mislabels at least {100 * self.success:.10g}% of these "
            f"{counted(len(self.costs), 'patched row')} errs on at least {percent_down(self.lower_bound)} of "
            "clean inputs (proved). Halfspaces have memorization capacity 0 here, so no backdoor is free."
        ]


def backdoor_cost(weights: Any, X_patched: Any, *, success: float = 0.9) -> BackdoorCost:
    """What a backdoor costs where there is no capacity: Example 28 and Theorem 26 of Manoj and Blum.

    On a convex body that the data fills, a halfspace cannot change one point's label without changing a
    set of positive mass. For a ball that mass is known: two halfspaces at an angle disagree on angle / π of
    it, and to mislabel a point the boundary must turn at least as far as the point.

    Parameters
    ----------
    weights : array-like
        Of the true classifier, sign(weights · x), in the shape of one row, or by the columns' names.
    X_patched : array-like
        Inputs with the trigger on them. It may be any trigger that keeps the true label.
    success : float
        The share of them that the attacker wants mislabelled.

    Examples
    --------
    >>> round(backdoor_cost([1, 0], [[-0.5, 0.5]]).lower_bound, 6)
    0.25
    """
    table = as_sample(X_patched, None, labelled=False).table
    if table.names and hasattr(weights, "keys"):
        weights = [
            weights[name if name in weights else c.key]
            for name, c in zip(table.names, table.columns, strict=True)
        ]
    rows, normal = numbers_of(table, "backdoor_cost"), as_rows(weights, "weights").ravel().astype(np.float64)
    success = as_fraction(success, "success", one=True)
    if len(normal) != rows.shape[1] or not normal.any():
        raise ValueError(f"weights must have one value for each of the {rows.shape[1]:,} columns, not all 0")
    lengths = np.hypot.reduce(rows, axis=1, dtype=np.float64, initial=0)
    sines = np.abs(rows @ (normal / np.hypot.reduce(normal, initial=0))) / np.where(lengths > 0, lengths, 1)
    rounding = 4 * (len(normal) + 4) * np.finfo(np.float64).eps
    costs = np.arcsin(np.clip(sines - rounding, 0, 1)) / np.pi
    shares = np.arange(1, len(rows) + 1) / len(rows)
    return BackdoorCost(float(np.sort(costs)[np.searchsorted(shares, success)]), success, costs)
