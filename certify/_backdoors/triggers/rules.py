"""Proposes patterns of exact values or words: one condition, a few together, or any of several rare words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from certify._core.arrays import Indices, Mask, Reals
from certify._core.columns import Column

from .candidates import LARGEST_SHARE, Candidate, can_be_poison, excess, largest
from .content import Content, dense
from .decision import LEVEL
from .representation import FEWEST_ROWS, SHARED, Condition, Conditions, Representation

_MOST_SINGLES, _MOST_STARTS, _MOST_TESTED, _LONGEST = 1500, 20, 12, 4
_MOST_DECIDING = 40
_COMPANION = 0.2
"""The share of their rows that two words must have in common to be taken for parts of one trigger."""
_ATYPICAL = 0.3
"""The share of each label's rows that count as atypical, and from which longer rules are grown."""


@dataclass(frozen=True)
class _Rule:
    target: int | None
    places: tuple[int, ...]
    """Its conditions."""
    carriers: Indices
    n_tried: float


def by_rules(data: Representation, content: Content, longest: int = _LONGEST) -> Iterator[Candidate]:
    conditions, codes = data.conditions, content.codes
    if not conditions.entries:
        return
    rules = _rules_for_one_label(conditions, codes, content.typicality < _ATYPICAL, longest)
    n_deciding = _deciding_values(rules, conditions, codes)
    for rule in *_promising(rules, data, content), *_rules_for_all_labels(conditions, content.typicality):
        rows = rule.carriers if rule.target is None else rule.carriers[codes[rule.carriers] == rule.target]
        own = [conditions.entries[place] for place in rule.places]
        shared = [
            conditions.entries[place] for place in np.setdiff1d(conditions.shared_by(rows), rule.places)
        ]
        n_tried = rule.n_tried * np.exp(min(max(n_deciding[column] for column, _ in own), _MOST_DECIDING))
        meets = partial(_share_met, own, data.columns, np.all)
        yield Candidate(rule.target, rule.carriers, n_tried, meets, (*own, *shared))
        if own[0].is_word and len(places := _companions(rule, rows, conditions, codes)) > 1:
            words = tuple(conditions.entries[place] for place in places)
            carriers = np.unique(np.concatenate([conditions.covered(place) for place in places]))
            if len(rule.carriers) < SHARED * len(carriers):
                meets = partial(_share_met, words, data.columns, np.any)
                yield Candidate(rule.target, carriers, rule.n_tried, meets, words)


def _deciding_values(rules: list[_Rule], conditions: Conditions, codes: Indices) -> Counter[int]:
    """Count each column's values or words beyond the first that fix a label, as product codes do.

    One more such value is no surprise, so each of them divides the column's share of the level by e.
    """
    shares, columns = np.bincount(codes) / len(codes), []
    for rule in rules:
        column, value = conditions.entries[rule.places[0]]
        # Among thousands of words, many are pure by chance.
        level = LEVEL / len(conditions.entries) if isinstance(value, str) else LEVEL
        if (
            len(rule.places) == 1
            and shares[rule.target] ** len(rule.carriers) < level
            and np.all(codes[rule.carriers] == rule.target)
        ):
            columns.append(column)
    return Counter(columns) - Counter(set(columns))


def _share_met(
    conditions: Sequence[Condition], columns: Sequence[Column], join: Any, cells: NDArray[Any]
) -> Reals:
    return np.asarray(join([condition.is_met_by(cells, columns) for condition in conditions], axis=0), float)


