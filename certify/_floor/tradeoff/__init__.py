"""The floor for classifiers that get some training labels wrong: charges from below, and sets from above."""

from .results import RiskTradeoff
from .search import floor_with_errors, tradeoff_of

__all__ = ["RiskTradeoff", "floor_with_errors", "tradeoff_of"]
