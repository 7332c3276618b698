"""Integer programs for small instances. `inside[c, r]` says that ball c holds row r.

The solver works in floats and has had faults, so an answer that fails its check is dropped.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import Indices
from certify_kernels import Rows

from .balls import Balls

Incidence = NDArray[np.bool_]

MOST_EXACT_ROWS = 100
# A limit on nodes, unlike one on time, gives the same answer on every run.
_SOLVER_OPTIONS = {"node_limit": 2000, "mip_rel_gap": 0}
_SOLVER_TOLERANCE = 1e-4


def incidence(centers: Rows, rows: Rows, balls: Balls) -> Incidence:
    pairs = balls.pairs(centers, rows, len(centers) * len(rows))
    inside = np.zeros((len(centers), len(rows)), bool)
    inside[pairs.query_indices(), pairs.indices] = True
    return inside


def most_covering(inside: Incidence, weights: Indices, start: Indices, size: int) -> tuple[Indices, int]:
    """At most `size` balls that cover no less than those of `start`, and a limit on what any could cover."""
    n_balls, n_rows = inside.shape
    # Variables: a choice for each ball, then for each row the extent to which it is covered.
    matrix = np.block([[-1.0 * inside.T, np.eye(n_rows)], [np.ones(n_balls), np.zeros(n_rows)]])
    values = np.concatenate([np.zeros(n_balls), weights])
    chosen, limit = _maximise(values, matrix, np.append(np.zeros(n_rows), size), n_balls)
    best = max(start, chosen[:size], key=lambda balls: int(weights @ inside[balls].any(axis=0)))
    # A limit that this choice exceeds, even with one ball exchanged, is false.
    rests = (inside[np.delete(best, place)].any(axis=0) for place in range(len(best)))
    reached = max(int(((inside | rest) @ weights).max()) for rest in rests)
    return best, int(min(limit, weights.sum()) if limit >= reached else weights.sum())


def fewest_covering(inside: Incidence, start: Indices) -> Indices:
    chosen = _maximise(-np.ones(len(inside)), -1.0 * inside.T, -np.ones(inside.shape[1]), len(inside))[0]
    return min(start, chosen, key=len) if inside[chosen].any(axis=0).all() else start


def most_separated(is_near: Incidence, start: Indices) -> Indices:
    edges = np.argwhere(np.triu(is_near, 1))
    matrix = np.eye(len(is_near))[edges].sum(axis=1)
    chosen = _maximise(np.ones(len(is_near)), matrix, np.ones(len(edges)), len(is_near))[0]
    return start if np.isin(edges, chosen).all(axis=1).any() else max(start, chosen, key=len)


def _maximise(values: Any, matrix: Any, ceilings: Any, n_choices: int) -> tuple[Indices, float]:
    """Over variables in [0, 1], the first `n_choices` of them whole: those set to 1, and the dual bound."""
    from scipy.optimize import milp

    is_whole = np.arange(len(values)) < n_choices
    solved = milp(
        -values,
        integrality=is_whole,
        bounds=(0, 1),
        constraints=(matrix, -np.inf, ceilings),
        options=dict(_SOLVER_OPTIONS),
    )
    if solved.x is None:
        return np.empty(0, np.int64), math.inf
    return np.flatnonzero(solved.x[:n_choices] > 0.5), np.floor(_SOLVER_TOLERANCE - solved.mip_dual_bound)
