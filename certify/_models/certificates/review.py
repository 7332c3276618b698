"""Checking stored verdicts against the model: first the attacks, and then the safe rows."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._certificates import InvalidCertificate
from certify._core.arrays import Floats, Indices, Mask
from certify._core.options import option
from certify._threat import MoveListing, Moves, Unlisted, differs

from ..driver import Verdicts, decide
from ..encoding import EncodedTable
from ..findings import Findings
from ..predictor import like_source
from ..problem import Problem
from ..stored import cause_of
from ..timing import Deadline, OutOfTime
from .attacks import StoredAttacks

_NO_PROOFS = "the certificate has none that hold for the undecided rows"
_NOT_SAFE = "is marked safe, but an allowed move fools the model"
_CHANGES_TRIED = 1000


class Replay:
    """Stands in for the search. It asks the model about each row and each attack, and finds nothing itself.

    `numbers` has each row's number in the data. The safe rows are taken on trust, until `check_safe_rows`.
    """

    problem: Problem
    obstacle: str | None
    never_blank: list[int]
    """The free numbers that are not tried blank, since the table or the model takes none."""
    knows_categories: bool
    """Whether the problem has every value of a free category that the model knows. CatBoost lists none."""
    known: dict[int, list[Any]]
    """The values that the model or the threat's choices list, for the place of each free column."""

    def __init__(self, numbers: Indices, attacks: StoredAttacks, wrong: Mask, safe: Mask) -> None:
        self.numbers, self._attacks, self._wrong, self._safe = numbers, attacks, wrong, safe

    def __call__(
        self, problem: Problem, encoded: EncodedTable, moves: Moves, obstacle: str | None
    ) -> Findings:
        """`moves` are the problem's, on the values of the table."""
        self.problem, self.obstacle, table = problem, obstacle, encoded.table
        self.known = encoded.known
        free = np.flatnonzero(moves.free & ~moves.has_choices & (encoded.n_categories > 0)).tolist()
        is_number = moves.free & ~moves.follows & ~moves.has_choices & (encoded.n_categories == 0)
        self.never_blank = np.flatnonzero(is_number & ~moves.may_blank).tolist()
        self.knows_categories = all(encoded.known.get(column) and not obstacle for column in free)
        every, answers = np.arange(len(problem.rows)), encoded.predictions
        is_wrong = problem.goal.succeeds(problem.labels, answers)
        self.refuse(every[is_wrong & self._safe], "is marked safe, but the model gets it wrong as it is")
        self.refuse(
            every[is_wrong & ~self._wrong], "is not marked wrong, but the model gets it wrong as it is"
        )
        self.refuse(
            every[self._wrong & ~is_wrong], "is marked wrong as it is, but the model does not answer so"
        )
        rows, origins = np.searchsorted(self.numbers, self._attacks.rows), encoded.decoded(problem.rows)
        examples, attacked = origins.copy(), is_wrong.copy()
        if len(rows):
            examples[rows], attacked[rows] = self._attacks.examples(origins[rows], table.columns), True
            self._require_allowed(rows, origins[rows], examples[rows], encoded, moves)
            self._require_fooled(rows, examples[rows], encoded)
        verdicts = Verdicts(
            misclassified=answers != problem.labels,
            attacked=attacked,
            safe=self._safe,
            methods=(),
            obstacle=_NO_PROOFS,
            out_of_time=False,
        )
        return Findings(
            verdicts,
            like_source(table.original(values=examples), table),
            moves.changed(origins, examples).sum(axis=0),
            has_free_categories=bool(free),
        )

    def refuse(self, rows: Indices, fault: str) -> None:
        """Refuse the certificate if any row has this fault."""
        if len(rows):
            raise InvalidCertificate(f"row {self.numbers[rows.min()]} {fault}")

    def _require_allowed(
        self, rows: Indices, origins: Floats, examples: Floats, encoded: EncodedTable, moves: Moves
    ) -> None:
        may_move = self.problem.goal.attacks(self.problem.labels[rows])
        self.refuse(rows[~may_move], "has an attack, but the threat lets no row of its label move")
        # A search tries blanks only in a table that can hold them. The threat allows one in any free column.
        is_flag = (encoded.table.kinds == "boolean") & (encoded.n_categories == 2) & ~moves.has_choices
        moves = replace(moves, may_blank=moves.free, n_categories=np.where(is_flag, 2, 0))
        if not (is_allowed := moves.allows(origins, examples)).all():
            first = int(is_allowed.argmin())
            fault = _broken_rule(moves, origins[first], examples[first], encoded.name_of)
            self.refuse(rows[[first]], f"has an attack that the threat does not allow: {fault}")

    def _require_fooled(self, rows: Indices, examples: Floats, encoded: EncodedTable) -> None:
        try:
            answers = encoded.predict_values(examples)
        except MemoryError:
            raise
        except Exception as error:  # Each library refuses in its own way.
            raise InvalidCertificate(f"the model gives no answer to an attack: {cause_of(error)}") from None
        is_fooled = self.problem.goal.succeeds(self.problem.labels[rows], answers)
        self.refuse(rows[~is_fooled], "has an attack that does not fool the model")


