"""Compiled loops for the two bounds on the risk floor of a classifier that may make training errors.

A *probe* is a row at which risk is measured, and an *anchor* is a training row. A probe is vulnerable while
the anchors in its ball, together with its own label if it has one, hold two labels.

    sides.py      splits each ball's anchors into the majority label and the rest
    charges.py    for the lower bound, spreads each probe's charge (a dual variable) over its anchors
    greedy.py     for the upper bound, chooses the anchors to misclassify first

The loops see listed pairs and no distances. They run on one thread in a fixed order, so they repeat exactly.
"""

from .charges import Levels, sparsified
from .greedy import cheapest_first, freed_at
from .sides import Sides, split_balls

__all__ = ["Levels", "Sides", "cheapest_first", "freed_at", "sparsified", "split_balls"]
