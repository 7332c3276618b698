from .base import TolerantClassifier
from .partition import PartitionClassifier
from .radius import RadiusVoteClassifier
from .tolerance import PoisonTolerance, poison_tolerance

__all__ = [
    "PartitionClassifier",
    "PoisonTolerance",
    "RadiusVoteClassifier",
    "TolerantClassifier",
    "poison_tolerance",
]
