"""A sample under its threat as the kernels see it: the columns that move, and a key for all that is fixed."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices
from certify._core.identical import first_identical
from certify._core.rows import LARGEST_VALUE
from certify._core.slices import mapped, per_row
from certify._threat import Ball
from certify_kernels import Metric, Rows
from certify_kernels.sparse import SparseRows
from certify_kernels.storage import common_storage

from .reach import require_inside
from .sample import Sample
from .scaling import column_divisors
from .sparse import largest_sizes, sparse_columns, stacked_columns
from .table import Table, missing_as_infinite


@dataclass(frozen=True, eq=False)
class Geometry:
    """Finite numbers. One row can be turned into another if their distance is at most the threat's radius.

    Free columns are gone, so rows that are equal here may differ to a model: see `Table.comparable`.
    """

    rows: Rows
    test_rows: Rows | None
    ball: Ball
    divisors: Floats | None
    """What `scale` divided each column of the table by."""
    places: Indices
    """The table's column for each one here. With none, the rows have one column of zeros."""

    @property
    def metric(self) -> Metric:
        return self.ball.metric


def geometry_of(sample: Sample, divisors: Floats | None = None) -> Geometry:
    """A scale is measured on all rows of X, unless `divisors` come from fewer."""
    tables = {"X": sample.table} | ({} if sample.test is None else {"X_test": sample.test})
    divisors = column_divisors(sample) if divisors is None else divisors
    moves, places = sample.moves, np.flatnonzero(sample.moves.budgeted)
    has_missing = np.any([table.has_missing for table in tables.values()], axis=0)
    keys = _keys(list(tables.values()), np.flatnonzero(moves.fixed), places[has_missing[places]])
    is_whole = len(places) == moves.n_columns and not has_missing.any()
    own_divisors = None if divisors is None else divisors[places]

    def moved(rows: Rows, key: NDArray[np.int32] | None) -> Rows:
        if isinstance(rows, SparseRows):
            return sparse_columns(rows, places, own_divisors, key)
        return mapped(rows, partial(_moving, None if is_whole else places, own_divisors), key)

    sides = []
    for (name, table), key in zip(tables.items(), keys, strict=True):
        require_inside(table, sample.moves.bounds, name)
        rows = table.values if is_whole and divisors is None else moved(table.values, None)
        if divisors is not None:
            _require_measurable(rows, name)
        if moves.norm.by_direction:
            _require_directions(rows, name)
        sides.append(rows if key is None else moved(table.values, key))
    ball = moves.ball(keyed=keys[0] is not None)
    return Geometry(sides[0], None if sample.test is None else sides[1], ball, divisors, places)


def _moving(places: Indices | None, divisors: Floats | None, values: NDArray[Any]) -> NDArray[Any]:
    if places is not None:
        values = values[..., places] if len(places) else np.zeros((*values.shape[:-1], 1), np.uint8)
        values = np.nan_to_num(values, copy=False)  # The key keeps a missing cell apart from a 0.
    with np.errstate(over="ignore"):
        return values if divisors is None or not len(divisors) else values / divisors


def _keys(tables: list[Table], fixed: Indices, gappy: Indices) -> list[NDArray[np.int32] | None]:
    """Equal for two rows, of either table, that agree on all fixed cells and on which others are missing."""
    if not len(fixed) and not len(gappy):
        return [None] * len(tables)
    sparse = [table.values for table in tables if isinstance(table.values, SparseRows)]
    if len(sparse) == len(tables):
        cells: Rows = stacked_columns(sparse, fixed)
    else:
        parts = [per_row(table.values, partial(_fixed_cells, fixed, gappy)) for table in tables]
        cells = parts[0] if len(parts) == 1 else np.concatenate(common_storage(*parts))
    firsts = first_identical(cells)
    numbers = np.cumsum(firsts == np.arange(len(firsts)), dtype=np.int32) - 1
    return list(np.split(numbers[firsts], [len(tables[0])])[: len(tables)])


def _fixed_cells(fixed: Indices, gappy: Indices, values: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([missing_as_infinite(values[:, fixed]), np.isnan(values[:, gappy])])


def _sizes(values: NDArray[Any]) -> Any:
    return np.maximum(values.max(axis=1).astype(np.float64), -values.min(axis=1).astype(np.float64))


def _are_zero(values: NDArray[Any]) -> Any:
    are_zero = values[:, values.shape[1] // 2] == 0  # One column clears most rows.
    are_zero[are_zero] = ~values[are_zero].any(axis=1)
    return are_zero


def _require_measurable(rows: Rows, name: str) -> None:
    sizes = largest_sizes(rows) if isinstance(rows, SparseRows) else per_row(rows, _sizes)
    for row in np.flatnonzero(sizes > LARGEST_VALUE):
        raise ValueError(
            f"{name}, once scaled, has {sizes[row]:g} at row {row}; the limit is {LARGEST_VALUE:g}"
        )


def _require_directions(rows: Rows, name: str) -> None:
    are_zero = largest_sizes(rows) == 0 if isinstance(rows, SparseRows) else per_row(rows, _are_zero)
    for row in np.flatnonzero(are_zero):
        raise ValueError(f"row {row} of {name} is all zeros, so it has no direction for the cosine distance")
