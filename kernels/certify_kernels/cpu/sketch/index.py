"""The index of the sketch search: codes, sketches, and a binary tree of the sketches with 64 rows to a leaf.

For l-infinity the sketch is the whole row of codes. Each query then ranks the columns by how unusual it is in
them, and reads a leaf in that order, since those columns are the most likely to rule a row out.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...blocks import Block
from ...rule import VectorNorm
from ..collector import COUNT, OTHER, PAIRS, Collector
from ..compiler import inner, kernel, lean_kernel, read_only
from ..distances import load_line
from ..groups import Groups
from ..kdtree.ordering import MIXED, spatial_order
from ..simd.vectors import (
    LINE,
    aligned_empty,
    convert,
    item_bytes,
    larger,
    load,
    smaller,
    splat,
    store,
    sum_of_lanes,
)
from ..workers import Workers, spans
from .coarse import LARGEST
from .quantisation import Quantised, evenly_spaced, quantise, shares_of_the_radius
from .refinement import Values
from .sketches import Sketch, choose_sketch, is_coarse
from .tiles import LEAF

SIGNED_OFFSET = 127

_MOST_RANKED_COLUMNS = 192
_RANK_BUCKETS = 64
_ROWS_AT_ONCE, _LANES = 8, 16
_MOST_BOXED_COLUMNS = 64


class BoxTree(NamedTuple):
    """A binary tree with a bounding box, a label and a least row for each node."""

    order: NDArray[np.int32]
    """This is the row at each position. The last leaf is padded with copies of its last row."""
    labels: NDArray[np.int32]
    """The shape is (leaves, leaf size)."""
    n_rows: int
    low: NDArray[Any]
    high: NDArray[Any]
    node_labels: NDArray[np.int32]
    least_rows: NDArray[np.int32]


@inner
def node_of(first_leaf: int, end_leaf: int) -> int:
    """Return the number of the node that spans these leaves.

    The numbering is in-order, so leaves are even.
    """
    return 2 * first_leaf if end_leaf - first_leaf == 1 else (first_leaf + end_leaf) // 2 * 2 - 1


def _build_box_tree(
    points: NDArray[Any],
    labels: NDArray[np.int32],
    order: NDArray[np.int32],
    leaf_size: int,
    workers: Workers,
) -> BoxTree:
    order = np.pad(order, (0, -len(points) % leaf_size), "edge")
    n_leaves = len(order) // leaf_size
    low, high = aligned_empty((2, 2 * n_leaves - 1, points.shape[1]), points.dtype)
    node_labels, least_rows = np.empty((2, 2 * n_leaves - 1), np.int32)
    tree = BoxTree(
        order, labels[order].reshape(n_leaves, -1), len(points), low, high, node_labels, least_rows
    )
    node_labels[::2], least_rows[::2] = tree.labels[:, 0], order.reshape(n_leaves, -1).min(axis=1)
    node_labels[::2][(tree.labels != tree.labels[:, :1]).any(axis=1)] = MIXED
    box = partial(_box_leaves, order.reshape(n_leaves, -1), points, low, high)
    workers.share(box, n_leaves, leaf_size * points.shape[1])
    _fill_inner_nodes(low, high, node_labels, least_rows, np.full((len(low), 2), (0, n_leaves), np.int64))
    return tree


def _leaves_by_column(tree: BoxTree, points: NDArray[Any], n_columns: int, workers: Workers) -> NDArray[Any]:
    """Transpose the first columns of each leaf, so that row `leaf * n_columns + column` is one vector."""
    n_leaves, leaf_size = tree.labels.shape
    tiles = aligned_empty((n_leaves, n_columns, leaf_size), points.dtype)
    workers.share(partial(_transpose, tiles, tree.order, points), n_leaves, leaf_size * n_columns)
    return tiles.reshape(-1, leaf_size)


@lean_kernel
def _box_leaves(
    leaves: NDArray[np.int32],
    points: NDArray[Any],
    low: NDArray[Any],
    high: NDArray[Any],
    first: int,
    end: int,
) -> None:
    for leaf in range(first, end):
        for column in range(0, points.shape[1], LINE // item_bytes(points)):
            least = greatest = load_line(points, leaves[leaf, 0], column)
            for lane in range(1, leaves.shape[1]):
                values = load_line(points, leaves[leaf, lane], column)
                least, greatest = smaller(least, values), larger(greatest, values)
            store(low, 2 * leaf, column, least)
            store(high, 2 * leaf, column, greatest)


@lean_kernel
def _fill_inner_nodes(
    low: NDArray[Any],
    high: NDArray[Any],
    labels: NDArray[np.int32],
    least_rows: NDArray[np.int32],
    ranges: NDArray[np.int64],
) -> None:
    """Compute each inner node from its children. `ranges` starts with the root's, and has room for all."""
    count = 1
    for parent in range(len(ranges)):
        first, end = ranges[parent, 0], ranges[parent, 1]
        if end - first > 1:
            ranges[count, 0], ranges[count + 1, 1] = first, end
            ranges[count, 1] = ranges[count + 1, 0] = (first + end) // 2
            count += 2
    while count > 1:
        count -= 2
        first, middle, end = ranges[count, 0], ranges[count, 1], ranges[count + 1, 1]
        node, left, right = node_of(first, end), node_of(first, middle), node_of(middle, end)
        for column in range(low.shape[1]):
            low[node, column] = smaller(low[left, column], low[right, column])
            high[node, column] = larger(high[left, column], high[right, column])
        labels[node] = labels[left] if labels[left] == labels[right] else MIXED
        least_rows[node] = smaller(least_rows[left], least_rows[right])


