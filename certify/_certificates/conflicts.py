"""The check of a conflict bound's certificate."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes, Indices
from certify._core.identical import first_identical
from certify._core.vertex_cover import CHARGE_UNIT, MOST_VERTICES, least_cover
from certify._data import Geometry, Sample
from certify_kernels import Rows, RowSubset

from .checking import as_indices, checked_geometry, require
from .claims import ConflictClaim
from .storing import Document

_CLIQUES_AT_ONCE = 1024


def conflict_claim(document: Document, sample: Sample, geometry: Geometry | None = None) -> ConflictClaim:
    """What witnesses that share no row prove. Rows conflict when their labels differ and their balls meet.

    A pair in conflict loses one row. A cycle, in which each row conflicts with the next, loses half of its
    rows, rounded up. A cluster loses a least vertex cover of its conflicts. For cliques see `_packed`.
    """
    geometry = geometry or checked_geometry(document, sample)
    rows, codes = geometry.rows, sample.labels.codes
    pairs = as_indices(document["pairs"], "pairs", len(rows), width=2)
    cycles = [as_indices(cycle, "cycles", len(rows)) for cycle in document["cycles"]]
    clusters = [as_indices(cluster, "clusters", len(rows)) for cluster in document["clusters"]]
    packed_rows, packed_edges, n_packed = _packed(document, rows, codes)
    uses = np.bincount(np.concatenate([pairs.ravel(), *cycles, *clusters, packed_rows]))
    require((uses <= 1).all(), "a row is used as a witness twice")

    def meet(edges: Indices) -> NDArray[np.bool_]:
        return geometry.ball.meet(RowSubset(rows, edges[:, 0]), RowSubset(rows, edges[:, 1]))

    # Where the balls of two rows with different labels meet, every classifier loses one of the two.
    rings = (np.column_stack([cycle, np.roll(cycle, 1)]) for cycle in cycles)
    for edges in chain([np.concatenate([pairs, *rings])], packed_edges):
        require((codes[edges[:, 0]] != codes[edges[:, 1]]).all(), "the rows of a pair carry the same label")
        require(meet(edges).all(), "the rows of a pair are more than twice the radius apart")
    n_lost = len(pairs) + n_packed + sum((len(cycle) + 1) // 2 for cycle in cycles)
    for cluster in clusters:
        keys = first_identical(RowSubset(rows, cluster)) << 32 | codes[cluster]
        _, firsts, n_copies = np.unique(keys, return_index=True, return_counts=True)
        require(2 <= len(firsts) <= MOST_VERTICES, f"a cluster must have 2 to {MOST_VERTICES} distinct rows")
        members = cluster[firsts]
        rivals = np.argwhere(codes[members][:, None] < codes[members])
        n_lost += int(n_copies @ least_cover(rivals[meet(members[rivals])], n_copies))
    return ConflictClaim(threat=sample.threat, n_rows=len(rows), n_lost=n_lost)


def _packed(document: Document, rows: Rows, codes: Codes) -> tuple[Indices, Iterable[Indices], int]:
    """The rows that the charged cliques use, the pairs that must conflict, and the rows that are then lost.

    Cliques may overlap, and a row in one stands for all of its copies. A classifier keeps at most one member
    of a clique. So it keeps at most the sum of the charges, plus what they leave uncovered of each row.
    """
    stored, nothing = document.get("cliques", []), np.empty(0, np.int64)
    charges = as_indices(document.get("charges", []), "charges", (len(rows) + 1) * CHARGE_UNIT)
    sizes = np.array([len(clique) for clique in stored], np.int64)
    are_sized = len(sizes) == len(charges) and np.all((sizes >= 2) & (sizes <= MOST_VERTICES))
    require(are_sized, f"each clique must have a charge, and 2 to {MOST_VERTICES} rows")
    if not len(sizes):
        return nothing, (), 0
    members = as_indices([row for clique in stored for row in clique], "cliques", len(rows))
    # A clique has many more pairs than rows, so the pairs are made a few cliques at a time.
    edges = (
        members[starts[:, None, None] + np.column_stack(np.triu_indices(size, 1))].reshape(-1, 2)
        for size in np.unique(sizes)
        for starts in np.array_split(
            (sizes.cumsum() - sizes)[sizes == size], 1 + (sizes == size).sum() // _CLIQUES_AT_ONCE
        )
    )
    _, vertex, n_copies = np.unique(
        first_identical(rows) << 32 | codes, return_inverse=True, return_counts=True
    )
    loads = np.zeros(len(n_copies), object)  # Python's integers cannot overflow.
    np.add.at(loads, vertex[members], np.repeat(charges, sizes).astype(object))
    shown = np.minimum(loads, n_copies * CHARGE_UNIT).sum() - sum(charges.tolist())
    return np.flatnonzero(np.isin(vertex, vertex[members])), edges, max(0, -(-int(shown) // CHARGE_UNIT))
