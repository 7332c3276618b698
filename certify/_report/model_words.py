"""The caller's model in plain words, for the summary and the page alike."""

import math

from certify._core.options import option
from certify._core.wording import confidence, counted, listed, percent_down, percent_up
from certify._models import ClassRisk, leading_columns, outstanding_class
from certify._threat import threat_lines, within

from .contents import Contents
from .parts import ModelRisk

_COLUMNS_NAMED = 3


def worst_class(model: ModelRisk) -> ClassRisk | None:
    """The class that fares much worse than the whole, if there is one."""
    return outstanding_class(model.by_class.values(), model.risk)


def headline(report: Contents, model: ModelRisk) -> str:
    reach, worst = within(report.threat), worst_class(model)
    if model.lower_bound is None:
        line = (
            f"Your model's answer can be changed {reach} on {percent_down(model.risk)} of "
            f"{counted(model.n_attacked, 'row')} that it may have been trained on"
        )
        if worst is None:
            return f"{line}."
        return f"{line}, and {percent_down(worst.risk)} of those labelled {worst.label!r:.80} evade it."
    subject = (
        "your model's answer can be changed" if model.upper_bound is None else "your model can be fooled"
    )
    line = f"With {confidence(report.delta)} confidence, {subject} {reach} on {limits(model)} of inputs"
    if worst is None:
        return f"{line}."
    return f"{line}, and on {limits(worst)} of those {_of_class(report, worst)}."


def limits(risk: ModelRisk | ClassRisk) -> str:
    if risk.lower_bound is None:
        return percent_down(risk.risk)
    if risk.upper_bound is None:
        return f"at least {percent_down(risk.lower_bound)}"
    return f"{percent_down(risk.lower_bound)} to {percent_up(risk.upper_bound)}"


def class_lines(report: Contents, model: ModelRisk, most: int) -> list[str]:
    """One for each of the worst classes."""
    risks, lines = list(model.by_class.values()), []
    for risk in risks[:most]:
        line = f"{risk.n_attacked:,} of {counted(risk.n_rows, 'row')} {_of_class(report, risk)} "
        line += f"{'evades' if risk.n_attacked == 1 else 'evade'} it ({limits(risk)})"
        if risk.n_misclassified:
            line += f", {risk.n_misclassified:,} with no change"
        if n_open := risk.n_rows - risk.n_attacked - risk.n_safe:
            line += f"; {n_open:,} undecided"
        lines.append(f"{line}.")
    if risks[most:]:
        lines.append(f"That is the worst {most} of {len(risks):,} classes.")
    return lines


def by_answer(report: Contents) -> bool:
    """Whether the test rows have no labels, so that a row's class is the model's own answer."""
    return not (report.data.labelled or report.data.held_out)


def columns_named(report: Contents, model: ModelRisk) -> list[str]:
    threat, shape = report.threat, report.data.row_shape
    n_movable = math.prod(shape)
    if threat.budgets is not None:
        n_movable = sum(map(bool, threat.budgets.values())) + len(threat.free)
    return leading_columns(model.columns_used, n_movable, _COLUMNS_NAMED) if len(shape) < 2 else []


def details(report: Contents, model: ModelRisk) -> str:
    """All that the headline and the classes leave out."""
    lines = []
    if model.lower_bound is None:
        lines.append("For limits on new inputs, give a test set.")
    elif model.upper_bound is None:
        lines.append("Rows that it gets wrong as they are, and an upper end, need trusted test labels.")
    if model.threat is not None:
        lines += [line for line in threat_lines(model.threat) if line not in threat_lines(report.threat)]
    if model.train_error is None:
        binds = "" if model.fitted_share == 1 else ", so the floor need not hold for it"
        lines.append(f"It fits {percent_down(model.fitted_share)} of the labels{binds}.")
    elif model.floor or report.floor.lower_bound:
        lines.append(
            f"At its training error of {percent_up(model.train_error)} the floor is "
            f"{percent_down(model.floor or 0)}."
        )
    if named := columns_named(report, model):
        lines.append(f"Attacks mostly change {listed(named)}.")
    if model.obstacle and model.most_risk > model.risk:
        lines.append(f"Proofs are missing, because {model.obstacle}.")
    if model.out_of_time:
        lines.append(f"Its time ran out; {option('time_limit', 600)} may decide more rows.")
    return " ".join(lines)


def sentence(report: Contents, model: ModelRisk) -> str:
    return f"{headline(report, model)} {details(report, model)}".strip()


def _of_class(report: Contents, risk: ClassRisk) -> str:
    return f"{'that it calls' if by_answer(report) else 'labelled'} {risk.label!r:.80}"
