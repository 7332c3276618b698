"""The decision, in about ten lines."""

from certify._core.options import option
from certify._core.terminal import wrapped
from certify._core.wording import counted
from certify._inputs import threat_file
from certify._repair import LIKELY

from . import sentences
from .contents import Contents

_INDENT = 10
_ROWS_NAMED = 5
_MOST_COLUMNS_IN_A_FILE = 40


def summary(report: Contents) -> str:
    entries = [
        ("Threat", sentences.threat_line(report)),
        ("Further", sentences.curve_line(report)),
        ("Give up", report.tradeoff and report.tradeoff.target_risk and report.tradeoff.sentence),
        ("Why", "" if report.floor.lower_bound else sentences.cause(report)),
        ("Noise", report.noise and (report.noise.sharp or report.noise.theorem2).sentence),
        ("Noise", report.noise and report.noise.forecast and report.noise.forecast.sentence),
        ("Model", report.model and report.model.sentence),
        ("Triggers", "None found, which is no proof of a clean set." if report.triggers == () else ""),
        ("Fix", _rows(report)),
        *(("Warning", warning) for warning in report.warnings),
    ]
    lines = [wrapped(text, f"{name + ':':{_INDENT}}", _INDENT) for name, text in entries if text]
    # A backdoor matters more than any floor, and a low floor must not read as safe beside one.
    alarms = [wrapped(f"Suspected backdoor. {trigger.sentence}") for trigger in report.triggers or ()]
    return "\n".join([*alarms, wrapped(sentences.headline(report)), *lines])


def editable_threat(report: Contents) -> str:
    """For a table whose threat was guessed."""
    columns = report.data.columns
    is_narrow = columns is not None and len(report.threat.budgets or columns) <= _MOST_COLUMNS_IN_A_FILE
    if report.radius_given or not is_narrow:
        return ""
    title = f"# Save from here as threat.toml, edit it, and add {option('threat', 'threat.toml')}"
    return f"{title}\n{threat_file(report.threat, columns)}"


def _rows(report: Contents) -> str:
    if not report.rows:
        return "No row to re-check: no two labels meet within this threat."
    first = report.rows[:_ROWS_NAMED]
    names = ", ".join(str(row.index) if row.id is None else f"{row.id!r:.26}" for row in first)
    n_likely = sum((row.score or 0) > LIKELY for row in report.rows)
    likely = f" ({n_likely:,} likely wrong)" if n_likely else ""
    return f"{counted(len(report.rows), 'row')} to re-check{likely}, first {names}."
