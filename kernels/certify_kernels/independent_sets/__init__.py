"""Both ends of a graph's heaviest independent set. Neither search need succeed for its answer to be valid."""

from .annealing import heavier_set
from .cliques import charged_cliques

__all__ = ["charged_cliques", "heavier_set"]
