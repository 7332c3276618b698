"""Finding wrong labels, and repairing a training set."""

from .beliefs import beliefs_about
from .outcomes import RepairOutcome
from .ranking import LabelRanking, rank_labels, ranking_of
from .repairing import repair
from .results import Repair
from .separation import LIKELY

__all__ = [
    "LIKELY",
    "LabelRanking",
    "Repair",
    "RepairOutcome",
    "beliefs_about",
    "rank_labels",
    "ranking_of",
    "repair",
]
