"""PGD evaluation and adversarial training for PyTorch models. Needs the `torch` extra."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'certify.torch needs PyTorch; install the extra with: pip install "certify[torch]"', name="torch"
    ) from None

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._classifier import AttackWarning
from ._pgd import pgd
from ._result import PGDResult

if TYPE_CHECKING:
    from ._trainer import AdversarialTrainer

__all__ = ["AdversarialTrainer", "AttackWarning", "PGDResult", "pgd"]


def __getattr__(name: str) -> Any:
    if name == "AdversarialTrainer":  # It needs scikit-learn, which is slow to import.
        return import_module("._trainer", __name__).AdversarialTrainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