@lean_kernel
def _transpose(
    tiles: NDArray[Any], order: NDArray[np.int32], points: NDArray[Any], first_leaf: int, end_leaf: int
) -> None:
    _, n_columns, leaf_size = tiles.shape
    for leaf in range(first_leaf, end_leaf):
        tile, rows = tiles[leaf], order[leaf * leaf_size :]
        for column in range(np.uint64(n_columns)):
            for lane in range(np.uint64(0), np.uint64(leaf_size), np.uint64(_ROWS_AT_ONCE)):
                for step in range(_ROWS_AT_ONCE):
                    at = lane + np.uint64(step)
                    tile[column, at] = points[np.uint32(rows[at]), column]


class SketchIndex(NamedTuple):
    values: Values
    codes: Quantised
    sketch: Sketch
    tree: BoxTree
    tiles: NDArray[Any]
    code_tiles: NDArray[Any]
    """These are the tiles of the level of codes. Without one, they are empty."""
    levels: NDArray[np.int64]
    """Each level has its first word, the end of its words, and the number of words in a tile."""
    row_terms: NDArray[np.int32]
    """For each leaf and level, the rows add this to their sums. For l2 they total half the squared length."""
    query_terms: NDArray[np.int32]
    """For l2, this is each query's squared length at each level.

    Adding twice a row's sum gives their reduced distance, or 1 less.
    """
    query_points: NDArray[Any]
    """These are the queries' sketches, cut to the columns that the tree is built on."""
    ranked_columns: NDArray[np.uint16]
    """For l-infinity, these are each query's columns, with those most likely to rule a row out first."""
    query_shares: NDArray[np.int32]
    row_shares: NDArray[np.int32]
    """These are the shares of the radius, the rows' by leaf. Only sums of whole codes have them."""


