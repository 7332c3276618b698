from .allowance import Allowance
from .attack.pgd import pgd
from .attack.result import PGDResult
from .classifier import AttackWarning, Classifier
from .examiner import Examiner
from .perceptron import classifier_of, preprocessed
from .predictions import LabelledModule
from .trainer import AdversarialTrainer

__all__ = [
    "AdversarialTrainer",
    "Allowance",
    "AttackWarning",
    "Classifier",
    "Examiner",
    "LabelledModule",
    "PGDResult",
    "classifier_of",
    "pgd",
    "preprocessed",
]
