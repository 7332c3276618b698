"""The rows to re-check, each with its witness: the nearest row that has another label."""

from dataclasses import dataclass, fields
from itertools import product
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices
from certify._core.pictures import as_picture, as_png
from certify._core.terminal import table, wrapped
from certify._core.wording import counted
from certify._data import Table
from certify._embedding import picture_of
from certify._repair import LIKELY, label_posterior, ranking_of
from certify_kernels import RowSubset, nearest_other

from ..context import AuditContext
from ..embedded import Embedded
from ..header import Name, as_name
from . import Difference, Headline, Section, Topic, short

_LITTLE_NOISE, _STANDS_OUT = 0.01, 5
_ROWS_PAIRED, _MOST_COLUMNS_PAIRED = 200, 40
_ROWS_PICTURED, _LONGEST_SIDE, _LONGEST_SIDE_OF_A_PHOTO = 12, 72, 128
_ROWS_NAMED, _ROWS_LISTED, _PAIRS_LISTED, _TEXTS_LISTED = 5, 10, 3, 8
_LONGEST_TEXT = 300


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    id: Name | None
    label: Name
    blame: float
    witness_index: int | None
    witness_id: Name | None
    witness_label: Name | None
    witness_distance: float | None
    score: float | None = None
    suggested: Name | None = None


@dataclass(frozen=True)
class Pair:
    """The cells of one of the first rows and of its witness, in the order of `Data.columns`.

    A row that has no witness has no cells for one.
    """

    row: tuple[Name | None, ...]
    witness: tuple[Name | None, ...]


@dataclass(frozen=True)
class Thumbnails:
    """PNG files in base64, of one of the first rows and of its witness."""

    row: str
    witness: str | None


def measure_rows(context: AuditContext, blame: Floats) -> tuple[Row, ...]:
    """List the rows with any blame or a label that stands out, in the ranking's order.

    Each comes with its witness, unless fixed columns keep it from all other labels. Blame and witnesses
    are advice, and are measured in the ball that encloses any rules.
    """
    ids, labels = context.sample.ids, context.sample.labels
    posterior = label_posterior(context.sample, context.seed, context.execution, quick=True)
    ranking = ranking_of(labels, posterior, blame)
    chosen = np.flatnonzero((blame > 0) | (ranking.scores > _least_score(ranking.scores)))
    if context.embedded:
        chosen = chosen[~context.embedded.is_unreadable()[chosen]]
    if not len(chosen):
        return ()
    geometry = context.scan.geometry.enclosing
    distances, witnesses = nearest_other(
        RowSubset(geometry.rows, chosen),
        geometry.rows,
        geometry.metric,
        context.execution,
        query_labels=labels.codes[chosen],
        row_labels=labels.codes,
    )
    order = np.searchsorted(chosen, ranking.order[np.isin(ranking.order, chosen)])
    chosen, witnesses, distances = chosen[order], witnesses[order], distances[order]
    classes = np.array([as_name(label) for label in labels.classes.tolist()], object)

    def described(indices: Indices) -> list[list[Any]]:
        names = [None] * len(indices) if ids is None else list(map(as_name, ids[indices].tolist()))
        return [indices.tolist(), names, classes[labels.codes[indices]].tolist()]

    witnessed = [*described(witnesses), distances.tolist()]
    for place, column in product(np.flatnonzero(witnesses < 0).tolist(), witnessed):
        column[place] = None
    amounts, places = np.unique(blame[chosen], return_inverse=True)
    blamed = np.array([float(f"{amount:.6g}") for amount in amounts.tolist()])[places].tolist()
    suggested = classes[posterior.likeliest(labels.codes)[chosen]].tolist()
    return tuple(map(Row, *described(chosen), blamed, *witnessed, ranking.scores[chosen].tolist(), suggested))


def _least_score(scores: NDArray[np.floating]) -> float:
    """Where noise cannot be told from overlap every score is low, yet the order still finds wrong labels.

    A score then has to stand out from the mean, and from that of a row that is merely ambiguous.
    """
    if scores.mean() >= _LITTLE_NOISE:
        return LIKELY
    return _STANDS_OUT * max(float(scores.mean()), 1 / (len(scores) + 1000))


