"""The default members: a ridge classifier on each part, of which all vote in one product."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas
from numpy.typing import NDArray
from scipy.sparse import csr_array

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._threat import Moves

from .cells import RowCells
from .votes import Votes

Key = tuple[int, str | None]
"""A column, and a word in it. None is a blank."""

_PENALTY = 0.1
"""It is a share of a row's mean squared length."""
_MOST_WORDS = 2000
_FEWEST_ALIKE, _MOST_UNLIKE = 32, 8
_LEAST_SPREAD = 1e-100
_SCORES_AT_ONCE, _FEWEST_ROWS_AT_ONCE = 2**21, 128


@dataclass(frozen=True, eq=False)
class RidgeMember:
    """It has a line of weights for each class of its part. A cell that is no number counts as the mean."""

    labels: Codes
    weights: Floats
    intercepts: Floats
    means: Floats
    keys: list[Key]
    key_weights: Floats

    @classmethod
    def fitted(cls, cells: RowCells, labels: Codes) -> Self:
        """Fit one part. Its scale and its words come from its own rows."""
        values, (classes, codes) = cells.floats(), np.unique(labels, return_inverse=True)
        is_absent = np.isnan(values)
        counts = np.maximum(len(values) - is_absent.sum(axis=0), 1)
        means = np.where(is_absent, 0, values).sum(axis=0) / counts
        centred = np.where(is_absent, 0, values - means)
        scales = _scales(np.fmax.reduce(values) - np.fmin.reduce(values), centred, counts)
        keys, marks = _indicators(cells, np.flatnonzero(is_absent.any(axis=0)).tolist())
        inputs, targets = (
            np.hstack([centred / scales, marks - marks.mean(axis=0)]),
            np.eye(len(classes))[codes],
        )
        slopes, key_weights = np.hsplit(_ridge(inputs, targets - targets.mean(axis=0)).T, [len(means)])
        weights = slopes / scales
        intercepts = (
            targets.mean(axis=0)
            - (weights * means).sum(axis=1)
            - (key_weights * marks.mean(axis=0)).sum(axis=1)
        )
        return cls(classes, weights, intercepts, means, keys, key_weights)


def _scales(ranges: Floats, centred: Floats, counts: Indices) -> Floats:
    """Give each column its own unit. Many of a like range, as pixels or an encoder's features, share one."""
    varies = ranges > _LEAST_SPREAD
    scales = 2 * np.sqrt((centred**2).sum(axis=0) / counts)
    if varies.sum() >= _FEWEST_ALIKE and ranges[varies].max() <= _MOST_UNLIKE * np.median(ranges[varies]):
        scales[:] = ranges[varies].max()
    return np.where(varies, scales, np.inf)


def _column_keys(cells: RowCells, place: int) -> tuple[Indices, list[str | None]]:
    """Code a column's words, with the blank as the last. A number gets -1."""
    codes, words = pandas.factorize(cells.words.get(place, np.full(len(cells), None)))
    return np.where((codes < 0) & np.isnan(cells.numbers[:, place]), len(words), codes), [*words, None]


def _indicators(cells: RowCells, places: list[int]) -> tuple[list[Key], Floats]:
    """Mark the commonest words and blanks. One that occurs once says little, and may be an id."""
    columns, counts = {place: _column_keys(cells, place) for place in places}, Counter[tuple[int, int]]()
    for place, (codes, _) in columns.items():
        counts.update((place, code) for code in codes[codes >= 0].tolist())
    kept = [pair for pair, count in counts.most_common(_MOST_WORDS) if count > 1]
    marks = np.array([columns[place][0] == code for place, code in kept], np.float64)
    return [(place, columns[place][1][code]) for place, code in kept], marks.reshape(-1, len(cells)).T


def _ridge(inputs: Floats, targets: Floats) -> Floats:
    is_wide = inputs.shape[0] <= inputs.shape[1]
    gram = inputs @ inputs.T if is_wide else inputs.T @ inputs
    gram[np.diag_indices(len(gram))] += _PENALTY * np.trace(gram) / len(inputs) or 1
    return np.asarray(
        inputs.T @ np.linalg.solve(gram, targets) if is_wide else np.linalg.solve(gram, inputs.T @ targets)
    )


