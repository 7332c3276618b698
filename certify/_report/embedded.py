"""Texts or images in an audit: their features are measured, and the findings speak of the items."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from certify._certificates import Document, EncoderRecord
from certify._core.arrays import Indices, Mask
from certify._core.assumptions import Assumption
from certify._core.options import option
from certify._core.saving import PathLike
from certify._data import Dataset, Sample, Source
from certify._embedding import Encoder, Raw, as_changes, measured_changes
from certify._threat import Threat
from certify_kernels import Execution

from .header import Embedding


@dataclass(frozen=True, eq=False)
class Embedded:
    raw: Raw
    encoder: Encoder
    changes: dict[str, Any]
    data: Dataset
    """The data with the features as its rows."""

    def measured(self, sample: Sample, training: Indices) -> Embedding:
        """Measure how far the harmless changes move the training rows."""
        items, files = self.raw.items, self.encoder.files
        moves = measured_changes(
            self.changes, self.encoder, items, self.data.X, training, sample.threat._norm
        )
        return Embedding(items.kind, files.name, files.revision, self.raw.column, moves)

    def for_triggers(self, sample: Sample) -> Sample:
        """Put texts in place of their features, so that the search can name a trigger's words."""
        if self.raw.items.kind != "text":
            return sample
        import pandas

        texts = pandas.Series(self.raw.items.values, dtype=object, name=self.raw.column or "text")
        return replace(sample, table=Source(texts, "X").table(), test=None)

    def is_unread(self) -> Mask:
        """Mark the items that the encoder cannot read, whose features say nothing of their labels."""
        return self.encoder.is_unread(self.raw.items)

    @staticmethod
    def about_items(assumptions: tuple[str, ...]) -> tuple[str, ...]:
        """Assume that an item may be swapped for another, and not moved to any point among the features."""
        kept = (line for line in assumptions if line not in (Assumption.ANY_POINT, Assumption.LENGTH_IGNORED))
        return (*kept, Assumption.ANY_ITEM, Assumption.BLIND_ENCODER)

    def with_encoder(self, certificate: Document) -> Document:
        return certificate | {"encoder": asdict(EncoderRecord.of(self.encoder, self.raw))}

    def features(self) -> dict[str, Any]:
        """Return the arrays that are saved beside a certificate."""
        return {"X": self.data.X} | ({} if self.data.X_test is None else {"X_test": self.data.X_test})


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
    if threat._has_budgets or threat.free or threat.scale or threat.bounds is not None:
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
