"""PGD evaluation and adversarial training for PyTorch models. Needs the `torch` extra."""

from certify._models.networks import AdversarialTrainer, AttackWarning, PGDResult, pgd

__all__ = ["AdversarialTrainer", "AttackWarning", "PGDResult", "pgd"]
