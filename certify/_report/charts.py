"""The floor's curve and the frontier: as coordinates for the page, and on matplotlib's axes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.wording import NORM_NAMES, confidence, percent_down, percent_up, radius_up

from .contents import Contents
from .parts import Noise, Tradeoff

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Points = list[tuple[float, float]]

_SHARE_IN_VIEW = 0.95
_MOST_TICKS = 6
_THOUSANDS = ("", "k", "M", "B", "T")


class Tick(NamedTuple):
    at: float
    text: str


@dataclass(frozen=True)
class Chart:
    """Positions are percentages of the plot's width and height, from its top left corner."""

    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bound: str
    """An SVG path, as are `measured` and `band`, the area between the two."""
    measured: str
    band: str
    mark: Tick
    mark_height: float
    notes: Sequence[Tick] = ()


def floor_chart(report: Contents) -> Chart:
    end = _last_radius(report)
    step = _round_step(end)

    def placed(points: Points) -> Points:
        return [(100 * radius / end, 100 - 100 * share) for radius, share in points]

    bound, measured = (
        placed(_staircase(report.curve.radii, shares, 0, end))
        for shares in (report.curve.lower_bounds, report.curve.estimates)
    )
    mark = f"{percent_down(report.floor.lower_bound)} at radius {radius_up(report.radius)}"
    return Chart(
        [Tick(100 * count * step / end, f"{count * step:.6g}") for count in range(int(end / step) + 1)],
        _percent_ticks(1.0, 4),
        _path(bound),
        _path(measured),
        _path(measured + bound[::-1]),
        Tick(100 * report.radius / end, mark),
        100 - 100 * report.floor.lower_bound,
        [Tick(100 * radius / end, text) for radius, text in _harmless(report)],
    )


def tradeoff_chart(report: Contents, tradeoff: Tradeoff) -> Chart:
    """A bound holds up to its step, so the staircase falls just after each."""
    marked = report.model.train_error if report.model else report.floor.train_error
    marked = tradeoff.error_needed or tradeoff.train_errors[0] if marked is None else marked
    end = 1.1 * max(tradeoff.train_errors[-1], marked) or 0.01
    step, top = _round_step(end), min(1.0, 4 * _round_step(1.5 * max(*tradeoff.upper_ends, 0.01)))
    starts = (tradeoff.train_errors[0], *tradeoff.train_errors[:-1])

    def placed(points: Points) -> Points:
        return [(100 * error / end, 100 - 100 * share / top) for error, share in points]

    steps = zip(starts, tradeoff.train_errors, tradeoff.lower_bounds, strict=True)
    bound = placed([point for first, last, share in steps for point in ((first, share), (last, share))])
    measured = placed(list(zip(tradeoff.train_errors, tradeoff.upper_ends, strict=True)))
    floor, name = tradeoff.at(marked), "your model's " if report.model else ""
    return Chart(
        [
            Tick(100 * count * step / end, f"{100 * count * step:.6g}%")
            for count in range(int(end / step) + 1)
        ],
        _percent_ticks(top, 4),
        _path(bound),
        _path(measured),
        _path(measured + bound[::-1]),
        Tick(100 * marked / end, f"{percent_down(floor)} at {name}{percent_up(marked)} error"),
        100 - 100 * floor / top,
    )


def frontier_chart(noise: Noise) -> Chart:
    """Against the logarithm of the rows needed. Theorem 2 never guarantees more than a quarter."""
    points = sorted((math.log10(point.required_samples), point.risk) for point in noise.frontier)
    decades, risks = [decade for decade, _ in points], [risk for _, risk in points]
    size = math.log10(noise.n_train)
    start, end = math.ceil(min(size, *decades)) - 1, math.floor(max(size, *decades)) + 1

    def across(decade: float) -> float:
        return 100 * (decade - start) / (end - start)

    bound = [(across(decade), 100 - 400 * risk) for decade, risk in _staircase(decades, risks, start, end)]
    ticks = range(start, end + 1, math.ceil((end - start) / _MOST_TICKS))
    return Chart(
        [Tick(across(decade), _power_of_ten(decade)) for decade in ticks],
        _percent_ticks(0.25, 5),
        _path(bound),
        "",
        _path([*bound, (100, 100)]),
        Tick(across(size), f"{percent_down(noise.theorem2.lower_bound)} at {noise.n_train:,} rows"),
        100 - 400 * noise.theorem2.lower_bound,
    )


