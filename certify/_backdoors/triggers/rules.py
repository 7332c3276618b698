"""Rules: one mark, or a few together, whose rows nearly all have one label."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse, special

from .marks import Marks
from .shapes import FEWEST_ROWS, LARGEST_SHARE, Floats, Indices, Mask

_MOST_SINGLES, _MOST_STARTS, _LONGEST = 2000, 40, 4
_FEWEST_TURNS = 4


@dataclass(frozen=True)
class Rule:
    target: int
    marks: tuple[int, ...]
    bearers: Indices
    """The rows that have all of its marks."""
    rows: Indices
    """Those of them that have the target label."""


def rules(marks: Marks, codes: Indices, is_doubtful: Mask) -> list[Rule]:
    """Every single mark is tried. Longer rules grow from those that a label's doubtful rows often have."""
    n_rows, sizes = len(codes), np.bincount(codes)
    totals = marks.counts
    of_label = (_by_label(codes, np.ones(n_rows, bool)) @ marks.matrix).tocoo()
    targets, places, counts = of_label.row, of_label.col, of_label.data.astype(np.float64)
    shares = sizes[targets] / n_rows

    def rule(target: int, chosen: tuple[int, ...], bearers: Indices) -> Rule:
        return Rule(int(target), chosen, bearers, bearers[codes[bearers] == target])

    is_single = _is_pure(counts, totals[places], shares, n_rows)
    best = _largest(_excess(counts, totals[places] - counts, shares) * is_single, _MOST_SINGLES)
    found = [rule(targets[at], (places[at],), marks.bearers(places[at])) for at in best]

    n_doubtful = np.bincount(codes, is_doubtful)
    of_doubtful = _by_label(codes, is_doubtful) @ marks.matrix
    of_doubtful.sum_duplicates()  # Sorts each line. Otherwise every look-up would walk through it.
    doubtful = of_doubtful[targets, places] if len(targets) else counts
    share_beside_others = n_doubtful / np.maximum(n_doubtful + n_rows - sizes, 1)
    beside_others = _excess(doubtful, totals[places] - counts, share_beside_others[targets])
    beside_own = _excess(doubtful, counts - doubtful, (n_doubtful / np.maximum(sizes, 1))[targets])
    can_grow = (doubtful >= FEWEST_ROWS / 2) & (counts < 0.9 * totals[places])
    promises = beside_others * ~is_single, beside_others * is_single, np.minimum(beside_others, beside_own)
    for at in np.unique(np.concatenate([_largest(promise * can_grow, _MOST_STARTS) for promise in promises])):
        start = rule(targets[at], (places[at],), marks.bearers(places[at]))
        for longer in _grown(start, marks, codes, is_doubtful, share_beside_others[start.target]):
            if _is_pure(len(longer.rows), len(longer.bearers), shares[at], n_rows):
                found.append(longer)
    return list({(rule.target, rule.rows.tobytes()): rule for rule in found}.values())


def deciding_columns(found: list[Rule], marks: Marks) -> set[int]:
    """Those whose values each fix a label, back and forth along the column, as product codes do."""
    deciding = sorted(
        (mark.column, mark.value, rule.target)
        for rule in found
        if len(rule.marks) == 1 and len(rule.rows) >= 0.75 * len(rule.bearers)
        for mark in [marks.marks[rule.marks[0]]]
        if not isinstance(mark.value, str | None) and mark.value == mark.value
    )
    n_turns = Counter(a[0] for a, b in pairwise(deciding) if a[0] == b[0] and a[2] != b[2])
    return {column for column, count in n_turns.items() if count >= _FEWEST_TURNS}


def _grown(rule: Rule, marks: Marks, codes: Indices, is_doubtful: Mask, share: float) -> Iterator[Rule]:
    while len(rule.marks) < _LONGEST:
        sides = rule.rows[is_doubtful[rule.rows]], rule.bearers[codes[rule.bearers] != rule.target]
        if not len(sides[1]):
            return
        inside, outside = (marks.counts_among(rows) for rows in sides)
        options = np.flatnonzero(inside >= FEWEST_ROWS / 2)
        so_far = _excess(len(sides[0]), len(sides[1]), share)
        gains = _excess(inside[options], outside[options], share) - so_far
        if gains.max(initial=0) < np.log(len(marks.marks)):
            return
        place = options[gains.argmax()]
        bearers = rule.bearers[np.isin(rule.bearers, marks.bearers(place), kind="table")]
        rule = Rule(rule.target, (*rule.marks, place), bearers, bearers[codes[bearers] == rule.target])
        yield rule


def _by_label(codes: Indices, is_counted: Mask) -> sparse.csr_array:
    return sparse.csr_array((is_counted.astype(np.float32), (codes, np.arange(len(codes)))))


def _is_pure(n_target: Floats | int, n_all: Indices | int, share: Floats, n_rows: int) -> Mask:
    """At least half of the way from the label's share of all rows to certainty."""
    return (
        (n_target >= FEWEST_ROWS)
        & (n_target <= LARGEST_SHARE * n_rows)
        & (2 * n_target >= (1 + share) * n_all)
    )


def _excess(inside: Floats | Indices | int, outside: Floats | Indices | int, share: Floats | float) -> Floats:
    """The log likelihood ratio for `inside` being more than this share of both."""
    both, share = inside + outside, np.clip(share, 1e-9, 1 - 1e-9)
    ratio = special.rel_entr(inside, both * share) + special.rel_entr(outside, both * (1 - share))
    return np.where(inside > both * share, ratio, 0)


def _largest(values: Floats, count: int) -> Indices:
    order = np.argsort(-values, kind="stable")[:count]
    return order[values[order] > 0]
