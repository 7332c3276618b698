"""Approximate nearest neighbours from random projection trees, in nearly linear time. No bound uses them.

A neighbour is packed into an integer, its distance's bits above its number, so that ties break alike.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from certify._core.arrays import Codes, Indices, Reals

N_NEIGHBOURS = 20
_ROWS_IN_ONE_LEAF = 2000
_VALUES_IN_CACHE = 2**16
_FAR = int(np.float32(np.inf).view(np.int32))


class _Tree(NamedTuple):
    rows: Codes
    """They stand leaf by leaf."""
    places: Indices
    """Where each row stands."""
    nearest: Codes
    """For each place, its neighbours in any order. Their places in the leaf replace the last bits."""


def near_rows(
    points: Reals, groups: Indices, generator: np.random.Generator, effort: int, n_threads: int = 1
) -> Codes:
    """List each row's neighbours in other groups, the nearest first, with -1 where there are too few.

    Several random trees each halve the rows down to small leaves, within which all pairs are measured.
    """
    from certify_kernels.cpu.workers import Workers, spans  # Numba takes a while to import.

    # Of equally near rows the first wins, and a file is often sorted by label.
    n, order = len(points), generator.permutation(len(points))
    points, groups, names = points.take(order, axis=0), groups[order], np.append(order, -1).astype(np.int32)
    leaf_size = 96 if points.shape[1] <= 24 else 384
    depth = 0 if n <= _ROWS_IN_ONE_LEAF else int(np.ceil(np.log2(n / leaf_size)))
    size = -(-n // 2**depth)
    found, growing = np.empty((n, min(N_NEIGHBOURS, size)), np.int32), []
    for _ in range(3 * effort if depth else 1):
        # A few rows stand twice, so that all leaves have one size.
        root = np.resize(generator.permutation(n).astype(np.int32), (1, size << depth))
        ends = [generator.integers(size << (depth - level), size=(2**level, 2)) for level in range(depth)]
        growing.append(partial(_grown, points, groups, root, ends))

    def merge(start: int, stop: int) -> None:
        rows = leaf_by_leaf[start:stop]
        found[order.take(rows)] = names.take(_best(trees, rows, size))

    with Workers(n_threads) as workers:
        trees = workers.each(growing)
        # Rows that are near read the same leaves of every tree.
        leaf_by_leaf = trees[0].rows[np.sort(trees[0].places)]
        workers.run(merge, spans(n, _VALUES_IN_CACHE // (len(trees) * N_NEIGHBOURS)), are_brief=True)
    return found


def _grown(points: Reals, groups: Indices, nodes: Codes, ends: list[Indices]) -> _Tree:
    """Halve each node along the line between two of its rows, which `ends` gives for each level."""
    for places in ends:
        pairs = np.take_along_axis(nodes, places, axis=1)
        across = (points[pairs[:, 0]] - points[pairs[:, 1]])[:, :, None]
        step = max(1, 4 * _VALUES_IN_CACHE // (nodes.shape[1] * points.shape[1]))
        for start in range(0, len(nodes), step):
            some = nodes[start : start + step]
            some[:] = some.take(_ranked((points.take(some, axis=0) @ across[start : start + step])[..., 0]))
        nodes = nodes.reshape(2 * len(nodes), -1)
    nodes.sort(axis=1)
    places = np.empty(len(points), np.int64)
    places[nodes.ravel()] = np.arange(nodes.size)
    return _Tree(nodes.ravel(), places, _nearest_in_leaves(points, groups, nodes))


def _ranked(heights: Reals) -> Indices:
    """Return a stable argsort of each line, as flat indices, from a quicker sort of integers."""
    bits = (heights.astype(np.float32, copy=False) + np.float32(0)).view(np.int32)
    keys = (bits ^ bits >> 31 & 0x7FFFFFFF).astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.size).reshape(keys.shape)
    keys.sort(axis=1)
    keys &= 0xFFFFFFFF
    return keys


def _bits_of_places(leaf_size: int) -> int:
    return (1 << (leaf_size - 1).bit_length()) - 1


def _nearest_in_leaves(points: Reals, groups: Indices, leaves: Codes) -> Codes:
    size, n_found = leaves.shape[1], min(N_NEIGHBOURS, leaves.shape[1])
    found, places = (
        np.empty((*leaves.shape, n_found), np.int32),
        np.tile(np.arange(size, dtype=np.int32), size),
    )
    step = max(1, 4 * _VALUES_IN_CACHE // size**2)
    for start in range(0, len(leaves), step):
        rows = leaves[start : start + step]
        keys, owners = _squared_distances(points.take(rows, axis=0)).view(np.int32), groups.take(rows)
        lines = keys.reshape(len(rows), -1)
        lines &= 0x7FFFFFFF ^ _bits_of_places(size)
        lines[:, :: size + 1] = _FAR
        for leaf in np.flatnonzero((np.diff(np.sort(owners, axis=1), axis=1) == 0).any(axis=1)).tolist():
            keys[leaf][owners[leaf, :, None] == owners[leaf]] = _FAR
        lines |= places
        keys.partition(n_found - 1, axis=2)
        found[start : start + step] = keys[:, :, :n_found]
    return found.reshape(-1, n_found)


def _squared_distances(clouds: Reals) -> Reals:
    """Measure all pairs in each cloud by one product, in which two more columns add the squared lengths."""
    n_clouds, size, width = clouds.shape
    left, right = np.ones((2, n_clouds, size, width + 2), np.float32)
    centred = np.subtract(clouds, clouds[:, :1], dtype=np.float32)
    left[..., :width], right[..., :width] = centred, -2 * centred
    left[..., width] = right[..., width + 1] = np.einsum("ijk,ijk->ij", centred, centred)
    return np.asarray(left @ right.transpose(0, 2, 1))


def _best(trees: list[_Tree], rows: Codes, leaf_size: int) -> Indices:
    """Keep the nearest of these rows' neighbours in all trees, each once, or -1."""
    of_place, parts = _bits_of_places(leaf_size), []
    for tree in trees:
        keys = tree.nearest.take(places := tree.places.take(rows), axis=0)
        packed = tree.rows.take((keys & of_place) + (places - places % leaf_size)[:, None]).astype(np.int64)
        packed <<= 32
        packed |= keys & ~of_place
        parts.append(packed)
    # Two trees may measure one pair differently in the last bit, so repeats are found by row.
    lines = np.hstack(parts)
    lines.sort(axis=1)
    neighbours = lines >> 32
    lines <<= 32
    lines |= neighbours
    lines[:, 1:] |= (neighbours[:, 1:] == neighbours[:, :-1]) * (_FAR << 32)
    lines.sort(axis=1)
    best = lines[:, : keys.shape[1]]
    return np.where(best < _FAR << 32, best & 0xFFFFFFFF, -1)
