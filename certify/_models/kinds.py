"""The kinds of model. A new one is a module with `search_for`, and a line here."""

from collections.abc import Callable

from . import networks
from .problem import Problem, Search

KINDS: list[Callable[[Problem], Search | None]] = [networks.search_for]
"""Asked in turn, until one knows the model."""

FALLBACKS: list[Callable[[Problem], Search]] = []
"""Attacks that need only `predict`. They get the rows that the model's own kind leaves undecided."""
