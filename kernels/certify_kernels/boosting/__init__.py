"""Gradient boosting on boxes, in which each tree gives a box the worst leaf that it reaches.

    boost          the loss, and the steps of each round                        training.py
       |    draw_pairs: a sample of boxes, each with a rival class              odds.py
       |    best_splits, divide: one level of a tree, from histograms           growing.py
       |    route, fit_leaves: the leaves that each box reaches; their values   leaves.py
       |    update_odds: the bound on each rival's odds, after the tree         odds.py

    find_bins, add_scores      plain rows, before and after training            rows.py

layout.py describes the arrays. Every sum runs in a fixed order within one task, and the random numbers come
from one stream in a fixed order, so the trees do not depend on the number of threads.
"""

from .layout import N_BINS, TEST, Boxes, GrownTree
from .rows import add_scores, find_bins
from .training import boost

__all__ = ["N_BINS", "TEST", "Boxes", "GrownTree", "add_scores", "boost", "find_bins"]
