"""A maximum matching of a weighted bipartite graph, by push-relabel (Goldberg and Tarjan).

Each vertex has a sender and a receiver, both of its weight, and an arc leads from a sender to a receiver.
With both arcs of each edge, that is the graph's bipartite double cover. Among near rows the augmenting paths
are long, and Dinic's method takes a pass for each length. Few arcs carry anything, so each receiver keeps
what it gets in a few slots.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import inner, lean_kernel
from ..cpu.simd.vectors import prefetch
from ..results import Pairs
from ..storage import Integers

_SENDER, _RECEIVER = 0, 1
_AMOUNT = 1
_CUT_OFF = 2**31 - 2
_LISTS_AHEAD, _ENTRIES_PER_CACHE_LINE = 4, 16
_WORK_PER_PUSH = 16
"""Work is counted in entries of the lists that are read."""


class DoubleMatching(NamedTuple):
    arcs: NDArray[np.int32]
    """Each row holds a sender and its receiver."""
    amounts: NDArray[np.int32]
    could_send: NDArray[np.bool_]
    could_receive: NDArray[np.bool_]
    """These two say whether an alternating path leads from that side of a vertex to an unsaturated receiver.
    """


def double_matching(forward: Pairs, backward: Pairs, weights: NDArray[np.integer]) -> DoubleMatching:
    """Compute the matching, given each sender's receivers and each receiver's senders."""
    # A receiver has no more senders than weight or neighbours, but for one while it overflows.
    n_slots = np.minimum(weights + 1, np.diff(backward.offsets))
    starts, owners = np.append(0, n_slots.cumsum()), np.arange(len(weights), dtype=np.int32).repeat(n_slots)
    slots, spare = np.zeros((starts[-1], 2), np.int32), np.stack([weights, weights]).astype(np.int32)
    heights, queue = np.zeros_like(spare), np.empty(len(weights), np.int32)
    sent, sent_offsets = np.empty(len(slots), np.int32), np.empty(len(weights) + 2, np.int64)
    receivers, senders = ((lists.offsets[None], lists.indices[None]) for lists in (forward, backward))
    while True:
        heights[_RECEIVER], sent_offsets[:] = np.where(spare[_RECEIVER], 0, _CUT_OFF), 0
        _list_receivers(slots, owners, sent_offsets, sent)
        work = _measure_heights(*receivers, *senders, sent_offsets, sent, heights, queue)
        # Only exact heights end the search, so the matching is a largest one however the pushing went.
        active = np.flatnonzero((spare[_SENDER] > 0) & (heights[_SENDER] < _CUT_OFF))
        if not len(active):
            used = np.flatnonzero(slots[:, _AMOUNT])
            arcs = np.column_stack([slots[used, _SENDER], owners[used]])
            return DoubleMatching(arcs, slots[used, _AMOUNT], *(heights < _CUT_OFF))
        queue[: len(active)] = active
        # Pushing gets about as long as that search took, and at first a turn for every sender.
        work = work + 4 * len(weights) if work else len(forward.indices) + _WORK_PER_PUSH * len(active)
        _push(*receivers, starts, slots, heights, spare, queue, len(active), work)


@inner
def _prefetch_lists(
    offsets: Integers, lists: NDArray[np.int32], queue: NDArray[np.int32], place: int
) -> None:
    """Start to load the list of a vertex further on in the queue, and the offset of one twice as far on."""
    prefetch(offsets, 0, queue[place + 2 * _LISTS_AHEAD])
    vertex = queue[place + _LISTS_AHEAD]
    for entry in range(offsets[0, vertex], offsets[0, vertex + 1], _ENTRIES_PER_CACHE_LINE):
        prefetch(lists, 0, entry)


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
    receiver_offsets: Integers,
    receivers: NDArray[np.int32],
    sender_offsets: Integers,
    senders: NDArray[np.int32],
    sent_offsets: Integers,
    sent: NDArray[np.int32],
    heights: NDArray[np.int32],
    queue: NDArray[np.int32],
) -> int:
    """Set each height to the distance from the receivers of height 0, breadth first. Return the work.

    Those receivers are many, so for the first step each sender looks for one. No height ever falls, so only a
    sender that was that low can find any.
    """
    n_queued = place = work = 0
    for sender in range(len(queue)):
        was_low, heights[_SENDER, sender] = heights[_SENDER, sender] <= 1, _CUT_OFF
        for entry in range(receiver_offsets[0, sender], receiver_offsets[0, sender + 1] if was_low else 0):
            if heights[_RECEIVER, receivers[0, entry]] == 0:
                n_queued = _reach(sender, 1, sent_offsets, sent, heights, queue, n_queued)
                break
    while place < n_queued:
        if place + 2 * _LISTS_AHEAD < n_queued:
            _prefetch_lists(sender_offsets, senders, queue, place)
        receiver, place = queue[place], place + 1
        height, start, stop = (
            heights[_RECEIVER, receiver],
            sender_offsets[0, receiver],
            sender_offsets[0, receiver + 1],
        )
        work += stop - start
        for at in range(np.uint64(start), np.uint64(stop)):
            if heights[_SENDER, np.uint32(senders[0, at])] == _CUT_OFF:
                found: Any = np.int64(senders[0, at])
                n_queued = _reach(found, height + 1, sent_offsets, sent, heights, queue, n_queued)
    return work


@inner
def _reach(
    sender: int,
    height: int,
    sent_offsets: Integers,
    sent: NDArray[np.int32],
    heights: NDArray[np.int32],
    queue: NDArray[np.int32],
    n_queued: int,
) -> int:
    """Give a sender its height, and queue the receivers that it sends to."""
    heights[_SENDER, sender] = height
    for arc in range(sent_offsets[sender], sent_offsets[sender + 1]):
        if heights[_RECEIVER, sent[arc]] == _CUT_OFF:
            heights[_RECEIVER, sent[arc]] = height + 1
            queue[n_queued], n_queued = sent[arc], n_queued + 1
    return n_queued


@lean_kernel
def _push(
    offsets: Integers,
    receivers: NDArray[np.int32],
    starts: Integers,
    slots: NDArray[np.int32],
    heights: NDArray[np.int32],
    spare: NDArray[np.int32],
    queue: NDArray[np.int32],
    n_queued: int,
    most_work: int,
) -> None:
    """Push flow from the senders in the ring buffer `queue`, each to its lowest receiver."""
    size, head, work = len(queue), 0, 0
    while n_queued > 0 and work < most_work:
        if n_queued > 2 * _LISTS_AHEAD and head + 2 * _LISTS_AHEAD < size:
            _prefetch_lists(offsets, receivers, queue, head)
        sender, head, n_queued = queue[head], head + 1 if head + 1 < size else 0, n_queued - 1
        least: Any = _CUT_OFF << 32  # One integer holds a height and its receiver, so that nothing branches.
        for entry in range(np.uint64(offsets[0, sender]), np.uint64(offsets[0, sender + 1])):
            neighbor = np.uint32(receivers[0, entry])
            least = min(least, np.int64(heights[_RECEIVER, neighbor]) << 32 | np.int64(neighbor))
        lowest, receiver, chosen = least >> 32, least & 2**32 - 1, 0
        work += offsets[0, sender + 1] - offsets[0, sender] + _WORK_PER_PUSH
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


def reversed_arcs(arcs: Pairs, *, keep: bool) -> Pairs:
    """List for each vertex those whose lists hold it and, with `keep`, its own list too, in no order."""
    offsets, indices = (
        np.zeros(len(arcs.offsets) + 1, np.int64),
        np.empty(len(arcs.indices) * (1 + keep), np.int32),
    )
    _reverse(*arcs, keep, offsets, indices)
    return Pairs(offsets[:-1], indices)


@lean_kernel
def _reverse(
    offsets: Integers, heads: NDArray[np.int32], keep: bool, ends: Integers, lists: NDArray[np.int32]
) -> None:
    """This is a counting sort. Each end starts at the start of its list, and moves on as that is filled."""
    for entry in range(len(heads)):
        ends[np.uint32(heads[entry] + 2)] += 1
    for vertex in range(len(offsets) - 1):
        ends[vertex + 2] += ends[vertex + 1] + keep * (offsets[vertex + 1] - offsets[vertex])
    for tail in range(len(offsets) - 1):
        for at in range(np.uint64(offsets[tail]), np.uint64(offsets[tail + 1])):
            after = np.uint32(heads[at] + 1)
            lists[np.uint64(ends[after])] = tail
            ends[after] += 1
        if keep:
            start, size = offsets[tail], offsets[tail + 1] - offsets[tail]
            for place in range(size):
                lists[ends[tail + 1] + place] = heads[start + place]
            ends[tail + 1] += size