@dataclass(frozen=True, eq=False)
class RidgeMembers:
    """All members' lines of weights: first each one's first class, then each one's second, and so on.

    Members with more classes come first, so those that have an i-th class are always the first `widths[i]`.

    A member's answer is defined by `_plain_scores`, which adds in a fixed order. A matrix product rounds by
    the shape of its operands, which other parts decide, so it is trusted only where it is far from a tie.
    """

    parts: Indices
    widths: Indices
    labels: Codes
    weights: Floats
    intercepts: Floats
    means: Floats
    keys: list[Key]
    key_weights: Any
    """A sparse array with a row for each key, and a column for each line."""

    @classmethod
    def of(cls, parts: Indices, members: Sequence[RidgeMember]) -> Self:
        order = np.argsort([-len(member.labels) for member in members], kind="stable")
        members = [members[at] for at in order]
        sizes = np.array([len(member.labels) for member in members])
        ranks = np.concatenate([np.arange(size) for size in sizes])
        lines, numbers = np.argsort(ranks, kind="stable"), dict[Key, int]()
        places, entries = np.split(np.argsort(lines), sizes.cumsum()[:-1]), []
        for member, own in zip(members, places, strict=True):
            rows = np.array([numbers.setdefault(key, len(numbers)) for key in member.keys], np.int64)
            entries.append((member.key_weights.ravel(), np.tile(rows, len(own)), own.repeat(len(rows))))
        values, *where = map(np.concatenate, zip(*entries, strict=True))
        labels, weights, intercepts = (
            np.concatenate([getattr(member, name) for member in members])[lines]
            for name in ("labels", "weights", "intercepts")
        )
        means = np.array([member.means for member in members])
        key_weights = csr_array((values, where), (len(numbers), len(lines)))
        return cls(
            parts[order], np.bincount(ranks), labels, weights, intercepts, means, list(numbers), key_weights
        )

    def answers(self, cells: RowCells) -> Codes:
        """Return the label that each member gives each row."""
        return np.hstack([self.labels[winners] for _, winners, _ in self._blocks(cells)])

    def votes(self, cells: RowCells, n_classes: int) -> Votes:
        counts = np.vstack(
            [_counted(self.labels[lines], True, n_classes) for _, lines, _ in self._blocks(cells)]
        )
        return Votes(counts, counts)

    def attacked_votes(self, cells: RowCells, n_classes: int, moves: Moves) -> Votes:
        """Rule a class out where the winner's lead over it exceeds what any move in the ball can take."""
        falls, least, most = self._falls(moves), [], []
        widened = self._rounding * (self._sizes[0] @ moves.half_widths)[:, None]
        for scores, winners, errors in self._blocks(cells):
            tops, n_possible = np.take_along_axis(scores, winners, 0), np.zeros(winners.shape, np.int64)
            most.append(np.zeros((winners.shape[1], n_classes), np.int64))
            for lines, fall in zip(self._slices, falls, strict=True):
                own = slice(lines.stop - lines.start)
                is_possible = ~(tops[own] - scores[lines] > fall[winners[own]] + errors[own] + widened[own])
                n_possible[own] += is_possible
                most[-1] += _counted(self.labels[lines, None], is_possible, n_classes)
            least.append(_counted(self.labels[winners], n_possible == 1, n_classes))
        return Votes(np.vstack(least), np.vstack(most))

    @cached_property
    def _slices(self) -> list[slice]:
        ends = self.widths.cumsum().tolist()
        return list(map(slice, [0, *ends], ends))

    @cached_property
    def _owners(self) -> Indices:
        return np.concatenate([np.arange(width) for width in self.widths])

    @property
    def _rounding(self) -> float:
        """Bound, as a share of the sizes of their terms, the errors of four sums in any order, with room."""
        return 16 * (int(self.weights.shape[1]) + 4) * 2.0**-53

    @cached_property
    def _sizes(self) -> tuple[Floats, Floats]:
        """Bound each member's weights, and the sum of the terms that no number of a row enters."""
        slopes, rest = np.zeros(self.means.shape), np.zeros(len(self.means))
        constants = np.abs(self.intercepts) + abs(self.key_weights).sum(axis=0)
        for lines, width in zip(self._slices, self.widths, strict=True):
            slopes[:width] = np.maximum(slopes[:width], np.abs(self.weights[lines]))
            rest[:width] = np.maximum(rest[:width], constants[lines])
        return slopes, rest + (slopes * np.abs(self.means)).sum(axis=1) + _LEAST_SPREAD

    def _key_codes(self, cells: RowCells) -> Indices:
        """Find each row's key, or -1, in each column that has keys, from left to right."""
        numbers, columns = {key: at for at, key in enumerate(self.keys)}, []
        for place in sorted({place for place, _ in self.keys}):
            codes, words = _column_keys(cells, place)
            columns.append(np.array([*(numbers.get((place, word), -1) for word in words), -1])[codes])
        return np.array(columns, np.int64).reshape(-1, len(cells)).T

    def _blocks(self, cells: RowCells) -> Iterator[tuple[Floats, Indices, Floats]]:
        """For some rows at a time, give each line's scores, and each member's winning line and its error."""
        all_codes, (slopes, rest) = self._key_codes(cells), self._sizes
        for rows in row_slices(cells.numbers, max(_FEWEST_ROWS_AT_ONCE, _SCORES_AT_ONCE // len(self.labels))):
            values, codes = RowCells(cells.numbers[rows]).floats(), all_codes[rows]
            is_absent = np.isnan(values)
            present, gappy = np.where(is_absent, 0, values), np.flatnonzero(is_absent.any(axis=0))
            scores = self.weights @ present.T + self.intercepts[:, None]
            if len(gappy):
                scores += (self.weights[:, gappy] * self.means[:, gappy][self._owners]) @ is_absent[
                    :, gappy
                ].T
            if (has_key := codes >= 0).any():
                marks = csr_array(
                    (has_key[has_key], (np.nonzero(has_key)[0], codes[has_key])), (len(codes), len(self.keys))
                )
                scores += (marks @ self.key_weights).toarray().T
            errors = self._rounding * (slopes @ np.abs(present).T + rest[:, None])
            winners, leads = self._leaders(scores)
            members, close = np.nonzero(~(leads > errors))
            for pairs in row_slices(np.broadcast_to(False, (len(close), values.shape[1]))):
                at = members[pairs], close[pairs]
                winners[at] = self._plain_winners(at[0], values[at[1]], codes[at[1]])
            yield scores, winners, errors

    def _leaders(self, scores: Floats) -> tuple[Indices, Floats]:
        """Find each member's highest line, and its lead over the next."""
        best = scores[self._slices[0]].copy()
        second, starts = np.full(best.shape, -np.inf), np.zeros(best.shape, np.int64)
        for lines, width in zip(self._slices[1:], self.widths[1:], strict=True):
            np.maximum(second[:width], np.minimum(best[:width], scores[lines]), out=second[:width])
            np.maximum(starts[:width], (scores[lines] > best[:width]) * lines.start, out=starts[:width])
            np.maximum(best[:width], scores[lines], out=best[:width])
        return starts + np.arange(len(best))[:, None], best - second

    def _plain_winners(self, members: Indices, values: Floats, codes: Indices) -> Indices:
        """Find the winning line of `members[i]` for row i. Of equal scores the first wins."""
        values = np.where(np.isnan(values), self.means[members], values)
        best, winners = np.full(len(members), -np.inf), members.copy()
        for own, width in zip(self._slices, self.widths, strict=True):
            pairs = np.flatnonzero(members < width)
            scores = self._plain_scores(own.start + members[pairs], values[pairs], codes[pairs])
            higher = pairs[is_higher := scores > best[pairs]]
            best[higher], winners[higher] = scores[is_higher], own.start + members[higher]
        return winners

    def _plain_scores(self, lines: Indices, values: Floats, codes: Indices) -> Floats:
        """Add the terms from left to right. A word that only other parts know adds an exact 0."""
        scores: Floats = (self.weights[lines] * values).cumsum(axis=1)[:, -1] + self.intercepts[lines]
        for column in codes.T:
            if (has_key := column >= 0).any():
                scores[has_key] += self.key_weights[column[has_key], lines[has_key]]
        return scores

    def _falls(self, moves: Moves) -> list[Floats]:
        """For each rank of a class, bound how far a move lowers each line's lead over that of its member."""
        falls, columns = [], np.array([place for place, _ in self.keys], np.int64)
        reads_free = np.asarray(self._sizes[0][:, moves.free].any(axis=1))
        free_keys = [self.key_weights[columns == place] for place in np.unique(columns) if moves.free[place]]
        for own, width in zip(self._slices, self.widths, strict=True):
            lines = np.flatnonzero(self._owners < width)
            rivals = own.start + self._owners[lines]
            gaps = np.abs(self.weights[lines] - self.weights[rivals])
            with np.errstate(over="ignore"):
                fall = moves.norm.dual_lengths(gaps * moves.half_widths)
            for weights in free_keys:  # The attacker swaps one word for another, or for one that is unknown.
                leads = weights[:, lines] - weights[:, rivals]
                fall += leads.max(axis=0).toarray().ravel().clip(0) - leads.min(
                    axis=0
                ).toarray().ravel().clip(None, 0)
            # A free number may be huge, and then even equal weights round a lead away.
            fall[reads_free[self._owners[lines]] & (lines != rivals)] = np.inf
            falls.append(np.zeros(len(self.labels)))
            falls[-1][lines] = fall * (1 + self._rounding)
        return falls

    def arrays(self) -> dict[str, NDArray[Any]]:
        sparse = self.key_weights.tocoo()
        own = ("parts", "widths", "labels", "weights", "intercepts", "means")
        found = {"key_values": sparse.data, "key_rows": sparse.row, "key_lines": sparse.col}
        return {name: getattr(self, name) for name in own} | found

    @classmethod
    def of_arrays(cls, arrays: dict[str, Any], keys: list[Key], n_columns: int, n_classes: int) -> Self:
        """Undo `arrays`. Raises ValueError unless they fit together."""
        parts, widths, labels = (
            arrays[name].astype(np.int64, casting="safe") for name in ("parts", "widths", "labels")
        )
        weights, intercepts, means, values = (
            arrays[name].astype(np.float64, casting="safe")
            for name in ("weights", "intercepts", "means", "key_values")
        )
        n_lines = int(widths.sum())
        if (
            (weights.shape, means.shape) != ((n_lines, n_columns), (widths[0], n_columns))
            or (labels.shape, intercepts.shape, parts.shape) != ((n_lines,), (n_lines,), (widths[0],))
            or (np.diff(widths) > 0).any()
            or widths[-1] < 1
            or not 0 <= labels.min() <= labels.max() < n_classes
            or not all(0 <= place < n_columns and isinstance(word, str | None) for place, word in keys)
            or not all(np.isfinite(part).all() for part in (weights, intercepts, means, values))
        ):
            raise ValueError("its weights do not fit together")
        key_weights = csr_array((values, (arrays["key_rows"], arrays["key_lines"])), (len(keys), n_lines))
        return cls(parts, widths, labels.astype(np.int32), weights, intercepts, means, keys, key_weights)


def _counted(labels: Codes, counts: Mask | bool, n_classes: int) -> Indices:
    """Count, for each row, the labels that the members give it where `counts` is true."""
    labels, is_counted = np.broadcast_arrays(labels, counts)
    n_rows = labels.shape[1]
    cells = (labels + n_classes * np.arange(n_rows))[is_counted]
    return np.bincount(cells, minlength=n_rows * n_classes).reshape(n_rows, n_classes)
