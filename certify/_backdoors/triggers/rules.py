"""Proposes patterns of exact values or words: one condition, a few together, or any of several rare words."""

from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from certify._core.arrays import Indices, Mask, Reals

from .candidates import LARGEST_SHARE, Candidate, can_be_poison, excess, largest
from .content import Content, dense, summing
from .decision import LEVEL, PURE
from .representation import FEWEST_ROWS, LONGEST_RULE, SHARED, Condition, Conditions, Representation

_MOST_SINGLES, _MOST_STARTS, _MOST_TESTED, _MOST_DECIDING, _N_AVERAGED = 1500, 20, 12, 60, 200
_MOST_PAIRED, _MOST_PRODUCTS, _LEAST_LIFT = 600, 10**7, 1.5
_COMPANION = 0.2
"""The share of their rows that two words must have in common to be taken for parts of one trigger."""
_ATYPICAL = 0.3
"""The share of each label's rows that count as atypical, and from which longer rules are grown."""


class _Rule(NamedTuple):
    target: int | None
    places: tuple[int, ...]
    """Its conditions."""
    carriers: Indices
    n_tried: float

    def suspects(self, codes: Indices) -> Indices:
        return self.carriers if self.target is None else self.carriers[codes[self.carriers] == self.target]


def by_rules(data: Representation, content: Content, longest: int = LONGEST_RULE) -> Iterator[Candidate]:
    def strength(own: list[Condition], join: Any, cells: NDArray[Any]) -> Reals:
        return np.asarray(join([one.is_met_by(cells, data.table.columns) for one in own], axis=0), float)

    conditions, codes = data.conditions, content.codes
    singles = _singles(conditions, codes)
    longer = _longer(conditions, codes, content.typicality < _ATYPICAL, longest) if longest > 1 else []
    rules = [*singles, *{(rule.target, frozenset(rule.places)): rule for rule in longer}.values()]
    n_deciding = _deciding_values(singles, conditions, codes)
    for rule in *_promising(rules, data, content), *_for_all_labels(conditions, content.typicality):
        own = [conditions.entries[place] for place in rule.places]
        shared = np.setdiff1d(conditions.shared_by(rule.suspects(codes)), rule.places)
        # Most words that fix a label are its topic, which the content explains.
        most = _MOST_DECIDING / 5 if isinstance(own[0].value, str) else _MOST_DECIDING
        n_tried = rule.n_tried * np.exp(min(max(n_deciding[column] for column, _ in own), most))
        whole = (*own, *(conditions.entries[place] for place in shared))
        yield Candidate(rule.target, rule.carriers, n_tried, partial(strength, own, np.all), whole)
        if len(own) > 1 or not own[0].is_word:
            continue
        places = _companions(rule, conditions, codes)
        carriers = np.unique(np.concatenate([rule.carriers, *map(conditions.covered, places)]))
        if len(rule.carriers) < SHARED * len(carriers):
            words = [conditions.entries[place] for place in np.union1d(places, rule.places)]
            has_any = partial(strength, words, np.any)
            yield Candidate(rule.target, carriers, n_tried, has_any, tuple(words), needs_all=False)


def _pairs(conditions: Conditions, codes: Indices) -> tuple[Indices, Indices, Reals, Reals]:
    """List each label and condition that enough rows have, how many do, and how many meet it otherwise."""
    pairs = (summing(codes) @ conditions.matrix).tocoo()
    targets, places, counts = (part[pairs.data >= FEWEST_ROWS] for part in (pairs.row, pairs.col, pairs.data))
    return targets, places, counts, conditions.counts[places] - counts


def _singles(conditions: Conditions, codes: Indices) -> list[_Rule]:
    """Rank the conditions by how surely they go with a label, and give the k-th a share 1 / k of the level.

    That order does not depend on the rows' content, so the shares may follow it. Conditions with the same
    rows, as the words of a sentence are, make one rule that gets all of their shares.
    """
    targets, places, inside, outside = _pairs(conditions, codes)
    purity = excess(inside, outside, np.bincount(codes)[targets] / len(codes))
    best = largest(purity * can_be_poison(inside, inside + outside, len(codes)), _MOST_SINGLES)
    weights, found = 1 / np.arange(1, len(best) + 1), dict[Any, _Rule]()
    for at, share in zip(best, weights / weights.sum(), strict=True):
        carriers = conditions.covered(places[at])
        key = targets[at], carriers.tobytes()
        rule = found.get(key, _Rule(int(targets[at]), (places[at],), carriers, np.inf))
        found[key] = rule._replace(n_tried=1 / (1 / rule.n_tried + share))
    return list(found.values())


