"""Reading data as people keep it, and writing rows back."""

from .dataset import read_data

__all__ = ["read_data"]
