"""The adversarial risk of one model, from both sides.

    model_risk, ModelRisk                                                        risk.py
       | Predictor: the one way to ask any model for labels, in time             predictor.py, timing.py
       | HintAttack: training rows as attacks                                    hints.py
       | encode_problem: float64 rows, and the map through any pipeline          encoding.py, pipelines.py
       | thresholds, calibration and ensembles, as expressions in raw scores     wrappers.py, links.py
    Problem                                                                      problem.py
       | decide: rounds of growing effort                                        driver.py
       |    the first kind that knows the model attacks and proves:
       |       members.py, trees/, networks/, linear.py, neighbours.py, files/onnx_graphs.py
       |    the rows that stay open go to black_box.py
       |    the model itself confirms each attack, and tests each proof          crosscheck.py
    Verdicts
       | attacks with fewer changes, and the risk with a column locked           narrowing.py
    Findings, which join those with the hints                                    findings.py

A new kind of model is one module with `search_for`, and a line in driver.py; problem.py has the contract.
supported.py lists the estimators and options that proofs cover, and affine.py serves the kinds whose inputs
are linear in the attacker's moves. splitting.py serves those that can only relax a rule, such as a formula.
Wrappers around one score only move its `Cut` (expressions.py), and the estimator's own kind does the rest.
Those around several go to members.py, which bounds them by relaxation.py, additive.py and trees/weighted.py.
files/ reads a model's file into a `StoredModel` (stored.py).
certificates/ writes the certificate of a `ModelRisk`, and checks one.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
