"""What a report says, beyond the usual, about texts or images."""

from certify._core.terminal import wrapped
from certify._core.wording import NORM_NAMES, counted, radius_up

from .contents import Contents
from .parts import Embedding

_PAIRS_LISTED = 8
_LONGEST_TEXT = 300


def measured_by(report: Contents) -> str:
    """Ends the headline's claim."""
    return f", with nearness measured by the encoder {report.embedding.encoder!r}" if report.embedding else ""


def threat_line(report: Contents, embedding: Embedding) -> str:
    line = (
        f"Swapping the {embedding.kind} for any other within {NORM_NAMES[report.norm]} distance "
        f"{radius_up(report.radius)}."
    )
    if report.radius_given:
        return line
    source = next((change for change in embedding.harmless if change.median == report.radius > 0), None)
    if source is None:
        return f"A guess, since no harmless change moved a typical {embedding.kind}. {line}"
    return f"{line} That is a default: how far the change {source.name!r} moves a typical one."


def harmless_line(report: Contents) -> str:
    if not (embedding := report.embedding) or not embedding.harmless:
        return ""
    moves = ", ".join(
        f"{change.name!r} {change.median:g} ({change.high:g})"
        for change in sorted(embedding.harmless, key=lambda change: -change.median)
    )
    rows = counted(embedding.harmless[0].n_rows, f"training {embedding.kind}")
    return f"The median move (and 90th percentile) of {rows}: {moves}."


def meaning(embedding: Embedding) -> str:
    kind = embedding.kind
    return (
        f"The floor binds every classifier of the {kind}s, whether or not it uses this encoder, because what "
        f"fools it is a real training {kind}. That {kind} is near by the encoder's measure; it need not be "
        "one of the harmless changes, and a person may see a difference that matters. The pairs show that."
    )


def text_pairs(report: Contents) -> list[str]:
    blocks = []
    for row, pair in zip(report.rows, report.pairs[:_PAIRS_LISTED], strict=False):
        lines = [f"At distance {row.witness_distance:.2g}:"]
        for index, id, label, cells in (
            (row.index, row.id, row.label, pair.row),
            (row.witness_index, row.witness_id, row.witness_label, pair.witness),
        ):
            text = " ".join(" ".join(map(str, cells)).split())
            text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
            lines.append(
                wrapped(f"{f'row {index}' if id is None else repr(id)}, labelled {label!r}", "  ", 4)
            )
            lines.append(wrapped(f'"{text}"', "    ", 5))
        blocks.append("\n".join(lines))
    return (
        ["The first rows to re-check, each above the nearest text with another label.", *blocks]
        if blocks
        else []
    )
