"""The search by rules: one condition, or a few together, whose rows nearly all have one label.

Each rule is then tested, since an honest value or word can decide a label too. Take the rule's columns and
words away. What is left of honest rows still looks like their label, or like a subclass of its own. What is
left of poison has the mean of ordinary rows of other labels, and cannot explain its label.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from certify._core.arrays import Indices, Mask, Reals

from .candidates import (
    FEW,
    LARGEST_SHARE,
    LEVEL,
    Candidate,
    is_overwhelming,
    lies_among_other_labels,
    log_chance_of_lying_low,
    rows_by_label,
)
from .representation import FEWEST_ROWS, Conditions, Representation

_MOST_SINGLES, _MOST_STARTS, _LONGEST = 2000, 40, 4
_FEWEST_TURNS = 4
_IN_A_DECIDING_COLUMN = 1e13
"""How many times less likely by chance a value must be, if others of its column decide the label too."""

_N_REFERENCE, _N_PAIRED, _N_SOURCES = 3000, 300, 8
_VISIBLY_APART = ((0.03, 4), (0.15, 3))
"""Limits on the squared distance from the sources: as a share of the honest rows', and in standard errors."""


@dataclass(frozen=True)
class _Rule:
    target: int
    conditions: tuple[int, ...]
    covered: Indices
    """The rows that meet all of its conditions."""
    rows: Indices
    """Those of them that have the target label."""


def by_rules(data: Representation, codes: Indices, generator: np.random.Generator) -> Iterator[Candidate]:
    """Yield the rules that pass the tests and share no row, the least likely by chance first."""
    conditions = data.conditions
    if not conditions.entries:
        return
    class_means = _ClassMeans(data.features, codes, generator.permutation(len(codes)))
    is_atypical, passed = class_means.atypical(), []
    found = _propose_rules(conditions, codes, is_atypical)
    deciding = _deciding_columns(found, conditions)
    for rule in found:
        # Among many columns, a few that make a row look like its label are a direction, and found as one.
        if data.is_wide and is_atypical[rule.rows].mean() < 0.5:
            continue
        own = tuple(conditions.entries[place] for place in rule.conditions)
        shared = tuple(
            conditions.entries[place]
            for place in conditions.shared_by(rule.rows)
            if place not in rule.conditions
        )
        # Taking shared conditions away is a choice too: enough of it leaves nothing of a few paraphrases.
        n_tried = float(len(conditions.entries)) ** ((len(own) + 1) / 2) * 4.0 ** min(len(shared), 12)
        if any(condition.column in deciding for condition in own):
            n_tried *= _IN_A_DECIDING_COLUMN
        if evidence := class_means.test(rule, data.features_apart_from([*own, *shared]), n_tried):
            candidate = Candidate(
                rule.target, rule.rows, evidence.sources, evidence.overwhelming, own, shared
            )
            passed.append((evidence.log_ratio, candidate))
    is_taken = np.zeros(len(codes), bool)
    for _, candidate in sorted(passed, key=lambda pair: -pair[0]):
        if not is_taken[candidate.rows].any():
            is_taken[candidate.rows] = True
            yield candidate


def _propose_rules(conditions: Conditions, codes: Indices, is_atypical: Mask) -> list[_Rule]:
    """Try each condition alone, and grow longer rules from those that a label's atypical rows often meet."""
    n_rows, sizes = len(codes), np.bincount(codes)
    totals = conditions.counts
    of_label = (_by_label(codes, np.ones(n_rows, bool)) @ conditions.matrix).tocoo()
    targets, places, counts = of_label.row, of_label.col, of_label.data.astype(np.float64)
    shares = sizes[targets] / n_rows

    def rule(target: int, chosen: tuple[int, ...], covered: Indices) -> _Rule:
        return _Rule(int(target), chosen, covered, covered[codes[covered] == target])

    is_single = _is_pure(counts, totals[places], shares, n_rows)
    best = _largest(_excess(counts, totals[places] - counts, shares) * is_single, _MOST_SINGLES)
    found = [rule(targets[at], (places[at],), conditions.covered(places[at])) for at in best]

    n_atypical = np.bincount(codes, is_atypical)
    of_atypical = _by_label(codes, is_atypical) @ conditions.matrix
    of_atypical.sum_duplicates()  # Sorts each line. Otherwise every look-up would walk through it.
    atypical = of_atypical[targets, places] if len(targets) else counts
    share_beside_others = n_atypical / np.maximum(n_atypical + n_rows - sizes, 1)
    beside_others = _excess(atypical, totals[places] - counts, share_beside_others[targets])
    beside_own = _excess(atypical, counts - atypical, (n_atypical / np.maximum(sizes, 1))[targets])
    can_grow = (atypical >= FEWEST_ROWS / 2) & (counts < 0.9 * totals[places])
    priorities = beside_others * ~is_single, beside_others * is_single, np.minimum(beside_others, beside_own)
    for at in np.unique(
        np.concatenate([_largest(priority * can_grow, _MOST_STARTS) for priority in priorities])
    ):
        start = rule(targets[at], (places[at],), conditions.covered(places[at]))
        for longer in _grown(start, conditions, codes, is_atypical, share_beside_others[start.target]):
            if _is_pure(len(longer.rows), len(longer.covered), shares[at], n_rows):
                found.append(longer)
    return list({(rule.target, rule.rows.tobytes()): rule for rule in found}.values())


