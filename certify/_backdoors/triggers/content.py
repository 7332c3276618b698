"""A quick model of what a row's content says about its label: the nearest class mean, leaving the row out.

On words and bins that are weighted by their rarity, or on whitened principal components, this ranks rows
about as well as a logistic regression. It has a closed form, so it can be refitted for every candidate.
"""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from certify._core.arrays import Indices, Mask, Reals

_ROWS_PER_SLICE = 4096


class Content:
    """The class means of dense or sparse features. With `are_words`, each row is scaled to unit length."""

    def __init__(self, features: Any, codes: Indices, *, are_words: bool = False) -> None:
        self.is_sparse, self.are_words = sparse.issparse(features), are_words
        self.codes, self.is_left = codes, np.ones(features.shape[1], bool)
        self.unit: Any = 1
        if self.is_sparse:
            self.features = self._masked(
                features * (len(codes) / max(features.data @ features.data, 1e-20)) ** 0.5
            )
        else:
            spreads = features.std(axis=0)
            self.unit = spreads + 1e-3 * spreads.max(initial=0) + 1e-20
            self.features = (features - features.mean(axis=0)) / self.unit
        self.sizes, self.sums, self.squares = self._sums(np.arange(len(codes)))

    def _masked(self, rows: sparse.csr_array) -> sparse.csr_array:
        values = rows.data * self.is_left[rows.indices]
        if self.are_words:
            lengths = np.sqrt(_row_sums(rows, np.square(values)) + 1e-20)
            values /= np.repeat(lengths, np.diff(rows.indptr))
        return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)

    def _sums(self, rows: Indices) -> tuple[Indices, Reals, Reals]:
        part, n_labels = self.features[rows], self.codes.max() + 1
        by_label = summing(self.codes[rows], n_labels=n_labels)
        return np.diff(by_label.indptr), dense(by_label @ part), dense(by_label @ (part * part))

    def without(self, rows: Indices, is_left: Mask) -> "Content":
        """Forget these rows, and every sparse feature that is not marked."""
        rest, (sizes, sums, squares) = copy(self), self._sums(rows)
        rest.sizes, rest.is_left = self.sizes - sizes, is_left if self.is_sparse else self.is_left
        rest.sums, rest.squares = (self.sums - sums) * rest.is_left, (self.squares - squares) * rest.is_left
        return rest

    @property
    def means(self) -> Reals:
        return np.asarray(self.sums / np.maximum(self.sizes, 1)[:, None], np.float32)

    def of(self, rows: Indices) -> Any:
        """Return the features that are left of these rows."""
        return self._masked(self.features[rows]) if self.is_sparse else self.features[rows]

    def affinities(self, rows: Indices, *, are_known: bool) -> Reals:
        """Score each row for each label. Rows that the means hold are left out of their own."""
        whole, sizes = self.features[rows], np.maximum(self.sizes, 2)
        features = self._masked(whole) if self.is_sparse else whole
        products = np.asarray(features @ np.ascontiguousarray(self.sums.T / sizes, np.float32))
        if are_known:
            own = np.arange(len(rows)), self.codes[rows]
            itself = (
                _row_sums(whole, whole.data * features.data) if self.is_sparse else np.vecdot(whole, whole)
            )
            products[own] = (products[own] * sizes[own[1]] - itself) / (sizes[own[1]] - 1)
        # The squared length of each mean, without the part that its own noise adds.
        lengths = (np.square(self.sums).sum(axis=1) - self.squares.sum(axis=1)) / (sizes * (sizes - 1.0))
        return np.asarray(products - np.where(self.sizes > 1, lengths / 2, 1e9).astype(np.float32))

    def margins(self, rows: Indices, labels: Indices | int, *, are_known: bool) -> Reals:
        """Measure how much better each row fits its entry of `labels` than the best other label."""
        scores, chosen = self.affinities(rows, are_known=are_known), (np.arange(len(rows)), labels)
        wanted = scores[chosen]
        scores[chosen] = -np.inf
        return np.asarray(wanted - np.asfortranarray(scores).max(axis=1))

    @cached_property
    def typicality(self) -> Reals:
        """For each row, the share of its label's rows that fit that label worse."""
        parts = np.array_split(np.arange(len(self.codes)), 1 + len(self.codes) // _ROWS_PER_SLICE)
        margins = np.concatenate([self.margins(rows, self.codes[rows], are_known=True) for rows in parts])
        for rows in rows_by_label(self.codes):
            margins[rows[np.argsort(margins[rows])]] = (np.arange(len(rows)) + 0.5) / max(len(rows), 1)
        return margins


def summing(codes: Indices, weights: Any = 1, n_labels: int | None = None) -> sparse.csr_array:
    """Return the matrix that sums rows by their labels."""
    entries = np.full(len(codes), weights, np.float64), (codes, np.arange(len(codes)))
    return sparse.csr_array(entries, (n_labels or codes.max() + 1, len(codes)))


def rows_by_label(codes: Indices) -> list[Indices]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _row_sums(rows: sparse.csr_array, values: Reals) -> Reals:
    """Sum values that stand where the rows have entries."""
    return np.asarray(np.diff(np.append(0, np.cumsum(values, dtype=np.float64))[rows.indptr]))


def dense(matrix: Any) -> Reals:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
