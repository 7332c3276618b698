"""Both ends of a graph's heaviest independent set. Neither search need succeed for its answer to be valid."""

from .annealing import heavier_set
from .cliques import charged_cliques
from .matching import double_matching
from .numbering import renumbered

__all__ = ["charged_cliques", "double_matching", "heavier_set", "renumbered"]
