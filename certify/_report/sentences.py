"""The floor and the data in plain words, for the summary and the page alike."""

from bisect import bisect_left
from decimal import ROUND_CEILING, Context, Decimal
from itertools import accumulate

from certify._certificates import left_out_line
from certify._core.wording import confidence, counted, listed, percent_down, radius_up
from certify._threat import every_classifier, threat_lines, within

from . import item_words
from .contents import Contents
from .parts import Fault, Tradeoff

_RISKS_LISTED = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_COLUMNS_NAMED, _MOST_GUESSES_LISTED = 4, 8
_CHANGES = {
    "linf": "changing each value by at most {}",
    "l2": "moving the input a straight-line distance of at most {}",
    "l1": "changes to its values that add up to at most {}",
    "cosine": "turning the input by a cosine distance of at most {}",
}
_UNITS = {"range": "range", "std": "standard deviation"}
_THREE_DIGITS_UP = Context(prec=3, rounding=ROUND_CEILING)
FAULTS: dict[Fault, str] = {
    "one_class": "All rows have the same label, so the floor is 0 whatever the threat. Check the label "
    "column.",
    "shuffled_labels": "Neither a row's neighbours nor its columns tell its label better than chance. The "
    "labels may be shuffled or out of step with the rows; if so, a low floor means nothing.",
    "contradictory_rows": "Most rows have an identical row with another label, so the floor leaves them out, "
    "and its 0 means nothing. Ask for the floor at a training error.",
    "constant_model": "The model gives every row the same label, so no attack can change its answer. That is "
    "no robustness.",
    "untested_class": "A class that is common among the training rows has no test row, so the model's "
    "risk says nothing of it. Add test rows of every class.",
}
NO_ROWS = "no label looks wrong, and no two labels meet within this threat."


def fits(report: Contents) -> str:
    """Which classifiers the floor binds."""
    if (error := report.floor.train_error) is not None:
        return f"gets at most {100 * error:.10g}% of these labels wrong"
    if report.data.n_left_out:
        return f"fits the labels of the {counted(report.data.n_anchors, 'row')} kept as anchors"
    return "fits these labels"


def headline(report: Contents) -> str:
    if report.floor.lower_bound == 0:
        reach = within(report.threat).removesuffix(",")
        reach += "" if report.floor.train_error is None else f" on a classifier that {fits(report)}"
        reach += item_words.measured_by(report)
        return (
            f"These labels force no provable risk {reach}: the floor is 0. That is no evidence of robustness."
        )
    return (
        f"With {confidence(report.delta)} confidence, {every_classifier(report.threat)} that {fits(report)} "
        f"can be fooled {within(report.threat)} on at least {percent_down(report.floor.lower_bound)} of "
        f"inputs{item_words.measured_by(report)}."
    )


def threat_line(report: Contents) -> str:
    if report.embedding:
        return item_words.threat_line(report, report.embedding)
    threat = report.threat
    if threat.budgets is None:
        change = _CHANGES[report.norm].format(radius_up(report.radius))
        units = f", in units of each column's {_UNITS[threat.scale]}" if threat.scale else ""
        line = f"{change[0].upper()}{change[1:]}{units}."
    elif (
        not report.radius_given
        and len(moving := [name for name, size in threat.budgets.items() if size]) > _MOST_GUESSES_LISTED
    ):
        first = ", ".join(f"{name!r} {radius_up(threat.budgets[name])}" for name in moving[:_COLUMNS_NAMED])
        line = f"Each of {len(moving):,} columns has a budget from its own spread: {first}, and so on."
    else:
        line = threat_lines(threat)[0]
    return line if report.radius_given else f"A guess, until you give budgets. {line}"


def floor_paragraphs(report: Contents) -> list[str]:
    meaning = (
        "A classifier fits the labels if it gives every training row its label. It is fooled on an input if "
        "a change that the threat allows can make its answer wrong."
    )
    paragraphs = [f"{meaning} {cause(report)}"]
    if report.data.n_left_out and report.floor.train_error is None:
        paragraphs.append(left_out_line(report.data.n_left_out, held_out=report.data.held_out))
    if report.embedding:
        paragraphs.append(item_words.meaning(report.embedding))
    return paragraphs


def threat_paragraphs(report: Contents) -> list[str]:
    """All that `threat_line` leaves out."""
    paragraphs = [line for line in threat_lines(report.threat) if line not in threat_line(report)]
    if not (report.radius_given or report.embedding):
        paragraphs.append(
            "No threat was given, so this one is a guess from the inputs alone. Give as budgets, or as the "
            "radius, the largest changes that should never alter a label."
        )
    return paragraphs


def cause(report: Contents) -> str:
    floor, data = report.floor, report.data
    probes = counted(data.n_probes, _probe(report))
    near = (
        "a training row with a label other than their own"
        if data.labelled
        else "two differently labelled rows"
    )
    if (
        floor.train_error is not None
        and floor.positive_from is not None
        and floor.positive_from <= report.radius
    ):
        return (
            f"Whichever labels it gives up, at least {floor.n_vulnerable:,} of {probes} stay that "
            f"close to {near}."
        )
    if floor.n_vulnerable:
        return (
            f"Of {probes}, {floor.n_vulnerable:,} lie that close to {near}. The classifier has "
            "learnt an answer there that is wrong for them. Wrong labels cause this, and so do classes that "
            "lie close together."
        )
    if data.n_left_out and floor.train_error is None:
        near += f" (leaving out {data.n_left_out:,} that identical rows contradict)"
    if floor.positive_from is None and report.threat.budgets is not None:
        return f"None of {probes} agrees on all fixed columns with {near}, so the floor is 0 at every radius."
    if floor.positive_from is None:
        return "The floor is 0 at every radius, because the rows that can be fitted hold one class at most."
    return (
        f"None of {probes} lies that close to {near}. The floor turns positive at radius "
        f"{radius_up(floor.positive_from)}; a model may be fooled much sooner."
    )


