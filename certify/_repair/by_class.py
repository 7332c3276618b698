"""What a repair does to each class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify._core.arrays import Codes
from certify._core.labels import Labels
from certify._core.statistics import upper_limit

from .changes import Changes


@dataclass(frozen=True)
class RepairedClass:
    """The counts are of the rows that were given this label. A recall is None where none was measured."""

    n_rows: int
    n_relabelled: int
    n_dropped: int
    n_to_review: int
    n_test: int
    recall_before: float | None
    recall_after: float | None

    @property
    def changed(self) -> float:
        """The share of its rows that were relabelled or dropped."""
        return (self.n_relabelled + self.n_dropped) / self.n_rows

    @property
    def recall_lost(self) -> float:
        if self.recall_before is None or self.recall_after is None:
            return 0
        return self.recall_before - self.recall_after

    def has_lost_recall(self, delta: float) -> bool:
        """By more than the number of its test rows can explain."""
        if self.recall_before is None or self.recall_after is None:
            return False
        return upper_limit(round(self.recall_after * self.n_test), self.n_test, delta) < self.recall_before


def repaired_classes(
    given: Labels, changes: Changes, answers: Labels | None, predictions: list[Codes]
) -> dict[Any, RepairedClass]:
    """`answers` are the test rows' labels, and `predictions` those of the forests before and after."""
    n_classes = len(given.classes)
    masks = np.ones_like(changes.keep), changes.codes != given.codes, ~changes.keep, changes.review
    counts = [np.bincount(given.codes[mask], minlength=n_classes).tolist() for mask in masks]
    counts.append(
        [0] * n_classes if answers is None else np.bincount(answers.codes, minlength=n_classes).tolist()
    )
    recalls = [[None] * n_classes] * 2 if answers is None else [_recalls(answers, own) for own in predictions]
    return {
        label: RepairedClass(*(column[code] for column in (*counts, *recalls)))
        for code, label in enumerate(given.classes.tolist())
    }


def _recalls(answers: Labels, predictions: Codes) -> list[Any]:
    n_classes = len(answers.classes)
    sizes = np.bincount(answers.codes, minlength=n_classes).tolist()
    hits = np.bincount(answers.codes[predictions == answers.codes], minlength=n_classes).tolist()
    return [n_hits / size if size else None for n_hits, size in zip(hits, sizes, strict=True)]
