"""What the attacker may do. No other package tests a norm's name or reads a budget.

    Threat          the user's description, in the names of columns            threat.py, files.py
       | resolve(threat, table)                                                resolution.py
    Moves           the same as arrays, with one entry for each column         moves.py, rules.py
       | .ball(keyed)
    Ball            a metric and a radius, which is all that the kernels know  ball.py
    RuledBall       a Ball that confirms the kernels' pairs by the rules       ruled_ball.py

`Goal` (goal.py) has the rules about labels: which rows attack, and which answers succeed. formulas.py has the
arithmetic of derived columns, and `Parts` (parts.py) splits a row's allowed set for a proof.

The rest of the library asks four questions:

1. May this row become that one? `Moves.allows` judges every attack. Between real rows, which the kernels
   and the verifier hold as a `Geometry`, the same rule is `Ball.contains`.
2. Can these two rows reach a common point? `Ball.meet`.
3. What encloses a row's allowed set? `Moves.box`, and `Moves.ball`.
4. What is the worst allowed move against a linear score? `Moves.worst_step`.

Whatever differs between l1, l2, l-infinity and the cosine is a method of a `Norm` (norms.py).
sampling.py draws allowed points for the black-box attack and the tests of proofs, and listing.py lists all of
them where they are few. sentences.py puts a threat into words. rounding.py takes a real-valued point to an
allowed one. `tensors` has the moves on torch tensors. It loads torch, so it is imported by its own name.
"""

from .ball import Ball
from .files import read_threat, threat_file
from .goal import Goal, resolve_goal
from .listing import MoveListing, Unlisted
from .moves import Moves, differs
from .norms import Norm, as_norm, norm_named, norm_of_metric
from .parts import Parts
from .resolution import box_of, resolve, with_names, without_scale
from .ruled_ball import RuledBall
from .rules import require_known_choices
from .sampling import ColumnRanges, ExtremePoints, RandomMoves
from .sentences import (
    allowed_changes,
    attack_assumptions,
    every_classifier,
    inputs_of,
    lost_rows_line,
    other_rows_line,
    threat_lines,
    within,
)
from .threat import Scale, Threat, UnderThreat, as_names, as_threat, as_unsized_threat, threat_of_record

__all__ = [
    "Ball",
    "ColumnRanges",
    "ExtremePoints",
    "Goal",
    "MoveListing",
    "Moves",
    "Norm",
    "Parts",
    "RandomMoves",
    "RuledBall",
    "Scale",
    "Threat",
    "UnderThreat",
    "Unlisted",
    "allowed_changes",
    "as_names",
    "as_norm",
    "as_threat",
    "as_unsized_threat",
    "attack_assumptions",
    "box_of",
    "differs",
    "every_classifier",
    "inputs_of",
    "lost_rows_line",
    "norm_named",
    "norm_of_metric",
    "other_rows_line",
    "read_threat",
    "require_known_choices",
    "resolve",
    "resolve_goal",
    "threat_file",
    "threat_lines",
    "threat_of_record",
    "with_names",
    "within",
    "without_scale",
]
