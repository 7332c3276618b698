from .cells import RowCells
from .partition import PartitionClassifier
from .radius import RadiusVoteClassifier
from .tolerance import PoisonTolerance, load_votes, poison_tolerance

__all__ = [
    "PartitionClassifier",
    "PoisonTolerance",
    "RadiusVoteClassifier",
    "RowCells",
    "load_votes",
    "poison_tolerance",
]
