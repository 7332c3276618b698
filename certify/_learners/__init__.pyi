from .adversarial import AdversarialTrainer
from .base import RobustClassifier
from .linear import RobustLinearClassifier
from .neighbors import PrunedNearestNeighbor
from .ordinary import ORDINARY, ordinary_model
from .protocol import Learner, RobustLoss, threat_of_learner
from .trees.classifier import RobustTreeClassifier

__all__ = [
    "ORDINARY",
    "AdversarialTrainer",
    "Learner",
    "PrunedNearestNeighbor",
    "RobustClassifier",
    "RobustLinearClassifier",
    "RobustLoss",
    "RobustTreeClassifier",
    "ordinary_model",
    "threat_of_learner",
]
