"""Spreading the time over the rows, and validating what the searches find.

The model's own kind of search goes first, then the fallbacks, and then the own search again if time remains.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify_kernels.cpu.compiler import timing_compiler
from certify_kernels.execution import Advance, silent

from . import files, linear, members, neighbours, networks, trees
from .black_box import BlackBox
from .crosscheck import COMPARED_POINTS, POINTS_A_ROW, CrossCheck
from .predictor import NOT_ASKED
from .problem import Problem, Search, SearchResult, Unsupported
from .timing import Deadline, OutOfTime

KINDS: list[Callable[[Problem], Search | None]] = [
    members.search_for,
    trees.search_for,
    networks.search_for,
    linear.search_for,
    neighbours.search_for,
    files.search_for,
]
"""They are asked in turn, until one knows the model."""

FALLBACKS: list[Callable[[Problem], Search]] = [BlackBox]
"""These attacks need only `predict`. They get the rows that the model's own kind leaves undecided."""

_FIRST_BATCH = 64
_LARGEST_BATCH = 4096
_SECONDS_BETWEEN_CHECKS = 0.5
_BATCH_CELLS = 2**22
_CHECKED_CELLS = 2**18
_FAILED_KEPT = 4
_FALLBACK_SHARE = 0.15
_TIMING_SHARE = 0.1
_LAST_EFFORT = 40
_QUERIES_A_ROW = 64
"""About how often the cheapest round of an attack asks the model about one row."""
_GRACE = 0.03
"""The share of the time limit by which the last check of what was found may run over."""
_FOOLED = "the model was fooled on a row that had been proved safe, so it does not work as it was read"


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdicts:
    """What is known of each row at the end. A row that is neither attacked nor safe is undecided."""

    misclassified: Mask
    """With a target, such a row that may move is not attacked by that alone."""
    attacked: Mask
    safe: Mask
    """A row that may not move is safe if it is not misclassified."""
    methods: tuple[str, ...]
    obstacle: str | None
    """Why nothing could be proved about this model, if so."""
    out_of_time: bool
    """The clock ended the search with rows still open, so another machine may decide other rows."""
    search: Search | None = None
    """The model's own search, unless its proofs were withdrawn."""
    is_compared: bool = False
    """Its reading of the model has been compared with the model near the rows."""
    seconds_compiling: float = 0.0
    """The time limit does not count these."""


def decide(
    problem: Problem, deadline: Deadline, obstacle: str | None = None, among: Mask | bool = True
) -> tuple[Verdicts, Floats]:
    """Attack or prove each row that is `among` these, and return the verdicts and the examples.

    Given an `obstacle`, only the fallbacks run.
    """
    validator = _Validator(problem, obstacle, _own_search)
    validator.wanted &= among
    return _decide(validator, deadline, FALLBACKS, _LAST_EFFORT)


def decide_again(
    problem: Problem, deadline: Deadline, first: Verdicts, among: Mask, *, quick: bool = False
) -> tuple[Verdicts, Floats]:
    """Decide some rows under moves that are narrower than those of the `first` verdicts.

    If `quick`, only the first round of the own search runs, and only for its attacks.
    """
    problem = replace(problem, execution=replace(problem.execution, progress=silent))
    obstacle = None if first.search else first.obstacle or "the time ran out"
    validator = _Validator(problem, obstacle, getattr(first.search, "under", _own_search))
    validator.wanted &= among
    validator.takes_proofs, validator.is_compared = not quick, first.is_compared
    return _decide(validator, deadline, [] if quick else FALLBACKS, 1 if quick else _LAST_EFFORT)


def _decide(
    validator: "_Validator",
    deadline: Deadline,
    fallbacks: list[Callable[[Problem], Search]],
    most_rounds: int,
) -> tuple[Verdicts, Floats]:
    problem = validator.problem
    problem.timer.end = deadline.end
    with problem.execution.progress("Attacking and proving") as advance:
        own, compiling = None, 0.0
        if (search := validator.start_own_search()) is not None:
            # Otherwise the first call on a machine would spend its limit on compiling.
            deadline = deadline.later(compiling := getattr(search, "seconds_compiling", 0))
            own, now = _Rounds(search, validator, deadline, most_rounds), time.monotonic()
            own.run(now + (deadline.end - now) * (1 - _FALLBACK_SHARE), advance)
            deadline = own.deadline
        started = [own] if own else []
        for fallback in fallbacks:
            if validator.open.any() and time.monotonic() < deadline.end:
                problem.timer.end = deadline.end
                started.append(_Rounds(fallback(problem), validator, deadline, most_rounds))
                started[-1].run(deadline.end, advance)
                deadline = started[-1].deadline
        if own:
            own.deadline = deadline
            own.run(deadline.end, advance)
            deadline = own.deadline
    was_hurried = time.monotonic() >= deadline.end or any(rounds.was_hurried for rounds in started)
    is_all_decided = validator.safe.any() and not validator.open.any()
    verdicts = Verdicts(
        misclassified=validator.misclassified,
        attacked=validator.attacked,
        safe=validator.safe | validator.stays_right,
        methods=tuple(rounds.search.method for rounds in started if not rounds.has_failed),
        obstacle=validator.obstacle or (None if is_all_decided else getattr(search, "obstacle", None)),
        out_of_time=was_hurried and bool(validator.open.any()),
        search=None if validator.obstacle else search,
        is_compared=validator.is_compared,
        seconds_compiling=compiling + sum(rounds.seconds_compiling for rounds in started),
    )
    return verdicts, validator.examples