def _broken_rule(moves: Moves, row: Floats, example: Floats, name_of: Callable[[int], str]) -> str:
    """Say what is wrong with an attack, by trying its changes one at a time."""
    for column in np.flatnonzero(moves.changed(row, example))[:_CHANGES_TRIED].tolist():
        alone = np.where(np.arange(len(row)) == column, example, row)[None]
        if not moves.allows(row[None], moves.recomputed(row[None], alone))[0]:
            return f"the {name_of(column)} may not change in that way"
    if moves.allows(row[None], recomputed := moves.recomputed(row[None], example[None]))[0]:
        return f"the {name_of(int(differs(recomputed[0], example).argmax()))} does not follow its formula"
    return "its changes together are too many or too large"


@dataclass(frozen=True, eq=False, kw_only=True)
class SafeRows:
    """What became of the rows that a certificate calls safe. Each mask has an entry for every row."""

    listed: Mask
    proved_again: Mask
    unconfirmed: Mask
    n_moves: int | None
    why_unlisted: str
    why_unconfirmed: str


def check_safe_rows(replay: Replay, safe: Mask, deadline: Deadline) -> SafeRows:
    """Ask the model about every move of each safe row where that can be done, and else prove it again.

    The listing gets half of the time, the proofs what they need of the rest, and the listing what remains.
    """
    problem, moves = replay.problem, replay.problem.moves
    due, listed = safe & problem.goal.attacks(problem.labels), np.zeros_like(safe)
    listing, why_unlisted = None, _time_ran_out("list")
    try:
        if not replay.knows_categories:
            raise Unlisted("the model does not say which values of a free category it knows")
        listing = MoveListing.of(moves, problem.rows[due])
    except Unlisted as error:
        why_unlisted = str(error)
    if listing is not None:
        listed |= _listed(replay, listing, due, deadline.share(1 / 2))
    proved, why_unconfirmed = _proved_again(replay, due & ~listed, deadline)
    if listing is not None:
        listed |= _listed(replay, listing, due & ~listed, deadline.end)
    return SafeRows(
        listed=listed,
        proved_again=proved & ~listed,
        unconfirmed=due & ~(listed | proved),
        n_moves=None if listing is None else len(listing),
        why_unlisted=why_unlisted,
        why_unconfirmed=why_unconfirmed,
    )


def _listed(replay: Replay, listing: MoveListing, due: Mask, end: float) -> Mask:
    """Ask about each move of as many of these rows as there is time for, and mark the rows that were done."""
    problem, rows, is_done = replay.problem, np.flatnonzero(due), np.zeros_like(due)
    with (
        problem.execution.progress("Listing the moves") as advance,
        problem.timer.until(end),
        suppress(OutOfTime),
    ):
        for owners, points, n_complete in listing.points(problem.rows[rows]):
            if time.monotonic() >= end:
                break
            if len(points):
                replay.refuse(rows[owners[problem.fools(rows[owners], points)]], _NOT_SAFE)
            advance((n_complete - is_done.sum()) / len(rows))
            is_done[rows[:n_complete]] = True
    return is_done


def _proved_again(replay: Replay, due: Mask, deadline: Deadline) -> tuple[Mask, str]:
    """Search these rows, and say why any stay unproved."""
    problem, is_proved, cause = replay.problem, np.zeros_like(due), ""
    # The usual efforts come first, since they end soon for a model that has no proofs.
    for is_spent_in_full in (False, True):
        if not (among := due & ~is_proved).any():
            break
        with problem.timer.until(deadline.end):  # The search leaves its own end in the timer.
            limit = replace(deadline, is_spent_in_full=is_spent_in_full)
            verdicts = decide(problem, limit, replay.obstacle, among)[0]
        replay.refuse(np.flatnonzero(among & verdicts.attacked), _NOT_SAFE)
        if verdicts.search is None and verdicts.obstacle is not None:  # That withdraws earlier proofs too.
            return np.zeros_like(due), verdicts.obstacle
        is_proved |= among & verdicts.safe
        cause = (
            _time_ran_out("confirm") if verdicts.out_of_time else verdicts.obstacle or "the search gave up"
        )
    return is_proved, cause


def _time_ran_out(verb: str) -> str:
    return f"the time ran out; {option('time_limit', 600)} may {verb} more"
