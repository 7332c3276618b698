"""The adversarial risk of one model, from both sides. `problem.py` says how a kind of model plugs in."""

from .result import ModelRisk
from .risk import deadline_after, model_risk, risk_on_sample

__all__ = ["ModelRisk", "deadline_after", "model_risk", "risk_on_sample"]
