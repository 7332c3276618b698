"""Placing centres: greedily among the rows, and then off the rows where that covers more."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Indices, row_slices
from certify_kernels import Rows

from .balls import Balls, Sample
from .greedy import select

# In radii. Twice the radius holds every ball that holds the centre; nearer rows then fine-tune it.
_REACHES = (2.0, 1.4, 1.15)
_LEAST_ROWS_AVERAGED, _ROWS_AVERAGED_AT_FIRST = 256, 2**14
_LARGEST_WITH_HALVES = 2**51


@dataclass(frozen=True, eq=False)
class Placement:
    centers: NDArray[Any]
    """In greedy order. Together they cover the sample."""
    owners: Indices
    """Per row, the first centre that covers it."""


def place_centers(
    sample: Sample,
    balls: Balls,
    cost: Callable[[Placement], float],
    most_moved: int,
    rng: np.random.Generator,
) -> tuple[Placement, NDArray[Any]]:
    """The placement of least cost, and all moved centres that were tried."""

    def greedy_among(pool: Rows) -> Placement:
        chosen, owners = select(pool, sample, balls, len(pool), rng)
        return Placement(pool[chosen], owners)

    best = greedy_among(sample.rows)
    tried = [best.centers[:0]]
    if not _are_movable(sample.rows):
        return best, tried[0]
    step = _lattice_step(sample.rows, balls)
    for reach in _REACHES:
        moved = _moved(best, sample, balls, reach, most_moved)
        if len(moved):
            tried.append(_stored_like(np.round(moved / step) * step if step else moved, sample.rows.dtype))
            best = min(best, greedy_among(np.concatenate([tried[-1], best.centers])), key=cost)
    return best, np.concatenate(tried)


def are_multiples(rows: Rows, step: float) -> NDArray[np.bool_]:
    """Which rows hold only multiples of `step`, which is 1 or 1/2."""
    if rows.dtype.kind != "f":
        return np.ones(len(rows), bool)
    remainders = (np.abs(np.modf(rows[part])[0]) for part in row_slices(rows))
    return np.concatenate([((rest == 0) | (rest == step)).all(axis=1) for rest in remainders])


def as_coordinates(centers: NDArray[Any], row_shape: tuple[int, ...]) -> NDArray[Any]:
    """Centres as the caller gets them: shaped like their rows, and in float64 wherever that is exact."""
    return (centers.astype(np.float64) if _are_movable(centers) else centers).reshape(
        len(centers), *row_shape
    )


def _are_movable(rows: Rows) -> bool:
    """Centres of floats cannot be compared exactly with very large integers."""
    if rows.dtype.kind == "f" or rows.dtype.itemsize < 8:
        return True
    return all(np.abs(rows[part], dtype=np.float64).max() < _LARGEST_WITH_HALVES for part in row_slices(rows))


def _lattice_step(rows: Rows, balls: Balls) -> float:
    """Centres for whole numbers stay whole or half, which keeps distances exact and bytes as bytes."""
    if not are_multiples(rows, 1).all():
        return 0
    if balls.norm == "linf":
        return 0.5 if math.floor(2 * balls.radius) % 2 else 1
    greatest_shift = 0.5 * rows.shape[1] ** (1 if balls.norm == "l1" else 0.5)
    return 1 if 8 * greatest_shift <= balls.radius else 0.5


def _stored_like(centers: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "f":
        return centers.astype(np.promote_types(dtype, np.float32))
    return centers.astype(dtype) if are_multiples(centers, 1).all() else centers


def _moved(
    placement: Placement, sample: Sample, balls: Balls, reach: float, most: int
) -> NDArray[np.float64]:
    """For each leading centre, the middle of the rows within reach that no earlier centre covers."""
    seeds, wider = placement.centers[:most], replace(balls, radius=reach * balls.radius)
    sizes = np.full(len(seeds), len(sample.rows))
    if sizes.sum() > balls.most_pairs:
        sizes = wider.counts(seeds, sample.rows)
    moved = []
    for part, (offsets, indices) in wider.strips(seeds, sample.rows, sizes):
        for rank, near in enumerate(np.split(indices, offsets[1:-1]), part.start):
            near = near[placement.owners[near] >= rank]
            if len(near) > 1:
                near = near[
                    :: 1 + len(near) // max(_LEAST_ROWS_AVERAGED, _ROWS_AVERAGED_AT_FIRST // (rank + 1))
                ]
                points, weights = sample.rows[near].astype(np.float64), sample.weights[near]
                if balls.norm == "linf" or points.shape[1] == 1:
                    moved.append(_fullest_box(points, weights, 2 * balls.radius))
                else:
                    moved.append(weights @ points / weights.sum())
    return np.array(moved)


def _fullest_box(points: NDArray[np.float64], weights: Indices, side: float) -> NDArray[np.float64]:
    """The middle of a box that holds much weight: each column in turn keeps its heaviest window."""
    kept = np.arange(len(points))
    for column in np.flatnonzero(np.ptp(points, axis=0) > side):
        kept = kept[points[kept, column].argsort(kind="stable")]
        values, running = points[kept, column], weights[kept].cumsum()
        ends = values.searchsorted(values + side, side="right")
        first = (running[ends - 1] - running + weights[kept]).argmax()
        kept = kept[first : ends[first]]
        if len(kept) == 1:
            break
    middle: NDArray[np.float64] = (points[kept].min(axis=0) + points[kept].max(axis=0)) / 2
    return middle
