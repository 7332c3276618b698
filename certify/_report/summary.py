"""The decision, in about ten lines. It opens with what matters most in this run."""

from typing import Literal, NamedTuple

from certify._core.options import option
from certify._core.terminal import wrapped
from certify._core.wording import counted, percent_down
from certify._repair import LIKELY
from certify._threat import threat_file

from . import model_words, sentences
from .contents import Contents

_INDENT = 10
_ROWS_NAMED, _CLASSES_NAMED = 5, 3
_MOST_COLUMNS_IN_A_FILE = 40


class Lead(NamedTuple):
    topic: Literal["trigger", "model", "floor", "fault", "shortfall", "rows", "nothing"]
    sentence: str
    figure: str = ""
    """What the page sets in large type, above the caption."""
    caption: str = ""
    detail: str = ""


def leads(report: Contents) -> list[Lead]:
    """Any triggers, which matter more than any risk, and then the one finding that matters most."""
    found = [
        Lead(
            "trigger",
            "Suspected backdoor.",
            f"{len(trigger.rows):,}",
            "rows with a trigger",
            trigger.sentence,
        )
        for trigger in report.triggers or ()
    ]
    main = _main_finding(report)
    return found if found and main.topic in ("rows", "nothing") else [*found, main]


def _main_finding(report: Contents) -> Lead:
    if (model := report.model) is not None:
        worst, sentence = model_words.worst_class(model), model_words.headline(report, model)
        if worst is None:
            return Lead("model", sentence, percent_down(model.risk), "of rows attacked")
        return Lead("model", sentence, percent_down(worst.risk), f"of {worst.label!r:.40} rows attacked")
    if report.floor.lower_bound:
        return Lead("floor", sentences.headline(report), percent_down(report.floor.lower_bound), "risk floor")
    if report.faults:
        return Lead("fault", sentences.FAULTS[report.faults[0]])
    shortfall = sentences.shortfall_line(report) if report.radius_given else ""
    n_suspect, labels = _n_suspect(report), counted(report.data.n_rows, "label")
    if shortfall and (_is_a_slip(report) or not report.rows):
        return Lead("shortfall", "This audit compared next to nothing.", detail=shortfall)
    if count := n_suspect or len(report.rows):
        verdict = (
            "suspect, and worth re-checking"
            if n_suspect
            else "at odds with similar rows: wrong, or just hard"
        )
        sentence = f"Of {labels}, {count:,} {'is' if count == 1 else 'are'} {verdict}."
        return Lead("rows", sentence, f"{count:,}", "suspect" if n_suspect else "to re-check")
    return Lead("nothing", "This audit found nothing, which proves neither clean labels nor a robust model.")


def _is_a_slip(report: Contents) -> bool:
    """Images at a small radius, and a wide table of fixed columns, compare little with no mistake made."""
    if report.coverage is None or report.coverage.shortfall == "small_radius":
        return False
    return report.coverage.shortfall != "fixed_columns" or len(report.coverage.columns) == 1


def floor_line(report: Contents) -> str:
    """The floor where it does not lead. One of 0 is a line, with its cause unless that leads."""
    topic = _main_finding(report).topic
    if report.floor.lower_bound:
        return "" if topic == "floor" else sentences.headline(report)
    line = "0, which is no evidence of robustness."
    if topic == "model":
        return line
    if topic == "shortfall":
        return f"{line} {sentences.reach_line(report)}".strip()
    if report.coverage and report.coverage.shortfall == "fixed_columns" and not _is_a_slip(report):
        return f"{line} Few rows agree on all fixed columns."
    if shortfall := sentences.shortfall_line(report):
        return f"{line} {shortfall} {sentences.reach_line(report)}".strip()
    return f"{line} {sentences.cause(report)}"


def warnings(report: Contents) -> list[str]:
    """Those that the opening has not given."""
    said = [lead.sentence for lead in leads(report)]
    found = [warning for warning in report.warnings if warning not in said]
    # An id has a warning of its own, and a floor of 0 gives its cause.
    is_untold = report.floor.lower_bound and report.coverage and report.coverage.shortfall != "id_column"
    if is_untold and report.radius_given and (shortfall := sentences.shortfall_line(report)):
        found.append(f"The floor may be far too low. {shortfall}")
    return found


def summary(report: Contents) -> str:
    model, noise = report.model, report.noise
    classes = [] if model is None else model_words.class_lines(report, model, _CLASSES_NAMED)
    entries = [
        *(("" if place else "By class:", line) for place, line in enumerate(classes)),
        ("Model:", model and model_words.details(report, model)),
        ("Threat:", sentences.threat_line(report)),
        ("Floor:", floor_line(report)),
        ("Further:", sentences.curve_line(report)),
        ("Give up:", report.tradeoff and report.tradeoff.target_risk and report.tradeoff.sentence),
        ("Noise:", noise and (noise.sharp or noise.theorem2).sentence),
        ("Noise:", noise and noise.forecast and noise.forecast.sentence),
        ("Triggers:", "None found, which is no proof of a clean set." if report.triggers == () else ""),
        ("Fix:", _rows(report)),
        *(("Warning:", warning) for warning in warnings(report)),
    ]
    lines = [wrapped(text, f"{name:{_INDENT}}", _INDENT) for name, text in entries if text]
    return "\n".join([*(wrapped(f"{lead.sentence} {lead.detail}") for lead in leads(report)), *lines])


def editable_threat(report: Contents) -> str:
    """For a table whose threat was guessed."""
    columns = report.data.columns
    is_narrow = columns is not None and len(report.threat.budgets or columns) <= _MOST_COLUMNS_IN_A_FILE
    if report.radius_given or not is_narrow:
        return ""
    title = f"# Save from here as threat.toml, edit it, and add {option('threat', 'threat.toml')}"
    return f"{title}\n{threat_file(report.threat, columns)}"


def _n_suspect(report: Contents) -> int:
    return sum((row.score or 0) > LIKELY for row in report.rows)


def _rows(report: Contents) -> str:
    if not report.rows:
        return f"No row to re-check: {sentences.NO_ROWS}"
    first = report.rows[:_ROWS_NAMED]
    names = ", ".join(str(row.index) if row.id is None else f"{row.id!r:.26}" for row in first)
    n_suspect = _n_suspect(report)
    suspect = f" ({n_suspect:,} suspect)" if 0 < n_suspect < len(report.rows) else ""
    if not n_suspect and first[0].score is not None:
        suspect = " (wrong, or just hard)"
    return f"{counted(len(report.rows), 'row')} to re-check{suspect}, first {names}."
