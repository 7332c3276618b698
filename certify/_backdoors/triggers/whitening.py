"""Rows in coordinates where a ridge regression is one matrix product."""

import numpy as np
from scipy import linalg

from .shapes import Floats

N_COMPONENTS = 30
_N_SPARE = 10


class Whitened:
    """`white` is `rows @ whitening`, for centred rows. `coordinates` are along the leading principal
    `components`. `used` is an orthonormal basis, in white coordinates, of the directions used most."""

    def __init__(self, rows: Floats, generator: np.random.Generator) -> None:
        n_rows, n_columns = rows.shape
        self.centre = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.rows = rows - self.centre
        scatter = (self.rows.T @ self.rows).astype(np.float64)
        factor = linalg.cholesky(scatter + ridge(scatter, n_rows) * np.eye(n_columns), check_finite=False)
        self.whitening = linalg.lapack.dtrtri(factor)[0].astype(np.float32)
        self.white = linalg.blas.strmm(1.0, self.whitening, self.rows.T, trans_a=True).T
        self.leverage = np.einsum("ij,ij->i", self.white, self.white)
        self.components = _leading_directions(scatter, N_COMPONENTS + _N_SPARE, generator)
        self.coordinates = self.rows @ self.components
        n_used = min(N_COMPONENTS, -(-n_columns // 3))
        self.used = np.linalg.qr(factor @ self.components[:, :n_used])[0].astype(np.float32)


def ridge(scatter: Floats, n_rows: int) -> float:
    """The more columns for each row, the more directions are unused by chance."""
    crowding = len(scatter) / n_rows
    return float(np.trace(scatter)) / len(scatter) * max(1e-3, min(crowding, crowding**2)) or 1.0


def _leading_directions(scatter: Floats, count: int, generator: np.random.Generator) -> Floats:
    """Nearly the eigenvectors of the largest eigenvalues, largest first."""
    basis = generator.standard_normal((len(scatter), min(len(scatter), count + _N_SPARE)))
    for _ in range(4):
        basis = linalg.qr(scatter @ basis, mode="economic", check_finite=False)[0]
    rotation = np.linalg.eigh(basis.T @ scatter @ basis)[1]
    return np.asarray((basis @ rotation[:, : -count - 1 : -1]).astype(np.float32))
