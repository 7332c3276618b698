"""Bounds that hold for every classifier: the risk floor, its trade-off with training error, and conflicts.

The *anchors* are the training rows that a classifier is taken to fit, and the *probes* are inputs drawn
independently of them. A probe is *vulnerable* if anchors of two labels lie within the radius, and those
anchors are its *witnesses*. Sentences for users say training rows, and test or held-out rows.

    Split --scan_probes--> ProbeScan --+--> RiskFloor, RiskCurve       floor.py
                                       +--> RiskFloorWithErrors        floor.py, tradeoff/charges.py
                                       +--> RiskTradeoff               tradeoff/
    Sample -------------> ConflictGraph --> ConflictBound              conflicts/

What each result claims, and the arithmetic that proves it, is in `_certificates`, which the verifier shares.
This package searches for the evidence. `blame_scores.py` ranks the rows that cause a floor, `nearest.py`
finds each row's nearest row of another label, and `near_pairs.py` lists the pairs that an audit's parts
share. `balls.py`, `near_copies.py` and `plots.py` also serve `_label_noise`.
"""

from .balls import MOST_PAIRS, BallSearch
from .blame_scores import blame, blame_scores
from .conflicts.bound import ConflictBound, bound_of, conflict_bound
from .conflicts.cover import bracket_cover
from .conflicts.graph import ConflictGraph
from .floor import ProbeScan, RiskCurve, RiskFloor, floor_with_errors, risk_curve, risk_floor, scan_probes
from .near_copies import NearCopies
from .near_pairs import NearPairs
from .nearest import NearestOtherLabel, nearest_other_label
from .plots import plot_shares
from .tradeoff.bound import RiskTradeoff, risk_tradeoff, tradeoff_of

__all__ = [
    "MOST_PAIRS",
    "BallSearch",
    "ConflictBound",
    "ConflictGraph",
    "NearCopies",
    "NearPairs",
    "NearestOtherLabel",
    "ProbeScan",
    "RiskCurve",
    "RiskFloor",
    "RiskTradeoff",
    "blame",
    "blame_scores",
    "bound_of",
    "bracket_cover",
    "conflict_bound",
    "floor_with_errors",
    "nearest_other_label",
    "plot_shares",
    "risk_curve",
    "risk_floor",
    "risk_tradeoff",
    "scan_probes",
    "tradeoff_of",
]
