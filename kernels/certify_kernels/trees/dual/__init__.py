"""Branch and bound with a Lagrangian bound, for the rows that the plain search finds hard.

The plain bound lets each tree spend the whole radius on columns of its own choice. Here a tree pays a
multiplier for each side of a test that it takes. One point is chosen, which earns the multipliers of
all the sides that it lies on. At that point's leaves it earns all that the trees pay, so for any multipliers
from 0 up the gain is at most

    the sum of each tree's best leaf, less what it pays   +   the most that a point within the radius earns.

Subgradient steps lower this towards the value of the linear relaxation in Mišić, Optimization of Tree
Ensembles. The points that earn most are tried as attacks.

    search_rows: a depth-first search for each row and rival               search.py
       the nodes whose whole path the attacker can afford                  paths.py
       the bound, and the steps that lower it                              multipliers.py
       the most that a point can earn                                      knapsack.py

layout.py describes the arrays. All sums are of integers, and each change of unit rounds the bound up.
"""

from .layout import Workspace, new_workspace
from .search import search_rows

__all__ = ["Workspace", "new_workspace", "search_rows"]
