"""Water-filling: each probe in turn pours its charge onto the anchors that carry least."""

import numpy as np
from numpy.typing import NDArray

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
        whole, tally = (
            np.zeros(len(self._charges), np.int64),
            np.zeros(self._labels.max(initial=0) + 1, np.int64),
        )
        _round(*self._sides, self._labels, self._charges, self.values, unit, tally, whole)
        return whole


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
    for probe in probes:
        first, middle, end = offsets[2 * probe], offsets[2 * probe + 1], offsets[2 * probe + 2]
        minority, majority = anchors[first:middle], anchors[middle:end]
        minor_charges, major_charges = charges[first:middle], charges[middle:end]
        for attempt in range(2):
            value = values[probe]
            minor_level, minor_width = _pour(value, minority, minor_charges, copies, loads, scratch)
            if middle == end:
                break
            most = _most_on_one_label(minority, minor_charges, labels, tally)
            major_level, major_width = _pour(most, majority, major_charges, copies, loads, scratch)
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
    amount: float, side: Codes, charges: Floats, copies: Floats, loads: Floats, scratch: Floats
) -> tuple[float, float]:
    """Replace the side's charges. Returns the level that they reach, and the number of rows below it."""
    size, volume, width = len(side), amount, 0.0
    for place in range(size):
        rows = copies[side[place]]
        height = loads[side[place]] - charges[place] / rows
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
        height = max(level, scratch[0, place])
        loads[side[place]], charges[place] = height, (height - scratch[0, place]) * scratch[1, place]
    return level, width


@inner
def _most_on_one_label(side: Codes, charges: NDArray[np.number], labels: Codes, tally: Floats) -> float:
    most = tally[0]
    for place in range(len(side)):
        tally[labels[side[place]]] += charges[place]
    for anchor in side:
        most, tally[labels[anchor]] = max(most, tally[labels[anchor]]), 0
    return float(most)


@lean_kernel
def _round(
    offsets: Integers,
    anchors: Codes,
    labels: Codes,
    charges: Floats,
    values: Floats,
    unit: int,
    tally: Floats,
    whole: Integers,
) -> None:
    for probe in range(len(values)):
        first, middle, end = offsets[2 * probe], offsets[2 * probe + 1], offsets[2 * probe + 2]
        _share_out(int(values[probe] * unit), charges[first:middle], whole[first:middle])
        most = _most_on_one_label(anchors[first:middle], whole[first:middle], labels, tally)
        _share_out(int(most), charges[middle:end], whole[middle:end])


@inner
def _share_out(amount: int, shares: Floats, whole: Integers) -> None:
    total, so_far, given = 0.0, 0.0, 0
    for share in shares:
        total += share
    for place in range(len(shares) if total > 0 else 0):
        so_far += shares[place]
        whole[place] = int(so_far / total * amount + 0.5) - given
        given += whole[place]
