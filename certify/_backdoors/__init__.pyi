from .capacity import (
    BackdoorCost,
    MemorizationCapacity,
    SignChangeCapacity,
    Span,
    backdoor_cost,
    memorization_capacity,
    sign_change_capacity,
)
from .evaluation import HeldOutLoss
from .filtering import FilteredFit, Filtering, filter_backdoors, fit_filtered
from .margin import MarginTest, margin_test
from .patterns import as_backdoors, as_trigger
from .screening import Screening, screen

__all__ = [
    "BackdoorCost",
    "FilteredFit",
    "Filtering",
    "HeldOutLoss",
    "MarginTest",
    "MemorizationCapacity",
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
