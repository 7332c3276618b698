"""PGD evaluation and adversarial training for PyTorch models. It needs the `torch` extra.

`pgd` lies in `certify._models.networks`, and `AdversarialTrainer` in `certify._learners`.
"""

from typing import TYPE_CHECKING, Any

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "Networks need PyTorch: install certify's `torch` extra", name="torch"
    ) from None

from certify import _learners
from certify._models.networks import AttackWarning, PGDResult, pgd

if TYPE_CHECKING:
    from certify._learners import AdversarialTrainer

__all__ = ["AdversarialTrainer", "AttackWarning", "PGDResult", "pgd"]


def __getattr__(name: str) -> Any:
    """Load the trainer, and so scikit-learn, on first use. lazy_loader cannot reach into another package."""
    if name == "AdversarialTrainer":
        return _learners.AdversarialTrainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