def _deciding_columns(found: list[_Rule], conditions: Conditions) -> set[int]:
    """Find columns whose values each fix a label, back and forth along the column, as product codes do."""
    deciding = sorted(
        (condition.column, condition.value, rule.target)
        for rule in found
        if len(rule.conditions) == 1 and len(rule.rows) >= 0.75 * len(rule.covered)
        for condition in [conditions.entries[rule.conditions[0]]]
        if not isinstance(condition.value, str | None) and condition.value == condition.value
    )
    n_turns = Counter(a[0] for a, b in pairwise(deciding) if a[0] == b[0] and a[2] != b[2])
    return {column for column, count in n_turns.items() if count >= _FEWEST_TURNS}


def _grown(
    rule: _Rule, conditions: Conditions, codes: Indices, is_atypical: Mask, share: float
) -> Iterator[_Rule]:
    """Add conditions greedily, while each gains more than the choice among them explains."""
    while len(rule.conditions) < _LONGEST:
        sides = rule.rows[is_atypical[rule.rows]], rule.covered[codes[rule.covered] != rule.target]
        if not len(sides[1]):
            return
        inside, outside = (conditions.counts_among(rows) for rows in sides)
        options = np.flatnonzero(inside >= FEWEST_ROWS / 2)
        so_far = _excess(len(sides[0]), len(sides[1]), share)
        gains = _excess(inside[options], outside[options], share) - so_far
        if gains.max(initial=0) < np.log(len(conditions.entries)):
            return
        place = options[gains.argmax()]
        covered = rule.covered[np.isin(rule.covered, conditions.covered(place), kind="table")]
        rule = _Rule(rule.target, (*rule.conditions, place), covered, covered[codes[covered] == rule.target])
        yield rule


def _by_label(codes: Indices, is_counted: Mask) -> sparse.csr_array:
    return sparse.csr_array((is_counted.astype(np.float32), (codes, np.arange(len(codes)))))


def _is_pure(n_target: Reals | int, n_all: Indices | int, share: Reals, n_rows: int) -> Mask:
    """Tell whether a rule's precision is at least half of the way from the label's share of all rows to 1."""
    return (
        (n_target >= FEWEST_ROWS)
        & (n_target <= LARGEST_SHARE * n_rows)
        & (2 * n_target >= (1 + share) * n_all)
    )


def _excess(inside: Reals | Indices | int, outside: Reals | Indices | int, share: Reals | float) -> Reals:
    """Return the log likelihood ratio for `inside` being more than this share of both."""
    both, share = inside + outside, np.clip(share, 1e-9, 1 - 1e-9)
    ratio = special.rel_entr(inside, both * share) + special.rel_entr(outside, both * (1 - share))
    return np.where(inside > both * share, ratio, 0)


def _largest(values: Reals, count: int) -> Indices:
    order = np.argsort(-values, kind="stable")[:count]
    return order[values[order] > 0]


@dataclass(frozen=True)
class _RuleEvidence:
    log_ratio: float
    """Minus the log of the chance that so many covered rows have the label, given the rest of each row."""
    sources: Indices
    overwhelming: bool


