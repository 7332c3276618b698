"""Whether a report passes a limit on the risk. It fails on evidence, and passes on evidence too."""

from certify._core.statistics import lower_limit
from certify._core.wording import percent_down, percent_up

from .contents import Contents
from .sentences import shortfall_line


def failures(report: Contents, limit: float) -> list[str]:
    model, above = report.model, f"is above --fail-above {100 * limit:.10g}%"
    found = []
    if report.floor.lower_bound > limit:
        found.append(f"the floor of {percent_down(report.floor.lower_bound)} {above}")
    if model is not None and (model.upper_bound or 1) > limit:
        found.append(f"the model's upper end of {percent_up(model.upper_bound or 1)} {above}")
    classes = (
        [] if model is None else [risk for risk in model.by_class.values() if (risk.lower_bound or 0) > limit]
    )
    if classes:
        worst = classes[0]
        others = f", and so is that of {len(classes) - 1:,} more" if classes[1:] else ""
        found.append(
            f"the model's risk on the class {worst.label!r:.80}, of at least "
            f"{percent_down(worst.lower_bound or 0)}, {above}{others}"
        )
    if report.triggers:
        found.append("the rows seem to hold a backdoor, whatever the floor; certify triggers shows it")
    return found


def doubts(report: Contents, limit: float = 1) -> list[str]:
    """List why a low risk in this report is no evidence."""
    model, found = report.model, []
    if report.faults:
        found.append(f"a low risk means nothing here ({', '.join(report.faults).replace('_', ' ')})")
    if model is None or model.upper_bound is None or model.most_risk == 1:
        if shortfall := shortfall_line(report):
            found.append(f"the audit compared next to nothing. {shortfall}")
        return found
    share = report.delta_shares.get("by_class", 0) / max(1, 2 * len(model.by_class))
    for risk in model.by_class.values():
        n_open = risk.n_rows - risk.n_attacked - risk.n_safe
        # The class would fail if its undecided rows were attacked.
        if n_open and lower_limit(risk.n_attacked + n_open, risk.n_rows, share) > limit:
            rows = f"{n_open:,} of the {risk.n_rows:,} rows of the class {risk.label!r:.80}"
            return [*found, f"{rows} are undecided; a longer --time-limit may decide them"]
    return found
