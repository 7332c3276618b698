"""Time the scans beside the exact searches of other libraries, and check that the answers agree.

    python -m bench.kernels.scans [--data NAME ...] [--scan NAME ...] [--norm NAME ...] [--shape NAME ...]

`--shape` times scans whose shape matters more than their data: a self-join, groups, and a million rows.

Test rows are the queries. "other" is the nearest row of another label. "votes" counts by label, at a radius
that holds a twentieth of the rows. The other scans ignore labels, and their radius is the median distance to
another label. Times include building the index, but not a peer's conversion to its own type or to unit rows.

Every peer is first tried on a few queries. The promising ones then get as many as fit `--seconds`, and a time
that was scaled up from part of the queries is marked with ~. Last, we and the fastest peer take turns, so
that a busy spell slows both alike. With one thread, times are processor seconds.
"""

import argparse
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

import certify
from bench.kernels.peers import BY_PRODUCTS, PEERS, TAKE_BYTES, Array, FaissInner, Index
from bench.kernels.tables import clusters, gaussian, tables
from bench.measuring import clock_for, hardware, print_table, timed
from certify_kernels import (
    Execution,
    Metric,
    NormName,
    count_within,
    nearest_other,
    nearest_two,
    paired_distances,
    pairs_within,
)
from certify_kernels.execution import usable_cores

NORMS, SCANS = ("linf", "l2", "l1"), ("other", "nearest", "count", "votes", "pairs")
_SHARE_THAT_VOTES, _TURNS = 0.05, 3
_EMBEDDINGS = ("minilm", "mpnet", "cifar10n_features", "gaussian_384", "gaussian_768")
_TABLES = ("shuttle", "letter", "skin", "adult", *(f"heavy_tails_{width}" for width in (3, 10, 30, 60)))
DATA = {
    "fashion_mnist": (["other", "count", "pairs"], NORMS),
    "mnist": (["other"], NORMS),
    **dict.fromkeys(_EMBEDDINGS, (("nearest", "count", "votes"), ("l2", "cosine"))),
    **dict.fromkeys(_TABLES, (("other",), NORMS)),
}
"""These are the scans and the norms that each data set is timed with."""
SHAPE_HEADER = ["Scan", "Seconds", "Beside", "Seconds", "Ratio"]


@dataclass(frozen=True)
class Work:
    queries: Array
    rows: Array
    query_labels: Array
    row_labels: Array
    norm: NormName
    n_threads: int
    scan: str = "other"
    radius: float = 0.0

    def ours(self) -> Array:
        execution = Execution("cpu", self.n_threads)
        if self.scan == "nearest":
            return nearest_other(self.queries, self.rows, self.norm, execution)[0]
        if self.scan == "other":
            labels = {"query_labels": self.query_labels, "row_labels": self.row_labels}
            return nearest_other(self.queries, self.rows, self.norm, execution, **labels)[0]
        if self.scan == "votes":
            labels = {"row_labels": self.row_labels, "n_labels": int(self.row_labels.max()) + 1}
            return count_within(self.queries, self.rows, self.radius, self.norm, execution, **labels)
        if self.scan == "count":
            return count_within(self.queries, self.rows, self.radius, self.norm, execution)
        return np.diff(pairs_within(self.queries, self.rows, self.radius, self.norm, execution).offsets)

    def with_radius(self) -> "Work":
        if self.scan == "votes":
            rng = np.random.default_rng(0)
            some = (table[rng.integers(len(table), size=20_000)] for table in (self.queries, self.rows))
            return replace(
                self, radius=float(np.quantile(paired_distances(*some, self.norm), _SHARE_THAT_VOTES))
            )
        if self.scan in ("count", "pairs"):
            return replace(self, radius=float(np.median(replace(self, scan="other").ours())))
        return self

    def for_peers(self) -> "Work":
        if self.norm != "cosine":
            return self
        tables = (table.astype(np.float32) for table in (self.queries, self.rows))
        queries, rows = (table / np.linalg.norm(table, axis=1, keepdims=True) for table in tables)
        return replace(self, queries=queries, rows=rows, norm="l2", radius=(2 * self.radius) ** 0.5)