def plot_floor(report: Contents, ax: "Axes | None") -> "Axes":
    from matplotlib.ticker import PercentFormatter

    ax, curve, end = axes_or_new(ax), report.curve, _last_radius(report)
    radii, bounds = zip(*_staircase(curve.radii, curve.lower_bounds, 0, end), strict=True)
    estimates = [share for _, share in _staircase(curve.radii, curve.estimates, 0, end)]
    ax.plot(radii, estimates, color=MUTED_COLOR, linewidth=1, label="Measured share")
    ax.plot(radii, bounds, color=BOUND_COLOR, label=f"Floor ({confidence(report.delta)} confidence)")
    ax.fill_between(radii, bounds, estimates, color=BOUND_COLOR, alpha=0.15, linewidth=0)
    label = f"At least {percent_down(report.floor.lower_bound)} at radius {radius_up(report.radius)}"
    ax.plot(report.radius, report.floor.lower_bound, "o", color=BOUND_COLOR, label=label, clip_on=False)
    for place, (radius, text) in enumerate(_harmless(report)):
        ax.axvline(radius, color=MUTED_COLOR, linewidth=1, linestyle=":")
        at = radius, 0.95 - 0.06 * place
        ax.annotate(text, at, (3, 0), textcoords="offset points", fontsize="small", parse_math=False)
    ax.set(
        xlim=(0, end), ylim=(0, 1.02), xlabel=f"Radius ({NORM_NAMES[report.norm]})", ylabel="Adversarial risk"
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="lower right" if report.embedding else "best")
    return ax


def _harmless(report: Contents) -> list[tuple[float, str]]:
    """How far each harmless change moves a typical row."""
    changes = report.embedding.harmless if report.embedding else ()
    return sorted((change.median, f"{change.name} {change.median:g}") for change in changes)


def _last_radius(report: Contents) -> float:
    """Past the report's radius and nearly all of the curve, so that outliers do not squash the view."""
    highest = max(report.curve.estimates, default=0)
    in_view = report.curve.radii[: bisect_left(report.curve.estimates, _SHARE_IN_VIEW * highest) + 1]
    return 1.15 * max(report.radius, *in_view, *(radius for radius, _ in _harmless(report)), 0) or 1.0


def _staircase(starts: Sequence[float], heights: Sequence[float], first: float, last: float) -> Points:
    """A bound holds from its step onwards, so no line may slope up towards the next."""
    points = [(first, 0.0)]
    for start, height in zip(starts, heights, strict=True):
        if start <= last:
            points += [(start, points[-1][1]), (start, max(height, points[-1][1]))]
    return [*points, (last, points[-1][1])]


def _path(points: Points) -> str:
    return "M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in points)


def _round_step(end: float) -> float:
    unit = 10.0 ** math.floor(math.log10(end / _MOST_TICKS))
    return next(factor * unit for factor in (1, 2, 5, 10, 20) if end <= factor * unit * _MOST_TICKS)


def _percent_ticks(top: float, count: int) -> list[Tick]:
    return [Tick(100 - 100 * tick / count, f"{top * tick / count:.0%}") for tick in range(count + 1)]


def _power_of_ten(decade: int) -> str:
    is_named = 0 <= decade < 3 * len(_THOUSANDS)
    return f"{10 ** (decade % 3)}{_THOUSANDS[decade // 3]}" if is_named else f"1e{decade}"
