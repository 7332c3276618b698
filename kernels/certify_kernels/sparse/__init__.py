"""Scans of tables that are mostly zeros. A zero adds nothing to a sum, so the distance rule is unchanged.

rows.py       wraps a SciPy matrix as Rows, and applies the rule to listed pairs in NumPy
backend.py    runs the three scans through an inverted index, compiled by Numba
"""

from .rows import SparseRows, is_sparse, matrix_of

__all__ = ["SparseRows", "is_sparse", "matrix_of"]
