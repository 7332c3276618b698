"""A chart of a bound, which a section describes once in the units of its data.

The page shows it as a few SVG paths under HTML text (templates/chart.html), which keeps its size on a phone
and needs no plotting library. `Chart.plot` hands the same lines to matplotlib.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Points = list[tuple[float, float]]
Marks = Sequence[tuple[float, str]]
"""Positions along the x axis, each with its text."""

MOST_TICKS = 6
LEAST_DRAWN = 0.02
"""Beside a floor of 0, a chart that stays lower would look empty."""


@dataclass(frozen=True, kw_only=True)
class Chart:
    x_title: str
    x_start: float = 0
    x_end: float
    x_ticks: Marks
    y_end: float = 1
    n_y_steps: int = 4
    bound: Points
    measured: Points
    """The line that the bound stays under. It may be empty."""
    point: tuple[float, float]
    point_text: str
    notes: Marks = ()

    @property
    def band(self) -> Points:
        """The outline of the area between the two lines, or under the bound if it is alone."""
        return self.measured + self.bound[::-1] if self.measured else [*self.bound, (self.x_end, 0)]

    def left(self, x: float) -> float:
        """Convert x to a percentage of the width."""
        return round(100 * ((x - self.x_start) / (self.x_end - self.x_start)), 2)

    def top(self, y: float) -> float:
        """Convert y to a percentage of the height, from the top."""
        return round(100 - 100 * y / self.y_end, 2)

    def path(self, points: Points) -> str:
        return "M" + "L".join(f"{self.left(x)} {self.top(y)}" for x, y in points)

    def plot(self, ax: "Axes | None", bound_label: str) -> "Axes":
        from matplotlib.ticker import PercentFormatter

        ax = axes_or_new(ax)
        ax.plot(*zip(*self.measured, strict=True), color=MUTED_COLOR, linewidth=1, label="Measured share")
        ax.plot(*zip(*self.bound, strict=True), color=BOUND_COLOR, label=bound_label)
        ax.fill(*zip(*self.band, strict=True), color=BOUND_COLOR, alpha=0.15, linewidth=0)
        ax.plot(*self.point, "o", color=BOUND_COLOR, label=f"At least {self.point_text}", clip_on=False)
        for place, (x, text) in enumerate(self.notes):
            ax.axvline(x, color=MUTED_COLOR, linewidth=1, linestyle=":")
            at = x, self.y_end * (0.95 - 0.06 * place)
            ax.annotate(text, at, (3, 0), textcoords="offset points", fontsize="small", parse_math=False)
        ax.set(xlim=(self.x_start, self.x_end), ylim=(0, 1.02 * self.y_end))
        ax.set(xlabel=self.x_title, ylabel="Adversarial risk")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(frameon=False, loc="lower right" if self.notes else "best")
        return ax


def staircase(starts: Sequence[float], heights: Sequence[float], first: float, last: float) -> Points:
    """Outline a step function. A bound holds from its step onwards, so no line may slope up to the next."""
    points = [(first, 0.0)]
    for start, height in zip(starts, heights, strict=True):
        if start <= last:
            points += [(start, points[-1][1]), (start, max(height, points[-1][1]))]
    return [*points, (last, points[-1][1])]


def round_step(end: float) -> float:
    unit = 10.0 ** math.floor(math.log10(end / MOST_TICKS))
    return next(factor * unit for factor in (1, 2, 5, 10, 20) if end <= factor * unit * MOST_TICKS)


def round_ticks(end: float) -> list[float]:
    step = round_step(end)
    return [count * step for count in range(int(end / step) + 1)]
