"""The attack that needs only `predict`. It proves nothing."""

from .search import BlackBox

__all__ = ["BlackBox"]