def _rules_for_one_label(
    conditions: Conditions, codes: Indices, is_atypical: Mask, longest: int
) -> list[_Rule]:
    """Try each condition alone, and grow longer rules from those that a label's atypical rows often meet."""
    n_rows, sizes, totals = len(codes), np.bincount(codes), conditions.counts
    of_label = (_by_label(codes, np.ones(n_rows, bool)) @ conditions.matrix).tocoo()
    is_common = of_label.data >= FEWEST_ROWS
    targets, places, counts = of_label.row[is_common], of_label.col[is_common], of_label.data[is_common]
    shares = sizes[targets] / n_rows
    # The order of these does not depend on the rows' content. So the k-th may take a share of the level that
    # falls as 1 / k, and a word that is rare but always has one label needs less evidence than most.
    best = largest(
        excess(counts, totals[places] - counts, shares) * can_be_poison(counts, totals[places], n_rows),
        _MOST_SINGLES,
    )
    n_tried = np.arange(1, len(best) + 1) * np.sum(1 / np.arange(1, len(best) + 1))
    found = [
        _Rule(int(targets[at]), (places[at],), conditions.covered(places[at]), tried)
        for at, tried in zip(best, n_tried, strict=True)
    ]

    n_atypical = np.bincount(codes, is_atypical)
    of_atypical = _by_label(codes, is_atypical) @ conditions.matrix
    of_atypical.sum_duplicates()  # Sorts each line. Otherwise every look-up would walk through it.
    atypical = of_atypical[targets, places] if len(targets) else counts
    share_beside_others = n_atypical / np.maximum(n_atypical + n_rows - sizes, 1)
    beside_others = excess(atypical, totals[places] - counts, share_beside_others[targets])
    beside_own = excess(atypical, counts - atypical, _ATYPICAL)
    is_pure = 2 * counts >= (1 + shares) * totals[places]
    priorities = beside_others * ~is_pure, beside_others * is_pure, np.minimum(beside_others, beside_own)
    starts = [largest(priority * (counts < totals[places]), _MOST_STARTS) for priority in priorities]
    for at in np.unique(np.concatenate(starts)):
        start = _Rule(int(targets[at]), (places[at],), conditions.covered(places[at]), 1)
        found += islice(
            _grown(start, conditions, codes, is_atypical, share_beside_others[targets[at]]), longest - 1
        )
    # The words of a sentence make one pattern, which gets all of their shares.
    distinct: dict[Any, _Rule] = {}
    for rule in found:
        if (
            first := distinct.setdefault(key := (rule.target, rule.carriers.tobytes()), rule)
        ) is not rule and len(rule.places) == 1:
            distinct[key] = replace(first, n_tried=1 / (1 / first.n_tried + 1 / rule.n_tried))
    return [
        rule
        for rule in distinct.values()
        if can_be_poison(np.sum(codes[rule.carriers] == rule.target), len(rule.carriers), n_rows)
    ]


def _grown(
    rule: _Rule, conditions: Conditions, codes: Indices, is_atypical: Mask, share: float
) -> Iterator[_Rule]:
    """Add conditions greedily, while each gains much."""
    while True:
        has_target = codes[rule.carriers] == rule.target
        sides = rule.carriers[has_target & is_atypical[rule.carriers]], rule.carriers[~has_target]
        inside, outside = (conditions.counts_among(rows) for rows in sides)
        options = np.flatnonzero(inside >= FEWEST_ROWS / 2)
        gains = excess(inside[options], outside[options], share) - excess(len(sides[0]), len(sides[1]), share)
        if 2 * gains.max(initial=0) <= np.log(len(conditions.entries)):
            return
        places = (*rule.places, options[gains.argmax()])
        carriers = rule.carriers[np.isin(rule.carriers, conditions.covered(places[-1]), kind="table")]
        rule = _Rule(rule.target, places, carriers, special.comb(len(conditions.entries), len(places)))
        yield rule


