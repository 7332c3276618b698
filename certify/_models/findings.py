"""Sharing a call's time among the searches, and joining what they and the hints find."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._threat import Goal, Moves

from .certificates.attacks import ChangedCells
from .driver import Verdicts, decide
from .encoding import EncodedTable
from .hints import HintAttack
from .narrowing import counts_if_locked, undo_needless_changes, with_fewest_columns
from .predictor import NOT_ASKED, like_source
from .problem import Problem
from .timing import Deadline

_TIME_FOR_FEWER_CHANGES, _TIME_FOR_LOCKS = 0.05, 0.3


@dataclass(frozen=True, eq=False)
class Findings:
    verdicts: Verdicts
    examples: Any
    """In the form of X."""
    uses: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    """For each column, the number of examples in which the attacker changes it."""
    if_locked: dict[int, tuple[int, int]] = field(default_factory=dict)
    has_free_categories: bool = False
    cells: ChangedCells | None = None
    """The attacks, for a certificate."""


def searched(
    problem: Problem,
    encoded: EncodedTable,
    moves: Moves,
    hinted: HintAttack | None,
    deadline: Deadline,
    obstacle: str | None,
    is_short: bool,
    if_locked: bool,
) -> Findings:
    """Decide the rows. If `is_short`, the examples then get as few changes as can be had cheaply.

    `moves` are the problem's, on the values of the table.
    """
    kept = _TIME_FOR_FEWER_CHANGES * is_short + _TIME_FOR_LOCKS * if_locked
    verdicts, values = decide(problem, deadline.first(1 - kept), obstacle)
    deadline = deadline.later(verdicts.seconds_compiling)
    shortening = deadline.first(1 / 3) if if_locked else deadline
    if is_short:
        with_fewest_columns(problem, verdicts, values, shortening.share(1 / 2))
    rows, values = encoded.decoded(problem.rows), encoded.decoded(values)
    has_free_categories = bool((moves.free & ~moves.has_choices & (problem.moves.n_categories > 0)).any())
    if hinted is not None:
        if (is_new := ~verdicts.attacked[hinted.rows]).any():
            values[hinted.rows[is_new]] = hinted.values()[is_new]
        verdicts = _with_hints(verdicts, hinted, problem.goal.attacks(problem.labels), has_free_categories)

    def fools(indices: Indices, points: Floats) -> Mask:
        return problem.goal.succeeds(problem.labels[indices], encoded.predict_values(points))

    if is_short:
        with problem.timer.until(shortening.end):
            undo_needless_changes(moves, rows, values, fools)
    changed, table = moves.changed(rows, values), encoded.table
    return Findings(
        verdicts,
        like_source(table.original(values=values), table),
        changed.sum(axis=0),
        counts_if_locked(problem, verdicts, changed, deadline) if if_locked else {},
        has_free_categories,
        ChangedCells.of(table, rows, values),
    )


def hinted_only(hinted: HintAttack, predictions: Codes, expected: Codes, goal: Goal) -> Findings:
    """Return the findings under the cosine distance, for which there is no search."""
    is_asked, attacks = predictions != NOT_ASKED, goal.attacks(expected)
    verdicts = Verdicts(
        misclassified=(predictions != expected) & is_asked,
        attacked=goal.succeeds(expected, predictions) & is_asked,
        safe=~attacks & (predictions == expected),
        methods=(),
        obstacle="there is no search under the cosine distance",
        out_of_time=not is_asked.all(),
    )
    return Findings(_with_hints(verdicts, hinted, attacks, False), hinted.examples())


def _with_hints(verdicts: Verdicts, hinted: HintAttack, attacks: Mask, has_free_categories: bool) -> Verdicts:
    attacked, obstacle, search = verdicts.attacked.copy(), verdicts.obstacle, verdicts.search
    attacked[hinted.rows] = True
    safe = verdicts.safe & ~attacked
    # A training row may have a free category that the proofs, as they say, do not cover.
    if verdicts.safe[hinted.rows].any() and not has_free_categories:
        safe[attacks], search = False, None
        obstacle = "a training row within the threat fools the model on a row that seemed safe"
    return replace(
        verdicts,
        attacked=attacked,
        safe=safe,
        methods=(hinted.method, *verdicts.methods),
        obstacle=obstacle,
        search=search,
        out_of_time=(verdicts.out_of_time or hinted.out_of_time) and not (attacked | safe).all(),
    )
