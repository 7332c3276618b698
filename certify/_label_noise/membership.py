"""Which rows lie in a union of balls, counted so that two members of one ball are within twice its radius."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Indices
from certify_kernels import Rows

from .balls import Balls, part_of, rounding_margin
from .centers import are_multiples

# Up to here, differences of halves and the sums of their squares are exact in float64.
_LARGEST_EXACT_RADIUS = 2**24
_ROWS_PER_STEP = 2**16


def memberships(
    rows: Rows, centers: Rows, choices: Sequence[Indices], balls: Balls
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
    shrunk = replace(balls, radius=balls.radius * (1 - rounding_margin(centers.shape[1])))
    can_be_exact = balls.radius <= _LARGEST_EXACT_RADIUS and are_multiples(centers, 0.5).all()
    for start in range(0, len(rows), _ROWS_PER_STEP):
        run = part_of(rows, np.arange(start, min(start + _ROWS_PER_STEP, len(rows))))
        is_exact = are_multiples(run, 0.5) if can_be_exact else np.zeros(len(run), bool)
        touches = np.empty((len(run), len(firsts)), np.float32)
        for part, rule in ((is_exact, balls), (~is_exact, shrunk)):
            if part.any():
                queries = part_of(run, np.flatnonzero(part))
                touches[part] = rule.counts(queries, centers, row_labels=kinds.ravel(), n_labels=len(firsts))
        yield touches @ is_chosen[firsts].astype(np.float32) > 0
