"""Finding backdoor triggers that nobody described."""

from .finding import find_triggers
from .results import NO_PROOF, Trigger, TriggerSearch, TriggerSummary
from .search import triggers_in

__all__ = ["NO_PROOF", "Trigger", "TriggerSearch", "TriggerSummary", "find_triggers", "triggers_in"]
