"""The rows to re-check, and how the findings divide among the classes."""

import numpy as np
from numpy.typing import NDArray

from certify._data import Table
from certify._repair import LIKELY, beliefs_about, ranking_of
from certify_kernels import RowSubset, nearest_other

from .parts import ClassShare, Name, Pair, Row, as_name
from .setting import Setting

_ROWS_PAIRED, _MOST_COLUMNS_PAIRED = 200, 40
_LITTLE_NOISE, _STANDS_OUT = 0.01, 5


def rows_to_recheck(setting: Setting, blame: NDArray[np.float64]) -> tuple[Row, ...]:
    """The rows with any blame or a label that stands out, in the ranking's order.

    Each comes with its witness, unless fixed columns keep it from all other labels.
    """
    ids, labels = setting.sample.ids, setting.sample.labels
    beliefs = beliefs_about(setting.sample, setting.seed, setting.execution, quick=True)
    ranking = ranking_of(labels, beliefs, blame)
    chosen = np.flatnonzero((blame > 0) | (ranking.scores > _least_score(ranking.scores)))
    if not len(chosen):
        return ()
    distances, witnesses = nearest_other(
        RowSubset(setting.rows, chosen),
        setting.rows,
        setting.metric,
        setting.execution,
        query_labels=labels.codes[chosen],
        row_labels=labels.codes,
    )
    order = np.argsort(np.argsort(ranking.order)[chosen])
    chosen, classes = chosen[order], [as_name(label) for label in labels.classes.tolist()]

    def described(indices: NDArray[np.int64]) -> list[tuple[int, Name | None, Name]]:
        names = [None] * len(indices) if ids is None else map(as_name, ids[indices].tolist())
        row_labels = (classes[code] for code in labels.codes[indices].tolist())
        return list(zip(indices.tolist(), names, row_labels, strict=True))

    witnessed: list[tuple[int | None, Name | None, Name | None, float | None]] = [
        (*witness, distance) if witness[0] >= 0 else (None, None, None, None)
        for witness, distance in zip(described(witnesses[order]), distances[order].tolist(), strict=True)
    ]
    judged = zip(
        ranking.scores[chosen].tolist(), map(as_name, ranking.suggested[chosen].tolist()), strict=True
    )
    entries = zip(described(chosen), blame[chosen].tolist(), witnessed, judged, strict=True)
    return tuple(
        Row(index, id, label, float(f"{blamed:.6g}"), *witness, score, suggested)
        for (index, id, label), blamed, witness, (score, suggested) in entries
    )


def _least_score(scores: NDArray[np.floating]) -> float:
    """Where noise cannot be told from overlap every score is low, yet the order still finds wrong labels.

    A score then has to stand out from the mean, and from that of a row that is merely ambiguous.
    """
    if scores.mean() >= _LITTLE_NOISE:
        return LIKELY
    return _STANDS_OUT * max(float(scores.mean()), 1 / (len(scores) + 1000))


def pairs_of(table: Table, rows: tuple[Row, ...]) -> tuple[Pair, ...]:
    if len(table.shape) > 1 or table.n_columns > _MOST_COLUMNS_PAIRED:
        return ()

    def cells(index: int | None) -> tuple[Name | None, ...]:
        return () if index is None else tuple(table.cells(index))

    return tuple(Pair(cells(row.index), cells(row.witness_index)) for row in rows[:_ROWS_PAIRED])


def class_shares(setting: Setting, radius: float, scores: NDArray[np.float64]) -> tuple[ClassShare, ...]:
    """A probe counts for its trusted label, or else for the label of the nearest anchor."""
    sample, scan = setting.sample, setting.scan
    labels, names = sample.labels, (sample.test_labels or sample.labels).classes.tolist()
    if (probe_codes := scan.split.probe_codes) is None:
        probe_codes = np.where(scan.nearest < 0, len(names), labels.codes[scan.nearest])
    n_rows, n_probes, n_vulnerable = (
        np.bincount(codes, minlength=len(names)).tolist()
        for codes in (labels.codes, probe_codes, probe_codes[scan.probe_distances <= radius])
    )
    blame = np.bincount(labels.codes, scores, len(names)).tolist()
    shares = [
        ClassShare(
            as_name(names[code]), n_rows[code], n_probes[code], n_vulnerable[code], round(blame[code], 6)
        )
        for code in range(len(names))
    ]
    return tuple(sorted(shares, key=lambda share: (-share.n_vulnerable, -share.n_rows)))
