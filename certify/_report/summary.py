"""The report as text for a terminal."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from certify._core.wording import NORM_NAMES, percent_down

from . import sentences
from .findings import assumptions, delta_line, findings
from .parts import Name

if TYPE_CHECKING:
    from .report import Report

_WIDTH = 80
_ROWS_LISTED = 10
_CLASSES_LISTED = 5
_LONGEST_NAME = 24


def summary(report: "Report") -> str:
    blocks = [
        wrapped(sentences.headline(report, NORM_NAMES[report.norm])),
        *map(wrapped, sentences.explanation(report)),
        wrapped(sentences.advice(report)),
        *(wrapped(f"Warning: {warning}") for warning in report.warnings),
        wrapped(f"Data: {sentences.data_line(report)}. {sentences.distances_line(report)}"),
        _rows(report),
        _classes(report),
        _curve(report),
        _bounds(report),
        _assumptions(report),
    ]
    return "\n\n".join(filter(None, blocks))


def wrapped(text: str, first: str = "", indent: int = 0) -> str:
    return textwrap.fill(
        printable(text), _WIDTH, initial_indent=first, subsequent_indent=" " * indent, break_on_hyphens=False
    )


def wrapped_lines(text: str) -> str:
    """A result's own text, line by line."""
    return "\n".join(wrapped(line, indent=2 * line.startswith("- ")) for line in text.split("\n"))


def printable(text: str) -> str:
    """A label could hold the codes that steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "".join(f"  {cell:>{width}}" for cell, width in zip(line, widths, strict=True)) for line in lines
    )


def _short(name: Name | None) -> str:
    text = printable(str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."


def _rows(report: "Report") -> str:
    if not report.rows:
        return "Rows to re-check: none, as no two labels meet within this radius."
    rows, has_ids = report.rows[:_ROWS_LISTED], report.rows[0].id is not None
    lines = [["row", "id", "label", "blame", "nearest other label", "at", "distance"]]
    for row in rows:
        own = [str(row.index), _short(row.id), _short(row.label), f"{row.blame:.1f}"]
        witness = _short(row.witness_id) if has_ids else f"row {row.witness_index}"
        lines.append([*own, _short(row.witness_label), witness, f"{row.witness_distance:.4g}"])
    extent = f", the first {len(rows)} of {len(report.rows):,}" if len(rows) < len(report.rows) else ""
    title = (
        f"Rows to re-check{extent}. Blame is roughly the number of "
        "rows that a label makes vulnerable. Rows count from 0."
    )
    return f"{wrapped(title)}\n{table([line if has_ids else [line[0], *line[2:]] for line in lines])}"


def _classes(report: "Report") -> str:
    if not report.floor.n_vulnerable:
        return ""
    shares = [share for share in report.classes if share.n_vulnerable]
    parts = [
        f"{_short(share.label)} ({share.n_vulnerable / report.floor.n_vulnerable:.1%})"
        for share in shares[:_CLASSES_LISTED]
    ]
    more = f" and {len(shares) - len(parts):,} more" if len(shares) > len(parts) else ""
    return wrapped(f"The vulnerable inputs by class: {', '.join(parts)}{more}.")


def _curve(report: "Report") -> str:
    steps = sentences.landmarks(report)
    if not steps:
        return ""
    lines = [("radius", "floor"), *steps]
    across = table(list(zip(*lines, strict=True)))
    fits = len(across.splitlines()[0]) <= _WIDTH
    title = "The floor at other radii (a little lower, so that all of them hold at once):"
    return f"{title}\n{across if fits else table(lines)}"


def _bounds(report: "Report") -> str:
    lines = ["Other bounds on the share fooled at this radius:"]
    for finding in findings(report)[1:]:
        share = f"at least {percent_down(finding.share)}" if finding.share else "0"
        claim = f"{finding.name}: {share} ({finding.bound.evidence})."
        lines.append(wrapped(f"{claim} {finding.about}", "  ", 4))
    return "\n".join(lines)


def _assumptions(report: "Report") -> str:
    lines = [wrapped(delta_line(report))]
    for names, group in assumptions(report).items():
        lines += [wrapped(f"Assumed ({names}):"), *(wrapped(sentence, "  - ", 4) for sentence in group)]
    return "\n".join(lines)
