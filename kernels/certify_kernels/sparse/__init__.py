"""Scans of tables that are mostly zeros. A zero adds nothing to a sum, so the distance rule is unchanged."""

from .rows import SparseRows, is_sparse, matrix_of

__all__ = ["SparseRows", "is_sparse", "matrix_of"]