@dataclass(frozen=True)
class Timing:
    peer: str
    seconds: float
    answers: Array
    """These may cover only the first queries."""
    again: Callable[[], float]
    """This builds the index and answers the same queries once more, and returns the seconds for all."""


class PeerRun:
    """One peer, with an index for each class or else with all the rows that a query may meet in one index.

    No peer knows labels, so the nearest other label takes several either way. Small ones also suit the cache.
    """

    def __init__(self, peer: type[Index], work: Work, *, by_class: bool) -> None:
        dtype = np.uint8 if peer in TAKE_BYTES and work.rows.dtype == np.uint8 else peer.dtype
        self._peer, self._work, self._by_class = peer, work, by_class
        self._queries, self._rows = (table.astype(dtype, copy=False) for table in (work.queries, work.rows))
        self._clock = clock_for(work.n_threads)
        self._building = timed(self._build, 1, self._clock)[0]

    def _build(self) -> None:
        work, by_class = self._work, self._by_class
        ignored = work.query_labels if work.scan == "other" else np.full(len(work.queries), -1)
        self._indices = []
        for label in np.unique(work.row_labels if by_class else ignored):
            own = self._rows if label == -1 else self._rows[(work.row_labels == label) == by_class]
            self._indices.append((self._peer(own, work.norm, work.n_threads), (ignored == label) != by_class))

    def _seconds_for_all(self, count: int) -> float:
        building, answering = (
            timed(step, 1, self._clock)[0] for step in (self._build, partial(self._answer, count))
        )
        return building + answering * len(self._queries) / count

    def timing(self, budget: float) -> Timing:
        """Answer ever more queries, until all are done or the next round would pass the budget."""
        # With few queries faiss uses no matrix product, and would seem ten times too slow.
        is_product = self._work.norm == "l2" and self._peer.name in BY_PRODUCTS
        total, count = len(self._queries), min(len(self._queries), 512 if is_product else 64)
        while True:
            seconds, answers = timed(partial(self._answer, count), 1, self._clock)
            affordable = min(total, int(count * budget / seconds))
            if count == total or (affordable < 2 * count and affordable < total):
                seconds, again = (
                    self._building + seconds * total / count,
                    partial(self._seconds_for_all, count),
                )
                return Timing(
                    self._peer.name,
                    min(seconds, again()) if seconds < budget / 2 else seconds,
                    answers,
                    again,
                )
            count = affordable

    def _answer(self, count: int) -> Array:
        queries, work = self._queries[:count], self._work
        if work.scan == "votes":
            return np.column_stack([index.count(queries, work.radius) for index, _ in self._indices])
        if work.scan in ("count", "pairs"):
            return sum(getattr(index, work.scan)(queries, work.radius) for index, _ in self._indices)
        least = np.full(count, np.inf)
        for index, asks in self._indices:
            if (chosen := asks[:count]).any():
                least[chosen] = np.minimum(least[chosen], index.nearest(queries[chosen]))
        return least


def time_peers(work: Work, budget: float, names: Sequence[str]) -> list[Timing]:
    """Return each peer's best timing, fastest first."""
    trials = []
    for peer, by_class in product(PEERS, (True, False)):
        if peer.name not in names or (work.scan == "votes" and not by_class):
            continue
        if by_class and work.scan not in ("other", "votes") and peer.name not in BY_PRODUCTS:
            continue
        if not by_class and work.scan == "other" and work.rows.size * len(set(work.row_labels)) > 10**8:
            continue  # The copies alone would take longer than a search by class.
        start = partial(PeerRun, peer, work, by_class=by_class)
        try:
            trials.append((start().timing(budget / 12), start))
        except NotImplementedError:
            continue
    trials.sort(key=lambda trial: trial[0].seconds)
    # Matrix products gain from many queries at once, so a trial can make them look ten times too slow.
    finals = [
        start().timing(budget)
        for trial, start in trials
        if trial.seconds < 2 * trials[0][0].seconds
        or (work.norm == "l2" and trial.peer in BY_PRODUCTS and trial.seconds < 10 * trials[0][0].seconds)
    ]
    best: dict[str, Timing] = {}
    for timing in sorted(finals, key=lambda t: t.seconds) + [trial for trial, _ in trials]:
        best.setdefault(timing.peer, timing)
    return sorted(best.values(), key=lambda timing: timing.seconds)


