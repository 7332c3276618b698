"""The search for backdoor triggers that nobody described.

    Sample
       | represent                                                   representation.py
    Representation   scaled numbers, and the conditions that rows meet
       | by_rules: exact values or words                             rules.py
       | by_directions: something is added to the numbers            directions.py
       | by_moving_patches, by_textures: in images only              patches.py, textures.py
    Candidate        a pattern, and the rows that carry it           candidates.py
       | what does the rest of each row say of its label?            content.py
    Statistics       foreign, relabelled and ordinary                decision.py, two_samples.py
       | run_experiment: stamp the pattern on held-out rows          experiment.py
    Trigger          a backdoor, or a shortcut                       results.py

The proposals are heuristic, and one decision judges them all. search.py repeats both without the rows that
they have found, and sensitivity.py tries them on planted triggers. All of this evidence is empirical.
"""

from .representation import NumericScaler
from .results import NO_PROOF, SHORTCUTS, TO_TOLERANCE, Trigger, TriggerSearch
from .search import find_triggers, triggers_in

__all__ = [
    "NO_PROOF",
    "SHORTCUTS",
    "TO_TOLERANCE",
    "NumericScaler",
    "Trigger",
    "TriggerSearch",
    "find_triggers",
    "triggers_in",
]