def _own_search(problem: Problem) -> Search:
    for search_for in KINDS:
        if (search := search_for(problem)) is not None:
            return search
    raise Unsupported(f"there is no method of proof for a {type(problem.estimator).__name__}")


class _Validator:
    """Keeps the verdict on each row. A row is attacked or safe only after the model has been asked."""

    def __init__(
        self, problem: Problem, obstacle: str | None, own_search: Callable[[Problem], Search]
    ) -> None:
        self.problem, self.obstacle, self._own_search = problem, obstacle, own_search
        # No search starts after the deadline, so a row that was not asked about stays undecided.
        predictions = problem.predict(problem.rows)
        is_asked = predictions != NOT_ASKED
        self.misclassified: Mask = (predictions != problem.labels) & is_asked
        self.attacked: Mask = problem.goal.succeeds(problem.labels, predictions) & is_asked
        self.stays_right: Mask = ~problem.goal.attacks(problem.labels) & is_asked & ~self.attacked
        """The rows that may not move and are classified correctly. They need no proof."""
        self.wanted: Mask = ~self.stays_right
        self.takes_proofs, self.is_compared = True, False
        self.safe: Mask = np.zeros_like(self.attacked)
        self.examples = problem.rows.copy()
        self._check: CrossCheck | None = None
        self._candidates: list[tuple[Indices, Floats]] = []
        self._proved: list[tuple[Indices, Floats]] = []
        self._failed: list[tuple[Indices, Floats]] = []
        """Examples that did not fool the model, though a search thought that they might."""

    @property
    def open(self) -> Mask:
        return self.wanted & ~(self.attacked | self.safe)

    def start_own_search(self) -> Search | None:
        if self.obstacle is not None or time.monotonic() >= self.problem.deadline:
            return None
        try:
            search = self._own_search(self.problem.as_read())
        except Unsupported as error:
            self.withdraw(str(error))
            return None
        except OutOfTime:
            return None
        self._check = CrossCheck(self.problem, search) if self.takes_proofs else None
        self._time_a_batch()
        return search

    def _time_a_batch(self) -> None:
        """On a few rows, the fixed cost of a call makes a model seem so slow that validation would be left
        much of the time. Time it on more, if that takes little."""
        problem = self.problem
        little = _TIMING_SHARE * (problem.deadline - time.monotonic())
        is_affordable = _FIRST_BATCH * problem.timer.seconds_a_row < little
        if len(problem.rows) < _FIRST_BATCH and is_affordable and self.seconds_to_validate(1) > little / 2:
            with suppress(OutOfTime):
                problem.predict(problem.rows[np.arange(_FIRST_BATCH) % len(problem.rows)])

    def withdraw(self, reason: str) -> None:
        """Withdraw every proof about this model, and accept no later one."""
        self.obstacle, self._check, self.safe[:] = self.obstacle or reason, None, False

    def submit(self, indices: Indices, result: SearchResult) -> None:
        """Queue a search's examples and proofs for `validate`."""
        for entries, chosen in [(self._candidates, result.found), (self._proved, result.safe)]:
            if chosen.any():
                entries.append((indices[chosen], result.examples[chosen]))

    def seconds_to_validate(self, n_more: int) -> float:
        """Estimate the time that the queued rows, and so many more, take to validate."""
        n_points = sum(len(rows) for rows, _ in self._candidates) + n_more
        if self._check is not None:
            n_points += POINTS_A_ROW * (sum(len(rows) for rows, _ in self._proved) + n_more)
            n_points += 0 if self.is_compared else 3 * COMPARED_POINTS
        return n_points * self.problem.timer.seconds_a_row

    def validate(self) -> None:
        """Validate all queued batches at once, since a call of `predict` can have a high fixed cost.

        A row that there is no time to validate stays open.
        """
        candidates, proved, self._candidates, self._proved = self._candidates, self._proved, [], []
        with suppress(OutOfTime):
            try:
                for rows, examples in _in_slices(candidates):
                    self._validate_examples(rows, examples)
                self._validate_proofs(proved)
            except Unsupported as error:
                self.withdraw(str(error))

    def _validate_examples(self, rows: Indices, examples: Floats) -> None:
        problem = self.problem
        allowed = problem.moves.allows(problem.rows[rows], examples)
        if not allowed.any():
            return
        rows, examples = rows[allowed], examples[allowed]
        fooled = problem.fools(rows, examples)
        self.examples[rows[fooled]], self.attacked[rows[fooled]] = examples[fooled], True
        if self.safe[rows[fooled]].any():
            self.withdraw(_FOOLED)
        if not fooled.all() and len(self._failed) < _FAILED_KEPT:
            self._failed.append((rows[~fooled][:COMPARED_POINTS], examples[~fooled][:COMPARED_POINTS]))

    def _validate_proofs(self, proved: list[tuple[Indices, Floats]]) -> None:
        problem, check = self.problem, self._check
        if check is None or not (proved or self.safe.any()):
            return
        if not self.is_compared:
            check.compare_near_rows()
            self.is_compared = True
        while self._failed:
            check.compare(*self._failed.pop())
        for rows, tightest in _in_slices(proved):
            owners, points = check.dangerous_points(rows, tightest)
            if (fooled := problem.fools(owners, points)).any():
                self._validate_examples(owners[fooled], points[fooled])
            if self.attacked[rows].any():
                raise Unsupported(_FOOLED)
            self.safe[rows] = True


