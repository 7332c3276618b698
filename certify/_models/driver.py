"""Spreading the time over the rows, and judging what the searches find."""

import math
import time
from dataclasses import dataclass

import numpy as np

from certify_kernels.execution import Advance

from .kinds import FALLBACKS, KINDS
from .moves import Floats, Indices, Mask
from .problem import Findings, Problem, Search, Unsupported

_FIRST_BATCH = 64
_BATCH_SECONDS = 0.4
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


def decide(problem: Problem, deadline: float = math.inf, obstacle: str | None = None) -> Verdicts:
    """Search until `time.monotonic()` reaches the deadline. With an `obstacle`, only the fallbacks run."""
    ledger, own = _Ledger(problem), None
    with problem.execution.progress("Attacking and proving") as advance:
        if obstacle is None:
            try:
                own, now = _Rounds(_own_search(problem), ledger), time.monotonic()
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

    @property
    def open(self) -> Mask:
        return ~(self.attacked | self.safe)

    def enter(self, indices: Indices, findings: Findings) -> None:
        problem, rows, examples = self.problem, indices[findings.found], findings.examples[findings.found]
        allowed = problem.moves.allows(problem.rows[rows], examples)
        rows, examples = rows[allowed], examples[allowed]
        if len(rows):
            fooled = problem.predict(examples) != problem.labels[rows]
            self.examples[rows[fooled]] = examples[fooled]
            self.attacked[rows[fooled]] = True
        self.safe[indices] = findings.safe & ~self.attacked[indices]


class _Rounds:
    """One search's way through the rows. No row gets a higher effort before all have had the lower one."""

    def __init__(self, search: Search, ledger: _Ledger) -> None:
        self.search, self._ledger = search, ledger
        self._efforts = np.zeros(len(ledger.safe), np.int64)
        # Rows are often sorted by class, and a round may be cut short.
        self._order = ledger.problem.rng.permutation(len(ledger.safe))
        self._batch = float(_FIRST_BATCH)
        self._largest_batch = max(1, _BATCH_CELLS // ledger.problem.rows.shape[1])

    def run(self, deadline: float, advance: Advance) -> None:
        while (began := time.monotonic()) < deadline:
            n_rounds = min(self.search.rounds, _LAST_EFFORT) if math.isinf(deadline) else _LAST_EFFORT
            is_open = self._ledger.open
            waiting = self._order[(is_open & (self._efforts < n_rounds))[self._order]]
            if not len(waiting):
                return
            effort = int(self._efforts[waiting].min())
            due = waiting[self._efforts[waiting] == effort]
            indices = due[: max(int(self._batch), self._ledger.problem.execution.n_threads)]
            findings = self.search.attempt(indices, effort, deadline)
            self._ledger.enter(indices, findings)
            self._efforts[indices] = np.where(findings.spent, _LAST_EFFORT, effort + 1)
            advance((is_open.sum() - self._ledger.open.sum()) / len(is_open))
            affordable = len(indices) * _BATCH_SECONDS / max(time.monotonic() - began, 1e-6)
            self._batch = min(affordable / (4 if len(indices) == len(due) else 1), self._largest_batch)
