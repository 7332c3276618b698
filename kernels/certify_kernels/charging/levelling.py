"""Water-filling: each probe in turn pours its charge onto the anchors that carry least."""

import numpy as np

from ..cpu.compiling import inner, lean_kernel
from .sides import Codes, Floats, Integers, Sides, short_spans


class Levels:
    """Charges in floats, as they improve. Nothing here needs to be exact: any charges give a true bound.

    A probe puts its value on its minority. Its majority takes as much as the most charged label of the
    minority, which is the least that leaves the value whole.
    """

    def __init__(self, sides: Sides, probe_copies: Integers, labels: Codes, copies: Integers) -> None:
        self._sides, self._labels = sides, labels
        self._worth, self._copies = probe_copies.astype(np.float64), copies.astype(np.float64)
        self._charges = np.zeros(len(sides.anchors))
        self.values = self._worth.copy()
        self.loads = np.zeros(len(copies))
        """On each one of an anchor's copies."""
        self.lesser_levels = np.zeros(len(probe_copies))
        """For each probe that has two sides, the lower of the levels that its charges last reached."""

    def sweep(self, probes: Integers, price: float, n_times: int) -> None:
        """These probes pour again. They give up value where both sides would be loaded beyond `price`."""
        tally, sizes = np.zeros(self._labels.max(initial=0) + 1), np.diff(self._sides.offsets[::2])[probes]
        scratch = np.empty((2, sizes.max(initial=0)))
        fixed = *self._sides, self._labels, self._copies, self._worth
        changing = self._charges, self.values, self.loads, self.lesser_levels
        for start, stop in short_spans(np.append(0, sizes.cumsum())) * n_times:
            _sweep(probes[start:stop], price, *fixed, *changing, tally, scratch)

    def adopt(self, charges: Floats) -> None:
        """Go on from other charges of the same values."""
        self._charges = charges
        self.loads = np.bincount(self._sides.anchors, charges, len(self._copies)) / self._copies

    def whole_charges(self, unit: int) -> Integers:
        """In parts of `unit` for each probe, rounded so that no probe loses value."""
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
    worth: Floats,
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
            minor_level, minor_width = _pour(value, first, middle, anchors, charges, copies, loads, scratch)
            if middle == end:
                break
            most = _most_on_one_label(first, middle, anchors, charges, labels, tally)
            major_level, major_width = _pour(most, middle, end, anchors, charges, copies, loads, scratch)
            lesser_levels[probe] = min(minor_level, major_level)
            if attempt == 0:
                # A Newton step to where the two levels balance around the price.
                share = most / value if value > 1e-9 else 1.0
                excess = minor_level - price + share * (major_level - price)
                step = excess / (1 / minor_width + share * share / major_width)
                values[probe] = min(worth[probe], max(0.0, value - step))
            if values[probe] == value:
                break


@inner
def _pour(
    amount: float,
    start: int,
    stop: int,
    anchors: Codes,
    charges: Floats,
    copies: Floats,
    loads: Floats,
    scratch: Floats,
) -> tuple[float, float]:
    """Replace a side's charges. Returns the level that they reach, and the number of rows below it."""
    size, volume, width = stop - start, amount, 0.0
    for place in range(size):
        anchor = anchors[start + place]
        rows = copies[anchor]
        height = loads[anchor] - charges[start + place] / rows
        scratch[0, place], scratch[1, place] = height, rows
        volume, width = volume + height * rows, width + rows
    level = volume / width
    while True:
        volume, flooded = amount, 0.0
        for place in range(size):
            rows = scratch[1, place] if scratch[0, place] <= level else 0.0
            volume, flooded = volume + scratch[0, place] * rows, flooded + rows
        if flooded == 0 or flooded >= width:
            break
        level, width = volume / flooded, flooded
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
    """Makes the charges whole, with a minority at its amount and its majority to match."""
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
