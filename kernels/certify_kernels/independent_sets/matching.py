"""A largest matching of a graph's bipartite double cover, by pushing and relabelling (Goldberg and Tarjan).

Each vertex has a sender and a receiver, both of its weight, and a sender may send to its neighbours'
receivers. Among near rows the augmenting paths are long, and Dinic's method takes a pass for each length.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import lean_kernel
from ..results import Pairs

Integers = NDArray[np.int32]

_SENDER, _RECEIVER = 0, 1
_CUT_OFF = 2**31 - 2


class DoubleMatching(NamedTuple):
    amounts: Integers
    """For each entry of the graph, what that neighbour sends to the vertex."""
    could_send: NDArray[np.bool_]
    could_receive: NDArray[np.bool_]
    """For each vertex, whether an alternating path leads from that side of it to a receiver with room."""


def double_matching(graph: Pairs, mirrors: Integers, weights: NDArray[np.integer]) -> DoubleMatching:
    """The graph lists each edge from both ends, and `mirrors` gives each entry's twin."""
    amounts, spare = np.zeros(len(mirrors), np.int32), np.column_stack([weights, weights]).astype(np.int32)
    heights, queue = np.empty_like(spare), np.empty(len(weights), np.int32)
    while True:
        heights[:] = _CUT_OFF
        roomy = np.flatnonzero(spare[:, _RECEIVER])
        heights[roomy, _RECEIVER], queue[: len(roomy)] = 0, roomy
        _measure_heights(*graph, mirrors, amounts, heights, queue, len(roomy))
        # Only exact heights end the search, so the matching is a largest one however the pushing went.
        active = np.flatnonzero((spare[:, _SENDER] > 0) & (heights[:, _SENDER] < _CUT_OFF))
        if not len(active):
            return DoubleMatching(amounts, *(heights < _CUT_OFF).T)
        queue[: len(active)] = active
        _push(*graph, mirrors, amounts, heights, spare, queue, len(active))


@lean_kernel
def _measure_heights(
    offsets: NDArray[np.int64],
    indices: Integers,
    mirrors: Integers,
    amounts: Integers,
    heights: Integers,
    queue: Integers,
    n_queued: int,
) -> None:
    """Breadth first, from the receivers in the queue. A height is the number of steps to one of those."""
    place = 0
    while place < n_queued:
        receiver, place = queue[place], place + 1
        height = heights[receiver, _RECEIVER]
        for entry in range(offsets[receiver], offsets[receiver + 1]):
            sender = indices[entry]
            if heights[sender, _SENDER] == _CUT_OFF:
                heights[sender, _SENDER] = height + 1
                for sent in range(offsets[sender], offsets[sender + 1]):
                    if heights[indices[sent], _RECEIVER] == _CUT_OFF and amounts[mirrors[sent]] > 0:
                        heights[indices[sent], _RECEIVER] = height + 2
                        queue[n_queued], n_queued = indices[sent], n_queued + 1


@lean_kernel
def _push(
    offsets: NDArray[np.int64],
    indices: Integers,
    mirrors: Integers,
    amounts: Integers,
    heights: Integers,
    spare: Integers,
    queue: Integers,
    n_queued: int,
) -> None:
    """Senders in the ring `queue` send all that they have, for about as long as new heights would take."""
    size, head, work = len(queue), 0, 0
    while n_queued > 0 and work < len(indices):
        sender, head, n_queued = queue[head], (head + 1) % size, n_queued - 1
        lowest, chosen = _CUT_OFF, 0
        for entry in range(offsets[sender], offsets[sender + 1]):
            if heights[indices[entry], _RECEIVER] < lowest:
                lowest, chosen = heights[indices[entry], _RECEIVER], entry
        work += offsets[sender + 1] - offsets[sender]
        if lowest > 2 * size:
            heights[sender, _SENDER] = _CUT_OFF
            continue
        receiver, heights[sender, _SENDER] = indices[chosen], lowest + 1
        amounts[mirrors[chosen]] += spare[sender, _SENDER]
        spare[receiver, _RECEIVER] -= spare[sender, _SENDER]
        spare[sender, _SENDER] = 0
        while spare[receiver, _RECEIVER] < 0:  # The overflow goes back to the lowest of its senders.
            lowest = _CUT_OFF
            for entry in range(offsets[receiver], offsets[receiver + 1]):
                if amounts[entry] > 0 and heights[indices[entry], _SENDER] < lowest:
                    lowest, chosen = heights[indices[entry], _SENDER], entry
            work += offsets[receiver + 1] - offsets[receiver]
            other, heights[receiver, _RECEIVER] = indices[chosen], lowest + 1
            overflow = -spare[receiver, _RECEIVER]
            returned = overflow if overflow < amounts[chosen] else amounts[chosen]
            if spare[other, _SENDER] == 0:
                queue[(head + n_queued) % size], n_queued = other, n_queued + 1
            amounts[chosen] -= returned
            spare[other, _SENDER] += returned
            spare[receiver, _RECEIVER] += returned
