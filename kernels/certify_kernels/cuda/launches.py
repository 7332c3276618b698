"""The three scans on one block, on the current GPU. Nothing here checks the GPU's answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..results import Nearest, Pairs, TooManyPairsError
from .runtime import GpuError
from .tables import CANDIDATE_BYTES, PANEL, THREADS, PackedBlock, Table, groups

_COLUMNS_A_PAIR_COSTS_AT_LEAST = 32


class _Batch(NamedTuple):
    part: slice
    queries: Table
    n_queries: int
    n_chunks: int
    chunk_rows: np.int32


@dataclass(frozen=True)
class Launches:
    """No setting changes an answer. Small ones make a small input cross every edge."""

    blocks_per_launch: int = 4096
    """Ten waves on an H100, so that the last, half-empty one costs little. A grid's y ends at 65,535."""
    values_per_launch: int = 2**39
    """Queries times rows times columns. Progress and Ctrl-C are seen between launches."""

    def nearest(self, block: Block, within: float, *, rival: bool) -> Nearest:
        packed, found = PackedBlock(block), Nearest.nothing(len(block.queries))
        for part, queries, n_queries, n_chunks, chunk_rows in self._batches(block, packed):
            partial = packed.cupy.empty(n_chunks * n_queries * 2 * CANDIDATE_BYTES, np.uint8)
            distances, rows = (packed.cupy.empty((n_queries, 2), dtype) for dtype in (np.float64, np.int64))
            reaches = packed.cupy.asarray(np.full(n_queries, np.iinfo(np.int32).max, np.int32))
            arguments = chunk_rows, np.int32(rival), reaches, partial
            packed.launch("nearest_in_chunks", queries, n_chunks, *arguments)
            packed.launch(
                "merge_chunks", queries, 1, np.int32(n_chunks), np.int32(rival), partial, distances, rows
            )
            found.distances[part], found.indices[part] = distances.get(), rows.get()
        is_beyond = found.distances > within
        found.distances[is_beyond], found.indices[is_beyond] = np.inf, -1
        return found

    def count(
        self, block: Block, radius: float, weights: NDArray[np.int64], n_columns: int
    ) -> NDArray[np.int64]:
        packed, counts = PackedBlock(block), np.empty((len(block.queries), n_columns), np.int64)
        row_weights = packed.cupy.asarray(weights, dtype=np.int64, order="C")
        for part, queries, n_queries, n_chunks, chunk_rows in self._batches(block, packed):
            sums = packed.cupy.zeros((n_queries, n_columns), np.int64)
            arguments = chunk_rows, np.float64(radius), row_weights, np.int32(n_columns), sums
            packed.launch("count_in_chunks", queries, n_chunks, *arguments)
            counts[part] = sums.get()
        return counts

    def pairs(self, block: Block, radius: float, max_pairs: int) -> Pairs:
        """Counts first and lists second, so that the pairs come in order and need no spare room."""
        packed, n_pairs = PackedBlock(block), 0
        counts, lists = np.empty(len(block.queries), np.int64), [np.empty(0, np.int32)]
        for batch in self._batches(block, packed):
            lengths, _ = _list(packed, batch, radius, np.zeros((batch.n_queries, batch.n_chunks), np.int64))
            counts[batch.part] = lengths.sum(axis=1)
            n_pairs += int(lengths.sum())
            if n_pairs > max_pairs:
                raise TooManyPairsError(n_pairs, max_pairs)
            if lengths.any():
                lengths_again, rows = _list(packed, batch, radius, lengths)
                if not np.array_equal(lengths_again, lengths):
                    raise GpuError("the GPU counted the same pairs twice, with different results")
                lists.append(rows)
        return Pairs(np.concatenate([[0], counts.cumsum()]), np.concatenate(lists))

    def _batches(self, block: Block, packed: PackedBlock) -> Iterator[_Batch]:
        n_rows, n_columns = block.rows.shape
        values_per_tile = THREADS * n_rows * max(n_columns, _COLUMNS_A_PAIR_COSTS_AT_LEAST)
        step = THREADS * max(1, min(self.blocks_per_launch, self.values_per_launch // values_per_tile))
        for start in range(0, len(block.queries), step):
            n_queries = min(step, len(block.queries) - start)
            most_chunks = self.blocks_per_launch // groups(n_queries, THREADS)
            chunk_rows = PANEL * groups(n_rows, PANEL * most_chunks)
            part = slice(start, start + n_queries)
            yield _Batch(
                part, packed.queries(part), n_queries, groups(n_rows, chunk_rows), np.int32(chunk_rows)
            )
            block.advance(n_queries / len(block.queries))


def _list(
    packed: PackedBlock, batch: _Batch, radius: float, room: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """How many pairs each query has with each chunk, and as many of them as there is room for."""
    cupy, offsets = packed.cupy, np.concatenate([[0], room.cumsum()])
    rows, lengths = cupy.empty(int(offsets[-1]), np.int32), cupy.empty(room.shape, np.int64)
    arguments = batch.chunk_rows, np.float64(radius), cupy.asarray(offsets, dtype=np.int64), rows, lengths
    packed.launch("list_in_chunks", batch.queries, batch.n_chunks, *arguments)
    return lengths.get(), rows.get()
