"""Subspace iteration, which finds the leading eigenvectors of a symmetric matrix approximately."""

from collections.abc import Callable

import numpy as np

from .arrays import Reals


def leading_subspace(times: Callable[[Reals], Reals], start: Reals, n_steps: int) -> Reals:
    """Return orthonormal columns that nearly span the eigenvectors with the largest eigenvalues.

    `times` multiplies by the matrix, which is never formed here. `start` holds random columns.
    """
    basis = start
    for _ in range(n_steps):
        basis = np.linalg.qr(times(basis))[0]
    return basis