def pairs_of(context: AuditContext, rows: tuple[Row, ...]) -> tuple[Pair, ...]:
    if context.embedded:
        is_text = context.embedded.source.items.kind == "text"
        return (
            tuple(Pair((own,), (other,)) for own, other in _items(context.embedded, rows)) if is_text else ()
        )
    source = context.sample.table
    if len(source.shape) > 1 or source.n_columns > _MOST_COLUMNS_PAIRED:
        return ()

    def cells(index: int | None) -> tuple[Name | None, ...]:
        return () if index is None else tuple(source.cells(index))

    return tuple(Pair(cells(row.index), cells(row.witness_index)) for row in rows[:_ROWS_PAIRED])


def thumbnails_of(context: AuditContext, rows: tuple[Row, ...]) -> tuple[Thumbnails, ...]:
    rows = rows[:_ROWS_PICTURED]
    if context.embedded is None:
        return _array_thumbnails(context.sample.table, rows)
    if context.embedded.source.items.kind == "text":
        return ()
    side = _LONGEST_SIDE_OF_A_PHOTO
    return tuple(
        Thumbnails(*(as_png(picture_of(item), side, side) for item in pair))
        for pair in _items(context.embedded, rows)
    )


def _items(embedded: Embedded, rows: tuple[Row, ...]) -> list[tuple[Any, Any]]:
    """Pair each text or image with its witness. No feature is fixed, so every row has one."""
    values = embedded.source.items.values
    return [(values[row.index], values[cast(int, row.witness_index)]) for row in rows]


def _array_thumbnails(source: Table, rows: tuple[Row, ...]) -> tuple[Thumbnails, ...]:
    if len(source.shape) < 2 or not rows:
        return ()
    indices = [index for row in rows for index in (row.index, row.witness_index) if index is not None]
    pictures = [as_picture(values.reshape(source.shape)) for values in source.values[np.array(indices)]]
    if pictures[0] is None:
        return ()
    # One scale serves all, since the values may be bytes, fractions or standardised.
    images = np.array(pictures)
    pixels = ((images - images.min()) / (np.ptp(images) or 1) * 255).round().astype(np.uint8)
    files = {
        index: as_png(image, _LONGEST_SIDE, _LONGEST_SIDE)
        for index, image in zip(indices, pixels, strict=True)
    }
    return tuple(
        Thumbnails(files[row.index], None if row.witness_index is None else files[row.witness_index])
        for row in rows
    )


