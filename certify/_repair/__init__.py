"""Finding wrong labels, and repairing a training set.

    Sample
       | dense features, and approximate neighbours among them     features.py, neighbours.py
       | out-of-fold scores from four predictors                   scores.py
    Posterior    the probability of each row's true label          posterior.py
       |         with several annotators, from all of their votes  consensus.py
       |         and which classes show noise, not mere overlap    overlap.py
       +- rank_labels   orders the rows                            ranking.py
       +- repair        drops and relabels them                    repairing.py
                        and measures before and after              evaluation.py

All of it is an estimate. Only the floors and the forest's risk, in evaluation.py, are bounds.
"""

from .evaluation import RepairOutcome
from .overlap import LIKELY
from .posterior import label_posterior
from .ranking import LabelRanking, rank_labels, ranking_of
from .repairing import Repair, repair

__all__ = [
    "LIKELY",
    "LabelRanking",
    "Repair",
    "RepairOutcome",
    "label_posterior",
    "rank_labels",
    "ranking_of",
    "repair",
]
