"""The anchors in each probe's ball: those of its majority label, and the others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiling import inner, lean_kernel
from ..results import Pairs

Integers = NDArray[np.int64]
Codes = NDArray[np.int32]
Floats = NDArray[np.float64]

_PAIRS_PER_CALL = 2**22


class Sides(NamedTuple):
    """Probe p has the minority `anchors[offsets[2p]:offsets[2p + 1]]`. Its majority follows."""

    offsets: Integers
    anchors: Codes


def short_spans(offsets: Integers) -> list[tuple[int, int]]:
    """Runs of lists that a kernel gets through quickly, so that Ctrl-C is heard."""
    cuts = np.searchsorted(offsets, np.arange(_PAIRS_PER_CALL, offsets[-1], _PAIRS_PER_CALL))
    ends = sorted({0, *cuts.tolist(), len(offsets) - 1})
    return list(zip(ends, ends[1:], strict=False))  # noqa: RUF007


def split_balls(
    balls: Pairs, probe_labels: Codes, labels: Codes, copies: Integers, limits: Integers, starts: Floats
) -> Sides:
    """A probe's own label, unless it is -1, stands in for the majority, which is then not listed.

    Probe p keeps `limits[p, side]` anchors of a side at most, evenly spaced from `starts[p]` in [0, 1).
    A probe that is not vulnerable keeps none.
    """
    sizes = np.diff(balls.offsets)
    found = Sides(
        np.zeros(2 * len(sizes) + 1, np.int64),
        np.empty(np.minimum(sizes, limits.sum(axis=1)).sum(), np.int32),
    )
    tally, side = np.zeros(labels.max() + 1, np.int64), np.empty(sizes.max(initial=0), np.int32)
    for start, stop in short_spans(balls.offsets):
        _split(*balls, probe_labels, labels, copies, limits, starts, *found, tally, side, start, stop)
    return Sides(found.offsets, found.anchors[: found.offsets[-1]].copy())


@lean_kernel
def _split(
    offsets: Integers,
    indices: Codes,
    probe_labels: Codes,
    labels: Codes,
    copies: Integers,
    limits: Integers,
    starts: Floats,
    side_offsets: Integers,
    anchors: Codes,
    tally: Integers,
    side: Codes,
    start: int,
    stop: int,
) -> None:
    for probe in range(start, stop):
        first, last, majority = offsets[probe], offsets[probe + 1], probe_labels[probe]
        if majority < 0:
            majority = _majority(first, last, indices, labels, copies, tally)
        end, is_listed = side_offsets[2 * probe], True
        for which in range(2):
            size = 0
            if is_listed:
                for entry in range(first, last):
                    side[size] = anchor = indices[entry]
                    size += (labels[anchor] == majority) == which
            n_kept = size if size < limits[probe, which] else limits[probe, which]
            for place in range(n_kept):
                anchors[end + place] = side[(place * size + int(starts[probe] * size)) // n_kept]
            end += n_kept
            side_offsets[2 * probe + which + 1] = end
            is_listed = size > 0 and probe_labels[probe] < 0


@inner
def _majority(start: int, stop: int, anchors: Codes, labels: Codes, copies: Integers, tally: Integers) -> int:
    best, most = 0, 0
    for entry in range(start, stop):
        tally[labels[anchors[entry]]] += copies[anchors[entry]]
    for entry in range(start, stop):
        label = labels[anchors[entry]]
        if tally[label] > most:
            best, most = label, tally[label]
        tally[label] = 0
    return best


def freed_at(balls: Pairs, probe_labels: Codes, labels: Codes, times: Integers) -> Integers:
    """When each probe stops being vulnerable, if each anchor goes at its positive time. 0 if it never was."""
    freed = np.empty(len(probe_labels), np.int64)
    for start, stop in short_spans(balls.offsets):
        _freed_at(*balls, probe_labels, labels, times, freed, start, stop)
    return freed


@lean_kernel
def _freed_at(
    offsets: Integers,
    indices: Codes,
    probe_labels: Codes,
    labels: Codes,
    times: Integers,
    freed: Integers,
    start: int,
    stop: int,
) -> None:
    """It waits for the last anchor of another label than the one that stays longest. Its own never goes."""
    for probe in range(start, stop):
        staying, rival = probe_labels[probe], 0
        latest = 0 if staying < 0 else 2**62
        for entry in range(offsets[probe], offsets[probe + 1]):
            time = times[indices[entry]]
            if time > rival:
                if labels[indices[entry]] == staying:
                    latest = time if time > latest else latest
                elif time > latest:
                    staying, latest, rival = labels[indices[entry]], time, latest
                else:
                    rival = time
        freed[probe] = rival
