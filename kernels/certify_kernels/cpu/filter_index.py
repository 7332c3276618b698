"""What the search in many dimensions prepares: codes, sketches, and a tree of the sketches in tiles."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .coarse import LARGEST
from .codes import Codes, encode, evenly_spaced
from .compiling import aligned_zeros, kernel, read_only
from .groups import Groups
from .ordering import spatial_order
from .partition import Tree, build_tree, leaves_by_column
from .sketches import Sketch, choose_sketch, is_coarse
from .tiles import LEAF
from .workers import Workers, spans

_MOST_TELLING_COLUMNS = 192
_LEVELS_OF_TELLING = 64


class FilterIndex(NamedTuple):
    queries: NDArray[Any]
    rows: NDArray[Any]
    codes: Codes
    sketch: Sketch
    tree: Tree
    tiles: NDArray[Any]
    n_words: int
    row_squares: NDArray[np.int32]
    """For l2, by leaf: with a query's squared length, less twice their product, this gives the measure."""
    telling: NDArray[np.uint16]
    """For l-infinity: each query's columns, those most likely to rule a row out first."""


def build_index(
    block: Block, groups: Groups, radius: float | None, workers: Workers
) -> tuple[FilterIndex, NDArray[np.int32]]:
    """Also gives an order of the queries that keeps similar ones together."""
    codes = encode(block, workers)
    length = math.sqrt(2 * radius) if radius and block.rule.is_cosine else radius
    reach = None if length is None else length * codes.scale
    sketch = choose_sketch(codes, block.rows.shape[1], block.rule.norm, reach, workers)
    order = spatial_order(sketch.rows, groups.rows, None, LEAF, workers)
    tree = build_tree(sketch.rows, block.row_labels, order, LEAF, workers)

    has_bytes = sketch.rows.dtype == np.uint8
    word = np.dtype(
        {"l1": np.int64, "l2": np.uint32 if has_bytes else np.int32, "linf": np.uint8}[block.rule.norm]
    )
    n_words = -(-sketch.n_columns * sketch.rows.itemsize // word.itemsize)
    if block.rule.norm == "linf":
        n_words = min(n_words, 2**16)
    tiles = leaves_by_column(tree, sketch.rows.view(word), n_words, workers)
    telling, row_squares = (
        np.zeros((len(block.queries), 0), np.uint16),
        aligned_zeros(tree.labels.shape, np.int32),
    )
    if block.rule.norm == "l2":
        squares = np.empty(len(block.rows), np.int32)
        shift = 2 * LARGEST if is_coarse(block.rule.norm, sketch) else 256 * has_bytes
        workers.share(partial(_square, sketch.rows, shift, squares), len(squares), sketch.n_columns)
        row_squares.ravel()[:] = squares[tree.order]
    elif block.rule.norm == "linf":
        telling = _telling_columns(codes, n_words, workers)

    index = FilterIndex(
        read_only(block.queries),
        read_only(block.rows),
        codes,
        sketch,
        tree,
        tiles,
        n_words,
        row_squares,
        telling,
    )
    if block.queries is block.rows:
        return index, order
    return index, spatial_order(sketch.queries, groups.queries, None, LEAF, workers)


@kernel
def _square(rows: NDArray[Any], shift: int, squares: NDArray[np.int32], start: int, stop: int) -> None:
    """A query's bytes are lowered to make them signed, and a `shift` of twice as much makes up for that."""
    for row in range(start, stop):
        values, total = rows[row], np.int32(0)
        for column in range(len(values)):
            total = np.int32(total + values[column] * (values[column] - np.int32(shift)))
        squares[row] = total


def _telling_columns(codes: Codes, n_columns: int, workers: Workers) -> NDArray[np.uint16]:
    """A column tells the more, the larger the query's gap there to a typical row."""
    sample = evenly_spaced(codes.rows, 256)[:, :n_columns]
    gaps = np.vstack([_typical_gaps(sample[:, a:b]) for a, b in spans(n_columns, 1024)])
    span = max(1, int(gaps[:, [sample.min(), sample.max()]].max()))
    levels = (np.maximum(1 - np.arange(256) / span, 0) * (_LEVELS_OF_TELLING - 1)).astype(np.uint8)[gaps]
    telling = np.zeros(
        (len(codes.queries), min(_MOST_TELLING_COLUMNS, n_columns + -n_columns % 8)), np.uint16
    )
    workers.share(partial(_sort_columns, codes.queries, levels, telling), len(telling), 8 * n_columns)
    return telling


def _typical_gaps(sample: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Per column and code, the fourth root of the mean fourth power of its gaps to the sample."""
    values, code = sample.astype(np.float32), np.arange(256, dtype=np.float32)
    square = values * values
    m1, m2, m3, m4 = (
        power.mean(axis=0)[:, None] for power in (values, square, square * values, square * square)
    )
    fourth_powers = (((code - 4 * m1) * code + 6 * m2) * code - 4 * m3) * code + m4
    return np.asarray(np.sqrt(np.sqrt(fourth_powers.clip(0, 255.0**4))), np.uint8)


@kernel
def _sort_columns(
    queries: NDArray[np.uint8], levels: NDArray[np.uint8], telling: NDArray[np.uint16], start: int, stop: int
) -> None:
    own_levels, places = np.empty(len(levels), np.uint8), np.empty(_LEVELS_OF_TELLING, np.uint32)
    ordered = np.zeros(len(levels) + 8, np.uint16)
    for query in range(start, stop):
        places[:] = 0
        for column in range(len(levels)):
            own_levels[column] = levels[column, queries[query, column]]
            places[own_levels[column]] += 1
        total = 0
        for level in range(_LEVELS_OF_TELLING):
            places[level], total = total, total + places[level]
        for column in range(len(levels)):
            ordered[places[own_levels[column]]] = column
            places[own_levels[column]] += 1
        for place in range(telling.shape[1]):
            telling[query, place] = ordered[place]
