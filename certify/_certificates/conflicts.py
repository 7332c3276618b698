"""The check of a conflict bound's certificate."""

import numpy as np
from numpy.typing import NDArray

from certify._core.identical import first_identical
from certify._core.slices import Indices
from certify._core.vertex_cover import MOST_VERTICES, least_cover
from certify._inputs import Geometry, Sample
from certify_kernels import RowSubset

from .checking import as_indices, checked_geometry, measured, require
from .claims import ConflictClaim
from .storing import Document


def conflict_claim(document: Document, sample: Sample, geometry: Geometry | None = None) -> ConflictClaim:
    """What witnesses that share no row prove. Rows conflict when their labels differ and their balls meet.

    A pair in conflict loses one row. A cycle, in which each row conflicts with the next, loses half of its
    rows, rounded up. A cluster loses a least vertex cover of its conflicts.
    """
    geometry = geometry or checked_geometry(document, sample, None)
    rows, metric, codes = geometry.rows, geometry.metric, sample.labels.codes
    pairs = as_indices(document["pairs"], "pairs", len(rows), width=2)
    cycles = [as_indices(cycle, "cycles", len(rows)) for cycle in document["cycles"]]
    clusters = [as_indices(cluster, "clusters", len(rows)) for cluster in document["clusters"]]
    uses = np.bincount(np.concatenate([pairs.ravel(), *cycles, *clusters]))
    require((uses <= 1).all(), "a row is used as a witness twice")

    def meet(edges: Indices) -> NDArray[np.bool_]:
        return measured(rows, edges[:, 0], rows, edges[:, 1], metric) <= metric.doubled(sample.threat.radius)

    # Where the balls of two rows with different labels meet, every classifier loses one of the two.
    edges = np.concatenate([pairs, *(np.column_stack([cycle, np.roll(cycle, 1)]) for cycle in cycles)])
    require((codes[edges[:, 0]] != codes[edges[:, 1]]).all(), "the rows of a pair carry the same label")
    require(meet(edges).all(), "the rows of a pair are more than twice the radius apart")
    n_lost = len(pairs) + sum((len(cycle) + 1) // 2 for cycle in cycles)
    for cluster in clusters:
        keys = first_identical(RowSubset(rows, cluster)) << 32 | codes[cluster]
        _, firsts, n_copies = np.unique(keys, return_index=True, return_counts=True)
        require(2 <= len(firsts) <= MOST_VERTICES, f"a cluster must have 2 to {MOST_VERTICES} distinct rows")
        members = cluster[firsts]
        rivals = np.argwhere(codes[members][:, None] < codes[members])
        n_lost += int(n_copies @ least_cover(rivals[meet(members[rivals])], n_copies))
    return ConflictClaim(threat=sample.threat, n_rows=len(rows), n_lost=n_lost)
