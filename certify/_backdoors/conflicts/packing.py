"""Both ends of the components that are too large to solve. A matching shows at most half of their rows."""

from dataclasses import dataclass

import numpy as np

from certify._core.vertex_cover import CHARGE_UNIT, MOST_VERTICES
from certify_kernels import Pairs

from .graph import ConflictGraph, Indices, Mask
from .relaxation import adjacency


@dataclass(frozen=True, eq=False)
class Packing:
    """Cliques of rows, each of which stands for its copies too, and their charges."""

    cliques: list[list[int]]
    charges: Indices
    vertices: Indices
    """Those that are in a clique."""
    n_lost: int


NO_PACKING = Packing([], np.empty(0, np.int64), np.empty(0, np.int64), 0)


def tightened(
    graph: ConflictGraph, edges: Indices, cover: Mask, component: Indices, proved: Indices
) -> tuple[Mask, Packing]:
    """For the components that `edges` fill: a cover no heavier, and cliques where they beat `proved`."""
    from certify_kernels.independent_sets import charged_cliques, heavier_set

    is_open = np.bincount(edges.ravel(), minlength=len(cover)) > 0
    vertices, ends = np.flatnonzero(is_open), (np.cumsum(is_open) - 1)[edges]
    links = adjacency(ends.ravel(), ends[:, ::-1].ravel(), len(vertices))
    neighbors = Pairs(links.indptr.astype(np.int64), links.indices.astype(np.int32))
    weights, part, n_parts = graph.weights[vertices], component[vertices], len(proved)

    is_covering, cover = ~heavier_set(neighbors, weights, ~cover[vertices]), cover.copy()
    is_lighter = np.bincount(part, weights * is_covering) < np.bincount(part, weights * cover[vertices])
    cover[vertices] = np.where(is_lighter[part], is_covering, cover[vertices])

    (offsets, members), amounts = charged_cliques(neighbors, weights, MOST_VERTICES)
    charges, clique_part = np.round(amounts * CHARGE_UNIT).astype(np.int64), part[members[offsets[:-1]]]
    loads = np.bincount(members, np.repeat(charges, np.diff(offsets)), len(vertices))
    covered = np.bincount(part, np.minimum(loads, weights * CHARGE_UNIT), n_parts)
    shown = (covered - np.bincount(clique_part, charges, n_parts)).astype(np.int64)
    is_better = shown > proved * CHARGE_UNIT
    chosen, rows = np.flatnonzero(is_better[clique_part] & (charges > 0)), graph.first_rows[vertices[members]]
    cliques = [rows[offsets[clique] : offsets[clique + 1]].tolist() for clique in chosen]
    n_lost = -(-int(shown[is_better].sum()) // CHARGE_UNIT)
    return cover, Packing(cliques, charges[chosen], vertices[is_better[part] & (loads > 0)], n_lost)
