"""What every result's `plot` shares."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BOUND_COLOR = "#b42318"
MEASURED_COLOR = "#175cd3"
MUTED_COLOR = "#667085"


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
