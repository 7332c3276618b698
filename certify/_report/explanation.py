"""The whole report as text for a terminal."""

from certify._core.terminal import WIDTH, printable, table, wrapped

from . import item_words, model_words, sentences
from .contents import Contents
from .findings import assumptions, delta_line, findings
from .parts import Name
from .summary import summary

_ROWS_LISTED, _PAIRS_LISTED = 10, 3
_CLASSES_LISTED, _MODEL_CLASSES_LISTED = 5, 30
_LONGEST_NAME = 24


def explanation(report: Contents) -> str:
    blocks = [
        summary(report),
        _model_classes(report),
        *map(wrapped, [*sentences.floor_paragraphs(report), *sentences.threat_paragraphs(report)]),
        wrapped(item_words.harmless_line(report)),
        wrapped(sentences.advice(report)),
        wrapped(f"Data: {sentences.data_line(report)}. {sentences.distances_line(report)}"),
        _rows(report),
        *(item_words.text_pairs(report) if report.embedding else _pairs(report)),
        _classes(report),
        _curve(report),
        _bounds(report),
        _assumptions(report),
    ]
    return "\n\n".join(filter(None, blocks))


def _model_classes(report: Contents) -> str:
    if report.model is None or not report.model.by_class:
        return ""
    lines = [["class", "rows", "attacked", "wrong as is", "proved safe", "risk"]]
    for risk in list(report.model.by_class.values())[:_MODEL_CLASSES_LISTED]:
        counts = risk.n_rows, risk.n_attacked, risk.n_misclassified, risk.n_safe
        lines.append([_short(risk.label), *(f"{count:,}" for count in counts), model_words.limits(risk)])
    source = "its own answer" if model_words.by_answer(report) else "label"
    return f"Your model by {source}, the worst first:\n{table(lines)}"


def _pairs(report: Contents) -> list[str]:
    blocks = []
    for row, pair in zip(report.rows, report.pairs[:_PAIRS_LISTED], strict=False):
        if row.witness_index is None:
            continue
        names = report.data.columns or range(len(pair.row))
        lines = [["", "", f"row {row.index}", f"row {row.witness_index}"]]
        for name, own, other in zip(
            [*names, "label"], [*pair.row, row.label], [*pair.witness, row.witness_label], strict=True
        ):
            cells = ("(blank)" if cell is None else _short(cell) for cell in (own, other))
            lines.append(["*" if own != other else "", _short(name), *cells])
        blocks.append(
            f"A row to re-check beside its witness. A star marks the cells that differ.\n{table(lines)}"
        )
    return blocks


def _short(name: Name | None) -> str:
    text = printable(str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."


def _rows(report: Contents) -> str:
    if not report.rows:
        return f"No row to re-check: {sentences.NO_ROWS}"
    rows, has_ids = report.rows[:_ROWS_LISTED], report.rows[0].id is not None
    is_scored = rows[0].score is not None
    judged = ["wrong", "suggested"] * is_scored
    lines = [["row", "id", "label", *judged, "blame", "other label", "at", "distance"]]
    for row in rows:
        judged = [f"{row.score:.0%}", _short(row.suggested)] if is_scored else []
        own = [str(row.index), _short(row.id), _short(row.label), *judged, f"{row.blame:.1f}"]
        witness = _short(row.witness_id) if has_ids else f"row {row.witness_index}"
        if row.witness_index is None:
            lines.append([*own, "-", "-", "-"])
        else:
            lines.append([*own, _short(row.witness_label), witness, f"{row.witness_distance:.4g}"])
    extent = f", the first {len(rows)} of {len(report.rows):,}" if len(rows) < len(report.rows) else ""
    title = (
        f"Rows to re-check{extent}, each with the nearest other label that the threat can reach. "
        + "Wrong is the estimated chance that the label is. " * is_scored
        + "Blame is roughly the number of "
        "rows that a label makes vulnerable. Rows count from 0."
    )
    return f"{wrapped(title)}\n{table([line if has_ids else [line[0], *line[2:]] for line in lines])}"


def _classes(report: Contents) -> str:
    if not report.floor.n_vulnerable:
        return ""
    shares = [share for share in report.classes if share.n_vulnerable]
    parts = [
        f"{_short(share.label)} ({share.n_vulnerable / report.floor.n_vulnerable:.1%})"
        for share in shares[:_CLASSES_LISTED]
    ]
    more = f" and {len(shares) - len(parts):,} more" if len(shares) > len(parts) else ""
    return wrapped(f"The vulnerable inputs by class: {', '.join(parts)}{more}.")


def _curve(report: Contents) -> str:
    steps = sentences.landmarks(report)
    if not steps:
        return ""
    lines = [("radius", "floor"), *steps]
    across = table(list(zip(*lines, strict=True)))
    fits = len(across.splitlines()[0]) <= WIDTH
    title = "The floor at other radii (a little lower, so that all of them hold at once):"
    return f"{title}\n{across if fits else table(lines)}"


def _bounds(report: Contents) -> str:
    lines = ["Other bounds on the share fooled at this radius:"]
    for finding in findings(report)[1:]:
        lines.append(wrapped(finding.in_full, "  ", 4))
    return "\n".join(lines)


def _assumptions(report: Contents) -> str:
    lines = [wrapped(delta_line(report))]
    for names, group in assumptions(report).items():
        lines += [wrapped(f"Assumed ({names}):"), *(wrapped(sentence, "  - ", 4) for sentence in group)]
    return "\n".join(lines)
