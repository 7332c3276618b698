"""Texts or images in an audit: their features are measured, and the findings speak of the items."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from certify._certificates import Document, EncoderRecord
from certify._core.arrays import Indices
from certify._core.assumptions import Assumption
from certify._data import Sample
from certify._embedding import Encoded, measure_augmentations

from .header import Embedding


@dataclass(frozen=True, eq=False)
class Embedded(Encoded):
    augmentations: dict[str, Any]

    def measured(self, sample: Sample, training: Indices) -> Embedding:
        """Measure how far the harmless changes move the training rows."""
        items, files = self.source.items, self.encoder.files
        moves = measure_augmentations(
            self.augmentations, self.encoder, items, self.data.X, training, sample.moves.norm
        )
        return Embedding(items.kind, files.name, files.revision, self.source.column, moves)

    def for_triggers(self, sample: Sample) -> Sample:
        """Put texts in place of their features, so that the search can name a trigger's words."""
        texts = self.texts()
        return sample if texts is None else replace(sample, table=texts, test=None)

    @staticmethod
    def about_items(assumptions: tuple[str, ...]) -> tuple[str, ...]:
        """Assume that an item may be swapped for another, and not moved to any point among the features."""
        kept = (line for line in assumptions if line not in (Assumption.ANY_POINT, Assumption.LENGTH_IGNORED))
        return (*kept, Assumption.ANY_ITEM, Assumption.BLIND_ENCODER)

    def with_encoder(self, certificate: Document) -> Document:
        return certificate | {"encoder": asdict(EncoderRecord.of(self.encoder, self.source))}

    def features(self) -> dict[str, Any]:
        """Return the arrays that are saved beside a certificate."""
        return {"X": self.data.X} | ({} if self.data.X_test is None else {"X_test": self.data.X_test})
