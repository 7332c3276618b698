"""Each trigger beside the outcome of its experiment."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.wording import counted

from .trigger import Trigger

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 4


def plot_triggers(triggers: tuple[Trigger, ...], n_rows: int, ax: "Axes | None") -> "Axes":
    ax = axes_or_new(ax)
    shown = triggers[:_MOST_SHOWN]
    if not shown:
        ax.set_axis_off()
        ax.text(0.5, 0.5, "Finding none is no proof of a clean set.", ha="center", transform=ax.transAxes)
        ax.set_title(f"No trigger found in {counted(n_rows, 'row')}")
        return ax
    # The triggers stand left of 0, and their bars right of it.
    places = np.arange(len(shown))
    for offset, color, name in ((-0.13, BOUND_COLOR, "with"), (0.13, MEASURED_COLOR, "without")):
        shares = [getattr(trigger, f"success_{name}") for trigger in shown]
        bars = ax.barh(places + offset, shares, 0.24, color=color, label=f"Trained {name} its rows")
        ax.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3)
    for place, trigger in enumerate(shown):
        _show(trigger, place, ax)
    ax.spines["left"].set_position("zero")
    ax.spines["bottom"].set_bounds(0, 1)
    ax.set(xlim=(-1.3, 1.15), ylim=(len(shown) - 0.2, -0.55), yticks=[])
    ax.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
    ax.set_xlabel("Stamped rows that get the target label", loc="right")
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    more = f", the largest {len(shown)} shown" * (len(shown) < len(triggers))
    ax.set_title(f"{counted(len(triggers), 'trigger')} found{more}")
    return ax


def _show(trigger: Trigger, place: int, ax: "Axes") -> None:
    heading = textwrap.shorten(f"{counted(len(trigger.rows), 'row')} labelled {trigger.target!r}", 44)
    ax.text(-1.28, place - 0.33, heading, va="bottom", weight="bold", fontsize="small", parse_math=False)
    pixels = trigger._pixels()
    if pixels is None and not (
        isinstance(trigger.pattern, np.ndarray) and np.count_nonzero(trigger.pattern) > 8
    ):
        words = textwrap.fill(trigger.description, 42, max_lines=3)
        ax.text(-1.28, place - 0.27, words, va="top", fontsize="small", parse_math=False)
        return
    inset = ax.inset_axes((-1.28, place - 0.3, 1.15, 0.72), transform=ax.transData)
    inset.set_axis_off()
    if pixels is None:
        inset.stairs(trigger.pattern.ravel(), baseline=0, fill=True, color=BOUND_COLOR)
    else:
        inset.imshow(pixels, interpolation="nearest")
        inset.set_anchor("NW")
