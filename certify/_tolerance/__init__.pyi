from .partition import PartitionClassifier
from .radius import RadiusVoteClassifier
from .tolerance import PoisonTolerance, load_votes, poison_tolerance

__all__ = [
    "PartitionClassifier",
    "PoisonTolerance",
    "RadiusVoteClassifier",
    "load_votes",
    "poison_tolerance",
]
