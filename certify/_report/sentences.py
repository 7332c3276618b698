"""The floor and the data in plain words, for the summary and the page alike."""

from bisect import bisect_left
from decimal import ROUND_CEILING, Context, Decimal
from itertools import accumulate

from certify._certificates import left_out_line
from certify._core.wording import confidence, counted, listed, percent_down, percent_up, radius_up
from certify._inputs import every_classifier, threat_lines, within

from . import item_words
from .contents import Contents
from .parts import Fault, ModelRisk, Tradeoff

_RISKS_LISTED = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_COLUMNS_NAMED = 3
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
    "shuffled_labels": "Neighbouring rows share a label no more often than chance would have it. The labels "
    "may be shuffled or out of step with the rows; if so, a low floor means nothing.",
    "contradictory_rows": "Most rows have an identical row with another label, so the floor leaves them out, "
    "and its 0 means nothing. Ask for the floor at a training error.",
    "constant_model": "The model gives every row the same label, so no attack can change its answer. That is "
    "no robustness.",
}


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
    else:
        line = threat_lines(threat)[0]
    return line if report.radius_given else f"A guess, until you give budgets. {line}"


def explanation(report: Contents) -> list[str]:
    """Paragraphs."""
    data = report.data
    meaning = (
        "A classifier fits the labels if it gives every training row its label. It is fooled on an input if "
        "a change that the threat allows can make its answer wrong."
    )
    paragraphs = [
        f"{meaning} {cause(report)}",
        *threat_lines(report.threat)[report.threat.budgets is not None :],
    ]
    if data.n_left_out and report.floor.train_error is None:
        paragraphs.append(left_out_line(data.n_left_out, held_out=data.held_out))
    if report.embedding:
        paragraphs.append(item_words.meaning(report.embedding))
    elif not report.radius_given:
        paragraphs.append(
            "No threat was given, so this one is a guess from the inputs alone. Give as budgets, or as the "
            "radius, the largest changes that should never alter a label."
        )
    return paragraphs


def cause(report: Contents) -> str:
    floor, data = report.floor, report.data
    probes = counted(data.n_probes, "held-out row" if data.held_out else "test row")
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


def model_line(model: ModelRisk) -> str:
    rows = counted(model.n_attacked, "row")
    if model.lower_bound is None:
        risk = (
            f"Fooled on {percent_down(model.risk)} of {rows} that it may have been trained on; for "
            "new inputs, give a test set."
        )
    elif model.upper_bound is None:
        risk = (
            f"Fooled on at least {percent_down(model.lower_bound)} of inputs; an upper end needs "
            "trusted test labels."
        )
    else:
        risk = f"Fooled on {percent_down(model.lower_bound)} to {percent_up(model.upper_bound)} of inputs."
    if model.train_error is None or model.floor is None:
        binds = "" if model.fitted_share == 1 else ", so the floor need not hold for it"
        return f"{risk} It fits {percent_down(model.fitted_share)} of the labels{binds}."
    floor = (
        f"At its training error of {percent_up(model.train_error)} the floor is {percent_down(model.floor)}."
    )
    used = (
        f" Attacks mostly change {listed(list(model.columns_used)[:_COLUMNS_NAMED])}."
        if model.columns_used
        else ""
    )
    unproved = (
        f" Proofs are missing, because {model.obstacle}."
        if model.obstacle and model.most_risk > model.risk
        else ""
    )
    return f"{risk} {floor}{used}{unproved}"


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
