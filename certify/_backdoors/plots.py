"""A few figures drawn beside the limit that decides a verdict."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Bars = dict[str, tuple[float, Callable[[float], str]]]
"""For the name of each bar, its value and the function that writes it rounded to its safe side."""


def plot_against_limit(ax: "Axes | None", bars: Bars, limit: float, limit_name: str) -> "Axes":
    ax, values = axes_or_new(ax), [value for value, _ in bars.values()]
    drawn = ax.barh(list(bars), values, height=0.5, color=MEASURED_COLOR)
    ax.bar_label(drawn, [write(value) for value, write in bars.values()], padding=3)
    ax.axvline(limit, color=BOUND_COLOR, linestyle="--", label=f"{limit_name} = {limit:g}")
    ax.set(xlim=(0, 1.2 * max(limit, *values) or 1), ylim=(len(bars) - 0.4, -0.9))
    ax.legend(loc="upper left", frameon=False)
    return ax