def _in_slices(entries: list[tuple[Indices, Floats]]) -> list[tuple[Indices, Floats]]:
    if not entries:
        return []
    rows, points = map(np.concatenate, zip(*entries, strict=True))
    return [
        (rows[part], points[part]) for part in row_slices(points, max(1, _CHECKED_CELLS // points.shape[1]))
    ]


class _Rounds:
    """Runs one search over the open rows. No row gets a higher effort before all have had the lower one."""

    def __init__(self, search: Search, validator: _Validator, deadline: Deadline, most: int) -> None:
        self.search, self._validator, self.deadline, self._most = search, validator, deadline, most
        self._end, self.seconds_compiling = deadline.end, 0.0
        self.has_failed = self.was_hurried = False
        self._efforts = np.zeros(len(validator.safe), np.int64)
        # Rows are often sorted by class, and a round may be cut short.
        self._order = validator.problem.rng.permutation(len(validator.safe))
        self._largest_batch = max(1, min(_LARGEST_BATCH, _BATCH_CELLS // validator.problem.rows.shape[1]))

    def run(self, end: float, advance: Advance) -> None:
        self._end, is_spent_in_full = end, self.deadline.is_spent_in_full
        while not self.has_failed:
            waiting = self._order[self._validator.open[self._order]]
            effort = int(self._efforts[waiting].min(initial=_LAST_EFFORT))
            if effort >= (self._most if is_spent_in_full else min(self.search.rounds, self._most)):
                return
            if time.monotonic() >= self._end:
                self.was_hurried = True
                return
            self._one_round(waiting[self._efforts[waiting] == effort], effort, advance)

    def _one_round(self, due: Indices, effort: int, advance: Advance) -> None:
        """Hand out the rows that are due, in growing batches.

        A batch may have a high fixed cost, so it shrinks only to end in time. Until then its size ignores the
        clock, which would otherwise steer a random search.
        """
        validator, timer, size = self._validator, self._validator.problem.timer, _FIRST_BATCH
        n_open, validated = validator.open.sum(), time.monotonic()
        while len(due) and not self.has_failed and (began := time.monotonic()) < self._end:
            size = min(size, self._largest_batch, len(due))
            if size > (affordable := (self._end - began) / max(_QUERIES_A_ROW * timer.seconds_a_row, 1e-12)):
                size, self.was_hurried = max(1, int(affordable)), True
            indices, due = np.split(due, [size])
            timer.end = self._end - min(validator.seconds_to_validate(size), (self._end - began) / 2)
            self._attempt(indices, effort, timer.end)
            now = time.monotonic()
            is_late = now + validator.seconds_to_validate(size) >= self._end
            self.was_hurried |= now >= timer.end
            if is_late or now - validated > _SECONDS_BETWEEN_CHECKS or not len(due):
                self._validate()
                advance(max(0, n_open - validator.open.sum()) / len(validator.safe))
                n_open, validated = validator.open.sum(), time.monotonic()
            size = 4 * len(indices)
            if self.deadline.is_spent_in_full:
                size = int(min(size, len(indices) * (self._end - now) / max(2 * (now - began), 1e-6)))
            size = max(size, validator.problem.execution.n_threads)
        self._validate()

    def _attempt(self, indices: Indices, effort: int, end: float) -> None:
        """Run a batch, and put off the time limit for as long as that compiled any kernel."""
        before, seconds = getattr(self.search, "seconds_compiling", 0), [0.0]
        with timing_compiler(seconds.append):
            self._submit(indices, effort, end)
        # A search's own count also has the time to load a kernel.
        more = max(seconds[-1], getattr(self.search, "seconds_compiling", 0) - before)
        self.deadline, self._end = self.deadline.later(more), self._end + more
        self._validator.problem.timer.end += more
        self.seconds_compiling += more

    def _submit(self, indices: Indices, effort: int, end: float) -> None:
        try:
            result = self.search.attempt(indices, effort, end)
        except Unsupported as error:
            self.has_failed = True
            self._validator.withdraw(str(error))
        except OutOfTime:
            self.was_hurried = True
        else:
            self._validator.submit(indices, result)
            # If its proof is withdrawn, this search has nothing more to say about a row.
            self._efforts[indices] = np.where(result.spent | result.safe, _LAST_EFFORT, effort + 1)

    def _validate(self) -> None:
        self._validator.problem.timer.end = self.deadline.end + _GRACE * self.deadline.seconds
        self._validator.validate()
