"""The inner loops, which compare the sketches of a few queries with the 64 rows of one leaf.

A *tile* holds a leaf's sketches transposed, so that one vector has the same word of many rows.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..compiler import by_type, inner
from ..distances import as_type_of
from ..simd.instructions import (
    add_byte_products,
    add_narrow_products,
    byte_gap_sums,
    count_bits,
    pair_products,
    register_bytes,
)
from ..simd.vectors import (
    LINE,
    any_at_most,
    as_bytes,
    convert,
    item_bytes,
    lanes_at_most,
    larger,
    load,
    n_lanes,
    smaller,
    splat,
    store,
)

LEAF = 64
GROUP = 4
"""This many queries share each load of a leaf. Their accumulators take half of the registers."""

_BYTES_PER_STEP = 256 if register_bytes() == 64 else 64
WORDS_PER_LINE = LINE // 4
_COLUMNS_BETWEEN_EXITS = 8
_FEW_SURVIVORS = 1


@by_type
def _load_words(tiles: Any, row: Any, lane: Any) -> Any:
    lanes = 8 * _BYTES_PER_STEP // tiles.dtype.bitwidth
    return lambda tiles, row, lane: load(tiles, row, lane, lanes)


@by_type
def _plus(sums: Any, words: Any, word: Any) -> Any:
    if words.dtype == types.uint32:
        return lambda sums, words, word: add_byte_products(sums, words, splat(word, words))
    if words.dtype == types.int32 and word == types.uint32:
        return lambda sums, words, word: add_byte_products(sums, splat(word, words), words)
    combine = pair_products if words.dtype == types.int32 else byte_gap_sums
    return lambda sums, words, word: sums + combine(words, splat(word, words))


@inner
def sum_over_words(
    tiles: NDArray[Any],
    tile: int,
    first: int,
    end: int,
    queries: NDArray[Any],
    group: Any,
    terms: NDArray[np.int32],
    sums: NDArray[np.int32],
    slots: Any,
    limits: Any,
) -> int:
    """Add the words from `first` up to `end`, and `terms[0]`, to the sums of the four queries in `group`.

    Returns a mask of the queries that have a sum within their limit. The sums of the others may be lost,
    which saves a short sketch a quarter of its time. A word's type says what it holds and what is summed:

    - An int32 holds two int16, whose products are summed.
    - A uint32 holds four bytes, signed in a query, whose products are summed.
    - An int32 in the tile and a uint32 in the query do the same, with the tile's bytes signed.
    - An int64 holds eight uint8, whose gaps are summed.
    """
    one, two, three, four = queries[group[0]], queries[group[1]], queries[group[2]], queries[group[3]]
    like, near = _load_words(tiles, 0, 0), 0
    for lane in range(0, LEAF, n_lanes(like)):
        w = x = y = z = _load_like(terms, 0, lane, like)
        if first:
            w, x = w + _load_like(sums, slots[0], lane, like), x + _load_like(sums, slots[1], lane, like)
            y, z = y + _load_like(sums, slots[2], lane, like), z + _load_like(sums, slots[3], lane, like)
        a, b, c, d = as_type_of(w, like), as_type_of(x, like), as_type_of(y, like), as_type_of(z, like)
        if item_bytes(tiles) == 8:  # Adding at the end is faster than widening here.
            a = b = c = d = splat(0, like)
        else:
            w = x = y = z = splat(0, w)
        for word in range(np.uint64(first), np.uint64(end)):
            words = _load_words(tiles, np.uint64(tile) + word, lane)
            a = _plus(a, words, one[word])
            b = _plus(b, words, two[word])
            c = _plus(c, words, three[word])
            d = _plus(d, words, four[word])
        w, x = w + convert(a, np.int32), x + convert(b, np.int32)
        y, z = y + convert(c, np.int32), z + convert(d, np.int32)
        near |= any_at_most(w, limits[0]) | any_at_most(x, limits[1]) << 1
        near |= any_at_most(y, limits[2]) << 2 | any_at_most(z, limits[3]) << 3
        if near or n_lanes(like) < LEAF:
            store(sums, slots[0], lane, w)
            store(sums, slots[1], lane, x)
            store(sums, slots[2], lane, y)
            store(sums, slots[3], lane, z)
    return near


@inner
def sum_over_lines(
    tiles: NDArray[np.uint32],
    tile: int,
    first: int,
    end: int,
    queries: NDArray[Any],
    group: Any,
    terms: NDArray[np.int32],
    sums: NDArray[np.int32],
    slots: Any,
    limits: Any,
) -> int:
    """Do what `sum_over_words` does for coarse sketches, whose queries come from `coarse.signed_words`."""
    one, two, three, four = queries[group[0]], queries[group[1]], queries[group[2]], queries[group[3]]
    like = _load_words(tiles, 0, 0)
    ones = splat(0x10001, like)
    for done in range(np.uint64(first), np.uint64(end), np.uint64(WORDS_PER_LINE)):
        start = np.uint64(end) + done // np.uint64(WORDS_PER_LINE)
        for lane in range(0, LEAF, _BYTES_PER_STEP // 4):
            a, b = splat(one[start], like), splat(two[start], like)
            c, d = splat(three[start], like), splat(four[start], like)
            for word in range(done, done + np.uint64(WORDS_PER_LINE)):
                words = _load_words(tiles, np.uint64(tile) + word, lane)
                a = add_narrow_products(a, words, splat(one[word], like))
                b = add_narrow_products(b, words, splat(two[word], like))
                c = add_narrow_products(c, words, splat(three[word], like))
                d = add_narrow_products(d, words, splat(four[word], like))
            _keep(sums, slots[0], lane, pair_products(a, ones), done)
            _keep(sums, slots[1], lane, pair_products(b, ones), done)
            _keep(sums, slots[2], lane, pair_products(c, ones), done)
            _keep(sums, slots[3], lane, pair_products(d, ones), done)
    near = 0
    for member in range(GROUP):
        totals = load(sums, slots[member], 0, LEAF) + load(terms, 0, 0, LEAF)
        store(sums, slots[member], 0, totals)
        near |= any_at_most(totals, limits[member]) << member
    return near


@inner
def _keep(sums: NDArray[np.int32], slot: Any, lane: int, part: Any, n_words_before: Any) -> None:
    store(sums, slot, lane, part + _load_like(sums, slot, lane, part) if n_words_before else part)


@by_type
def _load_like(table: Any, row: Any, column: Any, like: Any) -> Any:
    lanes = like.lanes
    return lambda table, row, column, like: load(table, row, column, lanes)


@inner
def survivors_of_columns(
    tile: NDArray[np.uint8], ranked_codes: NDArray[np.uint32], alive: Any, limits: Any
) -> Any:
    """Return the rows of `alive` that stay within their limits in the query's ranked columns.

    It stops reading columns once at most one row is left.
    """
    widest, words = splat(0, limits), convert(load(tile, 0, 0, WORDS_PER_LINE), np.uint32)
    for start in range(np.uint64(0), np.uint64(len(ranked_codes)), np.uint64(2 * _COLUMNS_BETWEEN_EXITS)):
        if count_bits(alive) <= _FEW_SURVIVORS:
            break
        for step in range(0, 2 * _COLUMNS_BETWEEN_EXITS, 2):
            values = load(tile, 0, ranked_codes[start + np.uint64(step)], LEAF)
            value = as_bytes(splat(ranked_codes[start + np.uint64(step + 1)], words))
            widest = larger(widest, larger(values, value) - smaller(values, value))
        alive &= lanes_at_most(widest, limits)
    return alive
