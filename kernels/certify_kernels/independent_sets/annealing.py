"""A heavy independent set, by simulated annealing."""

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import lean_kernel
from ..results import Pairs

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_TEMPERATURES = np.linspace(0.3, 0.08, 40)
_SWEEPS_EACH = 8


def heavier_set(graph: Pairs, weights: Integers, start: Mask) -> Mask:
    """An independent set to which no vertex can be added. `start` must be independent too."""
    is_in, rng = start.copy(), np.random.default_rng(0)
    blocked = np.bincount(graph.query_indices(), (weights * is_in)[graph.indices], len(weights)).astype(
        np.int64
    )
    for temperature in _TEMPERATURES:
        _sweep(
            *graph, weights, is_in, blocked, temperature * rng.exponential(size=(_SWEEPS_EACH, len(weights)))
        )
    # Only gains from here on, so this ends.
    while (~is_in & (blocked < weights)).any():
        _sweep(*graph, weights, is_in, blocked, np.full((1, len(weights)), -0.5))
    return is_in


@lean_kernel
def _sweep(
    offsets: Integers,
    indices: NDArray[np.int32],
    weights: Integers,
    is_in: Mask,
    blocked: Integers,
    tolerances: NDArray[np.float64],
) -> None:
    """A vertex comes in, and its neighbours go, if that loses at most its tolerance.

    `blocked` holds the weight of each vertex's neighbours in the set.
    """
    for sweep in range(len(tolerances)):
        for vertex in range(len(weights)):
            # An even trade is taken half of the time, or the sweep's order would decide where it drifts.
            loss = blocked[vertex] - weights[vertex]
            if is_in[vertex] or (loss >= 0 and max(loss, 0.15) > tolerances[sweep, vertex]):
                continue
            for entry in range(offsets[vertex], offsets[vertex + 1]):
                neighbor = indices[entry]
                blocked[neighbor] += weights[vertex]
                if is_in[neighbor]:
                    is_in[neighbor] = False
                    for further in range(offsets[neighbor], offsets[neighbor + 1]):
                        blocked[indices[further]] -= weights[neighbor]
            is_in[vertex] = True