def _promising(rules: list[_Rule], data: Representation, content: Content) -> list[_Rule]:
    """Keep the rules whose rows lie furthest towards the other labels, and those most like their own label.

    This compares means only, for all rules at once. Features that a rule's rows share are left out.
    """
    if not rules:
        return []
    codes, targets = content.codes, np.array([rule.target for rule in rules])
    members = [rule.carriers[codes[rule.carriers] == rule.target] for rule in rules]
    sizes, n_carriers = np.array([list(map(len, members)), [len(rule.carriers) for rule in rules]])
    some = [rows[:: 1 + len(rows) // 200] for rows in members]
    counts = np.array(list(map(len, some)))
    entries = (
        np.repeat(1 / counts, counts).astype(np.float32),
        np.concatenate(some),
        np.append(0, np.cumsum(counts)),
    )
    averaging = sparse.csr_array(entries, (len(rules), len(codes)))
    means, sums = dense(averaging @ content.features), content.sums.astype(np.float32)
    n_honest = np.maximum(content.sizes[targets] - sizes, 1)
    honest = (sums[targets] - sizes[:, None].astype(np.float32) * means) / n_honest[:, None].astype(
        np.float32
    )
    other = (
        (sums.sum(axis=0) - sums) / np.maximum(len(codes) - content.sizes, 1)[:, None].astype(np.float32)
    )[targets]
    apart, axis = means - honest, other - honest
    if content.is_sparse:
        presence = dense(averaging @ content.features.sign())
        is_shared = presence >= SHARED
        if content.are_words:
            counts_in_all = np.bincount(content.features.indices, minlength=means.shape[1])
            is_shared |= presence >= _COMPANION * np.maximum(counts_in_all / sizes[:, None], 1)
        rule_of, shared = np.nonzero(is_shared)
        is_left = np.ones(means.shape, bool)
        is_left[rule_of, data.origins[shared]] = False
        apart, axis = apart * is_left[:, data.origins], axis * is_left[:, data.origins]
    spread = (content.squares.sum(axis=1) / np.maximum(content.sizes, 1))[targets]
    towards, contrast, distance = (
        np.einsum("ij,ij->i", *pair) for pair in ((apart, axis), (axis, axis), (apart, apart))
    )
    # The noise of the honest mean is in all three products.
    towards, contrast = towards - spread / n_honest, np.maximum(contrast - spread / n_honest, 1e-9)
    shares = content.sizes[targets] / len(codes)
    purity = excess(sizes, n_carriers - sizes, shares)
    # How far the rows have gone from their label to the others. Poison from all rows goes 1 - `shares` of it.
    gone, noise = towards / contrast, 1.5 * spread * (1 / counts + 1 / n_honest)
    fit = np.minimum(gone, 2 - gone) - (1 - shares) / 2
    chosen = (
        largest(fit * np.sqrt(purity), _MOST_TESTED),
        largest(fit * np.sqrt(purity) * (distance - gone * towards < noise) * (gone > 0.5), _MOST_TESTED),
        largest(purity * (distance < noise) * (sizes > SHARED * n_carriers), _MOST_TESTED),
    )
    return [rules[at] for at in np.unique(np.concatenate(chosen))]


def _rules_for_all_labels(conditions: Conditions, typicality: Reals) -> Iterator[_Rule]:
    """Yield the conditions whose rows fit their labels worst, whatever those are."""
    counts = conditions.counts
    lack = (0.5 - _ATYPICAL / 2) * counts - typicality @ conditions.matrix
    for place in largest(
        lack / np.sqrt(counts) * (counts <= LARGEST_SHARE * len(typicality)), _MOST_TESTED // 3
    ):
        yield _Rule(None, (place,), conditions.covered(place), len(counts))


def _companions(rule: _Rule, rows: Indices, conditions: Conditions, codes: Indices) -> list[int]:
    """Find the words that mostly have the rule's label, and a good share of their rows in common with it."""
    counts = conditions.counts_among(rows)
    return [
        place
        for place in np.flatnonzero(
            counts >= np.maximum(np.maximum(len(rows), conditions.counts) * _COMPANION, 2)
        )
        if conditions.entries[place].is_word
        and np.mean(codes[conditions.covered(place)] == rule.target) > 2 / 3
    ]


def _by_label(codes: Indices, is_counted: Mask) -> sparse.csr_array:
    return sparse.csr_array((is_counted.astype(np.float32), (codes, np.arange(len(codes)))))
