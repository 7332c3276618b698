"""A maximum matching of a graph's bipartite double cover, by push-relabel (Goldberg and Tarjan).

Each vertex has a sender and a receiver, both of its weight, and a sender may send to its neighbours'
receivers. Among near rows the augmenting paths are long, and Dinic's method takes a pass for each length.
Few edges carry anything, so each receiver keeps what it gets in a few slots.

`renumbered` prepares the graph in breadth-first order, so that neighbours lie close together in memory.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import lean_kernel
from ..results import Pairs
from ..storage import Integers

_SENDER, _RECEIVER = 0, 1
_AMOUNT = 1
_CUT_OFF = 2**31 - 2


class DoubleMatching(NamedTuple):
    arcs: NDArray[np.int32]
    """Each row holds a sender and its receiver."""
    amounts: NDArray[np.int32]
    could_send: NDArray[np.bool_]
    could_receive: NDArray[np.bool_]
    """These two say whether an alternating path leads from that side of a vertex to an unsaturated receiver.
    """


def double_matching(graph: Pairs, weights: NDArray[np.integer]) -> DoubleMatching:
    """Compute the matching. The graph must list each edge from both ends."""
    # A receiver has no more senders than weight or neighbours, but for one while it overflows.
    n_slots = np.minimum(weights + 1, np.diff(graph.offsets))
    starts, owners = np.append(0, n_slots.cumsum()), np.arange(len(weights), dtype=np.int32).repeat(n_slots)
    slots, spare = np.zeros((starts[-1], 2), np.int32), np.stack([weights, weights]).astype(np.int32)
    heights, queue = np.empty_like(spare), np.empty(len(weights), np.int32)
    sent, sent_offsets = np.empty(len(slots), np.int32), np.empty(len(weights) + 2, np.int64)
    while True:
        heights[:], sent_offsets[:] = _CUT_OFF, 0
        unsaturated = np.flatnonzero(spare[_RECEIVER])
        heights[_RECEIVER, unsaturated], queue[: len(unsaturated)] = 0, unsaturated
        _list_receivers(slots, owners, sent_offsets, sent)
        _measure_heights(*graph, sent_offsets, sent, heights, queue, len(unsaturated))
        # Only exact heights end the search, so the matching is a largest one however the pushing went.
        active = np.flatnonzero((spare[_SENDER] > 0) & (heights[_SENDER] < _CUT_OFF))
        if not len(active):
            used = np.flatnonzero(slots[:, _AMOUNT])
            arcs = np.column_stack([slots[used, _SENDER], owners[used]])
            return DoubleMatching(arcs, slots[used, _AMOUNT], *(heights < _CUT_OFF))
        queue[: len(active)] = active
        _push(*graph, starts, slots, heights, spare, queue, len(active))


@lean_kernel
def _list_receivers(
    slots: NDArray[np.int32], owners: NDArray[np.int32], offsets: Integers, receivers: NDArray[np.int32]
) -> None:
    for slot in range(len(slots)):
        if slots[slot, _AMOUNT] > 0:
            offsets[slots[slot, _SENDER] + 2] += 1
    for sender in range(2, len(offsets)):
        offsets[sender] += offsets[sender - 1]
    for slot in range(len(slots)):
        if slots[slot, _AMOUNT] > 0:
            receivers[offsets[slots[slot, _SENDER] + 1]] = owners[slot]
            offsets[slots[slot, _SENDER] + 1] += 1


@lean_kernel
def _measure_heights(
    offsets: Integers,
    indices: NDArray[np.int32],
    sent_offsets: Integers,
    sent: NDArray[np.int32],
    heights: NDArray[np.int32],
    queue: NDArray[np.int32],
    n_queued: int,
) -> None:
    """Set each height to the distance from the receivers in the queue, by breadth-first search."""
    place = 0
    while place < n_queued:
        receiver, place = queue[place], place + 1
        height = heights[_RECEIVER, receiver]
        for entry in range(offsets[receiver], offsets[receiver + 1]):
            sender = indices[entry]
            if heights[_SENDER, sender] == _CUT_OFF:
                heights[_SENDER, sender] = height + 1
                for arc in range(sent_offsets[sender], sent_offsets[sender + 1]):
                    if heights[_RECEIVER, sent[arc]] == _CUT_OFF:
                        heights[_RECEIVER, sent[arc]] = height + 2
                        queue[n_queued], n_queued = sent[arc], n_queued + 1


@lean_kernel
def _push(
    offsets: Integers,
    indices: NDArray[np.int32],
    starts: Integers,
    slots: NDArray[np.int32],
    heights: NDArray[np.int32],
    spare: NDArray[np.int32],
    queue: NDArray[np.int32],
    n_queued: int,
) -> None:
    """Push flow from the senders in the ring buffer `queue`, for about the time of a global relabelling."""
    size, head, work = len(queue), 0, 0
    while n_queued > 0 and 2 * work < len(indices):
        sender, head, n_queued = queue[head], (head + 1) % size, n_queued - 1
        lowest, receiver, chosen = _CUT_OFF, 0, 0
        for entry in range(offsets[sender], offsets[sender + 1]):
            if heights[_RECEIVER, indices[entry]] < lowest:
                lowest, receiver = heights[_RECEIVER, indices[entry]], indices[entry]
        work += offsets[sender + 1] - offsets[sender]
        if lowest > 2 * size:
            heights[_SENDER, sender] = _CUT_OFF
            continue
        heights[_SENDER, sender] = lowest + 1
        for slot in range(starts[receiver], starts[receiver + 1]):
            if slots[slot, _AMOUNT] == 0:
                chosen = slot
            elif slots[slot, _SENDER] == sender:
                chosen = slot
                break
        slots[chosen, _SENDER] = sender
        slots[chosen, _AMOUNT] += spare[_SENDER, sender]
        spare[_RECEIVER, receiver] -= spare[_SENDER, sender]
        spare[_SENDER, sender] = 0
        while spare[_RECEIVER, receiver] < 0:  # The overflow goes back to the lowest of its senders.
            lowest = _CUT_OFF
            for slot in range(starts[receiver], starts[receiver + 1]):
                if slots[slot, _AMOUNT] > 0 and heights[_SENDER, slots[slot, _SENDER]] < lowest:
                    lowest, chosen = heights[_SENDER, slots[slot, _SENDER]], slot
            work += starts[receiver + 1] - starts[receiver]
            other, heights[_RECEIVER, receiver] = slots[chosen, _SENDER], lowest + 1
            overflow = -spare[_RECEIVER, receiver]
            returned = overflow if overflow < slots[chosen, _AMOUNT] else slots[chosen, _AMOUNT]
            if spare[_SENDER, other] == 0:
                queue[(head + n_queued) % size], n_queued = other, n_queued + 1
            slots[chosen, _AMOUNT] -= returned
            spare[_SENDER, other] += returned
            spare[_RECEIVER, receiver] += returned


def renumbered(edges: NDArray[np.integer], n_vertices: int) -> tuple[NDArray[np.int32], Pairs]:
    """Number the vertices breadth first. Return their old numbers, and the unsorted lists of neighbours."""
    ends = np.ascontiguousarray(edges, np.int32).ravel()
    offsets, indices = np.zeros(n_vertices + 2, np.int64), np.empty_like(ends)
    _list_neighbors(ends, offsets, indices)
    order, numbers = np.empty(n_vertices, np.int32), np.full(n_vertices, -1, np.int32)
    graph = Pairs(np.zeros(n_vertices + 1, np.int64), np.empty_like(ends))
    _renumber(offsets, indices, order, numbers, *graph)
    return order, graph


@lean_kernel
def _list_neighbors(ends: NDArray[np.int32], offsets: Integers, indices: NDArray[np.int32]) -> None:
    """Build adjacency lists by counting sort.

    Each offset starts one place late, and filling its list moves it on to the start of the next list.
    """
    for place in range(len(ends)):
        offsets[ends[place] + 2] += 1
    for vertex in range(2, len(offsets)):
        offsets[vertex] += offsets[vertex - 1]
    for place in range(len(ends)):
        indices[offsets[ends[place] + 1]] = ends[place ^ 1]
        offsets[ends[place] + 1] += 1


@lean_kernel
def _renumber(
    offsets: Integers,
    indices: NDArray[np.int32],
    order: NDArray[np.int32],
    numbers: NDArray[np.int32],
    new_offsets: Integers,
    new: NDArray[np.int32],
) -> None:
    n_numbered = root = end = 0
    for number in range(len(order)):
        if number == n_numbered:
            while numbers[root] >= 0:
                root += 1
            numbers[root], order[number], n_numbered = number, root, number + 1
        for entry in range(offsets[order[number]], offsets[order[number] + 1]):
            neighbor = indices[entry]
            if numbers[neighbor] < 0:
                numbers[neighbor], order[n_numbered] = n_numbered, neighbor
                n_numbered += 1
            new[end] = numbers[neighbor]
            end += 1
        new_offsets[number + 1] = end