def shortfall_line(report: Contents) -> str:
    """Why the floor compared next to nothing, if it did."""
    if (found := report.coverage) is None or found.shortfall is None:
        return ""
    probe, names = _probe(report), listed(found.columns[:_COLUMNS_NAMED])
    if found.shortfall == "few_probes":
        return f"It rests on only {counted(found.n_sampled, probe)}."
    if found.shortfall == "id_column":
        return f"The column {found.columns[0]!r} looks like a row id, which keeps all rows apart."
    if found.shortfall == "whole_numbers":
        return "The values are whole numbers, and the threat moves each by less than 1. Check its units."
    if found.shortfall == "fixed_columns":
        unshared = f": many have a value in {names} that no training row has" if names else ""
        if not found.n_matched:
            return f"No {probe} agrees with a training row on the fixed columns{unshared}."
        share = (
            f"{found.n_matched / found.n_sampled:.0%}" if 100 * found.n_matched >= found.n_sampled else "1%"
        )
        return f"Only about {share} of the {probe}s agree with a training row on the fixed columns{unshared}."
    if report.threat.budgets is None or not report.radius:
        gap = f"at distance {found.distance:.3g}"
    else:
        gap = f"{(found.distance or 0) / report.radius:.3g} times the budgets away"
    if found.shortfall == "distant_test_rows":
        return (
            f"A test row's nearest training row is typically {gap}, far more than between training rows. "
            "Check that both sets have the same units."
        )
    return f"Hardly any {probe} has a training row within so small a radius; the nearest is typically {gap}."


def reach_line(report: Contents) -> str:
    if (radius := report.floor.positive_from) is None:
        return "It is 0 at every radius."
    return f"It turns positive at radius {radius_up(radius)}."


def _probe(report: Contents) -> str:
    return "held-out row" if report.data.held_out else "test row"


def tradeoff_line(tradeoff: Tradeoff) -> str:
    if tradeoff.target_risk is None or tradeoff.error_needed is None:
        return (
            f"At the least training error that any model can reach, the floor is "
            f"{percent_down(tradeoff.lower_bound)}."
        )
    return (
        f"To get under {tradeoff.target_risk:.0%} risk, a model must give up at least "
        f"{percent_down(tradeoff.error_needed)} of these labels."
    )


def advice(report: Contents) -> str:
    if not (report.floor.lower_bound and report.rows):
        return ""
    totals = list(accumulate(sorted((row.blame for row in report.rows), reverse=True)))
    n_first = bisect_left(totals, totals[-1] / 2) + 1
    rows = f"{n_first:,} of the rows to re-check {'carries' if n_first == 1 else 'carry'}"
    return (
        f"To lower the risk, correct wrong labels ({rows} half of the blame), or train a model that does "
        "not fit every label."
    )


def data_line(report: Contents) -> str:
    data, shape = report.data, report.data.row_shape
    values = counted((*shape, 1)[0], "column") if len(shape) < 2 else " x ".join(map(str, shape)) + " values"
    if report.embedding:
        values = f"{report.embedding.kind}{'' if report.embedding.kind == 'text' else 's'}"
    n_classes = sum(share.n_rows > 0 for share in report.classes)
    source = "" if data.label_name is None else f" (labels from {data.label_name!r})"
    groups = "" if data.n_groups is None else f" in {counted(data.n_groups, 'group')}"
    probes = f"{data.n_probes:,} held out at random" if data.held_out else counted(data.n_probes, "test row")
    return (
        f"{counted(data.n_rows, 'row')} of {values}, {n_classes:,} class{'' if n_classes == 1 else 'es'}"
        f"{source}{groups}; {probes}{' with trusted labels' if data.labelled else ''}"
    )


def distances_line(report: Contents) -> str:
    neighbor, rival = report.data.neighbor_distance, report.data.rival_distance
    if neighbor is None or rival is None:
        return ""
    return f"A typical row has a neighbour at distance {neighbor:.4g}, and two labels within {rival:.4g}."


def curve_line(report: Contents) -> str:
    """A guessed threat may be far too small, so the floor further out is part of the answer."""
    further = [step for step in landmarks(report) if float(step[0]) > report.radius][:5][::2]
    # The curve binds only classifiers that fit every anchor.
    if report.radius_given or report.floor.train_error is not None or not further:
        return ""
    at = "at radius {}" if report.threat.budgets is None else "at {} times the budgets"
    first, *others = further
    steps = [f"{first[1]} {at.format(first[0])}", *(f"{floor} at {radius}" for radius, floor in others)]
    return f"The floor is {', '.join(steps)}."


def landmarks(report: Contents) -> list[tuple[str, str]]:
    """A few round radii along the curve, each with its floor."""
    curve = report.curve
    if not curve.radii:
        return []
    steps = (min(bisect_left(curve.lower_bounds, risk), len(curve.radii) - 1) for risk in _RISKS_LISTED)
    radii = sorted({float(_THREE_DIGITS_UP.plus(Decimal(str(curve.radii[step])))) for step in steps})
    return [(radius_up(radius), percent_down(curve.at(radius))) for radius in radii]
