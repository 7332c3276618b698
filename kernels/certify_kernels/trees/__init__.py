"""Branch and bound over boxes, for the inputs on which a sum of trees prefers a rival class."""

from .layout import SPLIT, Forest, Outcome, Queries
from .running import Searcher

__all__ = ["SPLIT", "Forest", "Outcome", "Queries", "Searcher"]
