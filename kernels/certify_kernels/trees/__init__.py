"""Branch and bound over boxes, for the inputs on which a sum of trees prefers a rival class.

    Searcher       hands the rows to threads                                    running.py
       | search_rows: a depth-first search for each row and rival               search.py
       |    the nodes that a box reaches, and the rival's best gain in them     pruning.py
       |    a tighter bound where only a few variables may change               changes.py
       |    where to cut a box                                                 regrets.py
       |    the boxes, and how a test cuts them                                 boxes.py
       | or a search with a Lagrangian bound, compiled only if it is needed    dual/

layout.py describes the arrays. Gains are integers, so the search itself never rounds.
"""

from .ahead import compile_search_ahead
from .layout import SPLIT, Forest, Outcome, Queries
from .running import Searcher

__all__ = ["SPLIT", "Forest", "Outcome", "Queries", "Searcher", "compile_search_ahead"]
