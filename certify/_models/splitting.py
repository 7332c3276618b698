"""Branch and bound over parts of the rows' allowed sets, for rules that a search can only relax.

A search that takes a derived column for a free one within its enclosure proves more than it must, and finds
points that break the formula. Smaller parts have tighter enclosures, and with its parents pinned a formula
has one value, so that what is found there is an attack.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Parts
from certify_kernels.trees import Outcome

ENCLOSED = (
    "the search can only enclose a derived column's formula, over small boxes of the columns that it reads"
)
"""An `obstacle`."""

_CELLS_AT_ONCE = 2**18


class Answers(NamedTuple):
    """How the search of each part, or of each row, ended."""

    outcomes: Indices
    points: Floats
    """Where the attacker did best."""
    found: Mask
    """The point is worth asking the model about."""


def search_in_parts(
    whole: Parts,
    columns: Indices,
    search: Callable[[Parts], Answers],
    most_parts: int,
    deadline: float,
    slopes: Floats | None = None,
) -> Answers:
    """Split each row along these columns until every part is safe, or one holds an attack.

    `search` must be exact once the columns are pinned. A row ends as out of steps after `most_parts`. The
    column to split is that which most widens the derived cells or, given `slopes`, the score.
    """
    moves, n_rows = whole.moves, len(whole)
    outcomes, found = np.full(n_rows, Outcome.SAFE, np.int64), np.zeros(n_rows, bool)
    examples, n_parts, waiting = whole.rows.copy(), np.zeros(n_rows, np.int64), [(whole, 0)]
    size = max(1, _CELLS_AT_ONCE // moves.n_columns)
    while waiting:
        parts, depth = waiting.pop()
        if time.monotonic() >= deadline:
            outcomes[parts.owners[outcomes[parts.owners] == Outcome.SAFE]] = Outcome.OUT_OF_STEPS
        parts = parts[outcomes[parts.owners] == Outcome.SAFE]
        if len(parts) > size:
            waiting.append((parts[size:], depth))
        if not len(parts := parts[:size]):
            continue
        answers = search(parts)
        if depth == 0:
            examples[parts.owners] = answers.points
        gave_up = (answers.outcomes != Outcome.SAFE) & ~answers.found
        outcomes[parts.owners[gave_up]] = answers.outcomes[gave_up]
        if not len(parts := parts[answers.found]):
            continue

        points = moves.pulled_in(parts.rows, answers.points[answers.found])
        pinned = whole[parts.owners].pinned(points, columns)
        exact = search(pinned)
        owners = pinned.owners[exact.found]
        outcomes[owners], found[owners] = exact.outcomes[exact.found], True
        examples[owners] = exact.points[exact.found]

        is_open = parts.is_open[:, columns]
        is_stuck = ~is_open.any(axis=1) & (outcomes[parts.owners] == Outcome.SAFE)
        outcomes[parts.owners[is_stuck]] = Outcome.OUT_OF_ROOM
        n_parts += np.bincount(parts.owners, minlength=n_rows)
        outcomes[(n_parts > most_parts) & (outcomes == Outcome.SAFE)] = Outcome.OUT_OF_STEPS
        if len(parts := parts[outcomes[parts.owners] == Outcome.SAFE]):
            waiting.append((parts.split(_widest(parts, columns, slopes, depth)), depth + 1))
    return Answers(outcomes, moves.pulled_in(whole.rows, examples), found)


def _widest(parts: Parts, columns: Indices, slopes: Floats | None, depth: int) -> Indices:
    """Choose an open column for each part. Where nothing speaks for any, they take turns."""
    effects = parts.effects(columns) + 1e-6 * ((np.arange(len(columns)) + depth) % len(columns)) / len(
        columns
    )
    if slopes is not None:
        with np.errstate(all="ignore"):
            ranges = np.nan_to_num((parts.upper - parts.lower)[:, columns] * slopes[columns], posinf=1e300)
            effects += np.nan_to_num(ranges / ranges.max(axis=1, keepdims=True))
    # Halving never removes a blank, or settles whether a change counts.
    is_limited = parts.moves.max_changes is not None and (parts.is_counted[:, columns] & (effects > 1e-3))
    effects += parts.may_blank[:, columns] | is_limited
    return np.asarray(columns[np.where(parts.is_open[:, columns], effects, -1).argmax(axis=1)])
