"""The risk floor of every classifier that fits the labels, and the rows that cause it."""

from .attack import WitnessAttack, witness_attack
from .blaming import blame
from .floor import risk_curve, risk_floor
from .nearest import NearestOtherLabel, nearest_other_label
from .results import RiskCurve, RiskFloor

__all__ = [
    "NearestOtherLabel",
    "RiskCurve",
    "RiskFloor",
    "WitnessAttack",
    "blame",
    "nearest_other_label",
    "risk_curve",
    "risk_floor",
    "witness_attack",
]
