"""Finding rows with equal values, a slice at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify_kernels import Rows, RowSubset

from .arrays import Codes, Indices
from .slices import part_of, per_row, row_slices

_WORDS_IN_CACHE = 2**15
_SCREENED_COLUMNS = 8


@singledispatch
def first_identical(rows: Rows) -> Indices:
    """Find for each row the first row with the same values, which may be the row itself."""
    groups, alike = np.arange(len(rows)), _maybe_repeated(rows)
    part = part_of(rows, alike)
    firsts = group_by_hash(row_hashes(part), lambda a, b: are_equal(RowSubset(part, a), RowSubset(part, b)))
    groups[alike] = alike[firsts]
    return groups


def _maybe_repeated(rows: Rows) -> Indices:
    """Rule out most wide rows by a few columns. Those are from the middle, since images have blank edges."""
    if rows.shape[1] < 8 * _SCREENED_COLUMNS:
        return np.arange(len(rows))
    start = rows.shape[1] * 9 // 17
    leaders = _leaders(per_row(rows, lambda values: _hashes(values[:, start : start + _SCREENED_COLUMNS])))
    return np.flatnonzero(np.bincount(leaders)[leaders] > 1)


@dataclass(frozen=True, eq=False)
class Distinct:
    """The different rows of a table, in the order in which they appear. Copies of another label differ."""

    source: Rows
    firsts: Indices
    """The first copy of each."""
    codes: Codes
    """The label of each; -1 if no labels were given."""
    copies: Indices
    """How many rows each stands for."""
    places: Indices
    """For each row of the source, its place among the distinct ones."""

    @classmethod
    def of(
        cls, rows: Rows, codes: NDArray[np.integer] | None = None, groups: Indices | None = None
    ) -> "Distinct":
        """`groups` is `first_identical(rows)`, if the caller has that."""
        first = first_identical(rows) if groups is None else groups.copy()
        if codes is not None:
            others = np.flatnonzero(codes != codes[first])
            keys = first[others] << 32 | codes[others] + 1
            _, leaders, inverse = np.unique(keys, return_index=True, return_inverse=True)
            first[others] = others[leaders[inverse]]
        is_first = first == np.arange(len(first))
        firsts, places = np.flatnonzero(is_first), (is_first.cumsum() - 1)[first]
        own_codes = np.full(len(firsts), -1, np.int32) if codes is None else codes[firsts].astype(np.int32)
        return cls(rows, firsts, own_codes, np.bincount(places), places)

    @cached_property
    def rows(self) -> Rows:
        return part_of(self.source, self.firsts)


def contradictory(groups: Indices, codes: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Mark the rows that have an identical row with another label. `groups` comes from `first_identical`."""
    is_mixed = np.zeros(len(groups), bool)
    is_mixed[groups[codes != codes[groups]]] = True
    return is_mixed[groups]


def outvoted(
    groups: Indices, codes: NDArray[np.integer], doubts: NDArray[np.float64] | None = None
) -> NDArray[np.bool_]:
    """Mark the fewest rows without which none is contradictory. Of tied labels, the least doubted stays."""
    is_outvoted = contradictory(groups, codes)
    mixed = np.flatnonzero(is_outvoted)
    groups, codes = groups[mixed], codes[mixed]
    _, pair_of_row, votes = np.unique(groups << 32 | codes, return_inverse=True, return_counts=True)
    ranked = np.lexsort((codes if doubts is None else doubts[mixed], -votes[pair_of_row]))
    _, group_of_row = np.unique(groups, return_inverse=True)
    winners = ranked[np.unique(groups[ranked], return_index=True)[1]]
    is_outvoted[mixed] = codes != codes[winners][group_of_row]
    return is_outvoted


def unopposed(groups: Indices, codes: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Mark as many rows of each group's majority as it leads by: the errors that overruling it adds."""
    if not contradictory(groups, codes).any():
        return np.ones(len(groups), bool)
    _, pair_of_row, votes = np.unique(groups << 32 | codes, return_inverse=True, return_counts=True)
    is_outvoted, rival_votes = outvoted(groups, codes), np.zeros(len(groups), np.int64)
    np.maximum.at(rival_votes, groups[is_outvoted], votes[pair_of_row[is_outvoted]])
    place_in_pair = np.argsort(np.argsort(pair_of_row, kind="stable")) - (votes.cumsum() - votes)[pair_of_row]
    return np.asarray(~is_outvoted & (place_in_pair >= rival_votes[groups]))


def group_by_hash(
    hashes: NDArray[np.uint64], confirm: Callable[[Indices, Indices], NDArray[np.bool_]]
) -> Indices:
    """Group rows by hash and confirm each. A row that differs from its group's first goes round again."""
    groups = np.arange(len(hashes))
    waiting = groups.copy()
    while len(waiting):
        leaders = waiting[_leaders(hashes[waiting])]
        waiting, leaders = waiting[waiting != leaders], leaders[waiting != leaders]
        confirmed = confirm(waiting, leaders) if len(waiting) else np.empty(0, bool)
        groups[waiting[confirmed]] = leaders[confirmed]
        waiting = waiting[~confirmed]
    return groups


def _leaders(hashes: NDArray[np.uint64]) -> Indices:
    """Find the first place with the same high bits. The low ones carry the place, to spare an argsort."""
    bits = np.uint64(len(hashes).bit_length())
    keys = np.sort(hashes >> bits << bits | np.arange(len(hashes), dtype=np.uint64))
    high, leaders = keys >> bits, np.empty(len(keys), np.int64)
    places, is_first = (keys ^ high << bits).view(np.int64), np.ones(len(keys), bool)
    is_first[1:] = high[1:] != high[:-1]
    leaders[places] = places[is_first][is_first.cumsum() - 1]
    return leaders


def row_hashes(rows: Rows) -> NDArray[np.uint64]:
    """Equal rows of one dtype get equal hashes."""
    return per_row(rows, _hashes)


def _hashes(values: NDArray[Any]) -> Any:
    n_words = -(-values.shape[1] * values.dtype.itemsize // 8)
    multipliers = np.random.default_rng(0).integers(2**64, size=n_words, dtype=np.uint64) | np.uint64(1)
    parts = np.array_split(values, 1 + len(values) * n_words // _WORDS_IN_CACHE)
    return np.concatenate([_mixed(_as_words(part, n_words), multipliers) for part in parts])


def _mixed(words: NDArray[np.uint64], multipliers: NDArray[np.uint64]) -> Any:
    # A product carries bits upwards only, and round floats differ in their top bits alone.
    for _ in range(2):
        words ^= words >> 32
        words *= multipliers
    words ^= words >> 29
    return words.sum(axis=1)


def _as_words(values: NDArray[Any], n_words: int) -> NDArray[np.uint64]:
    words = np.zeros((len(values), n_words), np.uint64)
    padded = words.view(values.dtype)
    padded[:, : values.shape[1]] += values  # Adding to zero turns -0.0 into 0.0.
    return words


def are_equal(left: Rows, right: Rows) -> NDArray[np.bool_]:
    equal = np.empty(len(left), bool)
    for part in row_slices(left):
        equal[part] = (left[part] == right[part]).all(axis=1)
    return equal
