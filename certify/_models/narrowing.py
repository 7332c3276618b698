"""Searching the attacked rows again under narrower moves: for fewer changes, and with a column locked."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._threat import Moves

from .driver import Verdicts, decide_again
from .problem import Problem
from .timing import Deadline, OutOfTime


def with_fewest_columns(problem: Problem, verdicts: Verdicts, examples: Floats, end: float) -> None:
    """Replace examples, in place, by any with fewer changes that the first round of the own search finds."""
    for most in range(1, getattr(verdicts.search, "few_changes", 0) + 1):
        among = problem.moves.changed(problem.rows, examples).sum(axis=1) > most
        if among.any() and (now := time.monotonic()) < end:
            fewer = replace(problem, moves=replace(problem.moves, max_changes=most))
            found, shorter = decide_again(fewer, Deadline(end - now, end, False), verdicts, among, quick=True)
            examples[among & found.attacked] = shorter[among & found.attacked]


def undo_needless_changes(
    moves: Moves, rows: Floats, examples: Floats, fools: Callable[[Indices, Floats], Mask]
) -> None:
    """Put changed cells back, in place, until each that is left is needed or `fools` runs out of time.

    Each example tries its changed columns in a circle, and all examples go to the model together.
    """
    with suppress(OutOfTime):
        for part in row_slices(rows):
            changed, places = moves.changed(rows[part], examples[part]), np.arange(len(rows))[part]
            untried, last = changed.sum(axis=1), np.full(len(places), -1)
            # With no change left an example is its row, which does not fool the model.
            while len(at := np.flatnonzero((untried > 0) & (changed.sum(axis=1) > 1))):
                later = changed[at] & (np.arange(rows.shape[1]) > last[at, None])
                last[at] = np.where(later.any(axis=1), later.argmax(axis=1), changed[at].argmax(axis=1))
                own, trials = rows[places[at]], examples[places[at]]
                trials[np.arange(len(at)), last[at]] = own[np.arange(len(at)), last[at]]
                trials = moves.recomputed(own, trials)
                works = moves.allows(own, trials) if moves.derived else np.ones(len(at), bool)
                works[works] = fools(places[at[works]], trials[works])
                examples[places[at[works]]], changed[at[works], last[at[works]]] = trials[works], False
                untried[at] = np.where(works, changed[at].sum(axis=1), untried[at] - 1)


def counts_if_locked(
    problem: Problem, verdicts: Verdicts, changed: Mask, deadline: Deadline
) -> dict[int, tuple[int, int]]:
    """Bound, for each column that can move, how many source rows still evade if it alone is locked.

    A safe row stays safe, and an example that leaves the column alone still works. `changed` marks the cells
    that the examples change. The columns that most of them change are searched first.
    """
    attacks, counts = problem.goal.attacks(problem.labels), {}
    columns = np.flatnonzero(problem.moves.movable)
    columns = columns[np.argsort(-changed[:, columns].sum(axis=0), kind="stable")]
    n_left = int(changed[:, columns].any(axis=0).sum())
    for column in columns.tolist():
        among = changed[:, column]
        attacked, safe = verdicts.attacked & ~among, verdicts.safe
        if among.any() and time.monotonic() < deadline.end:
            locked = replace(problem, moves=problem.moves.locked(column))
            own = replace(deadline.first(2 / (n_left + 1)), is_spent_in_full=False)
            found, n_left = decide_again(locked, own, verdicts, among)[0], n_left - 1
            attacked, safe = attacked | (found.attacked & among), safe | (found.safe & among)
        counts[column] = int(np.sum(attacked & attacks)), int(np.sum(~safe & attacks))
    return counts
