"""The risk floor of every classifier that fits the labels, and the rows that cause it."""

from .attack import WitnessAttack, witness_attack
from .blame_scores import blame, blame_scores
from .floor import risk_curve, risk_floor, risk_tradeoff
from .near_copies import NearCopies
from .nearest import NearestOtherLabel, nearest_other_label
from .plots import mark_bound, plot_shares
from .results import RiskCurve, RiskFloor
from .scan import ProbeScan, scan_probes
from .tradeoff import RiskTradeoff, floor_with_errors, tradeoff_of

__all__ = [
    "NearCopies",
    "NearestOtherLabel",
    "ProbeScan",
    "RiskCurve",
    "RiskFloor",
    "RiskTradeoff",
    "WitnessAttack",
    "blame",
    "blame_scores",
    "floor_with_errors",
    "mark_bound",
    "nearest_other_label",
    "plot_shares",
    "risk_curve",
    "risk_floor",
    "risk_tradeoff",
    "scan_probes",
    "tradeoff_of",
    "witness_attack",
]
