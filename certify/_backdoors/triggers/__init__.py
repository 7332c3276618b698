"""Finding backdoor triggers that nobody described."""

from .finding import find_triggers
from .positions import position_of
from .results import NO_PROOF, TriggerSearch, TriggerSummary
from .search import triggers_in
from .trigger import Trigger

__all__ = [
    "NO_PROOF",
    "Trigger",
    "TriggerSearch",
    "TriggerSummary",
    "find_triggers",
    "position_of",
    "triggers_in",
]
