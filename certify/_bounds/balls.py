"""Counting and listing the rows in balls of one radius, within a limit on memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from certify._core.arrays import Codes, Indices
from certify._core.slices import part_of
from certify._threat import Ball
from certify_kernels import Execution, Pairs, Rows, count_within, pairs_within

MOST_PAIRS = 2**25
"""The longest list of pairs on which a choice rests. Results depend on it, so `memory_limit` has no say."""
_WORKING_BYTES_PER_PAIR = 24


@dataclass(frozen=True)
class BallSearch:
    """The kernels' searches, bound to one ball and one set of run settings."""

    ball: Ball
    execution: Execution

    @property
    def pairs_per_strip(self) -> int:
        return min(MOST_PAIRS, self.execution.memory_limit // _WORKING_BYTES_PER_PAIR)

    def counts(self, centers: Rows, rows: Rows, **options: Any) -> Indices:
        return count_within(centers, rows, self.ball.radius, self.ball.metric, self.execution, **options)

    def pairs(self, centers: Rows, rows: Rows, max_pairs: int) -> Pairs:
        return pairs_within(
            centers, rows, self.ball.radius, self.ball.metric, self.execution, max_pairs=max_pairs
        )

    def strips(
        self, centers: Rows, rows: Rows, counts: Indices, most_pairs: int | None = None
    ) -> Iterator[tuple[slice, Pairs]]:
        """List the rows in each ball, for as many balls at a time as fit. `counts` bounds each one's rows."""
        ends, start = counts.cumsum(), 0
        while start < len(centers):
            room = ends[start] - counts[start] + (most_pairs or self.pairs_per_strip)
            stop = max(start + 1, int(np.searchsorted(ends, room, side="right")))
            strip = part_of(centers, np.arange(start, stop))
            yield slice(start, stop), self.pairs(strip, rows, len(strip) * len(rows))
            start = stop

    def members(self, centers: Rows, rows: Rows, counts: Indices) -> Iterator[Codes]:
        """Yield the rows of one ball at a time."""
        for _, (offsets, indices) in self.strips(centers, rows, counts):
            yield from np.split(indices, offsets[1:-1])
