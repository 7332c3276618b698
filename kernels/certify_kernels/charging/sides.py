"""The anchors in each probe's ball, split into two sides: those of its majority label, and the minority."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.compiler import inner, lean_kernel
from ..results import Pairs
from ..storage import Floats, Integers

__all__ = ["Codes", "Floats", "Integers", "Sides", "short_spans", "split_balls"]

Codes = NDArray[np.int32]
"""These are label codes, or indices of anchors."""

_PAIRS_PER_CALL = 2**22


class Sides(NamedTuple):
    """Probe p has the minority `anchors[offsets[2p]:offsets[2p + 1]]`. Its majority follows."""

    offsets: Integers
    anchors: Codes


def short_spans(offsets: Integers) -> list[tuple[int, int]]:
    """Cut the lists into ranges that a kernel gets through quickly, so that Ctrl-C works."""
    cuts = np.searchsorted(offsets, np.arange(_PAIRS_PER_CALL, offsets[-1], _PAIRS_PER_CALL))
    ends = sorted({0, *cuts.tolist(), len(offsets) - 1})
    return list(zip(ends, ends[1:], strict=False))  # noqa: RUF007


def split_balls(
    balls: Pairs, probe_labels: Codes, labels: Codes, copies: Integers, limits: Integers, starts: Floats
) -> Sides:
    """Split each probe's anchors into its minority and its majority.

    A probe's own label, unless it is -1, stands in for the majority, which is then not listed. Probe p keeps
    at most `limits[p, side]` anchors of a side, evenly spaced from `starts[p]` in [0, 1). A probe that is not
    vulnerable keeps none.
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
