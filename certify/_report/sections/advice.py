"""A pointer to `certify train`, where its trees are likely to lower the risk that an audit found."""

from dataclasses import dataclass

from certify._threat import norm_named

from . import Section, Topic
from .model import ModelSummary

_LEAST_GAIN = 0.05


@dataclass(frozen=True)
class AdviceSection(Section):
    template = "advice.html"

    model: ModelSummary | None
    avoidable_floor: float
    """The floor, less the share that conflicts cost every classifier."""
    is_trained: bool

    def advice(self) -> str:
        header, model = self.header, self.model
        suits_trees = norm_named(header.threat._norm).is_separable and header.embedding is None
        if self.is_trained or not (header.radius_given and suits_trees) or (model and model.attack == "pgd"):
            return ""
        gain = self.avoidable_floor if model is None else model.risk - (model.n_wrong or 0) / model.n_rows
        if gain < _LEAST_GAIN:
            return ""
        return "certify train fits a model against this threat, and proves its risk."

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        return [("Train:", self.advice())]
