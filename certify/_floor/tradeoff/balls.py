"""Which anchors lie in each probe's ball. Identical rows count once, with their number of copies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify._certificates import Distinct
from certify._core.slices import part_of
from certify_kernels import Execution, Metric, Pairs, Rows, count_within, pairs_within
from certify_kernels.charging import Sides, split_balls
from certify_kernels.charging.sides import Codes, Integers
from certify_kernels.execution import silent

# For the minority and the majority: the anchors that a probe may always keep, and those that all share.
# They are constants, so that no result depends on the memory limit.
_LEAST_KEPT = np.array([64, 16])
_SHARED = np.array([2**21, 2**18])
_BYTES_PER_LISTED_PAIR = 32
_MOST_LISTED_PAIRS = 2**24


@dataclass(frozen=True, eq=False)
class Balls:
    anchor_rows: Rows
    anchors: Distinct
    probe_rows: Rows
    probes: Distinct
    """Their codes are -1 where no label is trusted."""
    radius: float
    metric: Metric
    execution: Execution

    @classmethod
    def of(
        cls,
        anchors: Rows,
        codes: Codes,
        probes: Rows,
        probe_codes: Codes | None,
        radius: float,
        metric: Metric,
        execution: Execution,
    ) -> "Balls":
        distinct = Distinct.of(anchors, codes), Distinct.of(probes, probe_codes)
        return cls(anchors, distinct[0], probes, distinct[1], radius, metric, execution)

    def listed(self, wanted: NDArray[np.bool_], title: str) -> Iterator[tuple[Integers, Pairs]]:
        """Some of the wanted probes at a time, with the whole ball of each. Empty balls are left out."""
        occupied = np.flatnonzero(wanted & (self._sizes > 0))
        most = max(1, min(_MOST_LISTED_PAIRS, self.execution.memory_limit // _BYTES_PER_LISTED_PAIR))
        strips = np.split(occupied, 1 + np.flatnonzero(np.diff(self._sizes[occupied].cumsum() // most)))
        quiet = replace(self.execution, progress=silent)
        with self.execution.progress(title) as advance:
            for strip in filter(len, strips):
                queries, size = part_of(self.probe_rows, self.probes.firsts[strip]), self._sizes[strip].sum()
                yield (
                    strip,
                    pairs_within(queries, self._rows, self.radius, self.metric, quiet, max_pairs=size),
                )
                advance(size / self._sizes[occupied].sum())

    def sampled(self) -> "Sampled":
        copies = self.probes.copies
        limits = np.maximum(_LEAST_KEPT, np.outer(copies, _SHARED) // max(1, copies[self._sizes > 0].sum()))
        starts = np.random.default_rng(0).random(len(copies))
        sizes, kept = np.zeros((len(copies), 2), np.int64), [np.empty(0, np.int32)]
        for strip, pairs in self.listed(self._sizes > 0, "Rows near the probes"):
            anchors = self.anchors.codes, self.anchors.copies
            found = split_balls(pairs, self.probes.codes[strip], *anchors, limits[strip], starts[strip])
            sizes[strip] = np.diff(found.offsets).reshape(-1, 2)
            kept.append(found.anchors)
        vulnerable = np.flatnonzero(sizes[:, 0])
        sides = Sides(np.append(0, sizes[vulnerable].cumsum()), np.concatenate(kept))
        return Sampled(self, vulnerable, sides, (sizes == limits)[vulnerable])

    @cached_property
    def _rows(self) -> Rows:
        return part_of(self.anchor_rows, self.anchors.firsts)

    @cached_property
    def _sizes(self) -> Integers:
        queries = part_of(self.probe_rows, self.probes.firsts)
        return count_within(queries, self._rows, self.radius, self.metric, self.execution)


class Sampled(NamedTuple):
    """A bounded part of the ball of each vulnerable probe."""

    balls: Balls
    vulnerable: Integers
    """Among the distinct probes."""
    sides: Sides
    is_cut: NDArray[np.bool_]
    """For each of them and each side, whether there may be more than is listed."""
