"""Which rows lie in a union of balls, counted so that two members of one ball are within twice its radius."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Indices, part_of, per_row
from certify_kernels import Rows

from .balls import Balls
from .centers import are_multiples

# Up to here, differences of halves and the sums of their squares are exact in float64.
_LARGEST_EXACT_GAP, _LARGEST_EXACT_ROOT = 2**50, 2**24
_ROWS_PER_STEP = 2**16


def memberships(
    rows: Rows, centers: NDArray[Any], choices: Sequence[Indices], balls: Balls
) -> Iterator[NDArray[np.bool_]]:
    """For successive runs of rows, whether each row lies in the union of each choice of centres.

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
    shrunk, (on_lattice, exact) = balls.past_rounding(centers.shape[1], -1), _exact_part(centers, balls)
    for start in range(0, len(rows), _ROWS_PER_STEP):
        run = part_of(rows, np.arange(start, min(start + _ROWS_PER_STEP, len(rows))))
        is_exact = per_row(run, lambda values: are_multiples(values[:, on_lattice], 0.5).all(axis=1))
        touches = np.empty((len(run), len(firsts)), np.float32)
        for part, rule in ((is_exact, exact), (~is_exact, shrunk)):
            if part.any():
                queries = part_of(run, np.flatnonzero(part))
                touches[part] = rule.counts(queries, centers, row_labels=kinds.ravel(), n_labels=len(firsts))
        yield touches @ is_chosen[firsts].astype(np.float32) > 0


def _exact_part(centers: NDArray[Any], balls: Balls) -> tuple[NDArray[np.bool_], Balls]:
    """The columns that need no margin for a row of whole or half numbers in them, and the balls for it."""
    metric, n_columns = balls.metric, centers.shape[1]
    on_lattice = are_multiples(centers, 0.5).all(axis=0) & (balls.reaches(n_columns) <= _LARGEST_EXACT_GAP)
    if metric.norm != "linf":
        is_exact = metric.norm != "cosine" and metric.unit_budgets and balls.radius <= _LARGEST_EXACT_ROOT
        return on_lattice, balls if is_exact and on_lattice.all() else balls.past_rounding(n_columns, -1)
    if on_lattice.all():
        return on_lattice, balls
    # Each column is judged by itself, so only the others shrink.
    unit = replace(balls, radius=1.0)
    budgets = np.where(
        on_lattice, unit.reaches(n_columns), unit.past_rounding(n_columns, -1).reaches(n_columns)
    )
    return on_lattice, replace(
        balls, metric=replace(metric, budgets=tuple(budgets[: n_columns - metric.keyed]))
    )