def disagreements(work: Work, ours: Array, theirs: Array) -> int:
    """The peers round in float32, so an answer counts as equal if it is right for a radius within 0.1%."""
    count = len(theirs)
    if work.scan in ("other", "nearest"):
        ours, given = (np.sqrt(2 * ours) if work.norm == "cosine" else ours)[:count], work.for_peers()
        tolerance = 1e-3 * float(np.ptp(given.rows[:1000].astype(float)))
        agrees = np.isclose(ours, theirs, rtol=1e-3, atol=tolerance)
        if given.norm == "l2":
            # A matrix product rounds in proportion to the rows' squared lengths, even where they are equal.
            squared_lengths = np.square(given.queries[:count], dtype=float).sum(axis=1)
            agrees |= np.abs(ours**2 - theirs**2) <= 2**-18 * squared_lengths
        return int(np.sum(~agrees))
    some = replace(work, queries=work.queries[:count], scan="votes" if work.scan == "votes" else "count")
    fewest, most = (replace(some, radius=work.radius * factor).ours() for factor in (0.999, 1.001))
    return int(
        np.sum((np.minimum(ours[:count], theirs) < fewest) | (np.maximum(ours[:count], theirs) > most))
    )


def compare(name: str, options: argparse.Namespace) -> Iterator[list[object]]:
    scans, norms = DATA[name]
    clock = clock_for(options.threads)
    for table, norm, scan in product(tables(name), options.norm or norms, options.scan or scans):
        work = Work(*table, norm, options.threads, scan).with_radius()
        work.ours()  # It compiles.
        tracemalloc.start()
        answers = work.ours()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        best, *others = time_peers(work.for_peers(), options.seconds, options.peer)
        turns = [(timed(work.ours, 1, clock)[0], best.again()) for _ in range(_TURNS)]
        seconds, theirs = np.min(turns, axis=0)
        peers = [replace(best, seconds=min(best.seconds, theirs)), *others]
        wrong = [f"{t.peer}: {n}" for t in peers if (n := disagreements(work, answers, t.answers))]
        times = [f"{t.peer} {'~' if len(t.answers) < len(answers) else ''}{t.seconds:.3g}" for t in peers]
        yield [
            *(name, work.rows.dtype, scan, norm, f"{seconds:.3g}", f"{peers[0].seconds / seconds:.1f}"),
            *(f"{peak / 1e6:.0f}", ", ".join(times), ", ".join(wrong) or "none"),
        ]


def _shape_line(
    execution: Execution,
    title: str,
    ours: partial,
    rival: str,
    theirs: partial,
) -> list[object]:
    """Time both in turns, so that a busy spell slows both alike. Only the first round compiles."""
    rounds = [
        [timed(work, 1, clock_for(execution.n_threads))[0] for work in (ours, theirs)] for _ in range(3)
    ]
    own, other = np.min(rounds, axis=0)
    return [title, f"{own:.3g}", rival, f"{other:.3g}", f"{other / own:.2f}"]


