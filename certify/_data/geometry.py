"""A sample under its threat as the kernels see it: the columns that move, and a key for all that is fixed."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices
from certify._core.identical import first_identical
from certify._core.limits import machine_memory, require_size
from certify._core.rows import EXACT_IN_FLOAT64, LARGEST_VALUE
from certify._core.slices import each_slice, mapped, part_of, per_row
from certify._threat import Ball, RuledBall
from certify_kernels import Metric, Rows
from certify_kernels.sparse import SparseRows
from certify_kernels.storage import common_storage

from .sample import Sample
from .sparse import largest_sizes, sparse_columns, stacked_columns
from .table import Table, missing_as_infinite, require_inside

_SHARE_OF_MEMORY = 0.2
"""Under rules, the rows are copied a few times."""


@dataclass(frozen=True, eq=False)
class Geometry:
    """The rows as finite numbers, among which the attacker's moves are those of `ball`.

    Free columns are gone, so rows that are equal here may differ to a model: see `Table.comparable`.
    """

    rows: Rows
    test_rows: Rows | None
    ball: Ball
    divisors: Floats | None
    """What `scale` divided each column of the table by."""
    places: Indices
    """The table's column for each one here. With none, the rows have one column of zeros."""
    meeting_ball: Ball
    """`ball`, with any whole steps. They keep no real row out of a ball, but can keep two from meeting."""

    @property
    def metric(self) -> Metric:
        """The kernels' metric. Under rules the kernels only propose pairs, which `BallSearch` confirms."""
        assert not self.ball.has_rules
        return self.ball.metric

    @cached_property
    def enclosing(self) -> "Geometry":
        """The geometry of the symmetric ball around the allowed set. It serves advice, and no bound."""
        if not self.ball.has_rules:
            return self
        ball, scanned = self.ball.enclosing(), self.ball.scanned
        test_rows = None if self.test_rows is None else scanned(self.test_rows)
        return replace(self, rows=scanned(self.rows), test_rows=test_rows, ball=ball, meeting_ball=ball)


def geometry_of(sample: Sample, divisors: Floats | None = None) -> Geometry:
    """Build the geometry. A scale is measured on all rows of X, unless `divisors` come from fewer."""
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
    ball = meeting_ball = moves.ball(keyed=keys[0] is not None)
    if moves.has_rules or sample.goal.is_given:
        meeting_ball = ruled = RuledBall.of(moves, sample.goal, divisors, keyed=keys[0] is not None)
        if ruled.has_rules:
            ball, labels = ruled, [sample.labels, sample.test_labels]
            sides = [
                ruled.rows_for(
                    _exact_floats(rows, name), table.values, None if known is None else known.codes
                )
                for rows, (name, table), known in zip(sides, tables.items(), labels, strict=False)
            ]
    return Geometry(sides[0], None if sample.test is None else sides[1], ball, divisors, places, meeting_ball)


def _exact_floats(rows: Rows, name: str) -> Floats:
    advice = "give budgets to fewer columns, or use fewer rows"
    kind = "dense rows, which a threat with rules needs, with this machine's memory"
    require_size(8.0 * len(rows) * rows.shape[1], _SHARE_OF_MEMORY * machine_memory(), kind, name, advice)
    values = np.asarray(rows[:])
    if values.dtype.kind in "iu" and _sizes(values).max(initial=0) >= EXACT_IN_FLOAT64:
        raise ValueError(f"{name} has whole numbers that a float would round; subtract a constant from them")
    return values.astype(np.float64)


def _moving(places: Indices | None, divisors: Floats | None, values: NDArray[Any]) -> NDArray[Any]:
    if places is not None:
        values = values[..., places] if len(places) else np.zeros((*values.shape[:-1], 1), np.uint8)
        values = np.nan_to_num(values, copy=False)  # The key keeps a missing cell apart from a 0.
    with np.errstate(over="ignore"):
        return values if divisors is None or not len(divisors) else values / divisors


