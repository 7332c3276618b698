"""The risk floor of every classifier that fits the labels, and the rows that cause it."""

from .blaming import blame
from .floor import risk_curve, risk_floor
from .nearest import NearestOtherLabel, nearest_other_label
from .results import RiskCurve, RiskFloor

__all__ = [
    "NearestOtherLabel",
    "RiskCurve",
    "RiskFloor",
    "blame",
    "nearest_other_label",
    "risk_curve",
    "risk_floor",
]
