"""scikit-learn's nearest-neighbour classifier: bounds from above, and moves towards rivals from below."""

from .search import search_for

__all__ = ["search_for"]
