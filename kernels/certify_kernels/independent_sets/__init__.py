"""Lower and upper bounds on the weight of a graph's heaviest independent set, for the conflict bound.

    matching.py    solves the linear relaxation on edges, as a matching in the bipartite double cover
    packing.py     finds a heavy set (a lower bound), and a fractional clique cover (an upper bound)

The searches in `packing.py` are heuristics. Their results are valid bounds however well they do.
"""

from .matching import double_matching, reversed_arcs
from .packing import charged_cliques, heavier_set

__all__ = ["charged_cliques", "double_matching", "heavier_set", "reversed_arcs"]
