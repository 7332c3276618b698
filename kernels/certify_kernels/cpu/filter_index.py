"""What the search in many dimensions prepares: codes, sketches, and a tree of the sketches in tiles."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from .coarse import LARGEST
from .codes import Codes, encode
from .collector import COUNT, OTHER, PAIRS, Collector
from .compiling import LINE, aligned_zeros, lean_kernel, read_only
from .groups import Groups
from .ordering import spatial_order
from .partition import Tree, build_tree, leaves_by_column
from .sketch_choice import choose_sketch
from .sketches import Sketch, is_coarse
from .telling import telling_columns
from .tiles import LEAF
from .workers import Workers

SIGNED_FROM = 127


class FilterIndex(NamedTuple):
    queries: NDArray[Any]
    rows: NDArray[Any]
    codes: Codes
    sketch: Sketch
    tree: Tree
    tiles: NDArray[Any]
    n_words: int
    levels: NDArray[np.int64]
    """The word at which each level of the sketch starts, and the number of words."""
    row_terms: NDArray[np.int32]
    """Per leaf and level, what the rows add to their sums. For l2 that is half of their squared lengths."""
    query_terms: NDArray[np.int32]
    """Per query and level. For l2 its squared length, which with twice a sum is the measure, or 1 less."""
    query_points: NDArray[Any]
    """The columns of the sketches that the tree is built on."""
    telling: NDArray[np.uint16]
    """For l-infinity: each query's columns, those most likely to rule a row out first."""


def build_index(
    block: Block, groups: Groups, collector: Collector, workers: Workers
) -> tuple[FilterIndex, NDArray[np.int32]]:
    """Also gives an order of the queries that keeps similar ones together."""
    codes = encode(block, workers)
    with np.errstate(over="ignore"):
        limits = collector.limits[:, OTHER].clip(0, None)
        reaches = (np.sqrt(2 * limits) if block.rule.is_cosine else limits) * codes.scale
    has_radius = collector.mode in (COUNT, PAIRS)
    sketch = choose_sketch(codes, block.rows.shape[1], block.rule.norm, reaches, has_radius, workers)
    n_boxed = sketch.levels[0] + -sketch.levels[0] % (LINE // sketch.rows.itemsize)
    points = read_only(np.ascontiguousarray(sketch.rows[:, :n_boxed]))
    query_order = order = spatial_order(points, groups.rows, None, LEAF, workers)
    tree, query_points = build_tree(points, block.row_labels, order, LEAF, workers), points
    if block.queries is not block.rows:
        query_points = read_only(np.ascontiguousarray(sketch.queries[:, :n_boxed]))
        query_order = spatial_order(query_points, groups.queries, None, LEAF, workers)

    norm, has_bytes = block.rule.norm, sketch.rows.dtype == np.uint8
    word = np.dtype({"l1": np.int64, "l2": np.uint32 if has_bytes else np.int32, "linf": np.uint8}[norm])
    levels = -(-np.array([0, *sketch.levels]) * sketch.rows.itemsize // word.itemsize)
    n_words = min(int(levels[-1]), 2**16) if norm == "linf" else int(levels[-1])
    tiles = leaves_by_column(tree, sketch.rows.view(word), n_words, workers)
    row_terms = aligned_zeros((len(tree.labels), len(sketch.levels), LEAF), np.int32)
    query_terms = np.zeros((len(block.queries), len(sketch.levels)), np.int32)
    if norm == "l2":
        # To be signed, a query's bytes are taken from a number. The rows' terms make up for that.
        centre, shift = (LARGEST, 0) if is_coarse(norm, sketch) else (0, 2 * SIGNED_FROM * has_bytes)
        query_terms = _squares(sketch.queries, sketch.levels, centre, 0, workers)
        halves = _squares(sketch.rows, sketch.levels, centre, shift, workers) >> 1
        row_terms[:] = halves[tree.order].reshape(len(row_terms), LEAF, -1).transpose(0, 2, 1)
    telling = np.zeros((len(block.queries), 0), np.uint16)
    if norm == "linf":
        telling = telling_columns(codes, n_words, workers)
    tables, terms = (
        (read_only(block.queries), read_only(block.rows)),
        (row_terms.reshape(-1, LEAF), query_terms),
    )
    index = FilterIndex(*tables, codes, sketch, tree, tiles, n_words, levels, *terms, query_points, telling)
    return index, query_order


def _squares(
    rows: NDArray[Any], levels: NDArray[np.int64], centre: int, shift: int, workers: Workers
) -> NDArray[np.int32]:
    squares = np.empty((len(rows), len(levels)), np.int32)
    workers.share(partial(_square, rows, levels, centre, shift, squares), len(rows), int(levels[-1]))
    return squares


@lean_kernel
def _square(
    rows: NDArray[Any],
    levels: NDArray[np.int64],
    centre: int,
    shift: int,
    squares: NDArray[np.int32],
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        values, total, first = rows[row], np.int32(0), np.uint64(0)
        for level in range(len(levels)):
            for column in range(first, np.uint64(levels[level])):
                value = np.int16(values[column] - centre)
                total = np.int32(total + np.int32(value) * np.int32(np.int16(value - shift)))
            squares[row, level], first = total, np.uint64(levels[level])
