"""Counting and listing the rows in balls of one radius, within a limit on memory.

Under an attacker's rules the kernels propose the pairs of an enclosing ball, and the rules confirm them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.data_warnings import warn
from certify._core.slices import nearest_rows, part_of
from certify._core.wording import radius_down
from certify._threat import Ball
from certify_kernels import (
    Execution,
    Nearest,
    Pairs,
    Rows,
    RowSubset,
    TooManyPairsError,
    count_within,
    pairs_within,
)
from certify_kernels.execution import silent

MOST_PAIRS = 2**25
"""The longest list of pairs on which a choice rests. Results depend on it, so `memory_limit` has no say."""
_WORKING_BYTES_PER_PAIR = 24
_PAIRS_CONFIRMED_AT_ONCE = 2**20
_MOST_CELLS_FAR_OUT = 2**30
"""Beyond the radius, the search for nearest rows stops before it would compare more cells than this."""
_MOST_ROUNDS = 12


@dataclass(frozen=True)
class BallSearch:
    """The kernels' searches, bound to one ball and one set of run settings.

    They find the rows that each centre can become or, with `meeting`, those whose ball meets the centre's.
    The options `query_labels` and `row_labels` keep only pairs whose labels differ.
    """

    ball: Ball
    execution: Execution
    meeting: bool = False

    @property
    def pairs_per_strip(self) -> int:
        return min(MOST_PAIRS, self.execution.memory_limit // _WORKING_BYTES_PER_PAIR)

    @property
    def _proposing(self) -> tuple[Ball, Callable[[Rows, Rows], Mask] | None]:
        """The ball that the kernels scan, and the test that its pairs must pass, if any."""
        if not self.meeting:
            return self.ball.enclosing(), self.ball.contains if self.ball.has_rules else None
        ball, is_final = self.ball.for_meeting()
        return ball, None if is_final else self.ball.meet

    def counts(self, centers: Rows, rows: Rows, **options: Any) -> Indices:
        ball, test = self._proposing
        if test is None:
            return count_within(
                *self._scanned(centers, rows), ball.radius, ball.metric, self.execution, **options
            )
        weights, counts = options.pop("weights", None), np.zeros(len(centers), np.int64)
        for owners, members in self._confirmed(centers, rows, **options):
            np.add.at(counts, owners, 1 if weights is None else weights[members])
        return counts

    def pairs(self, centers: Rows, rows: Rows, max_pairs: int, **labels: Any) -> Pairs:
        """List the rows of each centre. Raises TooManyPairsError if there are more than `max_pairs`."""
        ball, test = self._proposing
        if test is None:
            tables = self._scanned(centers, rows)
            return pairs_within(
                *tables, ball.radius, ball.metric, self.execution, max_pairs=max_pairs, **labels
            )
        counts, found = np.zeros(len(centers), np.int64), [np.empty(0, np.int32)]
        for owners, members in self._confirmed(centers, rows, **labels):
            counts += np.bincount(owners, minlength=len(centers))
            found.append(members)
            if counts.sum() > max_pairs:
                raise TooManyPairsError(int(counts.sum()), max_pairs)
        return Pairs(np.append(0, counts.cumsum()), np.concatenate(found))

    def has_any(self, centers: Rows, rows: Rows, query_labels: Codes, row_labels: Codes) -> Mask:
        """Tell for each centre whether it has a row of another label."""
        ball, test = self._proposing
        if test is not None:
            return self.counts(centers, rows, query_labels=query_labels, row_labels=row_labels) > 0
        centers, rows = self._scanned(centers, rows)
        found = nearest_rows(
            rows, row_labels, centers, query_labels, ball.metric, self.execution, ball.radius
        )
        return found.distances[:, 0] <= ball.radius

    def strips(
        self, centers: Rows, rows: Rows, counts: Indices, most_pairs: int | None = None
    ) -> Iterator[tuple[slice, Pairs]]:
        """List the rows in each ball, for as many balls at a time as fit. `counts` bounds each one's rows."""
        for part in _runs(counts, most_pairs or self.pairs_per_strip):
            strip = part_of(centers, np.arange(part.start, part.stop))
            yield part, self.pairs(strip, rows, len(strip) * len(rows))

    def members(self, centers: Rows, rows: Rows, counts: Indices) -> Iterator[Codes]:
        """Yield the rows of one ball at a time."""
        for _, (offsets, indices) in self.strips(centers, rows, counts):
            yield from np.split(indices, offsets[1:-1])

    def nearest(
        self, rows: Rows, codes: Codes, queries: Rows, query_codes: Codes | None, within: float | Floats
    ) -> Nearest:
        """Find each query's nearest two rows of different labels or, given its code, the nearest of another.

        Under rules, the radius grows from that which the enclosing ball needs, until a query has its rows.
        """
        tables = self._scanned(rows, queries)
        found = nearest_rows(
            tables[0], codes, tables[1], query_codes, self.ball.metric, self.execution, within
        )
        if not self.ball.has_rules:
            return found
        last, limit = int(query_codes is None), float(np.max(within))
        least, found = found.distances[:, last], Nearest.nothing(len(queries))
        waiting, searched, n_cells = np.flatnonzero(np.isfinite(least)), 0.0, 0
        for radius in self._radii(least[waiting], tables, limit):
            due = waiting[least[waiting] <= radius]
            search, centers = replace(self, ball=replace(self.ball, radius=radius)), RowSubset(queries, due)
            labels = {} if query_codes is None else {"query_labels": query_codes[due], "row_labels": codes}
            sizes = search._proposed_counts(centers, rows, **labels) if len(due) else due
            n_cells += int(sizes.sum()) * rows.shape[1] * (radius > self.ball.radius)
            if n_cells > _MOST_CELLS_FAR_OUT:
                warn(
                    "Under these rules there are too many pairs of rows to try at every radius. Beyond "
                    f"radius {radius_down(searched)}, the floor counts no further row."
                )
                break
            for owners, members in search._proposed(centers, rows, sizes, **labels):
                distances = self.ball.distances(RowSubset(centers, owners), RowSubset(rows, members))
                kept = np.isfinite(distances) & (distances <= radius)
                _note_nearest(found, due[owners[kept]], members[kept], distances[kept], codes, last + 1)
            waiting, searched = waiting[found.indices[waiting, last] < 0], radius
            if not len(waiting):
                break
        return found

    def _radii(self, least: Floats, tables: tuple[Rows, Rows], limit: float) -> list[float]:
        """List rising radii, from a typical one of `least` to the limit, with the ball's own among them.

        Once the enclosing ball holds all rows, a larger one proposes no more, so the limit comes next.
        """
        if not (positive := least[least > 0]).size:
            return sorted({0.0, min(self.ball.radius, limit), limit}) if len(least) else []
        start = float(np.median(positive))
        end = min(limit, self.ball.diameter(np.vstack([table[:] for table in tables])))
        n_rounds = int(np.clip(np.log2(max(end / start, 1)), 0, _MOST_ROUNDS))
        between = np.geomspace(start, end, n_rounds, endpoint=False).tolist() if n_rounds else []
        return sorted({*between, min(self.ball.radius, limit), limit})

    def _scanned(self, first: Rows, second: Rows) -> tuple[Rows, Rows]:
        """Keep one table as one, so that a scan of it with itself builds one index."""
        scanned = self.ball.scanned(second)
        return scanned if first is second else self.ball.scanned(first), scanned

    def _proposed_counts(self, centers: Rows, rows: Rows, **labels: Any) -> Indices:
        ball, quiet = self._proposing[0], replace(self.execution, progress=silent)
        return count_within(*self._scanned(centers, rows), ball.radius, ball.metric, quiet, **labels)

    def _proposed(
        self, centers: Rows, rows: Rows, sizes: Indices, query_labels: Any = None, row_labels: Any = None
    ) -> Iterator[tuple[Indices, Codes]]:
        """Yield the kernels' pairs as centres and rows, all those of one centre together."""
        ball, quiet = self._proposing[0], replace(self.execution, progress=silent)
        (centers, rows), occupied = self._scanned(centers, rows), np.flatnonzero(sizes)
        with self.execution.progress("Trying the rules on near rows") as advance:
            for part in _runs(sizes[occupied], self.pairs_per_strip):
                owners = occupied[part]
                pairs = pairs_within(
                    RowSubset(centers, owners),
                    rows,
                    ball.radius,
                    ball.metric,
                    quiet,
                    query_labels=None if query_labels is None else query_labels[owners],
                    row_labels=row_labels,
                    max_pairs=len(owners) * len(rows),
                )
                for run in _runs(sizes[owners], _PAIRS_CONFIRMED_AT_ONCE):
                    members = pairs.indices[pairs.offsets[run.start] : pairs.offsets[run.stop]]
                    yield np.repeat(owners[run], sizes[owners[run]]), members
                    advance(len(members) / sizes.sum())

    def _confirmed(self, centers: Rows, rows: Rows, **labels: Any) -> Iterator[tuple[Indices, Codes]]:
        test, sizes = self._proposing[1], self._proposed_counts(centers, rows, **labels)
        assert test is not None
        for owners, members in self._proposed(centers, rows, sizes, **labels):
            kept = test(RowSubset(centers, owners), RowSubset(rows, members))
            yield owners[kept], members[kept]


def _runs(sizes: Indices, most: int) -> Iterator[slice]:
    """Cut a list into runs whose sizes add up to at most so much, or that have one entry."""
    ends, start = sizes.cumsum(), 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + most, side="right")))
        yield slice(start, stop)
        start = stop


def _note_nearest(
    found: Nearest, owners: Indices, members: Codes, distances: Floats, codes: Codes, n_labels: int
) -> None:
    """Write each owner's nearest row and, if asked, its nearest of another label. The first wins a tie."""
    order = np.lexsort((members, distances, owners))
    for place in range(n_labels):
        firsts = order[np.diff(owners[order], prepend=-1) > 0]
        found.distances[owners[firsts], place] = distances[firsts]
        found.indices[owners[firsts], place] = members[firsts]
        order = order[codes[members[order]] != codes[found.indices[owners[order], 0]]]
