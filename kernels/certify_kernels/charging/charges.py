"""The charges behind the lower bound: how they are improved, rounded and made sparse.

Charges improve by water-filling, in which each probe in turn moves its charge to the anchors with the least
load. They are then rounded to integers, and cycles are cancelled so that a certificate has few to store.
"""

from typing import Any

import numpy as np

from ..cpu.compiler import inner, lean_kernel
from ..storage import Floats, Integers
from .sides import Codes, Sides, short_spans

_PARENT, _ENTRY, _SEEN = range(3)


class Levels:
    """The state of the water-filling, in floats. It need not be exact, since any charges give a true bound.

    A probe puts its value on its minority. Its majority takes as much as the most charged label of the
    minority, which is the least that leaves the value whole.
    """

    def __init__(self, sides: Sides, probe_copies: Integers, labels: Codes, copies: Integers) -> None:
        # The anchors are numbered anew in the order of the lists, so that a sweep reads memory in order.
        entries, entry_of = np.arange(len(sides.anchors), dtype=np.int32), np.empty(len(copies), np.int32)
        entry_of[sides.anchors] = entries
        self._listed, self._n_anchors = sides.anchors[entry_of[sides.anchors] == entries], len(copies)
        entry_of[self._listed] = entries[: len(self._listed)]
        self._sides, self._labels = Sides(sides.offsets, entry_of[sides.anchors]), labels[self._listed]
        self._most_values, self._copies = (
            probe_copies.astype(np.float64),
            copies[self._listed].astype(np.float64),
        )
        self._charges = np.zeros(len(sides.anchors))
        self.values = self._most_values.copy()
        self._loads = np.zeros(len(self._listed))
        self.lesser_levels = np.zeros(len(probe_copies))
        """For each probe that has two sides, this is the lower of the levels that they last reached."""

    @property
    def loads(self) -> Floats:
        """This is the load on each one of an anchor's copies."""
        loads = np.zeros(self._n_anchors)
        loads[self._listed] = self._loads
        return loads

    def sweep(self, probes: Integers, price: float, n_times: int) -> None:
        """Redistribute these probes' charges. One loses value if both its sides would pass `price`."""
        tally, sizes = np.zeros(self._labels.max(initial=0) + 1), np.diff(self._sides.offsets[::2])[probes]
        scratch = np.empty((2, sizes.max(initial=0)))
        fixed = *self._sides, self._labels, self._copies, self._most_values
        changing = self._charges, self.values, self._loads, self.lesser_levels
        for start, stop in short_spans(np.append(0, sizes.cumsum())) * n_times:
            _sweep(probes[start:stop], price, *fixed, *changing, tally, scratch)

    def adopt(self, charges: Floats) -> None:
        """Continue from other charges that give the probes the same values."""
        self._charges = charges
        self._loads = np.bincount(self._sides.anchors, charges, len(self._copies)) / self._copies

    def whole_charges(self, unit: int) -> Integers:
        """Return integer charges, in which a value of 1 is `unit`, rounded so that no probe loses value."""
        whole, tally = self._charges.copy(), np.zeros(self._labels.max(initial=0) + 1)
        _round(*self._sides, self._labels, np.floor(self.values * unit), tally, whole)
        return whole.astype(np.int64)


@lean_kernel
def _sweep(
    probes: Integers,
    price: float,
    offsets: Integers,
    anchors: Codes,
    labels: Codes,
    copies: Floats,
    most_values: Floats,
    charges: Floats,
    values: Floats,
    loads: Floats,
    lesser_levels: Floats,
    tally: Floats,
    scratch: Floats,
) -> None:
    for place in range(len(probes)):
        probe = probes[place]
        first, middle, end = offsets[2 * probe], offsets[2 * probe + 1], offsets[2 * probe + 2]
        for attempt in range(2):
            value = values[probe]
            minor_level, minor_width = _water_fill(
                value, first, middle, anchors, charges, copies, loads, scratch
            )
            if middle == end:
                break
            most = _most_on_one_label(first, middle, anchors, charges, labels, tally)
            major_level, major_width = _water_fill(
                most, middle, end, anchors, charges, copies, loads, scratch
            )
            lesser_levels[probe] = min(minor_level, major_level)
            if attempt == 0:
                # A Newton step to where the two levels balance around the price.
                share = most / value if value > 1e-9 else 1.0
                excess = minor_level - price + share * (major_level - price)
                step = excess / (1 / minor_width + share * share / major_width)
                values[probe] = min(most_values[probe], max(0.0, value - step))
            if values[probe] == value:
                break


@inner
def _water_fill(
    amount: float,
    start: int,
    stop: int,
    anchors: Codes,
    charges: Floats,
    copies: Floats,
    loads: Floats,
    scratch: Floats,
) -> tuple[float, float]:
    """Spread `amount` over one side. Return the level that it reaches, and the number of rows below that."""
    size, volume, width = stop - start, amount, 0.0
    for place in range(size):
        anchor = anchors[start + place]
        rows = copies[anchor]
        height = loads[anchor] - charges[start + place] / rows
        scratch[0, place], scratch[1, place] = height, rows
        volume, width = volume + height * rows, width + rows
    level = volume / width
    while True:
        volume, n_below = amount, 0.0
        for place in range(size):
            rows = scratch[1, place] if scratch[0, place] <= level else 0.0
            volume, n_below = volume + scratch[0, place] * rows, n_below + rows
        if n_below == 0 or n_below >= width:
            break
        level, width = volume / n_below, n_below
    for place in range(size):
        loads[anchors[start + place]] = height = max(level, scratch[0, place])
        charges[start + place] = (height - scratch[0, place]) * scratch[1, place]
    return level, width


