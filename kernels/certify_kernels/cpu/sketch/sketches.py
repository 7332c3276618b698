"""Sketches, which are short summaries of the codes whose distances give lower bounds, and the choice of one.

For every pair of rows, |sketch - sketch'| <= gain * |codes - codes'| + slack. There are four kinds:

- Projected, for l2: 16 to 128 principal components, in up to three levels of rising length. If it is in
  bytes, the codes can follow as one more level, for the leaves in which many rows are left.
- Coarse, for l2 on AVX2: every column, in bytes small enough for 16-bit sums of products.
- Summed, for l1: sums over runs of similar columns.
- Whole: the codes themselves, for l-infinity and wherever no other kind would prune enough.

The kind is chosen by its estimated cost on a sample of the pairs. Every choice gives the same results.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...blas import one_blas_thread
from ...blocks import Block
from ...rule import VectorNorm
from ..collector import COUNT, NEAREST_TWO, PAIRS
from ..compiler import lean_kernel, read_only
from ..distances import TAGS, NormTag, box_rdist
from ..groups import Grouping
from ..kdtree.ordering import spatial_order
from ..simd.instructions import has_narrow_products, multiplies_bytes, register_bytes
from ..workers import Workers
from .coarse import centre_and_gain, coarsened
from .projection import (
    LONGEST_SKETCH,
    Scaling,
    principal_axes,
    projected_distances,
    projector,
    to_bytes,
    with_more_axes,
)
from .quantisation import Quantised, evenly_spaced, in_whole_lines, padded, rows_worth_sampling
from .tiles import LEAF

_SAMPLED_ROWS, _SAMPLED_QUERIES = 1024, 32
_MOST_AXES = 128
# The nearest of all rows is nearer than the nearest of a sample; this is typical in many dimensions.
_NEAREST_OVER_SAMPLED = 0.85
_COLUMNS_NOT_WORTH_A_SKETCH = 32
_CYCLES_PER_SURVIVOR, _CYCLES_PER_SURVIVING_COLUMN = 25, 0.17
_COLUMNS_PER_LEVEL = 8
"""The test at the end of a level takes as long as this many columns."""
_VISITS_PER_SURVIVOR = 20
"""This is the share of visits to a leaf that pass a level, over the share of pairs that do."""
_LEVELS = [(16,), (16, 32), (16, 32, 64), (32,), (32, 64), (32, 64, 96), (32, 64, 128), (64,), (64, 128)]
_VISITS_PER_LAST_SURVIVOR, _COLUMNS_TO_TRANSPOSE = 14, 60
"""The first is that ratio for the last level of a projection. The second is the cost of a byte of a tile."""
_SHARE_OF_COARSE = 0.55
"""This is the time for a coarse column, over that for an int16 column."""
_PAIRS_PER_ROW_WORTH_COARSENING = 1000
_PAIRS_PER_ROW_OF_A_LARGE_SCAN = 4000
"""A smaller scan gets half of the sample."""
_CYCLES_PER_COLUMN_WORTH_MORE_AXES, _HOPELESS_SHARE = 60_000, 0.5
"""The second half of the axes is found only if the pairs that the first lets through would cost more."""
_NO_THRESHOLD = 2**62


class Sketch(NamedTuple):
    queries: NDArray[Any]
    rows: NDArray[Any]
    levels: NDArray[np.int64]
    """These are rising numbers of leading columns, each a sketch in itself.

    Any further columns are padding.
    """
    gain: float
    slack: float
    is_whole: bool = False
    has_code_level: bool = False


Option = tuple[float, Callable[[Workers], Sketch]]
"""An option is the estimated cycles per pair, and a function that makes the sketch."""


def is_coarse(norm: VectorNorm, sketch: Sketch) -> bool:
    return norm == "l2" and sketch.rows.dtype == np.uint8 and has_narrow_products()


def _of_both(codes: Quantised, sketch_of: Any) -> tuple[Any, Any]:
    rows = sketch_of(codes.rows)
    return rows if codes.queries is codes.rows else sketch_of(codes.queries), rows


def _largest_code(codes: Quantised) -> int:
    return max(1, int(codes.queries.max()), int(codes.rows.max())) if codes.exact else 255


def _whole_sketch(codes: Quantised, width: int, norm: VectorNorm, workers: Workers) -> Sketch:
    tables = codes.queries, codes.rows
    if norm == "l2" and not multiplies_bytes():
        tables = _of_both(codes, lambda table: padded(table[:, :width], np.int16, workers))
    return Sketch(*tables, np.array([width]), 1.0, 0.0, is_whole=True)


def _projected_sketch(
    codes: Quantised,
    centre: NDArray[np.int16],
    axes: NDArray[Any],
    levels: tuple[int, ...],
    scaling: Scaling,
    has_code_level: bool,
    workers: Workers,
) -> Sketch:
    (queries, query_error), (rows, row_error) = _of_both(codes, projector(centre, axes, scaling, workers))
    return Sketch(
        queries, rows, np.array(levels), scaling.gain, query_error + row_error, False, has_code_level
    )


def _coarse_sketch(codes: Quantised, centre: NDArray[np.float32], gain: float, workers: Workers) -> Sketch:
    (queries, query_error), (rows, row_error) = _of_both(
        codes, lambda table: coarsened(table, centre, gain, workers)
    )
    return Sketch(queries, rows, np.array([rows.shape[1]]), gain, query_error + row_error)


def _summed_sketch(codes: Quantised, columns: NDArray[np.int32], run: int, workers: Workers) -> Sketch:
    """Sum each run of columns, and divide so that the sum fits a byte.

    The gap of two sums is at most the sum of the gaps. Dividing and rounding down adds under 1 to each.
    """
    divisor, n_columns = -(-run * _largest_code(codes) // 255), -(-len(columns) // run)
    tables = _of_both(codes, lambda table: _run_means(table, columns, run, divisor, workers))
    return Sketch(*tables, np.array([n_columns]), 1 / divisor, n_columns * (1 - 1 / divisor))


def _similar_columns_together(sample: NDArray[np.uint8], workers: Workers) -> NDArray[np.int32]:
    """Order the columns by their loadings, since a sum loses nothing over columns that move together."""
    centre, axes = principal_axes(sample, 32, 3)
    with one_blas_thread():
        scores = (sample - centre).astype(np.float32) @ axes.T
    loadings = axes.T * scores.std(axis=0)
    directions = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-6)
    points = read_only(np.ascontiguousarray(directions, np.float32))
    return spatial_order(points, Grouping.of(None, len(points)), None, 4, workers)


def _run_means(
    table: NDArray[np.uint8], columns: NDArray[np.int32], run: int, divisor: int, workers: Workers
) -> NDArray[np.uint8]:
    means = in_whole_lines(len(table), -(-len(columns) // run), np.uint8)
    quotients = np.minimum(np.arange(255 * run + 1) // divisor, 255).astype(np.uint8)
    task = partial(_sum_runs, read_only(table), columns.astype(np.uint32), run, quotients, means)
    workers.share(task, len(table), len(columns))
    return read_only(means)


@lean_kernel
def _sum_runs(
    table: NDArray[np.uint8],
    columns: NDArray[np.uint32],
    run: int,
    quotients: NDArray[np.uint8],
    means: NDArray[np.uint8],
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        codes = table[row]
        for index, first in enumerate(range(0, len(columns), run)):
            total = np.uint64(0)
            for place in range(np.uint64(first), np.uint64(min(first + run, len(columns)))):
                total += codes[columns[place]]
            means[row, index] = quotients[total]


class _CostModel:
    """A sample of the pairs, on which the cost of each sketch is estimated."""

    def __init__(self, codes: Quantised, block: Block, reaches: NDArray[np.float64], mode: int) -> None:
        width, norm, has_radius = int(block.rows.shape[1]), block.rule.norm, mode in (COUNT, PAIRS)
        self.codes, self.width, self.pairs_per_row = codes, width, _pairs_per_row(codes)
        self.n_pairs = len(codes.queries) * len(codes.rows)
        self.is_small = self.pairs_per_row < _PAIRS_PER_ROW_OF_A_LARGE_SCAN
        self.queries = evenly_spaced(codes.queries, _SAMPLED_QUERIES)
        self.limit = evenly_spaced(reaches[:, None], len(self.queries))
        self.rows = evenly_spaced(codes.rows, _SAMPLED_ROWS // 2 if self.is_small else _SAMPLED_ROWS)
        self.distances = _sample_distances(norm, self.queries, self.rows)
        if not has_radius:
            # The row that sets the limit has another label than the query, or than its nearest row.
            labels = evenly_spaced(block.row_labels[:, None], len(self.rows)).T
            others = np.where(self.distances > 0, self.distances, np.inf)
            own = evenly_spaced(block.query_labels[:, None], len(self.queries))
            own = labels.T[others.argmin(axis=1)] if mode == NEAREST_TWO else own
            is_ignored = (labels == own) & (norm == "l2")  # In l1 this favours longer sums than pay off.
            nearest = np.where(is_ignored, np.inf, others).min(axis=1, keepdims=True)
            nearest = np.where(nearest < np.inf, nearest, others.min(axis=1, keepdims=True))
            self.limit = np.minimum(self.limit, _NEAREST_OVER_SAMPLED * nearest)
        self.limit = np.minimum(self.limit, 1e30)  # It is compared in float32.
        # Within a radius, the sums of the codes settle most of the pairs that are inside.
        self.share_measured = self.share_within(self.distances) / (4 if has_radius else 1)
        self._cycles_per_column = 1 / max(32, register_bytes()) / (1 if norm == "l2" else 1.75)

    def share_within(self, lower_bounds: NDArray[Any], slack: float = 0) -> float:
        return (
            np.count_nonzero(lower_bounds <= (self.limit + slack).astype(lower_bounds.dtype))
            / lower_bounds.size
        )

    def cost(self, n_columns: float, surviving_share: float) -> float:
        survivor = _CYCLES_PER_SURVIVOR + self.width * _CYCLES_PER_SURVIVING_COLUMN
        return (n_columns + _COLUMNS_PER_LEVEL) * self._cycles_per_column + survivor * surviving_share

    def cost_with_codes(self, n_columns: float, surviving_share: float) -> float:
        """Estimate the cost of a sketch whose survivors go on to a level of codes."""
        if not (multiplies_bytes() and _squares_fit(self.width)):
            return math.inf
        visits = min(1, _VISITS_PER_LAST_SURVIVOR * surviving_share)
        building = _COLUMNS_TO_TRANSPOSE * self.width / len(self.codes.queries)
        return self.cost(
            n_columns + building + visits * (self.width / 2 + _COLUMNS_PER_LEVEL), self.share_measured
        )


def choose_sketch(
    codes: Quantised, block: Block, reaches: NDArray[np.float64], mode: int, workers: Workers
) -> Sketch:
    """Make the sketch that costs least on a sample. `reaches` are the queries' limits, in units of codes."""
    width, norm = block.rows.shape[1], block.rule.norm
    can_be_whole = norm != "l2" or _squares_fit(width)
    saving = 2 if norm == "l2" and multiplies_bytes() else 1
    is_small = width <= saving * _COLUMNS_NOT_WORTH_A_SKETCH or _pairs_per_row(codes) < _MOST_AXES
    if norm == "linf" or (can_be_whole and is_small):
        return _whole_sketch(codes, width, norm, workers)
    model = _CostModel(codes, block, reaches, mode)
    options = list(_projections(model) if norm == "l2" else _sums(model, workers))
    if can_be_whole:
        cost = model.cost(width / saving, model.share_measured)
        options.append((cost, partial(_whole_sketch, codes, width, norm)))
        can_coarsen = has_narrow_products() and model.pairs_per_row >= _PAIRS_PER_ROW_WORTH_COARSENING
        n_columns = _SHARE_OF_COARSE * codes.rows.shape[1]
        if norm == "l2" and can_coarsen and model.cost(n_columns, 0) < min(cost for cost, _ in options):
            centre, gain = centre_and_gain(evenly_spaced(model.rows, _SAMPLED_ROWS // 4))
            slack = 2 * math.sqrt(width / 12) / gain  # This assumes uniform rounding errors.
            cost = model.cost(n_columns, model.share_within(model.distances, slack))
            options.append((cost, partial(_coarse_sketch, codes, centre, gain)))
    return min(options, key=itemgetter(0))[1](workers)


def _squares_fit(width: int) -> bool:
    """Return whether an int32 holds the squared distance of any two rows of codes."""
    return width * 255**2 < 2**31


def _pairs_per_row(codes: Quantised) -> float:
    return len(codes.queries) * len(codes.rows) / (len(codes.queries) + len(codes.rows))


def _projections(model: _CostModel) -> Iterator[Option]:
    most_axes = min(_MOST_AXES, rows_worth_sampling(4 * model.width), model.width)
    centre, axes = principal_axes(model.rows, min(most_axes, _MOST_AXES // 2), 1)
    bounds, along = projected_distances(model.queries, model.rows, centre, axes)
    needless = model.share_within(bounds[len(axes)]) - model.share_within(model.distances)
    cycles = min(model.cost(0, needless), model.cost_with_codes(0, needless)) - model.cost(0, 0)
    is_worth_more = cycles * model.n_pairs >= _CYCLES_PER_COLUMN_WORTH_MORE_AXES * model.width
    if len(axes) < most_axes and needless < _HOPELESS_SHARE and is_worth_more:
        axes = with_more_axes(model.rows, centre, axes, most_axes - len(axes))
        bounds, along = projected_distances(model.queries, model.rows, centre, axes)
    gain = LONGEST_SKETCH / (_largest_code(model.codes) * math.sqrt(len(centre)))
    in_int16 = Scaling(np.int16, gain, np.zeros(_MOST_AXES))
    for scaling in [in_int16, to_bytes(along)] if multiplies_bytes() else [in_int16]:
        size = np.dtype(scaling.dtype).itemsize / 2
        # The row that rounds worst moves about a quarter further than most.
        shares = {n: model.share_within(bounds[n], 2.5 * math.sqrt(n / 12) / scaling.gain) for n in bounds}
        for levels in _LEVELS:
            if levels[-1] >= model.width or levels[-1] > len(axes):
                continue
            n_products = (levels[-1] + -levels[-1] % LEAF) * model.width / model.pairs_per_row
            n_columns = size * levels[0] + n_products / (1 + multiplies_bytes())
            for done, level in pairwise(levels):
                visits = min(1, _VISITS_PER_SURVIVOR * shares[done])
                n_columns += visits * (size * (level - done) + _COLUMNS_PER_LEVEL)
            make = partial(_projected_sketch, model.codes, centre, axes[: levels[-1] - 1], levels, scaling)
            yield model.cost(n_columns, shares[levels[-1]]), partial(make, False)
            if scaling is not in_int16:
                yield model.cost_with_codes(n_columns, shares[levels[-1]]), partial(make, True)


def _sums(model: _CostModel, workers: Workers) -> Iterator[Option]:
    columns = _similar_columns_together(model.rows[:, : model.width], workers)
    for run in (16, 8, 4):
        n_columns = -(-model.width // run)
        means = [_run_means(table, columns, run, run, workers) for table in (model.queries, model.rows)]
        share = model.share_within(run * (_sample_distances("l1", *means) - n_columns))
        yield model.cost(n_columns, share), partial(_summed_sketch, model.codes, columns, run)


def _sample_distances(
    norm: VectorNorm, queries: NDArray[np.uint8], rows: NDArray[np.uint8]
) -> NDArray[np.float64]:
    rdists = np.empty((len(queries), len(rows)))
    _all_rdists(TAGS[norm], read_only(queries), read_only(rows), rdists)
    return np.sqrt(rdists) if norm == "l2" else rdists


@lean_kernel
def _all_rdists(
    norm: NormTag, queries: NDArray[np.uint8], rows: NDArray[np.uint8], rdists: NDArray[np.float64]
) -> None:
    for row in range(len(rows)):
        for query in range(len(queries)):
            rdists[query, row] = box_rdist(norm, queries, query, rows, rows, row, _NO_THRESHOLD)
