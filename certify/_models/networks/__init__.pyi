from .attack import AttackSettings, training_examples
from .classifier import AttackWarning, OutputKind, TorchClassifier
from .estimators import class_names, labels_by, output_numbers, output_of_target
from .inputs import attacking_rows, gathered, network_moves, network_rows, require_in_box
from .interval_bounds import IntervalBounds, shrink_for_intervals
from .modules import seeded, without_autocast
from .projected_gradient import PGDResult, pgd
from .robust_loss import measured_loss
from .search import search_for

__all__ = [
    "AttackSettings",
    "AttackWarning",
    "IntervalBounds",
    "OutputKind",
    "PGDResult",
    "TorchClassifier",
    "attacking_rows",
    "class_names",
    "gathered",
    "labels_by",
    "measured_loss",
    "network_moves",
    "network_rows",
    "output_numbers",
    "output_of_target",
    "pgd",
    "require_in_box",
    "search_for",
    "seeded",
    "shrink_for_intervals",
    "training_examples",
    "without_autocast",
]
