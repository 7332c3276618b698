from .linear import RobustLinearClassifier, class_scores
from .neighbors import PrunedNearestNeighbor

__all__ = [
    "PrunedNearestNeighbor",
    "RobustLinearClassifier",
    "class_scores",
]
