"""Approximate nearest neighbours from random projection trees, in nearly linear time. No bound uses them."""

from functools import partial

import numpy as np

from certify._core.arrays import Codes, Indices, Reals

N_NEIGHBOURS = 20
_ROWS_IN_ONE_LEAF = 2000
_VALUES_IN_CACHE = 2**16
_TREES_AT_ONCE = 3
_FAR = np.int64(np.float32(np.inf).view(np.int32)) << 32
"""A neighbour is packed into an integer, its distance's bits above its row, so that ties break alike."""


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
    size, n_trees = -(-n // 2**depth), _TREES_AT_ONCE if depth else 1
    # A line has room for the neighbours from a few trees, and for the best of any earlier ones.
    keys = np.empty((n, n_trees + (effort > 1 and depth > 0), min(N_NEIGHBOURS, size)), np.int64)
    found = np.empty((n, keys.shape[2]), np.int32)

    def search(slot: int, shuffled: Indices, ends: list[Indices]) -> None:
        leaves = _leaves(points, np.resize(shuffled, (1, size * 2**depth)), ends)
        _note_nearest(points, groups, leaves, keys[:, slot])

    def merge(n_slots: int, start: int, stop: int) -> None:
        keys[start:stop, -1] = best = _best(keys[start:stop, :n_slots])
        found[order[start:stop]] = names.take(np.where(best < _FAR, best & 0xFFFFFFFF, n))

    with Workers(n_threads) as workers:
        for turn in range(effort if depth else 1):
            draws = [
                (
                    generator.permutation(n),
                    [generator.integers(size << depth - level, size=(2**level, 2)) for level in range(depth)],
                )
                for _ in range(n_trees)
            ]
            workers.each([partial(search, slot, *drawn) for slot, drawn in enumerate(draws)])
            workers.run(
                partial(merge, n_trees + (turn > 0)),
                spans(n, _VALUES_IN_CACHE // keys[0].size),
                are_brief=True,
            )
    return found


def _best(keys: Indices) -> Indices:
    """Keep the nearest of each row's neighbours from several trees, each once."""
    lines = keys.reshape(len(keys), -1)
    # Two trees may measure one pair differently in the last bit, so repeats are found by row.
    by_row = np.sort(lines << 32 | lines >> 32, axis=1)
    rows = by_row >> 32
    lines = by_row << 32 | rows
    lines[:, 1:] |= (rows[:, 1:] == rows[:, :-1]) * (_FAR | 0x7FFFFF << 32)
    lines.sort(axis=1)
    return lines[:, : keys.shape[2]]


def _leaves(points: Reals, nodes: Indices, ends: list[Indices]) -> Indices:
    """Halve each node along the line between two of its rows, which `ends` gives for each level.

    A few rows stand twice, so that all leaves have one size.
    """
    for places in ends:
        pairs = np.take_along_axis(nodes, places, axis=1)
        across = (points[pairs[:, 0]] - points[pairs[:, 1]])[:, :, None]
        step = max(1, 4 * _VALUES_IN_CACHE // (nodes.shape[1] * points.shape[1]))
        for start in range(0, len(nodes), step):
            some = nodes[start : start + step]
            ranked = _ranked((points.take(some, axis=0) @ across[start : start + step])[..., 0])
            some[:] = some.take(ranked)
        nodes = nodes.reshape(2 * len(nodes), -1)
    return nodes


def _ranked(heights: Reals) -> Indices:
    """Return a stable argsort of each line, as flat indices, from a quicker sort of integers."""
    bits = (heights.astype(np.float32, copy=False) + np.float32(0)).view(np.int32)
    keys = (bits ^ bits >> 31 & 0x7FFFFFFF).astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.size).reshape(keys.shape)
    keys.sort(axis=1)
    keys &= 0xFFFFFFFF
    return keys


def _note_nearest(points: Reals, groups: Indices, leaves: Indices, found: Indices) -> None:
    """Write each row's nearest neighbours within its leaf, in any order."""
    size, n_found = leaves.shape[1], found.shape[1]
    # The last bits of a distance give way to the neighbour's place in the leaf, so that 32 bits do.
    places, of_place = np.tile(np.arange(size, dtype=np.int32), size), 2 ** (size - 1).bit_length() - 1
    step, far = max(1, 4 * _VALUES_IN_CACHE // size**2), _FAR >> 32
    for start in range(0, len(leaves), step):
        rows = np.sort(leaves[start : start + step], axis=1)
        keys, owners = _squared_distances(points.take(rows, axis=0)).view(np.int32), groups.take(rows)
        lines = keys.reshape(len(rows), -1)
        lines &= 0x7FFFFFFF ^ of_place
        lines[:, :: size + 1] = far
        for leaf in np.flatnonzero((np.diff(np.sort(owners, axis=1), axis=1) == 0).any(axis=1)).tolist():
            keys[leaf][owners[leaf, :, None] == owners[leaf]] = far
        lines |= places
        keys.partition(n_found - 1, axis=2)
        nearest = keys[:, :, :n_found].astype(np.int64)
        chosen = nearest & of_place
        nearest ^= chosen
        nearest <<= 32
        chosen += size * np.arange(len(rows))[:, None, None]
        nearest |= rows.take(chosen)
        found[rows] = nearest


def _squared_distances(clouds: Reals) -> Reals:
    """Measure all pairs in each cloud by one product, in which two more columns add the squared lengths."""
    n_clouds, size, width = clouds.shape
    left, right = np.ones((2, n_clouds, size, width + 2), np.float32)
    centred = np.subtract(clouds, clouds[:, :1], dtype=np.float32)
    left[..., :width], right[..., :width] = centred, -2 * centred
    left[..., width] = right[..., width + 1] = np.einsum("ijk,ijk->ij", centred, centred)
    return np.asarray(left @ right.transpose(0, 2, 1))