def against_itself(execution: Execution) -> Iterator[list[object]]:
    X, y = (array[:20_000] for array in gaussian(384)[1::2])
    scans = {
        "nearest of another label": partial(nearest_other, query_labels=y, row_labels=y),
        "count": count_within,
        "pairs": pairs_within,
    }
    for norm, (name, scan) in product(("l2", "l1", "linf"), scans.items()):
        options = {"metric": norm, "execution": execution}
        if scan in (count_within, pairs_within):
            options["radius"] = np.median(nearest_other(X[:200], X[200:], **options)[0])
        once, twice = (partial(scan, queries, X, **options) for queries in (X, X[:]))
        yield _shape_line(
            execution, f"20,000 x 384 against itself, {norm}, {name}", once, "as two sets", twice
        )


def groups(execution: Execution) -> Iterator[list[object]]:
    rng, metric = np.random.default_rng(0), Metric("l2", keyed=True)
    for n_rows, width, n_groups in [(10**6, 4, 500_000), (30_000, 384, 3)]:
        X, y = rng.standard_normal((n_rows, width), np.float32), rng.integers(0, 2, n_rows)
        keyed = np.column_stack([X, rng.integers(0, n_groups, n_rows).astype(np.float32)])
        grouped = partial(
            nearest_two, keyed[: n_rows // 3], keyed[n_rows // 3 :], y[n_rows // 3 :], metric, execution
        )
        plain = partial(nearest_two, X[: n_rows // 3], X[n_rows // 3 :], y[n_rows // 3 :], "l2", execution)
        yield _shape_line(
            execution,
            f"{n_rows:,} x {width} in {n_groups:,} groups, nearest two",
            grouped,
            "with no groups",
            plain,
        )


def million(execution: Execution) -> Iterator[list[object]]:
    queries, rows, _, labels = clusters(10**6, 10_000)
    index, clock = FaissInner(rows, "l2", execution.n_threads), clock_for(execution.n_threads)
    options = {"X_test": queries, "device": "cpu", "n_jobs": execution.n_threads}
    calls = {
        "risk_floor in l2 at 0.4": partial(certify.risk_floor, rows, labels, 0.4, norm=2, **options),
        "risk_floor by the cosine at 0.08": partial(
            certify.risk_floor, rows, labels, 0.08, norm="cosine", **options
        ),
        "risk_curve in l2": partial(certify.risk_curve, rows, labels, norm=2, **options),
    }
    # faiss gets a tenth of the queries, which is enough to fill its blocks.
    works = [partial(index.nearest, queries[:1000]), *calls.values()]
    tenth, *own = np.min([[timed(work, 1, clock)[0] for work in works] for _ in range(2)], axis=0)
    for title, seconds in zip(calls, own, strict=True):
        ratio = f"{10 * tenth / seconds:.1f}"
        yield [f"{title}, 10,000 against 10^6 x 384", f"{seconds:.3g}", "faiss ~", f"{10 * tenth:.3g}", ratio]


SHAPES = {shape.__name__: shape for shape in (against_itself, groups, million)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", nargs="+", choices=DATA)
    parser.add_argument("--shape", nargs="+", choices=SHAPES)
    parser.add_argument("--scan", nargs="+", choices=SCANS)
    parser.add_argument("--norm", nargs="+", choices=[*NORMS, "cosine"])
    names = sorted({peer.name for peer in PEERS})
    parser.add_argument("--peer", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument(
        "--seconds", type=float, default=4, help="the longest that one run of a peer may take"
    )
    options = parser.parse_args()
    print(f"{hardware()}; {options.threads} threads\n")
    header = [
        "Data",
        "Type",
        "Scan",
        "Norm",
        "Ours (s)",
        "Ratio",
        "Extra MB",
        "Peers (s)",
        "Disagreements",
    ]
    if not options.data and not options.shape:
        options.data, options.shape = DATA, SHAPES
    with threadpool_limits(options.threads):
        if options.data:
            print_table(header, (line for name in options.data for line in compare(name, options)))
        if options.shape:
            print()
            execution = Execution("cpu", options.threads)
            print_table(SHAPE_HEADER, (line for name in options.shape for line in SHAPES[name](execution)))


if __name__ == "__main__":
    main()
