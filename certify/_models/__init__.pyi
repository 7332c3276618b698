from .breakdown import ClassRisk, class_risks, leading_columns, outstanding_class
from .categories import as_number
from .class_order import better_order
from .files import read_model
from .kinds import as_classifier
from .network_search import as_estimator
from .posing import NothingMoves
from .result import ModelRisk
from .risk import model_risk, risk_on_sample
from .stored import Refused, StoredModel
from .timing import deadline_after

__all__ = [
    "ClassRisk",
    "ModelRisk",
    "NothingMoves",
    "Refused",
    "StoredModel",
    "as_classifier",
    "as_estimator",
    "as_number",
    "better_order",
    "class_risks",
    "deadline_after",
    "leading_columns",
    "model_risk",
    "outstanding_class",
    "read_model",
    "risk_on_sample",
]
