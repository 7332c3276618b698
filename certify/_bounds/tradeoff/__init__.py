"""The floor for classifiers that get some training labels wrong.

Whichever k anchors a classifier gives up, some probes stay vulnerable. `charges.py` bounds that count from
below, by a feasible solution of the dual linear program. `error_sets.py` bounds it from above, by finding
anchors to give up. `bound.py` puts both into a `RiskTradeoff`, and `classifier.py` builds a real classifier
at one point of it.
"""
