"""The risk floor of every classifier that fits the labels, and the rows that cause it."""

from .attack import WitnessAttack, witness_attack
from .blame_scores import blame, blame_scores
from .floor import risk_curve, risk_floor
from .nearest import NearestOtherLabel, nearest_other_label
from .plots import mark_bound, plot_shares
from .results import RiskCurve, RiskFloor
from .scan import ProbeScan, scan_probes

__all__ = [
    "NearestOtherLabel",
    "ProbeScan",
    "RiskCurve",
    "RiskFloor",
    "WitnessAttack",
    "blame",
    "blame_scores",
    "mark_bound",
    "nearest_other_label",
    "plot_shares",
    "risk_curve",
    "risk_floor",
    "scan_probes",
    "witness_attack",
]
