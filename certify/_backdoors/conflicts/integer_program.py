"""The least vertex cover of a small component, as an integer program. It has no time limit, so it repeats."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


def solved_cover(edges: NDArray[np.integer], weights: NDArray[np.integer]) -> NDArray[np.bool_]:
    """A mask of the vertices, of least total weight, that holds an end of each edge (a row of `edges`)."""
    adjacent = np.zeros((len(weights), len(weights)), bool)
    adjacent[edges.min(axis=1), edges.max(axis=1)] = True
    return np.array(_solve(adjacent.tobytes(), tuple(weights.tolist())), bool)


@lru_cache(maxsize=256)  # Most small components of a data set have one of a few shapes.
def _solve(adjacency: bytes, weights: tuple[int, ...]) -> tuple[bool, ...]:
    from scipy.optimize import LinearConstraint, milp

    adjacent = np.frombuffer(adjacency, bool).reshape(len(weights), -1)
    cliques = _covering_cliques(adjacent | adjacent.T)
    # A cover leaves out at most one vertex of a clique, which is a far tighter constraint than its edges'.
    solution = milp(
        weights,
        constraints=LinearConstraint(cliques, lb=cliques.sum(axis=1) - 1),
        integrality=1,
        bounds=(0, 1),
        options={"mip_rel_gap": 0},
    )
    if not solution.success:
        raise RuntimeError(f"the integer program for a vertex cover failed: {solution.message}")
    return tuple(solution.x > 0.5)


def _covering_cliques(adjacent: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Indicator rows of maximal cliques that hold every edge between them."""
    cliques, missing = [], adjacent.copy()
    while missing.any():
        members = list(np.argwhere(missing)[0])
        while (common := adjacent[members].all(axis=0)).any():
            members.append(np.argmax(common * (1 + missing[members].sum(axis=0))))
        missing[np.ix_(members, members)] = False
        cliques.append(np.bincount(members, minlength=len(adjacent)))
    return np.array(cliques, np.float64).reshape(-1, len(adjacent))
