"""What the attacker may do. No other package tests a norm's name or reads a budget.

    Threat          the user's description, in the names of columns            threat.py, files.py
       | resolve(threat, table)                                                resolution.py
    Moves           the same as arrays, with one entry for each column         moves.py
       | .ball(keyed)
    Ball            a metric and a radius, which is all that the kernels know  ball.py

The rest of the library asks four questions:

1. May this row become that one? `Moves.allows` judges every attack. Between real rows, which the kernels
   and the verifier hold as a `Geometry`, the same rule is `Ball.contains`.
2. Can these two rows reach a common point? `Ball.meet`.
3. What encloses a row's allowed set? `Moves.box`, and `Moves.ball`.
4. What is the worst allowed move against a linear score? `Moves.worst_step`.

Whatever differs between l1, l2, l-infinity and the cosine is a method of a `Norm` (norms.py).
sampling.py draws allowed points for the black-box attack and the tests of proofs. sentences.py puts a threat
into words. tensors.py has the same moves on torch tensors. It loads torch, so it is imported by its own name.
"""

from .ball import Ball
from .files import read_threat, threat_file
from .moves import Moves
from .norms import Norm, as_norm, norm_named, norm_of_metric
from .resolution import box_of, resolve, with_names
from .sampling import ColumnRanges, ExtremePoints, RandomMoves
from .sentences import allowed_changes, attack_assumptions, every_classifier, threat_lines, within
from .threat import Scale, Threat, UnderThreat, as_names, as_threat, as_unsized_threat, threat_of_record

__all__ = [
    "Ball",
    "ColumnRanges",
    "ExtremePoints",
    "Moves",
    "Norm",
    "RandomMoves",
    "Scale",
    "Threat",
    "UnderThreat",
    "allowed_changes",
    "as_names",
    "as_norm",
    "as_threat",
    "as_unsized_threat",
    "attack_assumptions",
    "box_of",
    "every_classifier",
    "norm_named",
    "norm_of_metric",
    "read_threat",
    "resolve",
    "threat_file",
    "threat_lines",
    "threat_of_record",
    "with_names",
    "within",
]
