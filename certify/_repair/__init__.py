"""Finding wrong labels, and repairing a training set."""

from .beliefs import beliefs_about
from .ranking import LIKELY, LabelRanking, rank_labels, ranking_of

__all__ = ["LIKELY", "LabelRanking", "beliefs_about", "rank_labels", "ranking_of"]
