"""Reading data as people keep it, and writing rows back."""

from .dataset import Dataset, read_data

__all__ = ["Dataset", "read_data"]