def _deciding_values(singles: list[_Rule], conditions: Conditions, codes: Indices) -> Counter[int]:
    """Count each column's values or words beyond the first that fix a label, as product codes do.

    One more such value is no surprise, so each of them divides the column's share of the level by e.
    """
    shares, columns = np.bincount(codes) / len(codes), []
    for rule in singles:
        column, value = conditions.entries[rule.places[0]]
        # Among thousands of words, many are pure by chance.
        level = LEVEL / len(conditions.entries) if isinstance(value, str) else LEVEL
        if shares[rule.target] ** len(rule.carriers) < level and np.all(codes[rule.carriers] == rule.target):
            columns.append(column)
    return Counter(columns) - Counter(set(columns))


def _longer(conditions: Conditions, codes: Indices, is_atypical: Mask, longest: int) -> Iterator[_Rule]:
    """Start from conditions that a label's atypical rows often meet, and add others while each gains much."""

    def joined(target: int, places: tuple[int, ...]) -> _Rule:
        first, *others = sorted(map(conditions.covered, places), key=len)
        carriers = reduce(lambda rows, more: rows[np.isin(rows, more, kind="table")], others, first)
        return _Rule(target, places, carriers, special.comb(len(conditions.entries), len(places)))

    def is_dependent(rule: _Rule) -> bool:
        """Planted values meet more often than by chance, or would never meet. Honest ones need neither."""
        rests = {place: joined(0, tuple(set(rule.places) - {place})).carriers for place in rule.places}
        expected = max(len(rows) * conditions.counts[place] / len(codes) for place, rows in rests.items())
        return not SHARED < len(rule.carriers) / expected < _LEAST_LIFT

    def grown(rule: _Rule, share: float) -> Iterator[_Rule]:
        while len(rule.places) < longest:
            has_target = codes[rule.carriers] == rule.target
            sides = rule.carriers[has_target & is_atypical[rule.carriers]], rule.carriers[~has_target]
            inside, outside = map(conditions.counts_among, sides)
            inside[list(rule.places)] = 0
            options = np.flatnonzero(inside >= FEWEST_ROWS / 2)
            so_far = excess(len(sides[0]), len(sides[1]), share)
            gains = excess(inside[options], outside[options], share) - so_far
            if 2 * gains.max(initial=0) <= np.log(len(conditions.entries)):
                # Two values can single the rows out, and leave a third that they all share as well.
                met = conditions.counts_among(rule.carriers[has_target])[options]
                is_shared = (met > PURE * has_target.sum()) & (len(rule.places) > 1)
                gains = is_shared * (SHARED * len(codes) - conditions.counts[options])
                if gains.max(initial=0) <= 0:
                    return
            yield (rule := joined(int(rule.target or 0), (*rule.places, options[gains.argmax()])))

    targets, places, inside, outside = _pairs(conditions, codes)
    of_atypical = summing(codes, is_atypical) @ conditions.matrix
    of_atypical.sum_duplicates()  # Sorts each line. Otherwise every look-up would walk through it.
    atypical = of_atypical[targets, places] if len(targets) else inside
    shares = np.bincount(codes) / len(codes)
    odds = _ATYPICAL * shares / (_ATYPICAL * shares + 1 - shares)
    beside_others, beside_own = (
        excess(atypical, outside, odds[targets]),
        excess(atypical, inside - atypical, _ATYPICAL),
    )
    is_pure = 2 * inside >= (1 + shares[targets]) * (inside + outside)
    priorities = beside_others * ~is_pure, beside_others * is_pure, np.minimum(beside_others, beside_own)
    chosen = np.unique(
        np.concatenate([largest(each * (outside > 0), _MOST_STARTS // 2) for each in priorities])
    )
    starts = [(int(targets[at]), (places[at],)) for at in chosen] + _interactions(
        conditions, codes, is_atypical, odds
    )
    # A rule with a condition that is pure by itself only picks among that condition's rows.
    alone = set(places[outside == 0].tolist())
    for start in starmap(joined, starts):
        for rule in start, *grown(start, float(odds[start.target])):
            is_new = len(rule.places) > 1 and alone.isdisjoint(rule.places)
            if (
                is_new
                and can_be_poison(len(rule.suspects(codes)), len(rule.carriers), len(codes))
                and is_dependent(rule)
            ):
                yield rule


def _interactions(conditions: Conditions, codes: Indices, is_atypical: Mask, odds: Reals) -> list[Any]:
    """Find pairs of conditions that mark a label's atypical rows far better than either does alone."""
    order = np.argsort(conditions.counts, kind="stable")
    places = order[np.cumsum(conditions.counts[order]) <= np.sqrt(_MOST_PRODUCTS * len(codes))][
        -_MOST_PAIRED:
    ]
    matrix, found = conditions.matrix[:, places], []
    together = dense(matrix.T @ matrix)
    for target in largest(odds, _MOST_STARTS).tolist():
        atypical, typical = (matrix[(codes == target) & (is_atypical == side)] for side in (True, False))
        inside = dense(atypical.T @ atypical)
        outside = together - inside - dense(typical.T @ typical)
        alone, (first, second) = (
            excess(inside.diagonal(), outside.diagonal(), odds[target]),
            np.nonzero(np.triu(inside, 1) >= FEWEST_ROWS),
        )
        gains = (
            excess(inside[first, second], outside[first, second], odds[target]) - alone[first] - alone[second]
        )
        found += [
            (gains[at], target, (places[first[at]], places[second[at]]))
            for at in largest(gains, _MOST_STARTS)
        ]
    return [(target, pair) for _, target, pair in sorted(found, reverse=True)[: 2 * _MOST_STARTS]]


def _promising(rules: list[_Rule], data: Representation, content: Content) -> list[_Rule]:
    """Keep the rules whose rows lie furthest towards the other labels, and those most like their own label.

    This compares means only, for all rules at once. Features that a rule's rows share are left out.
    """
    if not rules:
        return []
    codes, targets = content.codes, np.array([rule.target for rule in rules])
    members = [rule.suspects(codes) for rule in rules]
    sizes, n_carriers = np.array([list(map(len, members)), [len(rule.carriers) for rule in rules]])
    some = [rows[:: 1 + len(rows) // _N_AVERAGED] for rows in members]
    counts = np.array(list(map(len, some)))
    entries = np.repeat(1 / counts, counts), np.concatenate(some), np.append(0, np.cumsum(counts))
    averaging = sparse.csr_array(entries, (len(rules), len(codes)), np.float32)
    shares, n_honest = content.sizes[targets] / len(codes), np.maximum(content.sizes[targets] - sizes, 1)
    # From the mean of the label's honest rows: to the rule's mean, and to that of the other labels.
    beyond = dense(averaging @ content.features) - content.means[targets]
    apart = beyond * (1 + sizes / n_honest).astype(np.float32)[:, None]
    others = (content.sums.sum(axis=0) - content.sums) / (len(codes) - content.sizes[:, None])
    axis = (others - content.means).astype(np.float32)[targets] + apart - beyond
    if content.is_sparse:
        totals = np.bincount(content.features.indices, minlength=apart.shape[1])
        least = _COMPANION * np.maximum(totals / sizes[:, None], 1) if content.are_words else 1
        rule_of, shared = np.nonzero(dense(averaging @ content.features.sign()) >= np.minimum(least, SHARED))
        is_left = np.ones(apart.shape, bool)
        is_left[rule_of, data.origins[shared]] = False
        apart, axis = apart * is_left[:, data.origins], axis * is_left[:, data.origins]
    # The noise of the honest mean is in each product.
    spread = content.squares.sum(axis=1)[targets] / content.sizes[targets]
    towards, distance = np.vecdot(apart, axis) - spread / n_honest, np.vecdot(apart, apart)
    # Poison has gone all the way to the other labels or, if it is drawn from all rows, 1 - `shares` of it.
    gone = towards / np.maximum(np.vecdot(axis, axis) - spread / n_honest, 1e-9)
    purity, noise = excess(sizes, n_carriers - sizes, shares), 1.5 * spread * (1 / counts + 1 / n_honest)
    fit = (np.minimum(gone, 2 - gone) - (1 - shares) / 2) * np.sqrt(purity)
    is_ordinary, is_honest = (distance - gone * towards < noise) & (gone > 0.5), distance < noise
    priorities = fit, fit * is_ordinary, purity * is_honest * (sizes > SHARED * n_carriers)
    return [rules[at] for at in np.unique(np.hstack([largest(each, _MOST_TESTED) for each in priorities]))]


def _for_all_labels(conditions: Conditions, typicality: Reals) -> Iterator[_Rule]:
    """Yield the conditions whose rows fit their labels worst, whatever those are."""
    counts = conditions.counts
    lack = ((1 - _ATYPICAL) / 2 * counts - typicality @ conditions.matrix) / np.sqrt(counts)
    for place in largest(lack * (counts <= LARGEST_SHARE * len(typicality)), _MOST_TESTED // 3):
        yield _Rule(None, (place,), conditions.covered(place), len(counts))


def _companions(rule: _Rule, conditions: Conditions, codes: Indices) -> list[int]:
    """Find the words that mostly have the rule's label, and a good share of their rows in common with it."""
    rows = rule.suspects(codes)
    often = conditions.counts_among(rows) >= (np.maximum(len(rows), conditions.counts) * _COMPANION).clip(2)
    words = [place for place in np.flatnonzero(often).tolist() if conditions.entries[place].is_word]
    return [place for place in words if np.mean(codes[conditions.covered(place)] == rule.target) > 2 / 3]
