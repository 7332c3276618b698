"""What a certificate of a model's risk binds and claims, and writing it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from certify._certificates import MODEL_KIND, Document, data_record, document_of, threat_records
from certify._core.arrays import Codes, Floats, Indices
from certify._core.labels import spelling
from certify._data import Sample, Table

from ..predictor import NOT_ASKED, Predictor
from ..stored import StoredModel
from ..thresholds import listed_classes
from .attacks import ChangedCells

Selection = Literal["all", "one_of_each_group", "held_out"]
"""Which rows of the data a claim is about. A seed decides them, so that nobody can pick the safe ones."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelProof:
    """All that a certificate needs beside the public fields of a `ModelRisk`."""

    data: Document
    model: Document
    is_threshold_given: bool
    divisors: Floats | None
    seed: int
    attacks: ChangedCells
    selection: Selection = "all"
    numbers: Indices | None = None
    """The number of each searched row in the data, unless all were searched."""

    def drawn_from(self, sample: Sample, rows: Indices, seed: int, held_out: bool) -> Self:
        """Bind the data from which the seed drew the searched rows, so that a reviewer can draw them too."""
        data = rows_record(sample)
        if "y" not in self.data["data"]:
            data["data"].pop("y", None)
        selection: Selection = "all" if tested(sample).groups is None else "one_of_each_group"
        return replace(
            self, data=data, seed=seed, selection="held_out" if held_out else selection, numbers=rows
        )

    def document(self, risk: Any) -> Document:
        numbers = np.arange(len(risk.safe)) if self.numbers is None else self.numbers
        is_random = self.selection != "all" or "groups" in self.data["data"]
        attacks = self.attacks.record(numbers)
        return document_of(
            MODEL_KIND,
            claim_record(risk),
            model=self.model | {"threshold_given": self.is_threshold_given},
            **self.data,
            divisors=self.divisors,
            split={"rows": self.selection} | ({"seed": self.seed} if is_random else {}),
            wrong=np.setdiff1d(numbers[risk.attacked], numbers[self.attacks.rows]),
            safe=numbers[risk.safe],
            attacks=attacks,
        )


def proof_of(
    sample: Sample,
    predictor: Predictor,
    predictions: Codes,
    divisors: Floats | None,
    seed: int,
    attacks: ChangedCells | None,
) -> ModelProof | str:
    """Keep what a certificate needs, or say why there can be none."""
    if attacks is None:
        return "there is no search under the cosine distance"
    if (predictions == NOT_ASKED).any():
        return "the time ran out before the model had answered every row"
    return ModelProof(
        data=rows_record(sample),
        model=model_record(predictor),
        is_threshold_given=predictor.given_threshold is not None,
        divisors=divisors,
        seed=seed,
        attacks=attacks,
    )


def claim_record(risk: Any) -> Document:
    """State the figures of a `ModelRisk`. Labels are text, since file formats turn one type into another."""
    ball, threat = threat_records(risk.threat)
    counts = ("n_rows", "n_attacked", "n_misclassified", "n_safe")
    rows = (True, risk.attacked, risk.misclassified, risk.safe)
    limits = ("lower_bound", "upper_bound")
    by_class = [
        {"label": spelling(label)} | {name: getattr(own, name) for name in (*counts, *limits)}
        for label, own in risk.by_class.items()
    ]
    return {
        **ball,
        "threat": threat,
        "threshold": risk.threshold,
        "positive_class": None if risk.positive_class is None else spelling(risk.positive_class),
        "delta": risk.delta,
        **{name: int(np.sum(mask & risk._attacks)) for name, mask in zip(counts, rows, strict=True)},
        **{name: getattr(risk, name) for name in limits},
        "by_class": sorted(by_class, key=lambda own: own["label"]),
    }


def model_record(predictor: Predictor) -> Document:
    """Name the model. One in memory has no hash: it has no bytes that another machine would have too."""
    classes = listed_classes(predictor.model)
    return {
        "sha256": predictor.model.sha256 if isinstance(predictor.model, StoredModel) else None,
        "classes": None if classes is None else [spelling(label) for label in np.asarray(classes).tolist()],
    }


def tested(sample: Sample) -> Sample:
    """Make the test rows, if there are any, a sample of their own. Without labels they all get the first."""
    if sample.test is None:
        return sample
    labels = sample.test_labels or replace(sample.labels, codes=np.zeros(len(sample.test), np.int32))
    own: dict[str, Any] = {"table": sample.test, "labels": labels, "groups": sample.test_groups}
    return replace(sample, **own, ids=None, test=None, test_labels=None, test_groups=None)


def rows_record(sample: Sample) -> Document:
    """Bind the tested rows as if they had come alone, so that a reviewer needs no training rows."""
    rows = tested(sample)
    record = data_record(replace(rows, table=_with_own_categories(rows.table)))
    if sample.test is not None and sample.test_labels is None:
        del record["data"]["y"]
    return record


def _with_own_categories(table: Table) -> Table:
    """Code each category by its rank among those of these rows. Other rows may have added more."""
    if table.is_numeric:
        return table
    values, columns = np.array(table.values[:]), list(table.columns)
    for place, column in enumerate(columns):
        if column.categories:
            is_present = values[:, place] == values[:, place]
            used, codes = np.unique(values[is_present, place].astype(np.int64), return_inverse=True)
            own = [column.categories[code] for code in used.tolist()]
            order = sorted(range(len(own)), key=lambda code: spelling(own[code]).strip())
            values[is_present, place] = np.argsort(order)[codes]
            columns[place] = replace(column, categories=tuple(own[code] for code in order))
    return replace(table, values=values, _columns=tuple(columns))
