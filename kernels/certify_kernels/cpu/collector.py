"""The state and the results of a scan, which both searches update with each row that qualifies.

A query has one label of its own, and two slots: OWN for rows of that label, and OTHER for the rest. A row
qualifies when its (distance, index) comes before the (limit, tie) of its slot.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .compiler import Index, inner

NEAREST, NEAREST_TWO, COUNT, PAIRS = range(4)
OWN, OTHER = 0, 1
NO_ROW = 2**31 - 1


class Collector(NamedTuple):
    mode: int
    labels: NDArray[np.int32]
    limits: NDArray[np.float64]
    ties: NDArray[np.int64]
    stop: NDArray[np.bool_]
    weights: NDArray[np.int64]
    counts: NDArray[np.int64]
    pairs: NDArray[np.int64]
    """Each pair has its query in the high half and its row in the low half. The overflow is only counted."""
    n_pairs: NDArray[np.int64]


def new_collector(
    mode: int, query_labels: NDArray[np.int32], radius: float, stop: NDArray[np.bool_]
) -> Collector:
    limits = np.full((len(query_labels), 2), radius, np.float64)
    if mode != NEAREST_TWO:
        limits[:, OWN] = -1
    ties, unused = np.full(limits.shape, NO_ROW, np.int64), np.zeros(1, np.int64)
    return Collector(mode, query_labels.copy(), limits, ties, stop, unused, unused[None], unused, unused)


@inner
def slot_for(collector: Collector, query: Index, label: int) -> int:
    """Return the slot for a label. OTHER never has the smaller limit, so it also serves for mixed labels."""
    return OWN if label == collector.labels[query] else OTHER


@inner
def qualifies(collector: Collector, query: Index, slot: Index, distance: float, row: Index) -> bool:
    limit = collector.limits[query, slot]
    return bool(distance < limit or (distance == limit and row < collector.ties[query, slot]))


@inner
def take_nearer(collector: Collector, query: Index, row: Index, label: int, distance: float) -> None:
    """In a nearest-row scan, take the row if it qualifies."""
    slot = slot_for(collector, query, label)
    if not qualifies(collector, query, slot, distance, row):
        return
    if slot == OTHER and collector.mode == NEAREST_TWO and qualifies(collector, query, OWN, distance, row):
        # The previous nearest row becomes the nearest of any other label.
        collector.limits[query, OTHER] = collector.limits[query, OWN]
        collector.ties[query, OTHER] = collector.ties[query, OWN]
        collector.labels[query], slot = label, OWN
    collector.limits[query, slot], collector.ties[query, slot] = distance, row


@inner
def add_pair(collector: Collector, query: Index, row: int) -> None:
    if collector.n_pairs[0] < len(collector.pairs):
        collector.pairs[collector.n_pairs[0]] = np.int64(query) << 32 | row
    collector.n_pairs[0] += 1


@inner
def add_weight(collector: Collector, query: Index, label: int, weight: int) -> None:
    collector.counts[query, np.uint64(label if collector.counts.shape[1] > 1 else 0)] += weight
