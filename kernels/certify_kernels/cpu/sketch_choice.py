"""Choosing a sketch by what it costs on a sample. Any choice gives the same answers."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..rule import VectorNorm
from .coarse import centre_and_gain
from .codes import Codes, evenly_spaced, rows_worth_sampling
from .compiling import has_narrow_products, lean_kernel, multiplies_bytes, read_only, register_bytes
from .metric import TAGS, NormTag
from .projection import principal_axes, projected_distances
from .row_distances import box_measure
from .sketches import (
    Sketch,
    coarse_sketch,
    projected_sketch,
    run_means,
    similar_columns_together,
    summed_sketch,
    whole_sketch,
)
from .workers import Workers

_SAMPLED_ROWS, _SAMPLED_QUERIES = 1024, 32
_MOST_AXES = 128
# The nearest of all rows is nearer than the nearest of a sample; this is typical in many dimensions.
_NEAREST_OVER_SAMPLED = 0.85
_COLUMNS_NOT_WORTH_A_SKETCH = 32
_CYCLES_PER_SURVIVOR, _CYCLES_PER_SURVIVING_COLUMN = 25, 0.17
_COLUMNS_PER_LEVEL = 8
"""The test that ends a level takes as long."""
_VISITS_PER_SURVIVOR = 20
"""The share of visits to a leaf that pass a level, over the share of pairs that do."""
_LEVELS = [(16,), (16, 32), (16, 32, 64), (32,), (32, 64), (32, 64, 96), (32, 64, 128), (64,), (64, 128)]
_SHARE_OF_COARSE = 0.55
"""The time of a coarse column, over that of an int16."""
_PAIRS_PER_ROW_WORTH_COARSENING = 1000
_PAIRS_PER_ROW_OF_A_LARGE_SCAN = 4000
"""A smaller scan gets half of the sample and of the axes."""
_NO_CEILING = 2**62

Option = tuple[float, Callable[[Workers], Sketch]]
"""The estimated cycles per pair, and what makes the sketch."""


class _Trial:
    """A sample of the pairs, on which the sketches are priced."""

    def __init__(
        self, codes: Codes, width: int, norm: VectorNorm, reaches: NDArray[np.float64], has_radius: bool
    ) -> None:
        self.codes, self.width, self.pairs_per_row = codes, width, _pairs_per_row(codes)
        self.is_small = self.pairs_per_row < _PAIRS_PER_ROW_OF_A_LARGE_SCAN
        self.queries = evenly_spaced(codes.queries, _SAMPLED_QUERIES)
        self.limit = evenly_spaced(reaches[:, None], len(self.queries))
        self.rows = evenly_spaced(codes.rows, _SAMPLED_ROWS >> self.is_small)
        self.distances = _sample_distances(norm, self.queries, self.rows)
        if not has_radius:
            nearest = np.where(self.distances > 0, self.distances, np.inf).min(axis=1, keepdims=True)
            self.limit = np.minimum(self.limit, _NEAREST_OVER_SAMPLED * nearest)
        self._cycles_per_column = 1 / max(32, register_bytes()) / (1 if norm == "l2" else 1.75)

    def share_within(self, lower_bounds: NDArray[Any]) -> float:
        return float(np.mean(lower_bounds <= self.limit))

    def cost(self, n_columns: float, surviving_share: float) -> float:
        survivor = _CYCLES_PER_SURVIVOR + self.width * _CYCLES_PER_SURVIVING_COLUMN
        return (n_columns + _COLUMNS_PER_LEVEL) * self._cycles_per_column + survivor * surviving_share


def choose_sketch(
    codes: Codes,
    width: int,
    norm: VectorNorm,
    reaches: NDArray[np.float64],
    has_radius: bool,
    workers: Workers,
) -> Sketch:
    """The sketch that a sample shows to cost least. No query needs a row beyond its reach, in codes."""
    can_be_whole = norm != "l2" or width * 255**2 < 2**31  # A sketch's measures must fit an int32.
    saving = 2 if norm == "l2" and multiplies_bytes() else 1
    is_small = width <= saving * _COLUMNS_NOT_WORTH_A_SKETCH or _pairs_per_row(codes) < _MOST_AXES
    if norm == "linf" or (can_be_whole and is_small):
        return whole_sketch(codes, width, norm, workers)
    trial = _Trial(codes, width, norm, reaches, has_radius)
    options = list(_projections(trial) if norm == "l2" else _sums(trial, workers))
    if can_be_whole:
        cost = trial.cost(width / saving, trial.share_within(trial.distances))
        options.append((cost, partial(whole_sketch, codes, width, norm)))
        can_coarsen = has_narrow_products() and trial.pairs_per_row >= _PAIRS_PER_ROW_WORTH_COARSENING
        n_columns = _SHARE_OF_COARSE * codes.rows.shape[1]
        if norm == "l2" and can_coarsen and trial.cost(n_columns, 0) < min(cost for cost, _ in options):
            centre, gain = centre_and_gain(evenly_spaced(trial.rows, _SAMPLED_ROWS // 4))
            slack = 2 * math.sqrt(width / 12) / gain  # Of errors that are uniform.
            cost = trial.cost(n_columns, trial.share_within(trial.distances - slack))
            options.append((cost, partial(coarse_sketch, codes, centre, gain)))
    return min(options, key=itemgetter(0))[1](workers)


def _pairs_per_row(codes: Codes) -> float:
    return len(codes.queries) * len(codes.rows) / (len(codes.queries) + len(codes.rows))


def _projections(trial: _Trial) -> Iterator[Option]:
    n_axes = min(_MOST_AXES >> trial.is_small, rows_worth_sampling(4 * trial.width), trial.width)
    centre, axes = principal_axes(trial.rows, n_axes, 3 - trial.is_small)
    shares = {
        n_columns: trial.share_within(bounds)
        for n_columns, bounds in projected_distances(trial.queries, trial.rows, centre, axes)
    }
    for levels in _LEVELS:
        if levels[-1] < trial.width and levels[-1] <= n_axes:
            n_columns = levels[0] + levels[-1] * trial.width / trial.pairs_per_row
            for done, level in pairwise(levels):
                n_columns += min(1, _VISITS_PER_SURVIVOR * shares[done]) * (level - done + _COLUMNS_PER_LEVEL)
            make = partial(projected_sketch, trial.codes, centre, axes[: levels[-1] - 1], levels)
            yield trial.cost(n_columns, shares[levels[-1]]), make


def _sums(trial: _Trial, workers: Workers) -> Iterator[Option]:
    columns = similar_columns_together(trial.rows[:, : trial.width], workers)
    for run in (16, 8, 4):
        n_columns = -(-trial.width // run)
        means = [run_means(table, columns, run, run, workers) for table in (trial.queries, trial.rows)]
        share = trial.share_within(run * (_sample_distances("l1", *means) - n_columns))
        yield trial.cost(n_columns, share), partial(summed_sketch, trial.codes, columns, run)


def _sample_distances(
    norm: VectorNorm, queries: NDArray[np.uint8], rows: NDArray[np.uint8]
) -> NDArray[np.float64]:
    measures = np.empty((len(queries), len(rows)))
    _all_measures(TAGS[norm], read_only(queries), read_only(rows), measures)
    return np.sqrt(measures) if norm == "l2" else measures


@lean_kernel
def _all_measures(
    norm: NormTag, queries: NDArray[np.uint8], rows: NDArray[np.uint8], measures: NDArray[np.float64]
) -> None:
    for row in range(len(rows)):
        for query in range(len(queries)):
            measures[query, row] = box_measure(norm, queries, query, rows, rows, row, _NO_CEILING)
