"""Whether a rule's rows are poison, or honest rows with a telling value or word.

Take the rule's marks away. What is left of honest rows still looks like their label, or like a kind of its
own. What is left of poison has the mean of ordinary rows of other labels, and cannot explain its label.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from .evidence import FEW, LEVEL, is_foreign, is_overwhelming, log_chance_of_lying_low
from .rules import Rule
from .shapes import FEWEST_ROWS, Floats, Indices, Mask, rows_by_label

_N_REFERENCE, _N_PAIRED, _N_SOURCES = 3000, 300, 8
_VISIBLY_APART = ((0.03, 4), (0.15, 3))
"""A squared distance from the sources: as a share of the honest rows' own, and in standard errors."""


@dataclass(frozen=True)
class Verdict:
    surprise: float
    """Minus the log of the chance that so many bearers have the label, given the rest of each row."""
    sources: Indices
    overwhelming: bool


class Profiles:
    """The mean of each label's rows, over features that are dense or sparse."""

    def __init__(self, content: Any, codes: Indices, order: Indices) -> None:
        self.content, self.codes, self.order = content, codes, order
        by_label = sparse.csr_array((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))
        self.sizes = np.bincount(codes)
        self.sums, self.squares = (
            _dense(by_label @ part).astype(np.float64) for part in (content, content * content)
        )
        self.total, self.total_squares = self.sums.sum(axis=0), self.squares.sum(axis=0)

    def doubtful(self) -> Mask:
        """The 30% of each label that lie least towards its mean."""
        is_doubtful = np.zeros(len(self.codes), bool)
        for code, rows in enumerate(rows_by_label(self.codes)):
            if len(rows):
                scores = self.content[rows] @ (self.sums[code] / len(rows) - self.total / len(self.codes))
                is_doubtful[rows[np.argsort(scores)[: round(0.3 * len(rows))]]] = True
        return is_doubtful

    def judged(self, rule: Rule, is_left: Mask, n_tried: float) -> Verdict | None:
        """`is_left` marks the features that remain, and `n_tried` counts the rules to choose from."""
        target, n_suspects, n_rows = rule.target, len(rule.rows), len(self.codes)
        n_honest, n_others = self.sizes[target] - n_suspects, n_rows - self.sizes[target]
        if min(n_honest, n_others) < FEWEST_ROWS:
            return None
        suspects = self.content[rule.rows]
        mean = suspects.sum(axis=0, dtype=np.float64) / n_suspects * is_left
        honest_mean = (self.sums[target] * is_left - n_suspects * mean) / n_honest
        other_mean = (self.total - self.sums[target]) * is_left / n_others
        axis = honest_mean - other_mean
        squares = (suspects * suspects).sum(axis=0, dtype=np.float64) @ is_left
        honest_spread = (self.squares[target] @ is_left - squares) / n_honest - honest_mean @ honest_mean
        contrast = axis @ axis - honest_spread / (n_honest - 1)
        position = (mean - other_mean) @ axis / max(contrast, 1e-12)
        if contrast <= 0 or not is_foreign(
            position, n_honest / (n_honest + n_others), n_suspects / len(rule.bearers)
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
        if n_suspects < FEW and apart > 1.5 * error:  # Few rows hide a kind of their own more easily.
            return None
        if any(share_apart > share and apart > n_errors * error for share, n_errors in _VISIBLY_APART):
            return None

        scores, honest_scores, chance = self._scores(rule, axis, honest_mean, is_left)
        low = log_chance_of_lying_low(scores, honest_scores)
        n_bearers = len(rule.bearers)
        surprise = float(
            special.rel_entr(
                [n_suspects, n_bearers - n_suspects], [n_bearers * chance, n_bearers * (1 - chance)]
            ).sum()
        )
        needed = np.log(n_tried / LEVEL)
        evidence = min(surprise, -low)
        if not (n_suspects > n_bearers * chance and evidence > needed):
            return None
        return Verdict(surprise, sources, is_overwhelming(evidence, needed, position, n_suspects))

    def _nearest_mixture(
        self, target: int, mean: Floats, is_left: Mask
    ) -> tuple[Floats, float, float, Indices]:
        """Of the other labels, a few of them, and all rows: its mean, spread, squared error and labels."""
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
        self, rule: Rule, axis: Floats, honest_mean: Floats, is_left: Mask
    ) -> tuple[Floats, Floats, float]:
        """Of the rule's rows and of the label's others, and the bearers' mean chance of that label."""
        rest = self.order[~np.isin(self.order, rule.rows)]
        is_honest = self.codes[rest] == rule.target
        honest, others = (
            self.content[rest[is_honest][:_N_REFERENCE]],
            self.content[rest[~is_honest][:_N_REFERENCE]],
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
        chance = chances[np.searchsorted(edges, self.content[rule.bearers] @ axis)].mean()
        return self.content[rule.rows] @ axis, honest_scores, float(chance)


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