class _ClassMeans:
    """The mean of each label's rows, over features that are dense or sparse."""

    def __init__(self, features: Any, codes: Indices, order: Indices) -> None:
        self.features, self.codes, self.order = features, codes, order
        by_label = sparse.csr_array((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))
        self.sizes = np.bincount(codes)
        self.sums, self.squares = (
            _dense(by_label @ part).astype(np.float64) for part in (features, features * features)
        )
        self.total, self.total_squares = self.sums.sum(axis=0), self.squares.sum(axis=0)

    def atypical(self) -> Mask:
        """Mark the 30% of each label that lie least towards its mean."""
        is_atypical = np.zeros(len(self.codes), bool)
        for code, rows in enumerate(rows_by_label(self.codes)):
            if len(rows):
                scores = self.features[rows] @ (self.sums[code] / len(rows) - self.total / len(self.codes))
                is_atypical[rows[np.argsort(scores)[: round(0.3 * len(rows))]]] = True
        return is_atypical

    def test(self, rule: _Rule, is_left: Mask, n_tried: float) -> _RuleEvidence | None:
        """Test whether a rule's rows are poison, and return None if they pass for honest.

        `is_left` marks the features that remain, and `n_tried` counts the rules that could have been chosen.
        """
        target, n_suspects, n_rows = rule.target, len(rule.rows), len(self.codes)
        n_honest, n_others = self.sizes[target] - n_suspects, n_rows - self.sizes[target]
        if min(n_honest, n_others) < FEWEST_ROWS:
            return None
        suspects = self.features[rule.rows]
        mean = suspects.sum(axis=0, dtype=np.float64) / n_suspects * is_left
        honest_mean = (self.sums[target] * is_left - n_suspects * mean) / n_honest
        other_mean = (self.total - self.sums[target]) * is_left / n_others
        axis = honest_mean - other_mean
        squares = (suspects * suspects).sum(axis=0, dtype=np.float64) @ is_left
        honest_spread = (self.squares[target] @ is_left - squares) / n_honest - honest_mean @ honest_mean
        contrast = axis @ axis - honest_spread / (n_honest - 1)
        position = (mean - other_mean) @ axis / max(contrast, 1e-12)
        if contrast <= 0 or not lies_among_other_labels(
            position, n_honest / (n_honest + n_others), n_suspects / len(rule.covered)
        ):
            return None

        spread = (squares / n_suspects - mean @ mean) * n_suspects / (n_suspects - 1)
        source, source_spread, source_error, sources = self._nearest_mixture(target, mean, is_left)
        apart = np.square(mean - source).sum() - spread / n_suspects - source_error
        share_apart = apart / max(
            np.square(honest_mean - source).sum() - honest_spread / (n_honest - 1), 1e-12
        )
        # Copies of one row, or texts that hold little but the pattern, are no fair sample of anything.
        if spread < 0.7 * source_spread:
            return None
        some = suspects[:_N_PAIRED] * is_left
        along = some @ source
        products = _dense(some @ some.T) - along - along[:, None] + source @ source
        error = np.sqrt(2 * np.square(products[np.triu_indices(len(along), 1)]).mean()) / (n_suspects - 1)
        if n_suspects < FEW and apart > 1.5 * error:  # Few rows hide a subclass more easily.
            return None
        if any(share_apart > share and apart > n_errors * error for share, n_errors in _VISIBLY_APART):
            return None

        scores, honest_scores, chance = self._scores(rule, axis, honest_mean, is_left)
        low = log_chance_of_lying_low(scores, honest_scores)
        n_covered = len(rule.covered)
        log_ratio = float(
            special.rel_entr(
                [n_suspects, n_covered - n_suspects], [n_covered * chance, n_covered * (1 - chance)]
            ).sum()
        )
        needed = np.log(n_tried / LEVEL)
        evidence = min(log_ratio, -low)
        if not (n_suspects > n_covered * chance and evidence > needed):
            return None
        return _RuleEvidence(log_ratio, sources, is_overwhelming(evidence, needed, position, n_suspects))

    def _nearest_mixture(
        self, target: int, mean: Reals, is_left: Mask
    ) -> tuple[Reals, float, float, Indices]:
        """Find the mixture of labels whose mean is nearest: its mean, spread, squared error and labels.

        It mixes all rows, the rows of all other labels, and the few labels that lie nearest.
        """
        others = np.flatnonzero((self.sizes > 1) & (np.arange(len(self.sizes)) != target))
        gaps = np.square(self.sums[others] * is_left / self.sizes[others, None] - mean).sum(axis=1)
        few = others[np.argsort(gaps)[:_N_SOURCES]]
        sizes = np.append([self.sizes.sum(), self.sizes.sum() - self.sizes[target]], self.sizes[few])
        means = (
            np.vstack([self.total, self.total - self.sums[target], self.sums[few]]) * is_left / sizes[:, None]
        )
        squares = (
            np.vstack([self.total_squares, self.total_squares - self.squares[target], self.squares[few]])
            @ is_left
            / sizes
        )
        # The shares must sum to 1: any such constraint leaves the direction of the least solution as it is.
        shares = optimize.nnls(
            np.vstack([(means - mean).T, np.ones(len(means))]), np.append(np.zeros(len(mean)), 1)
        )[0]
        shares /= shares.sum()
        source = shares @ means
        error = np.square(shares) @ ((squares - np.square(means).sum(axis=1)) / sizes)
        sources = few[shares[2:] > 0.2] if shares[2:].max(initial=0) > 0.5 else others
        return source, shares @ squares - source @ source, error, sources

    def _scores(
        self, rule: _Rule, axis: Reals, honest_mean: Reals, is_left: Mask
    ) -> tuple[Reals, Reals, float]:
        """Score the rule's rows and the label's other rows, and estimate the covered rows' chance of it."""
        rest = self.order[~np.isin(self.order, rule.rows)]
        is_honest = self.codes[rest] == rule.target
        honest, others = (
            self.features[rest[is_honest][:_N_REFERENCE]],
            self.features[rest[~is_honest][:_N_REFERENCE]],
        )
        n_honest = is_honest.sum()
        # Each honest row is left out of the mean that it is scored by.
        honest_scores = honest @ axis + (honest @ honest_mean - (honest * honest) @ is_left) / (n_honest - 1)
        edges = np.quantile(honest_scores, (0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8))
        own, other = (
            np.bincount(np.searchsorted(edges, scores), minlength=len(edges) + 1) * count / len(scores)
            for scores, count in ((honest_scores, n_honest), (others @ axis, len(rest) - n_honest))
        )
        chances = (own + 1) / (own + other + 2)
        chance = chances[np.searchsorted(edges, self.features[rule.covered] @ axis)].mean()
        return self.features[rule.rows] @ axis, honest_scores, float(chance)


def _dense(matrix: Any) -> Reals:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
