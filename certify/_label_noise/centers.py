"""Placing the centres of balls, first on rows and then off them, and testing which rows the balls hold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._bounds import BallSearch
from certify._core.arrays import Floats, Indices, Mask
from certify._core.identical import Distinct
from certify._core.slices import part_of, per_row, row_slices
from certify._data import Geometry, Sample, Table
from certify_kernels import Rows

from .coverage import greedy_selection

# These are in radii. Twice the radius holds every ball that holds the centre; nearer rows then fine-tune it.
_REACHES = (2.0, 1.4, 1.15)
_LEAST_ROWS_AVERAGED, _ROWS_AVERAGED_AT_FIRST = 256, 2**14
_LARGEST_WITH_HALVES = 2**51
_ROWS_PER_STEP = 2**16


@dataclass(frozen=True, eq=False)
class CenterCover:
    centers: NDArray[Any]
    """They are in greedy order, and together cover the rows."""
    owners: Indices
    """For each row, the first centre that covers it."""


def place_centers(
    distinct: Distinct,
    balls: BallSearch,
    cost: Callable[[CenterCover], float],
    most_moved: int,
    rng: np.random.Generator,
) -> tuple[CenterCover, NDArray[Any]]:
    """Return the placement of least cost, and all moved centres that were tried."""

    def greedy_among(pool: Rows) -> CenterCover:
        chosen, owners = greedy_selection(pool, distinct, balls, len(pool), rng)
        return CenterCover(pool[chosen], owners)

    best = greedy_among(distinct.rows)
    tried = [best.centers[:0]]
    if not _are_movable(distinct.rows):
        return best, tried[0]
    slices = (distinct.rows[part] for part in row_slices(distinct.rows))
    steps = balls.ball.center_steps(np.all([_are_multiples(part, 1).all(axis=0) for part in slices], axis=0))
    for reach in _REACHES:
        moved = _moved(best, distinct, balls, reach, most_moved)
        if len(moved):
            np.multiply(np.round(moved / np.maximum(steps, 0.5)), steps, out=moved, where=steps > 0)
            tried.append(_stored_like(moved, distinct.rows.dtype))
            best = min(best, greedy_among(np.concatenate([tried[-1], best.centers])), key=cost)
    return best, np.concatenate(tried)


def _are_multiples(values: NDArray[Any], step: float) -> Mask:
    """Tell which cells are multiples of `step`, which is 1 or 1/2."""
    if values.dtype.kind != "f":
        return np.ones(values.shape, bool)
    rest = np.abs(np.modf(values)[0])
    return np.asarray((rest == 0) | (rest == step))


def centers_as_table(centers: NDArray[Any], sample: Sample, geometry: Geometry) -> tuple[Indices, Table]:
    """Convert centres to the columns' own units, in float64 wherever that is exact.

    Each centre takes the cells that do not move from a row of X with its key. Returns those rows, and the
    table.
    """
    templates = np.zeros(len(centers), np.int64)
    if geometry.metric.keyed:
        keys, firsts = np.unique(per_row(geometry.rows, lambda rows: rows[:, -1].copy()), return_index=True)
        templates = firsts[keys.searchsorted(centers[:, -1])]
    values, places = sample.table.values[templates], geometry.places
    values = values.astype(np.float64) if _are_movable(values) and _are_movable(centers) else values
    points = centers[:, : len(places)]
    points = points if geometry.divisors is None else points * geometry.divisors[places]
    values[:, places] = np.where(values[:, places] == values[:, places], points, values[:, places])
    return templates, replace(sample.table, values=values)


def _are_movable(rows: Rows) -> bool:
    """Tell whether centres may be floats, which cannot be compared exactly with very large integers."""
    if rows.dtype.kind == "f" or rows.dtype.itemsize < 8:
        return True
    return all(np.abs(rows[part], dtype=np.float64).max() < _LARGEST_WITH_HALVES for part in row_slices(rows))


def _stored_like(centers: Floats, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "f":
        return centers.astype(np.promote_types(dtype, np.float32))
    return centers.astype(dtype) if _are_multiples(centers, 1).all() else centers


def _moved(placement: CenterCover, distinct: Distinct, balls: BallSearch, reach: float, most: int) -> Floats:
    """Move each leading centre to the middle of the rows within reach that no earlier centre covers."""
    seeds, ball = placement.centers[:most], balls.ball
    wider = replace(balls, ball=ball.stretched(reach))
    sizes, width = np.full(len(seeds), len(distinct.rows)), seeds.shape[1] - ball.metric.keyed
    half_widths = ball.half_widths(seeds.shape[1])[:width]
    if sizes.sum() > balls.pairs_per_strip:
        sizes = wider.counts(seeds, distinct.rows)
    moved = []
    for rank, near in enumerate(wider.members(seeds, distinct.rows, sizes)):
        near = near[placement.owners[near] >= rank]
        if len(near) > 1:
            near = near[:: 1 + len(near) // max(_LEAST_ROWS_AVERAGED, _ROWS_AVERAGED_AT_FIRST // (rank + 1))]
            points, weights = distinct.rows[near][:, :width].astype(np.float64), distinct.copies[near]
            if (middle := ball.norm.center_of(points, weights, half_widths)) is not None:
                moved.append(np.append(middle, seeds[rank, width:]))
    return np.array(moved)


def memberships(
    rows: Rows, centers: NDArray[Any], choices: Sequence[Indices], balls: BallSearch
) -> Iterator[Mask]:
    """Tell, for successive runs of rows, whether each lies in the union of each choice of centres.

    Two members of one ball must be within twice its radius of each other.
    A rounded distance can fall inside the radius when the true one does not. So the radius shrinks by the
    rounding error, except between whole and half numbers, where nothing is lost and the edge holds many rows.
    """
    is_chosen = np.zeros((len(centers), len(choices)), bool)
    for column, choice in enumerate(choices):
        is_chosen[choice, column] = True
    # Centres that belong to the same choices need not be told apart.
    _, firsts, kinds = np.unique(
        np.packbits(is_chosen, axis=1), axis=0, return_index=True, return_inverse=True
    )
    shrunk = balls.ball.past_rounding(centers.shape[1], -1)
    on_lattice, exact = balls.ball.for_halves(np.asarray(_are_multiples(centers, 0.5).all(axis=0)))
    for start in range(0, len(rows), _ROWS_PER_STEP):
        run = part_of(rows, np.arange(start, min(start + _ROWS_PER_STEP, len(rows))))
        is_exact = per_row(run, lambda values: _are_multiples(values[:, on_lattice], 0.5).all(axis=1))
        touches = np.empty((len(run), len(firsts)), np.float32)
        for part, ball in ((is_exact, exact), (~is_exact, shrunk)):
            if part.any():
                queries = part_of(run, np.flatnonzero(part))
                touches[part] = replace(balls, ball=ball).counts(
                    queries, centers, row_labels=kinds.ravel(), n_labels=len(firsts)
                )
        yield touches @ is_chosen[firsts].astype(np.float32) > 0
