"""The CPU engine's quick distance, over listed pairs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..cpu.compiler import kernel, read_only
from ..cpu.distances import NormTag, rough_distance, tag_of


def rough_distances(block: Block, queries: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
    """The indices must lie inside the block: nothing checks them."""
    pairs = np.stack([queries, rows], axis=1, dtype=np.int64)
    return _measure(tag_of(block.rule), read_only(block.queries), read_only(block.rows), pairs)


@kernel
def _measure(
    norm: NormTag, queries: NDArray[Any], rows: NDArray[Any], pairs: NDArray[np.int64]
) -> NDArray[np.float64]:
    distances = np.empty(len(pairs))
    for place in range(len(pairs)):
        distances[place] = rough_distance(norm, queries, pairs[place, 0], rows, pairs[place, 1])
    return distances
