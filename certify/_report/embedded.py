"""An audit of texts or images: their features go in, and the findings come back in their own terms."""

from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from certify._certificates import EncoderRecord
from certify._core.arrays import Indices
from certify._core.assumptions import Assumption
from certify._core.options import option
from certify._core.saving import PathLike
from certify._data import Dataset, Sample, Source
from certify._embedding import Encoder, Raw, as_changes, measured_changes, picture_of
from certify._threat import Threat
from certify_kernels import Execution

from .guess import guessed_threat
from .parts import Embedding, Pair
from .report import Report
from .thumbnails import picture_thumbnails


@dataclass(frozen=True, eq=False)
class Embedded:
    raw: Raw
    encoder: Encoder
    changes: dict[str, Any]
    data: Dataset
    """With the features as its rows."""

    def measured(self, sample: Sample, training: Indices) -> Embedding:
        items, files = self.raw.items, self.encoder.files
        moves = measured_changes(
            self.changes, self.encoder, items, self.data.X, training, sample.threat._norm
        )
        return Embedding(items.kind, files.name, files.revision, self.raw.column, moves)

    def for_triggers(self, sample: Sample) -> Sample:
        """A search of the text itself names a trigger's words."""
        if self.raw.items.kind != "text":
            return sample
        import pandas

        texts = pandas.Series(self.raw.items.values, dtype=object, name=self.raw.column or "text")
        return replace(sample, table=Source(texts, "X").table(), test=None)

    def in_own_terms(self, report: Report, embedding: Embedding) -> Report:
        is_unread = self.encoder.is_unread(self.raw.items)  # Their features say nothing of their labels.
        report = replace(report, rows=tuple(row for row in report.rows if not is_unread[row.index]))
        values, is_text = self.raw.items.values, embedding.kind == "text"
        # No feature is fixed, so every row has a witness.
        pairs = [(values[row.index], values[cast(int, row.witness_index)]) for row in report.rows]
        statistical: dict[str, Any] = {
            name: replace(bound, assumptions=_about_items(bound.assumptions))
            for name in ("floor", "tradeoff")
            if (bound := getattr(report, name)) is not None
        }
        features = {"X": self.data.X} | ({} if self.data.X_test is None else {"X_test": self.data.X_test})
        record = asdict(EncoderRecord.of(self.encoder, self.raw))
        return replace(
            report,
            **statistical,
            embedding=embedding,
            pairs=tuple(Pair((own,), (other,)) for own, other in pairs) if is_text else (),
            thumbnails=() if is_text else picture_thumbnails(map(picture_of, pair) for pair in pairs),
            _certificate={**(report._certificate or {}), "encoder": record},
            _features=features,
        )


def embedded_rows(
    raw: Raw,
    threat: Threat,
    encoder: PathLike | None,
    harmless: Any,
    model: Any,
    execution: Execution,
    *,
    cache: bool,
) -> Embedded:
    kind = raw.items.kind
    if threat.budgets is not None or threat.free or threat.scale or threat.bounds is not None:
        raise ValueError(
            f"the encoder alone measures how near {kind}s are, so there are no budgets, bounds, free columns "
            f"or scale; give at most a radius, such as {option('radius', 0.05)}"
        )
    if model is not None:
        raise ValueError(
            f"no model of raw {kind}s can be attacked; audit embed(X) with a model of those features"
        )
    changes = as_changes(harmless, kind)
    network, data = raw.encoded(encoder, execution, cache=cache)
    return Embedded(raw, network, changes, data)


def default_threat(sample: Sample, training: Indices, embedding: Embedding | None) -> Threat:
    """For features, as far as the largest harmless change moves a typical row."""
    if embedding is None or not (radius := max((change.median for change in embedding.harmless), default=0)):
        return guessed_threat(sample, training)
    return replace(sample.threat, radius=radius)


def _about_items(assumptions: tuple[str, ...]) -> tuple[str, ...]:
    """For a bound whose attacks end at real rows, and so need no other point among the features."""
    kept = (line for line in assumptions if line not in (Assumption.ANY_POINT, Assumption.LENGTH_IGNORED))
    return (*kept, Assumption.ANY_ITEM, Assumption.BLIND_ENCODER)
