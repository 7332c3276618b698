"""Moving charges round cycles until they lie on a forest, so that a certificate has few to store."""

from typing import Any

import numpy as np

from ..cpu.compiling import inner, lean_kernel
from .sides import Codes, Integers, Sides, short_spans

_PARENT, _ENTRY, _SEEN = range(3)


def sparsified(sides: Sides, labels: Codes, charges: Integers) -> Integers:
    """Every anchor's load, and every probe's charge on each label, stays exactly as it is.

    The forest's nodes are the anchors and then the payers. A payer is one probe with one label.
    """
    n_labels, offsets = int(labels.max(initial=0)) + 1, sides.offsets[::2].copy()
    most_payers = np.minimum(np.diff(offsets), n_labels).sum()
    forest, payers = np.full((len(labels) + most_payers, 3), -1), np.full(n_labels, -1)
    charges, n_nodes = charges.copy(), len(labels)
    for start, stop in short_spans(16 * offsets):
        n_nodes = _add_probes(offsets, sides.anchors, labels, charges, forest, payers, n_nodes, start, stop)
    return charges


@lean_kernel
def _add_probes(
    offsets: Integers,
    anchors: Codes,
    labels: Codes,
    charges: Integers,
    forest: Integers,
    payers: Integers,
    n_nodes: int,
    start: int,
    stop: int,
) -> int:
    for probe in range(start, stop):
        first_payer = n_nodes
        for entry in range(offsets[probe], offsets[probe + 1]):
            if charges[entry] > 0:
                label = labels[anchors[entry]]
                if payers[label] < first_payer:
                    payers[label], n_nodes = n_nodes, n_nodes + 1
                anchor: Any = np.int64(anchors[entry])  # The two ends must have one type.
                _add_edge(payers[label], anchor, entry, charges, forest)
    return n_nodes


@inner
def _add_edge(payer: int, anchor: int, entry: int, charges: Integers, forest: Integers) -> None:
    """If it closes a cycle, take from every other edge of that, itself included, until one is empty."""
    hung = anchor if forest[anchor, _SEEN] < 0 else payer
    top = -1 if forest[hung, _SEEN] < 0 else _meeting(payer, anchor, entry, forest)  # A new node closes none.
    forest[payer, _SEEN] = forest[anchor, _SEEN] = entry
    if top >= 0:
        moved, emptied = charges[entry], -1
        for end in (payer, anchor):
            node, loses = end, False
            while node != top:
                if loses and charges[forest[node, _ENTRY]] < moved:
                    moved, emptied, hung = charges[forest[node, _ENTRY]], node, end
                node, loses = forest[node, _PARENT], not loses
        charges[entry] -= moved
        for end in (payer, anchor):
            node, change = end, moved
            while node != top:
                charges[forest[node, _ENTRY]] += change
                node, change = forest[node, _PARENT], -change
        if emptied < 0:
            return
        forest[emptied, _PARENT] = -1
    # Turn the path from `hung` to its root upside down, and hang it from the edge's other end.
    node, parent = hung, payer + anchor - hung
    while node >= 0:
        old_parent, old_entry = forest[node, _PARENT], forest[node, _ENTRY]
        forest[node, _PARENT], forest[node, _ENTRY] = parent, entry
        node, parent, entry = old_parent, node, old_entry


@inner
def _meeting(first: int, second: int, mark: int, forest: Integers) -> int:
    """The nearest common ancestor, or -1. The two climb in turn, so that a short cycle costs little."""
    while first >= 0 or second >= 0:
        if first >= 0:
            if forest[first, _SEEN] == mark:
                return first
            forest[first, _SEEN], first = mark, forest[first, _PARENT]
        first, second = second, first
    return -1
