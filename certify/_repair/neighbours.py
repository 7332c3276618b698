"""Approximate nearest neighbours from random projection trees, in nearly linear time. No bound uses them."""

import numpy as np

from certify._core.arrays import Indices, Reals

N_NEIGHBOURS = 20
_ROWS_IN_ONE_LEAF = 2000
_PAIRS_PER_STEP = 2**20


def near_rows(points: Reals, groups: Indices, generator: np.random.Generator, effort: int) -> Indices:
    """List each row's neighbours in other groups, the nearest first, with -1 where there are too few.

    Several random trees each halve the rows down to small leaves, within which all pairs are measured.
    """
    # Of equally near rows the first wins, and a file is often sorted by label.
    order = generator.permutation(len(points))
    found = np.append(order, -1)[_near_rows(points[order], groups[order], generator, effort)]
    return found[np.argsort(order)]


def _near_rows(points: Reals, groups: Indices, generator: np.random.Generator, effort: int) -> Indices:
    leaf_size = 96 if points.shape[1] <= 24 else 384
    depth = 0 if len(points) <= _ROWS_IN_ONE_LEAF else int(np.ceil(np.log2(len(points) / leaf_size)))
    trees = (_leaves(points, depth, generator) for _ in range(3 * effort if depth else 1))
    keys = np.sort(np.hstack([_nearest_in_leaves(points, groups, leaves) for leaves in trees]), axis=1)
    rows = keys & 0xFFFFFFFF
    # Two trees may measure one pair differently in the last bit, so repeats are found by row.
    by_row = np.sort(rows << 32 | np.arange(keys.shape[1]), axis=1)
    places = by_row.astype(np.int32)
    by_row >>= 32
    places[:, 1:][by_row[:, 1:] == by_row[:, :-1]] = keys.shape[1]
    places = np.sort(places, axis=1)[:, :N_NEIGHBOURS]
    rows[keys >> 32 == np.float32(np.inf).view(np.int32)] = -1
    return np.take_along_axis(np.pad(rows, [(0, 0), (0, 1)], constant_values=-1), places, axis=1)


def _leaves(points: Reals, depth: int, generator: np.random.Generator) -> Indices:
    """Return the rows of each leaf of one tree. A few rows stand twice, so that all leaves have one size."""
    order = generator.permutation(len(points))
    nodes = np.resize(order, (1, -(-len(points) // 2**depth) * 2**depth))
    for _ in range(depth):
        ends = np.take_along_axis(nodes, generator.integers(nodes.shape[1], size=(len(nodes), 2)), axis=1)
        across = (points[ends[:, 0]] - points[ends[:, 1]])[:, :, None]
        ranked = _ranked((points.take(nodes, axis=0) @ across)[..., 0])
        nodes = np.take_along_axis(nodes, ranked, axis=1).reshape(2 * len(nodes), -1)
    return nodes


def _ranked(heights: Reals) -> Indices:
    """Return a stable argsort of each line, from a quicker sort of integers that rise as the floats do."""
    bits = (heights.astype(np.float32, copy=False) + np.float32(0)).view(np.int32)
    keys = (bits ^ bits >> 31 & 0x7FFFFFFF).astype(np.int64) << 32 | np.arange(heights.shape[1])
    return np.asarray(np.sort(keys, axis=1) & 0xFFFFFFFF)


def _nearest_in_leaves(points: Reals, groups: Indices, leaves: Indices) -> Indices:
    """Pack each neighbour into an integer, its distance's bits above its row, so that ties break alike."""
    size = leaves.shape[1]
    n_found, step = min(N_NEIGHBOURS, size), max(1, _PAIRS_PER_STEP // size**2)
    found = np.empty((len(points), n_found), np.int64)
    for start in range(0, len(leaves), step):
        rows = leaves[start : start + step]
        cloud, owners = points[rows].astype(np.float32, copy=False), groups[rows]
        cloud -= cloud.mean(axis=1, keepdims=True)
        lengths = np.square(cloud).sum(axis=2)
        squared = cloud @ (-2 * cloud.transpose(0, 2, 1))
        squared += lengths[:, :, None]
        squared += lengths[:, None, :]
        np.abs(squared, out=squared)
        squared[owners[:, :, None] == owners[:, None, :]] = np.inf
        keys = squared.view(np.int32).astype(np.int64)
        keys <<= 32
        keys |= rows[:, None, :]
        keys.partition(n_found - 1, axis=2)
        found[rows] = keys[:, :, :n_found]
    return found
