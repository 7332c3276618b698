"""Models from files that hold no code."""

from .onnx_graphs import search_for
from .opening import read_model

__all__ = ["read_model", "search_for"]
