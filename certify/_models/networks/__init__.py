"""Attacks on networks, which bound their risk from below, and proofs, which bound it from above.

    model_risk -> search.py ------+
                                  +--> analyzer.py --+--> tracing.py           reads the module as a graph
    AdversarialTrainer            |         |        +--> proofs.py            proves rows safe
        -> robust_loss.py --------+         v
    pgd (projected_gradient.py) ------> attack.py -> ascent.py

`TorchClassifier` (classifier.py) makes any module a map from flat rows to logits, and all the rest work on
that. modules.py leaves the caller's module as it was, inputs.py validates arguments, and estimators.py
matches outputs with labels. A trace becomes a `NetworkGraph` (graph.py) by the rules in operations.py, and
value_reads.py checks that nothing bypassed it. states.py lists the categories and blanks to search.
interval_bounds.py replays a trace with gradients, for training on bounds.

proofs.py sets the rounds. Its bounds come from bound_propagation.py and envelopes.py, in float64 and with a
margin for rounding, on the whole network or on the part that condensing.py keeps. dual_ascent.py and
branch_and_bound.py only choose dual variables and splits, and every such choice gives a true bound.

What the attacker may do is a `Moves`, which `certify._threat.tensors` puts on the device. An example counts
only once `Moves.allows` accepts it. Most modules here import torch, so each loads on use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
