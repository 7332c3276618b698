"""The kinds of model. A new one is a module with `search_for`, and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from certify._core.labels import Labels
from certify._data import Table

from . import files, linear, neighbours, network_search, trees
from .black_box import BlackBox
from .problem import Problem, Search

KINDS: list[Callable[[Problem], Search | None]] = [
    trees.search_for,
    network_search.search_for,
    linear.search_for,
    neighbours.search_for,
    files.search_for,
]
"""Asked in turn, until one knows the model."""

FALLBACKS: list[Callable[[Problem], Search]] = [BlackBox]
"""Attacks that need only `predict`. They get the rows that the model's own kind leaves undecided."""


@dataclass(frozen=True)
class Function:
    predict: Callable[[Any], Any]


def as_classifier(model: Any, table: Table, labels: Labels) -> Any:
    """The model, with a `predict` that gives labels."""
    model = trees.with_labels(network_search.as_estimator(model, table.values, table.shape, labels))
    if callable(getattr(model, "predict", None)):
        return model
    if callable(model) and not isinstance(model, type):
        return Function(model)
    raise TypeError(
        f"model must have a predict method or be a function, and a {type(model).__name__} is neither"
    )
