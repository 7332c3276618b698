"""Dense features for the rows of any table, between which a Euclidean distance means something."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Indices, Reals
from certify._core.slices import part_of, per_row
from certify._core.subspace import leading_subspace
from certify._data import Table
from certify_kernels.sparse import SparseRows

MOST_TABLE_COLUMNS = 48
_MOST_AXES, _ROWS_FOR_AXES, _VALUES_FOR_AXES = 128, 4000, 2**23
_MOST_CATEGORIES, _N_BINS = 16, 12
_LEAST_RELEVANCE = 0.003


def dense_features(
    table: Table, rows: Indices, codes: Codes, generator: np.random.Generator, *, by_direction: bool
) -> Reals:
    """Return at most 128 numbers for each of these rows, whose labels are `codes`.

    `by_direction` disregards a row's length.
    """
    if (matrix := tf_idf(table, rows)) is not None:
        return _unit_rows(matrix @ _main_axes(matrix, generator))
    n_some = min(len(rows), _ROWS_FOR_AXES, max(2, _VALUES_FOR_AXES // table.n_columns))
    some = np.asarray(table.values[np.sort(generator.choice(rows, n_some, replace=False))], np.float64)
    if by_direction or _has_one_unit(table, some):
        return _projected(table, rows, some, generator, by_direction)
    values = np.asarray(table.values[rows])
    is_coded = np.isin(table.kinds, ("category", "wide"))
    points = np.hstack([_column(values[:, at], codes, coded) for at, coded in enumerate(is_coded)])
    return points if points.shape[1] <= _MOST_AXES else points @ _main_axes(points, generator)


def _has_one_unit(table: Table, some: Reals) -> bool:
    """Whether all columns share a unit, as pixels do. Standardising those would blow up the quiet ones."""
    if not table.is_numeric or table.n_columns <= MOST_TABLE_COLUMNS:
        return False
    spans = np.ptp(some, axis=0)
    return len(table.shape) > 1 or not spans.any() or bool(spans.max() <= 10 * np.median(spans[spans > 0]))


def tf_idf(table: Table, rows: Indices) -> Any:
    """Scale wide sparse rows to length 1, with rare columns counting for more. Other tables give None."""
    if not isinstance(table.values, SparseRows) or table.n_columns <= MOST_TABLE_COLUMNS:
        return None
    matrix = table.values.matrix[rows].astype(np.float64)
    used, places, counts = np.unique(matrix.indices, return_inverse=True, return_counts=True)
    largest = np.zeros(len(used))
    np.maximum.at(largest, places, np.abs(matrix.data))
    values = matrix.data / largest[places] * np.log1p(matrix.shape[0] / counts)[places]
    owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    values /= np.maximum(np.sqrt(np.bincount(owners, values**2)), 1e-150)[owners]
    parts = values.astype(np.float32), places.astype(np.int32), matrix.indptr.astype(np.int32)
    return type(matrix)(parts, shape=(matrix.shape[0], max(1, len(used))))


def _unit_rows(points: Reals) -> Reals:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30))


def _projected(
    table: Table, rows: Indices, some: Reals, generator: np.random.Generator, by_direction: bool
) -> Reals:
    def prepared(values: NDArray[Any]) -> Reals:
        return _unit_rows(np.nan_to_num(values.astype(np.float64))) if by_direction else values

    some = prepared(some)
    centre, unit = some.mean(axis=0), np.ptp(some, axis=0).max() or 1

    def scaled(values: NDArray[Any]) -> Reals:
        return np.asarray(np.clip((values - centre) / unit, -100, 100), np.float32)

    axes = _main_axes(scaled(some), generator)
    return per_row(part_of(table.values, rows), lambda values: scaled(prepared(values)) @ axes)


def _main_axes(matrix: Any, generator: np.random.Generator) -> Reals:
    """Return orthonormal columns that span most of the rows' spread."""
    if matrix.shape[1] <= _MOST_AXES:
        return np.eye(matrix.shape[1], dtype=np.float32)
    start = generator.standard_normal((matrix.shape[1], _MOST_AXES), np.float32)
    return leading_subspace(lambda axes: matrix.T @ (matrix @ axes), start, 2)


def _column(cells: NDArray[Any], codes: Codes, is_coded: bool) -> Reals:
    """Encode one column as one or more, weighted by how much it says about the labels."""
    is_missing = cells != cells
    distinct, places, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if is_coded:
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        columns = places[:, None] == common
        bins = np.where(columns.any(axis=1), columns.argmax(axis=1), _MOST_CATEGORIES)
    else:
        # Ranks keep an outlier from flattening the rest, and the values keep real gaps open.
        ranks = ((counts.cumsum() - counts / 2) / len(cells))[places]
        known = np.where(is_missing, distinct[places[~is_missing][:1]].sum(), cells).astype(np.float64)
        columns = (_standardised(ranks) + np.clip(_standardised(known), -6, 6))[:, None] / 2
        bins = np.where(is_missing, _N_BINS, ranks * _N_BINS).astype(np.int64)
        if is_missing.any():
            columns = np.column_stack([np.where(is_missing, 0, columns[:, 0]), 2 * is_missing])
    return np.asarray(columns * (_relevance(bins, codes) + _LEAST_RELEVANCE) ** 0.4, np.float32)


def _standardised(values: Reals) -> Reals:
    values = values - values[0]
    values /= np.abs(values).max() or 1
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _relevance(bins: Indices, codes: Codes) -> float:
    """Return the mutual information with the labels, less what chance gives."""
    n_labels = int(codes.max()) + 1
    joint = np.bincount(bins * n_labels + codes, minlength=(bins.max() + 1) * n_labels).reshape(-1, n_labels)
    of_bin, of_label, is_seen = joint.sum(axis=1), joint.sum(axis=0), joint > 0
    ratios = joint[is_seen] * len(bins) / np.outer(of_bin, of_label)[is_seen]
    by_chance = (np.count_nonzero(of_bin) - 1) * (np.count_nonzero(of_label) - 1) / 2
    return max(0.0, float(joint[is_seen] @ np.log(ratios) - by_chance) / len(bins))
