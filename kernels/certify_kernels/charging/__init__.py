"""Loops for the floor with training errors: which anchors the probes charge, and which to give up first.

They see listed pairs and no distances. They run on one thread and in a fixed order, so they repeat exactly.
"""

from .greedy import cheapest_first
from .levelling import Levels
from .sides import Sides, freed_at, split_balls
from .sparsifying import sparsified

__all__ = ["Levels", "Sides", "cheapest_first", "freed_at", "sparsified", "split_balls"]
