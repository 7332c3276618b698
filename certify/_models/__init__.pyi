from .certificates.verifier import verify_model
from .encoding import NothingMoves
from .files import matched_to, read_model
from .hints import Hints
from .linear import class_scores
from .predictor import NOT_ASKED, Predictor, better_order
from .risk import (
    ClassRisk,
    ModelRisk,
    class_risks,
    leading_columns,
    model_risk,
    outstanding_class,
    risk_on_sample,
)
from .stored import Refused, StoredModel, as_number
from .thresholds import as_threshold
from .timing import deadline_after

__all__ = [
    "NOT_ASKED",
    "ClassRisk",
    "Hints",
    "ModelRisk",
    "NothingMoves",
    "Predictor",
    "Refused",
    "StoredModel",
    "as_number",
    "as_threshold",
    "better_order",
    "class_risks",
    "class_scores",
    "deadline_after",
    "leading_columns",
    "matched_to",
    "model_risk",
    "outstanding_class",
    "read_model",
    "risk_on_sample",
    "verify_model",
]
