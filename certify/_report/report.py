"""What `audit` returns."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from certify._certificates import Document, write_certificate, write_features
from certify._core.saving import Output, PathLike, write_text
from certify._core.wording import Evidence
from certify._files import write_spreadsheet

from .charts import plot_floor
from .contents import Contents
from .explanation import explanation
from .findings import findings
from .page import notebook_frame, page
from .parts import Row
from .storing import from_json, to_json
from .summary import summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class Report(Contents):
    """The findings of an audit. With probability at least `1 - delta`, all of its claims hold together.

    It prints as a summary and shows as a page in a notebook. docs/report.md lists every field.

    Attributes
    ----------
    threat, delta
        What the attacker may do, and the probability that any claim fails. `radius`, `norm` and `scale` are
        the threat's.
    radius_given : bool
        False if the audit guessed the threat. `floor` is then read from `curve`.
    delta_shares : dict
        The part of `delta` that each claim uses.
    data
        The sizes, the split and the typical distances.
    embedding
        For texts or images: the `encoder`, and how far `harmless` changes move a row. Else None.
    floor, conflicts
        Each has `lower_bound`, `evidence` and `assumptions`.
    curve
        The floor at all radii: `radii`, `lower_bounds` and `at(radius)`.
    noise, model
        The bounds for a given noise rate, and a given model's risk, also `by_class`; else None.
    classes, rows : tuple
        Each class's share, and the rows with any blame or a suspect label, the most suspect first.
    warnings : tuple of str
    faults : tuple of str
        What makes a low risk meaningless, such as "one_class", "shuffled_labels" or "constant_model".
    coverage
        How many probes have a training row within the threat. Its `shortfall` says why, if next to none do.
    """

    _certificate: Document | None = field(default=None, compare=False)
    _features: dict[str, Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for finding in findings(self):
            object.__setattr__(finding.bound, "_sentence", finding.sentence)

    @property
    def sentence(self) -> str:
        return self.floor.sentence

    @property
    def evidence(self) -> Evidence:
        return self.floor.evidence

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Those of all its parts."""
        return tuple(dict.fromkeys(line for finding in findings(self) for line in finding.bound.assumptions))

    def explain(self) -> str:
        """The summary, with every bound, the first rows and all assumptions."""
        return explanation(self)

    def __str__(self) -> str:
        return summary(self)

    def __repr__(self) -> str:
        return (
            f"Report(floor={self.floor.lower_bound:.4g}, radius={self.radius:g}, norm={self.norm!r}, "
            f"rows_to_recheck={len(self.rows)})"
        )

    def _repr_html_(self) -> str:
        return notebook_frame(self)

    def to_json(self) -> str:
        """The whole report as versioned JSON. The same data and arguments give the same text."""
        return to_json(self)

    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return page(self)

    def to_dataframe(self) -> Any:
        """The rows to re-check as a pandas DataFrame, with the caller's ids and labels."""
        import pandas

        header, rows = self._table()
        frame = pandas.DataFrame(rows, columns=header)
        if any(row.witness_index is None for row in self.rows):  # Beside NaN, whole numbers would be floats.
            for place, name in enumerate(header):
                if name in ("witness_row", "witness_id", "witness_label"):
                    frame[name] = pandas.Series([row[place] for row in rows], dtype=object)
        return frame

    def save(self, path: PathLike) -> None:
        """Write the report as .json, the page as .html, or the rows to re-check as .csv."""
        savers = {".json": self._save_json, ".html": self._save_page, ".csv": self._save_rows}
        if (suffix := Path(path).suffix.lower()) not in savers:
            raise ValueError(f"path must end in .json, .html or .csv, not {str(path)!r}")
        savers[suffix](path)

    def save_certificate(self, path: PathLike) -> None:
        """Write the proof of the floor (of the curve, if no radius was given) for `certify.verify`.

        The features of texts or images go beside it: for floor.json, in floor.features.npz.
        """
        self._save_certificate(path)

    def _save_certificate(self, path: PathLike, reading: Document | None = None) -> None:
        if self._certificate is None:
            raise ValueError("a loaded report holds no witnesses; run audit again to write a certificate")
        if self._features is not None:
            write_features(path, self._features)
        write_certificate(path, self._certificate, reading=reading)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The floor against the radius, with this report's radius marked."""
        return plot_floor(self, ax)

    def _save_json(self, path: PathLike) -> None:
        write_text(path, self.to_json(), Output.REPORT)

    def _save_page(self, path: PathLike) -> None:
        write_text(path, self.to_html(), Output.PAGE)

    def _save_rows(self, path: PathLike) -> None:
        write_spreadsheet(path, *self._table(), Output.ROWS)

    def _table(self) -> tuple[list[str], list[list[Any]]]:
        absent = () if any(row.id is not None for row in self.rows) else ("id", "witness_id")
        unscored = ("score", "suggested") if self.rows and self.rows[0].score is None else ()
        names = [column.name for column in fields(Row) if column.name not in (*absent, *unscored)]
        header = [name.replace("index", "row") for name in names]  # A DataFrame has an `index` of its own.
        lines = [[getattr(row, name) for name in names] for row in self.rows]
        if self.embedding is None or self.embedding.kind != "text":
            return header, lines
        pairs = zip(lines, self.pairs, strict=True)
        return [*header, "text", "witness_text"], [[*line, *pair.row, *pair.witness] for line, pair in pairs]


def load_report(path: PathLike) -> Report:
    """Open a report that was saved as JSON. It equals the saved one, and prints and exports as that did.

    Nothing is checked against data: a report is a record, and a certificate is the proof.

    Examples
    --------
    >>> import tempfile, certify
    >>> report = certify.audit([[i] for i in range(100)], [i % 2 for i in range(100)], radius=3)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report.save(f"{folder}/report.json")
    ...     certify.load_report(f"{folder}/report.json") == report
    True
    """
    try:
        report = from_json(path, Report)
        report.explain(), report.to_html()
    except (ArithmeticError, LookupError) as error:
        raise ValueError(f"{path} is malformed: its numbers do not fit together") from error
    return report
