"""Integer programs for small instances. `inside[c, r]` says that ball c holds row r."""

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
    return max(start, chosen, key=lambda balls: int(weights @ inside[balls].any(axis=0))), limit


def fewest_covering(inside: Incidence) -> Indices:
    return _maximise(-np.ones(len(inside)), -1.0 * inside.T, -np.ones(inside.shape[1]), len(inside))[0]


def most_separated(is_near: Incidence) -> Indices:
    edges = np.argwhere(np.triu(is_near, 1))
    matrix = np.eye(len(is_near))[edges].sum(axis=1)
    return _maximise(np.ones(len(is_near)), matrix, np.ones(len(edges)), len(is_near))[0]


def _maximise(values: Any, matrix: Any, ceilings: Any, n_choices: int) -> tuple[Indices, int]:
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
    return np.flatnonzero(solved.x[:n_choices] > 0.5), math.floor(_SOLVER_TOLERANCE - solved.mip_dual_bound)