@dataclass(frozen=True)
class RowsSection(Section):
    template = "rows.html"
    why_none = "no label looks wrong, and no two labels meet within this threat."

    rows: tuple[Row, ...]
    pairs: tuple[Pair, ...]
    thumbnails: tuple[Thumbnails, ...]

    @property
    def _n_suspect(self) -> int:
        return sum((row.score or 0) > LIKELY for row in self.rows)

    def rules_aside(self) -> str:
        rules = self.header.threat._rules
        return f"Blame and distances here leave out the threat's {', '.join(rules)}." if rules else ""

    def headlines(self) -> list[Headline]:
        if not self.rows:
            return []
        if count := self._n_suspect:
            verdict, caption = "suspect, and worth re-checking", "suspect"
        else:
            count, verdict, caption = (
                len(self.rows),
                "at odds with similar rows: wrong, or just hard",
                "to re-check",
            )
        labels = counted(self.header.data.n_rows, "label")
        sentence = f"Of {labels}, {count:,} {'is' if count == 1 else 'are'} {verdict}."
        return [Headline(Topic.ROWS, sentence, f"{count:,}", caption)]

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        if not self.rows:
            return [("Fix:", f"No row to re-check: {self.why_none}")]
        first, n_suspect = self.rows[:_ROWS_NAMED], self._n_suspect
        names = ", ".join(str(row.index) if row.id is None else f"{row.id!r:.26}" for row in first)
        suspect = f" ({n_suspect:,} suspect)" if 0 < n_suspect < len(self.rows) else ""
        if not n_suspect and first[0].score is not None:
            suspect = " (wrong, or just hard)"
        return [("Fix:", f"{counted(len(self.rows), 'row')} to re-check{suspect}, first {names}.")]

    def explanation(self) -> list[str]:
        if not self.rows:
            return [f"No row to re-check: {self.why_none}"]
        return [self._first_rows(), *(self._text_pairs() if self.header.embedding else self._cell_pairs())]

    def _first_rows(self) -> str:
        rows, has_ids, is_scored = (
            self.rows[:_ROWS_LISTED],
            self.rows[0].id is not None,
            self.rows[0].score is not None,
        )
        judged = ["wrong", "suggested"] if is_scored else []
        lines = [["row", "id", "label", *judged, "blame", "other label", "at", "distance"]]
        for row in rows:
            judged = [f"{row.score or 0:.0%}", short(row.suggested)] if is_scored else []
            own = [str(row.index), short(row.id), short(row.label), *judged, f"{row.blame:.1f}"]
            witness = short(row.witness_id) if has_ids else f"row {row.witness_index}"
            if row.witness_index is None:
                lines.append([*own, "-", "-", "-"])
            else:
                lines.append([*own, short(row.witness_label), witness, f"{row.witness_distance:.4g}"])
        extent = f", the first {len(rows)} of {len(self.rows):,}" if len(rows) < len(self.rows) else ""
        score = "Wrong is the estimated chance that the label is. " if is_scored else ""
        title = (
            f"Rows to re-check{extent}, each with the nearest other label that agrees on the fixed columns. "
            f"{score}Blame is roughly the number of rows that a label makes vulnerable. Rows count from 0. "
            f"{self.rules_aside()}"
        )
        return f"{wrapped(title)}\n{table([line if has_ids else [line[0], *line[2:]] for line in lines])}"

    def _cell_pairs(self) -> list[str]:
        title = (
            "A row to re-check beside the nearest row with another label. A star marks the cells that differ."
        )
        blocks = []
        for row, pair in zip(self.rows, self.pairs[:_PAIRS_LISTED], strict=False):
            if row.witness_index is None:
                continue
            names = self.header.data.columns or range(len(pair.row))
            lines = [["", "", f"row {row.index}", f"row {row.witness_index}"]]
            for name, own, other in zip(
                [*names, "label"], [*pair.row, row.label], [*pair.witness, row.witness_label], strict=True
            ):
                cells = ("(blank)" if cell is None else short(cell) for cell in (own, other))
                lines.append(["*" if own != other else "", short(name), *cells])
            blocks.append(f"{wrapped(title)}\n{table(lines)}")
        return blocks

    def _text_pairs(self) -> list[str]:
        blocks = []
        for row, pair in zip(self.rows, self.pairs[:_TEXTS_LISTED], strict=False):
            lines = [f"At distance {row.witness_distance:.2g}:"]
            for index, id, label, cells in (
                (row.index, row.id, row.label, pair.row),
                (row.witness_index, row.witness_id, row.witness_label, pair.witness),
            ):
                text = " ".join(" ".join(map(str, cells)).split())
                text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
                name = f"row {index}" if id is None else repr(id)
                lines += [wrapped(f"{name}, labelled {label!r}", "  ", 4), wrapped(f'"{text}"', "    ", 5)]
            blocks.append("\n".join(lines))
        title = "The first rows to re-check, each above the nearest text with another label."
        return [title, *blocks] if blocks else []

    def spreadsheet(self) -> tuple[list[str], list[list[Any]]]:
        """Return the names of the columns, and all rows."""
        absent = () if any(row.id is not None for row in self.rows) else ("id", "witness_id")
        unscored = ("score", "suggested") if self.rows and self.rows[0].score is None else ()
        names = [column.name for column in fields(Row) if column.name not in (*absent, *unscored)]
        titles = [name.replace("index", "row") for name in names]  # A DataFrame has an `index` of its own.
        lines = [[getattr(row, name) for name in names] for row in self.rows]
        if self.header.embedding is None or self.header.embedding.kind != "text":
            return titles, lines
        pairs = zip(lines, self.pairs, strict=True)
        return [*titles, "text", "witness_text"], [[*line, *pair.row, *pair.witness] for line, pair in pairs]

    def difference(self, old: Self) -> Difference:
        figures: list[tuple[str, str | None, str | None]] = [
            ("rows to re-check", f"{len(old.rows):,}", f"{len(self.rows):,}")
        ]
        have_ids = all(row.id is not None for section in (old, self) for row in section.rows[:1])
        if not have_ids and old.header.data.n_rows != self.header.data.n_rows:
            return Difference(figures)
        before, after = (
            {row.index if row.id is None else row.id for row in section.rows} for section in (old, self)
        )
        note = (
            f"No longer to re-check: {counted(len(before - after), 'row')}. Newly: {len(after - before):,}."
        )
        return Difference(figures, [note])
