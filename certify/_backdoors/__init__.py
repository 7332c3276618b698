"""Accepting, rejecting and filtering a training set that may hold a backdoor (Manoj and Blum)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from certify._inputs import Learner, RobustLoss

from .capacity.convex_body import BackdoorCost, backdoor_cost
from .capacity.linear import MemorizationCapacity, memorization_capacity
from .capacity.sign_changes import SignChangeCapacity, sign_change_capacity
from .capacity.span import Span
from .filtered_fit import FilteredFit, fit_filtered
from .filtering import Filtering, filter_backdoors
from .held_out import HeldOutLoss
from .margin import MarginTest, margin_test
from .patterns import as_backdoors, as_trigger
from .screening import screen
from .verdict import Screening

if TYPE_CHECKING:
    from .learners.linear import RobustLinearClassifier
    from .learners.neighbors import PrunedNearestNeighbor

_ESTIMATOR_MODULES = {"RobustLinearClassifier": "linear", "PrunedNearestNeighbor": "neighbors"}

__all__ = [
    "BackdoorCost",
    "FilteredFit",
    "Filtering",
    "HeldOutLoss",
    "Learner",
    "MarginTest",
    "MemorizationCapacity",
    "PrunedNearestNeighbor",
    "RobustLinearClassifier",
    "RobustLoss",
    "Screening",
    "SignChangeCapacity",
    "Span",
    "as_backdoors",
    "as_trigger",
    "backdoor_cost",
    "filter_backdoors",
    "fit_filtered",
    "margin_test",
    "memorization_capacity",
    "screen",
    "sign_change_capacity",
]


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATOR_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.learners.{_ESTIMATOR_MODULES[name]}"), name)