def _keys(tables: list[Table], fixed: Indices, gappy: Indices) -> list[NDArray[np.int32] | None]:
    """Give one key to the rows, of either table, that agree on all fixed cells and on which are missing."""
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
    if (too_large := sizes > LARGEST_VALUE).any():
        row = too_large.argmax()
        raise ValueError(
            f"{name}, once scaled, has {sizes[row]:g} at row {row}; the limit is {LARGEST_VALUE:g}"
        )


def _require_directions(rows: Rows, name: str) -> None:
    are_zero = largest_sizes(rows) == 0 if isinstance(rows, SparseRows) else per_row(rows, _are_zero)
    if are_zero.any():
        row = are_zero.argmax()
        raise ValueError(f"row {row} of {name} is all zeros, so it has no direction for the cosine distance")


Summary = tuple[NDArray[Any], NDArray[Any], Floats, Indices]
"""Each column's least and greatest value, unrounded, its sum, and its number of present cells."""

_MOST_RANGES_FROM_ZERO = 1e8


def column_divisors(
    sample: Sample, among: Indices | None = None, training: Indices | None = None
) -> Floats | None:
    """Measure each moving number's spread among some rows (by default, all). Other columns get 1.

    Where those rows have no spread, that of all `training` rows counts: with 1, a radius that is a share of
    the spread would be taken in the column's own units, which may be any number of spreads.
    """
    if sample.threat.scale is None:
        return None
    spreads = np.zeros(sample.table.n_columns)
    columns = np.flatnonzero(sample.moves.budgeted & (sample.table.kinds != "date"))
    spreads[columns] = _spreads(sample, among, columns)
    if among is not None and training is not None and len(among) < len(training):
        constant = columns[spreads[columns] == 0]
        spreads[constant] = _spreads(sample, training, constant)
    return np.where(spreads > 0, spreads, 1.0)


def _spreads(sample: Sample, among: Indices | None, columns: Indices) -> Floats:
    table = sample.table
    if not len(columns) or (among is not None and not len(among)):
        return np.zeros(len(columns))
    rows = table.values if among is None else part_of(table.values, among)
    if len(columns) < table.n_columns:
        rows = mapped(rows, partial(np.take, indices=columns, axis=-1))
    least, most, total, n_present = reduce(_joined, each_slice(rows, _summary))
    low, high, varies = least.astype(np.float64), most.astype(np.float64), most > least
    spreads, n_present = np.where(varies, high - low, 1.0), np.maximum(n_present, 1)
    # Each quotient is rounded by up to 1e-16 of its size, which could bring far rows together.
    sizes = np.where(varies, np.maximum(-low, high), 0)
    if (is_coarse := sizes > _MOST_RANGES_FROM_ZERO * spreads).any():
        coarse = is_coarse.argmax()
        raise ValueError(
            f"scale cannot divide column {table.columns[columns[coarse]].name!r} precisely: its values lie "
            f"near {sizes[coarse]:g}, over {_MOST_RANGES_FROM_ZERO:g} times their range; subtract a constant "
            "from it, or round it"
        )
    if sample.threat.scale == "std":
        squares = sum(each_slice(rows, partial(_squares, total / n_present, spreads)))
        spreads = spreads * np.sqrt(squares / n_present)
    return np.where(varies, spreads, 0.0)


def _summary(rows: NDArray[Any]) -> Summary:
    floats = np.asarray(rows, np.float64, order="C")  # NumPy's order of addition follows the layout.
    return np.fmin.reduce(rows), np.fmax.reduce(rows), np.nansum(floats, 0), np.sum(~np.isnan(floats), 0)


def _joined(first: Summary, second: Summary) -> Summary:
    least, most = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
    return least, most, first[2] + second[2], first[3] + second[3]


def _squares(mean: Floats, ranges: Floats, rows: NDArray[Any]) -> Any:
    """Sum the squared deviations in units of the range, where they neither overflow nor vanish."""
    return np.nansum((np.subtract(rows, mean, order="C") / ranges) ** 2, axis=0)