def build_index(
    block: Block, groups: Groups, collector: Collector, workers: Workers
) -> tuple[SketchIndex, NDArray[np.int32]]:
    """Return the index, and an order of the queries that keeps similar ones together."""
    codes, values = quantise(block, workers)
    with np.errstate(over="ignore"):
        limits = collector.limits[:, OTHER].clip(0, None)
        lengths = np.sqrt(2 * limits) if block.rule.is_cosine else limits
        reaches = lengths * codes.scale
    has_radius = collector.mode in (COUNT, PAIRS)
    sketch = choose_sketch(codes, block, reaches, collector.mode, workers)
    # In l2, boxes of more columns prune only where a projection would have been chosen.
    n_boxed = min(sketch.levels[0], _MOST_BOXED_COLUMNS) if block.rule.norm == "l2" else sketch.levels[0]
    n_boxed += -n_boxed % (LINE // sketch.rows.itemsize)
    points = read_only(np.ascontiguousarray(sketch.rows[:, :n_boxed]))
    query_order = order = spatial_order(points, groups.rows, None, LEAF, workers)
    tree, query_points = _build_box_tree(points, block.row_labels, order, LEAF, workers), points
    if block.queries is not block.rows:
        query_points = read_only(np.ascontiguousarray(sketch.queries[:, :n_boxed]))
        query_order = spatial_order(query_points, groups.queries, None, LEAF, workers)

    norm, has_bytes = block.rule.norm, sketch.rows.dtype == np.uint8
    word = np.dtype({"l1": np.int64, "l2": np.uint32 if has_bytes else np.int32, "linf": np.uint8}[norm])
    ends = (-(-sketch.levels * sketch.rows.itemsize // word.itemsize)).tolist()
    n_words = min(ends[-1], 2**16) if norm == "linf" else ends[-1]
    levels = [(first, end, n_words) for first, end in pairwise([0, *ends])]
    tiles = _leaves_by_column(tree, sketch.rows.view(word), n_words, workers)
    code_tiles, query_terms, row_terms = tiles[:0], *_terms(norm, sketch, workers)
    if sketch.has_code_level:
        whole = Sketch(codes.queries, codes.rows, np.array([block.rows.shape[1]]), 1.0, 0.0)
        n_code_words = -(-block.rows.shape[1] // word.itemsize)
        levels.append((0, n_code_words, n_code_words))
        code_tiles = _leaves_by_column(tree, codes.rows.view(word), n_code_words, workers)
        query_terms, row_terms = map(
            np.hstack, zip((query_terms, row_terms), _terms(norm, whole, workers), strict=True)
        )
    terms_by_leaf = aligned_empty((len(tree.labels), len(levels), LEAF), np.int32)
    terms_by_leaf[:] = (
        row_terms.take(tree.order, axis=0).reshape(len(tree.labels), LEAF, -1).transpose(0, 2, 1)
    )
    ranked_columns = np.zeros((len(block.queries), 0), np.uint16)
    if norm == "linf":
        ranked_columns = _rank_columns(codes, n_words, workers)
    query_shares, row_shares = np.zeros(0, np.int32), np.zeros((0, LEAF), np.int32)
    if has_radius and (sketch.is_whole or sketch.has_code_level) and norm != "linf":
        query_shares, row_shares = shares_of_the_radius(codes, norm, float(lengths[0]))
        row_shares = row_shares[tree.order].reshape(-1, LEAF)
    by_level = tiles, code_tiles, np.array(levels, np.int64), terms_by_leaf.reshape(-1, LEAF), query_terms
    index = SketchIndex(
        values, codes, sketch, tree, *by_level, query_points, ranked_columns, query_shares, row_shares
    )
    return index, query_order


def _terms(norm: VectorNorm, sketch: Sketch, workers: Workers) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the terms of the queries and of the rows, with a column for each level."""
    if norm != "l2":
        return np.zeros((len(sketch.queries), 1), np.int32), np.zeros((len(sketch.rows), 1), np.int32)
    # To be signed, a query's bytes are taken from a number. The rows' terms make up for that.
    has_bytes = sketch.rows.dtype == np.uint8
    centre, shift = (LARGEST, 0) if is_coarse(norm, sketch) else (0, 2 * SIGNED_OFFSET if has_bytes else 0)
    halves = _squares(sketch.rows, sketch.levels, centre, shift, workers) >> 1
    halves[:, 1:] = np.diff(halves)
    return _squares(sketch.queries, sketch.levels, centre, 0, workers), halves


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
        totals, first = splat(0, convert(load(rows, row, 0, _LANES), np.int32)), 0
        for level in range(len(levels)):
            # A level ends with a whole vector, or else in padding, which is 0 where the centre is.
            for column in range(first, levels[level], _LANES):
                values = convert(load(rows, row, column, _LANES), np.int32) - splat(centre, totals)
                totals = totals + values * (values - splat(shift, totals))
            squares[row, level], first = sum_of_lanes(totals), levels[level]


def _rank_columns(codes: Quantised, n_columns: int, workers: Workers) -> NDArray[np.uint16]:
    """Rank each query's columns by its gap there to a typical row, largest first."""
    sample = evenly_spaced(codes.rows, 256)[:, :n_columns]
    gaps = np.vstack([_typical_gaps(sample[:, a:b]) for a, b in spans(n_columns, 1024)])
    span = max(1, int(gaps[:, [sample.min(), sample.max()]].max()))
    levels = (np.maximum(1 - np.arange(256) / span, 0) * (_RANK_BUCKETS - 1)).astype(np.uint8)[gaps]
    ranked_columns = np.zeros(
        (len(codes.queries), min(_MOST_RANKED_COLUMNS, n_columns + -n_columns % 8)), np.uint16
    )
    workers.share(
        partial(_sort_columns, codes.queries, levels, ranked_columns), len(ranked_columns), 8 * n_columns
    )
    return ranked_columns


def _typical_gaps(sample: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """For each column and code, return the fourth root of the mean fourth power of its gaps to the sample."""
    values, code = sample.astype(np.float32), np.arange(256, dtype=np.float32)
    square = values * values
    m1, m2, m3, m4 = (
        power.mean(axis=0)[:, None] for power in (values, square, square * values, square * square)
    )
    fourth_powers = (((code - 4 * m1) * code + 6 * m2) * code - 4 * m3) * code + m4
    return np.asarray(np.sqrt(np.sqrt(fourth_powers.clip(0, 255.0**4))), np.uint8)


@kernel
def _sort_columns(
    queries: NDArray[np.uint8],
    levels: NDArray[np.uint8],
    ranked_columns: NDArray[np.uint16],
    start: int,
    stop: int,
) -> None:
    """Sort each query's columns into buckets by counting sort, and keep the first."""
    own_levels, places = np.empty(len(levels), np.uint8), np.empty(_RANK_BUCKETS, np.uint32)
    ordered = np.zeros(len(levels) + 8, np.uint16)
    for query in range(start, stop):
        places[:] = 0
        for column in range(len(levels)):
            own_levels[column] = levels[column, queries[query, column]]
            places[own_levels[column]] += 1
        total = 0
        for level in range(_RANK_BUCKETS):
            places[level], total = total, total + places[level]
        for column in range(len(levels)):
            ordered[places[own_levels[column]]] = column
            places[own_levels[column]] += 1
        for place in range(ranked_columns.shape[1]):
            ranked_columns[query, place] = ordered[place]


@kernel
def ranked_codes(
    codes: NDArray[np.uint8], ranked_columns: NDArray[np.uint16], queries: NDArray[np.int32]
) -> NDArray[np.uint32]:
    """For each ranked column of a query, pack its offset in a leaf and four copies of the query's code."""
    found = np.empty((len(queries), 2 * ranked_columns.shape[1]), np.uint32)
    for place in range(len(queries)):
        point, columns = codes[queries[place]], ranked_columns[queries[place]]
        for step in range(len(columns)):
            found[place, 2 * step] = columns[step] * LEAF
            found[place, 2 * step + 1] = point[columns[step]] * 0x01010101
    return found
