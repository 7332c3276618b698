"""Placing centres: greedily among the rows, and then off the rows where that covers more."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Indices, per_row, row_slices
from certify._inputs import Geometry, Sample, Table
from certify_kernels import Rows
from certify_kernels.coordinates import unit_rows

from .balls import Balls, Distinct
from .greedy import select

# In radii. Twice the radius holds every ball that holds the centre; nearer rows then fine-tune it.
_REACHES = (2.0, 1.4, 1.15)
_LEAST_ROWS_AVERAGED, _ROWS_AVERAGED_AT_FIRST = 256, 2**14
_LARGEST_WITH_HALVES = 2**51


@dataclass(frozen=True, eq=False)
class Placement:
    centers: NDArray[Any]
    """In greedy order. Together they cover the rows."""
    owners: Indices
    """Per row, the first centre that covers it."""


def place_centers(
    distinct: Distinct,
    balls: Balls,
    cost: Callable[[Placement], float],
    most_moved: int,
    rng: np.random.Generator,
) -> tuple[Placement, NDArray[Any]]:
    """The placement of least cost, and all moved centres that were tried."""

    def greedy_among(pool: Rows) -> Placement:
        chosen, owners = select(pool, distinct, balls, len(pool), rng)
        return Placement(pool[chosen], owners)

    best = greedy_among(distinct.rows)
    tried = [best.centers[:0]]
    if not _are_movable(distinct.rows):
        return best, tried[0]
    steps = _lattice_steps(distinct.rows, balls)
    for reach in _REACHES:
        moved = _moved(best, distinct, balls, reach, most_moved)
        if len(moved):
            np.multiply(np.round(moved / np.maximum(steps, 0.5)), steps, out=moved, where=steps > 0)
            tried.append(_stored_like(moved, distinct.rows.dtype))
            best = min(best, greedy_among(np.concatenate([tried[-1], best.centers])), key=cost)
    return best, np.concatenate(tried)


def are_multiples(values: NDArray[Any], step: float) -> NDArray[np.bool_]:
    """Cell by cell, for a `step` of 1 or 1/2."""
    if values.dtype.kind != "f":
        return np.ones(values.shape, bool)
    rest = np.abs(np.modf(values)[0])
    return np.asarray((rest == 0) | (rest == step))


def centers_as_table(centers: NDArray[Any], sample: Sample, geometry: Geometry) -> tuple[Indices, Table]:
    """In the columns' own units, and in float64 wherever that is exact.

    Each centre takes the cells that do not move from a row of X with its key. Those rows come first.
    """
    models = np.zeros(len(centers), np.int64)
    if geometry.metric.keyed:
        keys, firsts = np.unique(per_row(geometry.rows, lambda rows: rows[:, -1].copy()), return_index=True)
        models = firsts[keys.searchsorted(centers[:, -1])]
    values, places = sample.table.values[models], geometry.places
    values = values.astype(np.float64) if _are_movable(values) and _are_movable(centers) else values
    points = centers[:, : len(places)]
    points = points if geometry.divisors is None else points * geometry.divisors[places]
    values[:, places] = np.where(values[:, places] == values[:, places], points, values[:, places])
    return models, replace(sample.table, values=values)


def _are_movable(rows: Rows) -> bool:
    """Centres of floats cannot be compared exactly with very large integers."""
    if rows.dtype.kind == "f" or rows.dtype.itemsize < 8:
        return True
    return all(np.abs(rows[part], dtype=np.float64).max() < _LARGEST_WITH_HALVES for part in row_slices(rows))


def _lattice_steps(rows: Rows, balls: Balls) -> NDArray[np.float64]:
    """Centres for whole numbers stay whole or half, which keeps distances exact and bytes as bytes."""
    metric, n_columns = balls.metric, rows.shape[1]
    is_whole = np.all([are_multiples(rows[part], 1).all(axis=0) for part in row_slices(rows)], axis=0)
    steps = np.zeros(n_columns)
    if metric.norm == "linf":
        steps[is_whole] = np.where(np.floor(2 * balls.reaches(n_columns)) % 2, 0.5, 1)[is_whole]
    elif metric.norm != "cosine" and metric.unit_budgets and is_whole.all():
        greatest_shift = 0.5 * n_columns ** (1 if metric.norm == "l1" else 0.5)
        steps[:] = 1 if 8 * greatest_shift <= balls.radius else 0.5
    return steps


def _stored_like(centers: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "f":
        return centers.astype(np.promote_types(dtype, np.float32))
    return centers.astype(dtype) if are_multiples(centers, 1).all() else centers


def _moved(
    placement: Placement, distinct: Distinct, balls: Balls, reach: float, most: int
) -> NDArray[np.float64]:
    """For each leading centre, the middle of the rows within reach that no earlier centre covers."""
    seeds, norm = placement.centers[:most], balls.metric.norm
    wider = replace(balls, radius=reach ** (2 if norm == "cosine" else 1) * balls.radius)
    sizes, width = np.full(len(seeds), len(distinct.rows)), seeds.shape[1] - balls.metric.keyed
    if sizes.sum() > balls.pairs_per_strip:
        sizes = wider.counts(seeds, distinct.rows)
    moved = []
    for rank, near in enumerate(wider.members(seeds, distinct.rows, sizes)):
        near = near[placement.owners[near] >= rank]
        if len(near) > 1:
            near = near[:: 1 + len(near) // max(_LEAST_ROWS_AVERAGED, _ROWS_AVERAGED_AT_FIRST // (rank + 1))]
            points, weights = distinct.rows[near][:, :width].astype(np.float64), distinct.weights[near]
            if norm == "cosine":
                middle = weights @ unit_rows(points)
            elif norm == "linf" or width == 1:
                middle = _fullest_box(points, weights, 2 * balls.reaches(seeds.shape[1])[:width])
            else:
                middle = weights @ points / weights.sum()
            if norm != "cosine" or middle.any():
                moved.append(np.append(middle, seeds[rank, width:]))
    return np.array(moved)


def _fullest_box(
    points: NDArray[np.float64], weights: Indices, sides: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The middle of a box that holds much weight: each column in turn keeps its heaviest window."""
    kept = np.arange(len(points))
    for column in np.flatnonzero(np.ptp(points, axis=0) > sides):
        kept = kept[points[kept, column].argsort(kind="stable")]
        values, running = points[kept, column], weights[kept].cumsum()
        ends = values.searchsorted(values + sides[column], side="right")
        first = (running[ends - 1] - running + weights[kept]).argmax()
        kept = kept[first : ends[first]]
        if len(kept) == 1:
            break
    middle: NDArray[np.float64] = (points[kept].min(axis=0) + points[kept].max(axis=0)) / 2
    return middle
