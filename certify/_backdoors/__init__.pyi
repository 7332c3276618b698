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
