"""The CPU's back end, compiled by Numba."""

from .backend import count, nearest, pairs

__all__ = ["count", "nearest", "pairs"]
