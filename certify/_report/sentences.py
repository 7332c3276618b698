"""The floor and the data in plain words, for the summary and the page alike."""

from bisect import bisect_left
from itertools import accumulate
from typing import TYPE_CHECKING

from certify._core.wording import confidence, counted, percent_down, radius_up

from .distances import rounded_up

if TYPE_CHECKING:
    from .report import Report

_RISKS_LISTED = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_CHANGES = {
    "linf": "changing each value by at most {}",
    "l2": "moving the input a straight-line distance of at most {}",
    "l1": "changes to its values that add up to at most {}",
}
_UNITS = {"range": "range", "std": "standard deviation"}


def headline(report: "Report", norm_name: str) -> str:
    ball = f"within {norm_name} radius {radius_up(report.radius)}"
    if report.floor.lower_bound == 0:
        return (
            f"These labels force no provable risk {ball}: the floor is 0. That is no evidence of robustness."
        )
    labels = "these labels, contradictory rows aside," if report.data.n_left_out else "these labels"
    return (
        f"With {confidence(report.delta)} confidence, every classifier that fits {labels} can be fooled "
        f"{ball} on at least {percent_down(report.floor.lower_bound)} of inputs."
    )


def explanation(report: "Report") -> list[str]:
    """Paragraphs."""
    floor, data = report.floor, report.data
    change = _CHANGES[report.norm].format(radius_up(report.radius))
    if report.scale is not None:
        change += f" (in units of each column's {_UNITS[report.scale]})"
    meaning = (
        f"A classifier fits the labels if it gives every training row its label. It is fooled on an input if "
        f"{change} can make its answer wrong."
    )
    probes = counted(data.n_probes, "held-out row" if data.held_out else "test row")
    near = (
        "a training row with a label other than their own"
        if data.labelled
        else "two differently labelled rows"
    )
    if floor.n_vulnerable:
        cause = (
            f"Of {probes}, {floor.n_vulnerable:,} lie that close to {near}. The classifier has "
            "learnt an answer there that is wrong for them. Wrong labels cause this, and so do classes that "
            "lie close together."
        )
    elif floor.positive_from is None:
        cause = "The floor is 0 at every radius, because the rows that can be fitted hold one class at most."
    else:
        cause = (
            f"None of {probes} lies that close to {near}. The floor turns positive at radius "
            f"{radius_up(floor.positive_from)}; a model may be fooled much sooner."
        )
    paragraphs = [f"{meaning} {cause}"]
    if data.n_left_out:
        paragraphs.append(
            f"No classifier can fit identical rows with different labels, so {data.n_left_out:,} are left "
            f"out. The claim holds for every classifier that fits the {data.n_anchors:,} that were used."
        )
    if not report.radius_given and report.radius:
        paragraphs.append(
            "No radius was given, so this one was picked to leave about a quarter of the inputs vulnerable. "
            "Give as the radius the largest change that should never alter a label."
        )
    return paragraphs


def advice(report: "Report") -> str:
    if not (report.floor.lower_bound and report.rows):
        return ""
    totals = list(accumulate(row.blame for row in report.rows))
    n_first = bisect_left(totals, totals[-1] / 2) + 1
    rows = (
        "the first row to re-check carries"
        if n_first == 1
        else f"the first {n_first:,} rows to re-check carry"
    )
    return (
        f"To lower the risk, correct wrong labels ({rows} half of the blame), or train a model that does "
        "not fit every label."
    )


def data_line(report: "Report") -> str:
    data, shape = report.data, report.data.row_shape
    values = counted((*shape, 1)[0], "column") if len(shape) < 2 else " x ".join(map(str, shape)) + " values"
    n_classes = sum(share.n_rows > 0 for share in report.classes)
    source = "" if data.label_name is None else f" (labels from {data.label_name!r})"
    probes = f"{data.n_probes:,} held out at random" if data.held_out else counted(data.n_probes, "test row")
    return (
        f"{counted(data.n_rows, 'row')} of {values}, {n_classes:,} class{'' if n_classes == 1 else 'es'}"
        f"{source}; {probes}{' with trusted labels' if data.labelled else ''}"
    )


def distances_line(report: "Report") -> str:
    neighbor, rival = report.data.neighbor_distance, report.data.rival_distance
    if neighbor is None or rival is None:
        return ""
    return f"A typical row has a neighbour at distance {neighbor:.4g}, and two labels within {rival:.4g}."


def landmarks(report: "Report") -> list[tuple[str, str]]:
    """A few round radii along the curve, each with its floor."""
    curve = report.curve
    if not curve.radii:
        return []
    steps = (min(bisect_left(curve.lower_bounds, risk), len(curve.radii) - 1) for risk in _RISKS_LISTED)
    radii = sorted({rounded_up(curve.radii[step], digits=3) for step in steps})
    return [(radius_up(radius), percent_down(curve.at(radius))) for radius in radii]