@inner
def _most_on_one_label(
    start: int, stop: int, anchors: Codes, charges: Floats, labels: Codes, tally: Floats
) -> float:
    most = 0.0
    for entry in range(start, stop):
        tally[labels[anchors[entry]]] += charges[entry]
    for entry in range(start, stop):
        label = labels[anchors[entry]]
        most, tally[label] = max(most, tally[label]), 0
    return most


@lean_kernel
def _round(
    offsets: Integers, anchors: Codes, labels: Codes, amounts: Floats, tally: Floats, charges: Floats
) -> None:
    """Round the charges to integers, so that each minority sums to its amount and its majority matches."""
    for side in range(len(offsets) - 1):
        start, stop = offsets[side], offsets[side + 1]
        amount = amounts[side // 2]
        if side % 2:
            amount = _most_on_one_label(offsets[side - 1], start, anchors, charges, labels, tally)
        total = so_far = given = 0.0
        for entry in range(start, stop):
            total += charges[entry]
        for entry in range(start, stop if total > 0 else start):
            so_far += charges[entry]
            charges[entry] = int(so_far / total * amount + 0.5) - given
            given += charges[entry]


def sparsified(sides: Sides, labels: Codes, charges: Integers) -> Integers:
    """Move charge round cycles until the nonzero charges form a forest.

    Every anchor's load, and every probe's total on each label, stays exactly as it is. The forest's nodes are
    the anchors and then the sources. A source is one probe with one label.
    """
    n_labels, offsets = int(labels.max(initial=0)) + 1, sides.offsets[::2].copy()
    most_sources = np.minimum(np.diff(offsets), n_labels).sum()
    forest, sources = np.full((len(labels) + most_sources, 3), -1), np.full(n_labels, -1)
    charges, n_nodes = charges.copy(), len(labels)
    for start, stop in short_spans(16 * offsets):
        n_nodes = _add_probes(offsets, sides.anchors, labels, charges, forest, sources, n_nodes, start, stop)
    return charges


@lean_kernel
def _add_probes(
    offsets: Integers,
    anchors: Codes,
    labels: Codes,
    charges: Integers,
    forest: Integers,
    sources: Integers,
    n_nodes: int,
    start: int,
    stop: int,
) -> int:
    for probe in range(start, stop):
        first_source = n_nodes
        for entry in range(offsets[probe], offsets[probe + 1]):
            if charges[entry] > 0:
                label = labels[anchors[entry]]
                if sources[label] < first_source:
                    sources[label], n_nodes = n_nodes, n_nodes + 1
                anchor: Any = np.int64(anchors[entry])  # The two ends must have one type.
                _add_edge(sources[label], anchor, entry, charges, forest)
    return n_nodes


@inner
def _add_edge(source: int, anchor: int, entry: int, charges: Integers, forest: Integers) -> None:
    """Add an edge to the forest. If it closes a cycle, move charge round that until an edge is empty."""
    subtree = anchor if forest[anchor, _SEEN] < 0 else source
    # An edge to a new node closes no cycle.
    top = -1 if forest[subtree, _SEEN] < 0 else _common_ancestor(source, anchor, entry, forest)
    forest[source, _SEEN] = forest[anchor, _SEEN] = entry
    if top >= 0:
        moved, emptied = charges[entry], -1
        for end in (source, anchor):
            node, loses = end, False
            while node != top:
                if loses and charges[forest[node, _ENTRY]] < moved:
                    moved, emptied, subtree = charges[forest[node, _ENTRY]], node, end
                node, loses = forest[node, _PARENT], not loses
        charges[entry] -= moved
        for end in (source, anchor):
            node, change = end, moved
            while node != top:
                charges[forest[node, _ENTRY]] += change
                node, change = forest[node, _PARENT], -change
        if emptied < 0:
            return
        forest[emptied, _PARENT] = -1
    # Make `subtree` the root of its tree, and attach it to the edge's other end.
    node, parent = subtree, source + anchor - subtree
    while node >= 0:
        old_parent, old_entry = forest[node, _PARENT], forest[node, _ENTRY]
        forest[node, _PARENT], forest[node, _ENTRY] = parent, entry
        node, parent, entry = old_parent, node, old_entry


@inner
def _common_ancestor(first: int, second: int, mark: int, forest: Integers) -> int:
    """Return the nearest common ancestor, or -1. The two nodes climb in turn, so a short cycle is cheap."""
    while first >= 0 or second >= 0:
        if first >= 0:
            if forest[first, _SEEN] == mark:
                return first
            forest[first, _SEEN], first = mark, forest[first, _PARENT]
        first, second = second, first
    return -1
