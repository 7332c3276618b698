"""A largest matching of a graph's bipartite double cover, by pushing and relabelling (Goldberg and Tarjan).

Each vertex has a sender and a receiver, both of its weight, and a sender may send to its neighbours'
receivers. Among near rows the augmenting paths are long, and Dinic's method takes a pass for each length.
Few edges carry anything, so each receiver keeps what it gets in a few slots.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import lean_kernel
from ..results import Pairs

Integers = NDArray[np.int32]
Offsets = NDArray[np.int64]

_SENDER, _RECEIVER = 0, 1
_AMOUNT = 1
_CUT_OFF = 2**31 - 2


class DoubleMatching(NamedTuple):
    arcs: Integers
    """Senders and their receivers."""
    amounts: Integers
    could_send: NDArray[np.bool_]
    could_receive: NDArray[np.bool_]
    """For each vertex, whether an alternating path leads from that side of it to a receiver with room."""


def double_matching(graph: Pairs, weights: NDArray[np.integer]) -> DoubleMatching:
    """The graph lists each edge from both ends."""
    # A receiver has no more senders than weight or neighbours, but for one while it overflows.
    n_slots = np.minimum(weights + 1, np.diff(graph.offsets))
    starts, owners = np.append(0, n_slots.cumsum()), np.arange(len(weights), dtype=np.int32).repeat(n_slots)
    slots, spare = np.zeros((starts[-1], 2), np.int32), np.stack([weights, weights]).astype(np.int32)
    heights, queue = np.empty_like(spare), np.empty(len(weights), np.int32)
    sent, sent_offsets = np.empty(len(slots), np.int32), np.empty(len(weights) + 2, np.int64)
    while True:
        heights[:], sent_offsets[:] = _CUT_OFF, 0
        roomy = np.flatnonzero(spare[_RECEIVER])
        heights[_RECEIVER, roomy], queue[: len(roomy)] = 0, roomy
        _list_receivers(slots, owners, sent_offsets, sent)
        _measure_heights(*graph, sent_offsets, sent, heights, queue, len(roomy))
        # Only exact heights end the search, so the matching is a largest one however the pushing went.
        active = np.flatnonzero((spare[_SENDER] > 0) & (heights[_SENDER] < _CUT_OFF))
        if not len(active):
            used = np.flatnonzero(slots[:, _AMOUNT])
            arcs = np.column_stack([slots[used, _SENDER], owners[used]])
            return DoubleMatching(arcs, slots[used, _AMOUNT], *(heights < _CUT_OFF))
        queue[: len(active)] = active
        _push(*graph, starts, slots, heights, spare, queue, len(active))


@lean_kernel
def _list_receivers(slots: Integers, owners: Integers, offsets: Offsets, receivers: Integers) -> None:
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
    offsets: Offsets,
    indices: Integers,
    sent_offsets: Offsets,
    sent: Integers,
    heights: Integers,
    queue: Integers,
    n_queued: int,
) -> None:
    """Breadth first, from the receivers in the queue. A height is the number of steps to one of those."""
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
    offsets: Offsets,
    indices: Integers,
    starts: Offsets,
    slots: Integers,
    heights: Integers,
    spare: Integers,
    queue: Integers,
    n_queued: int,
) -> None:
    """Senders in the ring `queue` send all that they have, for about as long as new heights would take."""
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
