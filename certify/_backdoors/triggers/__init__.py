"""The search for backdoor triggers that nobody described.

    Sample
       | represent                                                   representation.py
    Representation   scaled numbers, and the conditions that rows meet
       | by_directions: a ridge regression tells the rows apart      directions.py
       | by_rules: the rows share exact values or words              rules.py
    Candidate        rows of other labels that share a pattern       candidates.py
       | run_experiment: stamp the pattern on held-out rows          experiment.py
    Trigger          a candidate that works as a backdoor            results.py

Each search proposes groups of rows within one label, and tests that they are ordinary rows of other labels.
search.py repeats both without the rows that they have found. All of this evidence is empirical.
"""

from .representation import NumericScaler
from .results import NO_PROOF, TO_TOLERANCE, Trigger, TriggerSearch, TriggerSummary
from .search import find_triggers, triggers_in

__all__ = [
    "NO_PROOF",
    "TO_TOLERANCE",
    "NumericScaler",
    "Trigger",
    "TriggerSearch",
    "TriggerSummary",
    "find_triggers",
    "triggers_in",
]
