"""PGD evaluation and adversarial training for PyTorch models. Needs the `torch` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from certify._networks import AttackWarning, PGDResult, pgd

if TYPE_CHECKING:
    from certify._networks import AdversarialTrainer

__all__ = ["AdversarialTrainer", "AttackWarning", "PGDResult", "pgd"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("certify._networks"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
