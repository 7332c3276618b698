"""Attacks on networks, proofs about them, and adversarial training. No other package uses torch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "Networks need PyTorch: install certify's `torch` extra", name="torch"
    ) from None

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .allowance import Allowance
from .attack.pgd import pgd
from .attack.result import PGDResult
from .classifier import AttackWarning, Classifier
from .examiner import Examiner
from .perceptron import classifier_of, preprocessed
from .predictions import LabelledModule

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    if name == "AdversarialTrainer":  # It needs scikit-learn, which is slow to import.
        return import_module(".trainer", __name__).AdversarialTrainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
