"""Faults that make a low risk meaningless, such as labels that were shuffled."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._data import Sample, Table

from ..checks import count_repeats
from ..context import AuditContext, NeighborStatistics
from . import Headline, Section, Topic

Fault = Literal[
    "one_class",
    "shuffled_labels",
    "contradictory_rows",
    "copied_test_rows",
    "constant_model",
    "untested_class",
]
FAULTS: dict[Fault, str] = {
    "one_class": "All rows have the same label, so the floor is 0 whatever the threat. Check the label "
    "column.",
    "shuffled_labels": "Neither a row's neighbours nor its columns tell its label better than chance. The "
    "labels may be shuffled or out of step with the rows; if so, a low floor means nothing.",
    "contradictory_rows": "Most rows have an identical row with another label, so the floor leaves them out, "
    "and its 0 means nothing. Ask for the floor at a training error.",
    "copied_test_rows": "Most test rows are copies of training rows, so no figure says anything of new "
    "inputs. Give a test set that played no part in training.",
    "constant_model": "The model gives every row the same label, so no attack can change its answer. That is "
    "no robustness.",
    "untested_class": "A class that is common among the training rows has no test row, so the model's "
    "risk says nothing of it. Add test rows of every class.",
}

_ROWS_SAMPLED, _VALUES_SAMPLED, _MOST_COLUMNS = 20_000, 2**22, 10_000
_FEWEST_RARE_ROWS, _FEW_RARE_ROWS = 60, 120
"""These count rows outside the largest class. With few, a relation is hard to see, so weaker signs count."""
_FEWEST_COPIES = 10
_MOST_CLASSES, _N_BINS, _MOST_CATEGORIES = 20, 5, 32
_ERRORS_OF_CHANCE, _ERRORS_WITH_FEW_ROWS = 3.3, 2


@dataclass(frozen=True)
class FaultsSection(Section):
    faults: tuple[Fault, ...]

    def headlines(self) -> list[Headline]:
        return [Headline(Topic.FAULT, FAULTS[fault]) for fault in self.faults]

    def missing_evidence(self, limit: float) -> list[str]:
        if not self.faults:
            return []
        return [f"a low risk means nothing here ({', '.join(self.faults).replace('_', ' ')})"]


def data_faults(context: AuditContext, neighbors: NeighborStatistics, floor: float) -> list[Fault]:
    sample, scan = context.sample, context.scan
    faults: dict[Fault, bool] = {
        "one_class": len(sample.labels.classes) == 1,
        "shuffled_labels": _seem_shuffled(sample, neighbors, context.seed),
        "contradictory_rows": floor == 0 and len(scan.left_out) > len(scan.anchors),
        "copied_test_rows": _are_test_rows_copied(context),
    }
    return [fault for fault, holds in faults.items() if holds]


def _are_test_rows_copied(context: AuditContext) -> bool:
    """Tell whether the test set is the training set, or repeats it far more often than chance would."""
    test, digests = context.sample.test, context.scan.proof["data"]
    if test is None:
        return False
    n_repeats, usual_share = count_repeats(context.sample)
    is_mostly_copied = n_repeats >= _FEWEST_COPIES and n_repeats / len(test) > usual_share + 0.5
    return is_mostly_copied or digests["X"] == digests["X_test"]


def _seem_shuffled(sample: Sample, neighbors: NeighborStatistics, seed: int) -> bool:
    """Tell whether the labels are unrelated to the rows, as after a shuffle or a bad join.

    A rare class seldom has its own kind for a nearest neighbour, however well a model can rank it. So the
    neighbours alone cannot tell, and the columns are tested too.
    """
    table, counts = sample.table, np.bincount(sample.labels.codes)
    n_rare = len(sample) - counts.max()
    if not neighbors.agree_by_chance or n_rare < _FEWEST_RARE_ROWS:
        return False
    if table.n_columns > _MOST_COLUMNS:
        return bool(counts.max() < 0.8 * len(sample))
    # The smaller classes count as one.
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    codes = np.minimum(ranks, _MOST_CLASSES - 1)[sample.labels.codes].astype(np.int32)
    rng = np.random.default_rng(seed)
    rows = _evenly_by_class(codes, min(_ROWS_SAMPLED, _VALUES_SAMPLED // table.n_columns), rng)
    is_fitted = rng.permutation(len(rows)) < len(rows) // 2
    scores = _scores(table, table.values[rows], codes[rows], is_fitted)
    limit = _ERRORS_WITH_FEW_ROWS if n_rare < _FEW_RARE_ROWS else _ERRORS_OF_CHANCE
    return _excess(scores, codes[rows][~is_fitted]) < limit


def _evenly_by_class(codes: Codes, size: int, rng: np.random.Generator) -> Indices:
    """Draw about `size` rows in rising order, among them all those of a rare class."""
    order, present = rng.permutation(len(codes)), np.unique(codes)
    return np.sort(np.concatenate([order[codes[order] == code][: size // len(present)] for code in present]))


def _scores(table: Table, values: NDArray[Any], codes: Codes, is_fitted: Mask) -> NDArray[Any]:
    """Score the other rows for each class, by how much more common it is among fitted rows in the same bins.

    A column counts only as far as it is related to the labels beyond chance, so that many idle columns do not
    drown one that matters.
    """
    scores = np.zeros((int(np.sum(~is_fitted)), int(codes.max()) + 1))
    for kind, cells in zip(table.kinds, values.T, strict=True):
        bins = _bins(cells.astype(np.float64), is_category=kind == "category")
        counts = np.zeros((bins.max() + 1, scores.shape[1]))
        np.add.at(counts, (bins[is_fitted], codes[is_fitted]), 1)
        sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
        expected = np.outer(sizes, totals) / totals.sum()
        chi_squared = np.sum((counts - expected) ** 2 / (expected + 1))
        freedom = (np.count_nonzero(sizes) - 1) * (np.count_nonzero(totals) - 1)
        weight = max(0.05, 1 - 2 * freedom / chi_squared) if chi_squared else 0
        scores += weight * np.log((counts + 2) / (expected + 2))[bins[~is_fitted]]
    return scores


def _bins(cells: Floats, *, is_category: bool) -> Indices:
    """Put each cell into a bin. Bin 0 holds the missing cells."""
    is_present, bins = ~np.isnan(cells), np.zeros(len(cells), np.int64)
    if len(present := cells[is_present]):
        edges = np.quantile(present, np.arange(1, _N_BINS) / _N_BINS, method="lower")
        # A value that is an edge gets a bin to itself, or a flag that is mostly 0 would fill one bin.
        places = np.searchsorted(edges, present, "left") + np.searchsorted(edges, present, "right")
        bins[is_present] = 1 + (present % _MOST_CATEGORIES if is_category else places)
    return bins


def _excess(scores: Floats, codes: Codes) -> float:
    """Measure in standard errors how far the own classes outscore shuffled ones (Hoeffding's moments)."""
    shares = np.bincount(codes, minlength=scores.shape[1]) / len(codes)
    centred = scores - scores.mean(axis=0)
    centred -= (centred @ shares)[:, None]
    variance = float(np.sum(centred**2 @ shares)) * len(codes) / (len(codes) - 1)
    return float(centred[np.arange(len(codes)), codes].sum() / np.sqrt(variance)) if variance > 0 else 0.0
