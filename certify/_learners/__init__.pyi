from .adversarial import AdversarialTrainer
from .base import RobustClassifier
from .linear import RobustLinearClassifier
from .neighbors import PrunedNearestNeighbor
from .protocol import Learner, RobustLoss, threat_of_learner
from .trees.classifier import RobustTreeClassifier

__all__ = [
    "AdversarialTrainer",
    "Learner",
    "PrunedNearestNeighbor",
    "RobustClassifier",
    "RobustLinearClassifier",
    "RobustLoss",
    "RobustTreeClassifier",
    "threat_of_learner",
]
