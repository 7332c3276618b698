"""Spreading the time over the rows, and judging what the searches find."""

import math
import time
from dataclasses import dataclass

import numpy as np

from certify_kernels.execution import Advance

from .kinds import FALLBACKS, KINDS
from .moves import Floats, Indices, Mask
from .problem import Findings, Problem, Search, Unsupported
from .timing import Deadline

_FIRST_BATCH = 64
_LARGEST_BATCH = 4096
_SECONDS_BETWEEN_CHECKS = 0.5
_BATCH_CELLS = 2**22
_FALLBACK_SHARE = 0.15
_LAST_EFFORT = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdicts:
    misclassified: Mask
    attacked: Mask
    safe: Mask
    examples: Floats
    methods: tuple[str, ...]
    obstacle: str | None
    """Why nothing could be proved about this model, if so."""
    out_of_time: bool
    """The clock ended the search with rows still open, so another machine may decide other rows."""


def decide(problem: Problem, limit: Deadline | float = math.inf, obstacle: str | None = None) -> Verdicts:
    """Search until `time.monotonic()` reaches the deadline. With an `obstacle`, only the fallbacks run."""
    ledger, own = _Ledger(problem), None
    deadline = limit if not isinstance(limit, Deadline) else limit.end if limit.is_spent_in_full else math.inf
    with problem.execution.progress("Attacking and proving") as advance:
        if obstacle is None:
            try:
                own, now = _Rounds(_own_search(problem), ledger), time.monotonic()
                # Or the first call on a machine would spend its time limit, and decide nothing.
                deadline += getattr(own.search, "seconds_compiling", 0)
                own.run(now + (deadline - now) * (1 - _FALLBACK_SHARE), advance)
            except Unsupported as error:
                own, obstacle, ledger.safe[:] = None, str(error), False
        started = [own] if own else []
        for fallback in FALLBACKS:
            if ledger.open.any():
                started.append(_Rounds(fallback(problem), ledger))
                started[-1].run(deadline, advance)
        if own:
            own.run(deadline, advance)
    return Verdicts(
        misclassified=ledger.misclassified,
        attacked=ledger.attacked,
        safe=ledger.safe,
        examples=ledger.examples,
        methods=tuple(rounds.search.method for rounds in started),
        obstacle=getattr(own.search, "obstacle", None) if own else obstacle,
        out_of_time=bool(ledger.open.any()) and time.monotonic() >= deadline,
    )


def _own_search(problem: Problem) -> Search:
    for search_for in KINDS:
        if (search := search_for(problem)) is not None:
            return search
    raise Unsupported(f"there is no method of proof for a {type(problem.estimator).__name__}")


class _Ledger:
    """What is known of each row."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.misclassified: Mask = problem.predict(problem.rows) != problem.labels
        self.attacked: Mask = self.misclassified.copy()
        self.safe: Mask = np.zeros_like(self.attacked)
        self.examples = problem.rows.copy()
        self._offered: list[tuple[Indices, Floats]] = []

    @property
    def open(self) -> Mask:
        return ~(self.attacked | self.safe)

    def enter(self, indices: Indices, findings: Findings) -> None:
        self.safe[indices] = findings.safe
        self._offered.append((indices[findings.found], findings.examples[findings.found]))

    def judge(self) -> None:
        """Check several batches' examples at once, since a call of `predict` can have a high fixed cost."""
        if not self._offered:
            return
        problem, (rows, examples) = self.problem, map(np.concatenate, zip(*self._offered, strict=True))
        self._offered.clear()
        allowed = problem.moves.allows(problem.rows[rows], examples)
        rows, examples = rows[allowed], examples[allowed]
        if len(rows):
            fooled = problem.predict(examples) != problem.labels[rows]
            self.examples[rows[fooled]] = examples[fooled]
            self.attacked[rows[fooled]], self.safe[rows[fooled]] = True, False


class _Rounds:
    """One search's way through the rows. No row gets a higher effort before all have had the lower one."""

    def __init__(self, search: Search, ledger: _Ledger) -> None:
        self.search, self._ledger = search, ledger
        self._efforts = np.zeros(len(ledger.safe), np.int64)
        # Rows are often sorted by class, and a round may be cut short.
        self._order = ledger.problem.rng.permutation(len(ledger.safe))
        self._largest_batch = max(1, min(_LARGEST_BATCH, _BATCH_CELLS // ledger.problem.rows.shape[1]))

    def run(self, deadline: float, advance: Advance) -> None:
        while time.monotonic() < deadline:
            waiting = self._order[self._ledger.open[self._order]]
            effort = int(self._efforts[waiting].min(initial=_LAST_EFFORT))
            if effort >= (min(self.search.rounds, _LAST_EFFORT) if math.isinf(deadline) else _LAST_EFFORT):
                return
            self._one_round(waiting[self._efforts[waiting] == effort], effort, deadline, advance)

    def _one_round(self, due: Indices, effort: int, deadline: float, advance: Advance) -> None:
        """A batch may have a high fixed cost, so it shrinks only to end in time.

        Without a deadline its size ignores the clock, which would otherwise steer a random search.
        """
        ledger, size, judged = self._ledger, _FIRST_BATCH, time.monotonic()
        n_open = ledger.open.sum()
        while len(due) and (began := time.monotonic()) < deadline:
            indices, due = np.split(due, [min(size, self._largest_batch)])
            findings = self.search.attempt(indices, effort, deadline)
            ledger.enter(indices, findings)
            self._efforts[indices] = np.where(findings.spent, _LAST_EFFORT, effort + 1)
            now = time.monotonic()
            if now - judged > _SECONDS_BETWEEN_CHECKS or not len(due):
                ledger.judge()
                advance((n_open - ledger.open.sum()) / len(ledger.safe))
                n_open, judged = ledger.open.sum(), time.monotonic()
            affordable = len(indices) * (deadline - now) / max(2 * (now - began), 1e-6)
            size = int(max(min(4 * len(indices), affordable), ledger.problem.execution.n_threads))
        ledger.judge()
