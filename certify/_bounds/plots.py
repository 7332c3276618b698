"""Plots of the share of rows whose distance lies within each radius."""

from typing import TYPE_CHECKING

import numpy as np

from certify._core.arrays import Floats
from certify._core.plotting import BOUND_COLOR, axes_or_new
from certify._core.wording import confidence, percent_down
from certify._threat import norm_named
from certify_kernels import NormName

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STEPS = 2000
_SHARE_IN_VIEW = 0.99


def plot_shares(
    distances: Floats, norm: NormName, label: str, color: str, ax: "Axes | None", *, reach: float = 0
) -> "Axes":
    """Draw the shares up to `reach` and nearly all distances, so that outliers do not squash the view."""
    from matplotlib.ticker import PercentFormatter

    ax = axes_or_new(ax)
    ordered = np.sort(np.append(distances[np.isfinite(distances)], 0))
    end = 1.1 * max(reach, float(np.quantile(ordered, _SHARE_IN_VIEW))) or 1.0
    radii = np.unique(np.concatenate([ordered[:: 1 + len(ordered) // _MOST_STEPS], ordered[-1:], [end]]))
    shares = (np.searchsorted(ordered, radii, side="right") - 1) / len(distances)
    ax.step(radii, shares, where="post", color=color, label=label)
    ax.set(xlim=(0, end), ylim=(0, 1.02), xlabel=f"Radius ({norm_named(norm).word})")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def mark_bound(ax: "Axes", radius: float, lower_bound: float, delta: float, name: str) -> "Axes":
    label = f"{name}: at least {percent_down(lower_bound)} ({confidence(delta)} confidence)"
    ax.plot(radius, lower_bound, "o", color=BOUND_COLOR, label=label, clip_on=False)
    ax.legend(frameon=False)
    return ax
