"""The subspace that some rows span, up to the rounding of their stored values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.slices import row_slices
from certify._data import Table
from certify_kernels import Rows

Floats = NDArray[np.float64]

MOST_COLUMNS = 2**14
_EPS = float(np.finfo(np.float64).eps)


def numbers_of(table: Table, call: str) -> NDArray[Any]:
    """For the calls about hyperplanes, in whose space a category, a date or a blank has no place."""
    for place in np.flatnonzero(~np.isin(table.kinds, ("number", "boolean")) | table.has_missing):
        column = table.columns[place]
        holds = (
            "missing cells" if column.has_missing else "dates, categories or numbers too large for a float"
        )
        raise ValueError(f"{call} takes numbers only, and the column {column.name!r} has {holds}")
    return np.asarray(table.values[:])


@dataclass(frozen=True, eq=False)
class Span:
    """Columns are scaled to length 1 first, so that one in small units does not pass for unused."""

    lengths: Floats
    """Of the columns."""
    basis: Floats
    """Orthonormal rows, in the scaled columns that are not all zero."""
    tolerance: float

    @classmethod
    def of(cls, rows: Rows) -> "Span":
        n, d = rows.shape
        if d > MOST_COLUMNS:
            raise ValueError(
                f"X has {d:,} values per row, so its unused directions could take {8 * d * d / 1e9:.1f} GB; "
                f"the limit is {MOST_COLUMNS:,} values"
            )
        # Householder's errors are small column by column, so the factor can be scaled afterwards.
        triangle = np.empty((0, d))
        for part in row_slices(rows):
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows[part]], dtype=np.float64), "r"))
        lengths = np.hypot.reduce(triangle, axis=0, initial=0)
        _, sizes, axes = np.linalg.svd(triangle[:, lengths > 0] / lengths[lengths > 0], full_matrices=False)
        # The first term is the factorisation's error, and the second what rounding the rows adds to them.
        stored_eps = float(np.finfo(rows.dtype).eps) if rows.dtype.kind == "f" else 0.0
        tolerance = max(n, d) * _EPS * sizes.max(initial=0) + 4 * stored_eps * (1 + math.sqrt(d / max(n, 1)))
        return cls(lengths, axes[sizes > tolerance], float(tolerance))

    def unused_directions(self) -> Floats:
        """Orthonormal rows that are orthogonal to the span. The columns that are all zero come first."""
        is_used, rank = self.lengths > 0, len(self.basis)
        n_blank = np.sum(~is_used)
        directions = np.zeros((len(is_used) - rank, len(is_used)))
        directions[np.arange(n_blank), ~is_used] = 1
        scaled = np.linalg.qr(self.basis.T, mode="complete").Q[:, rank:] / self.lengths[is_used, None]
        directions[n_blank:, is_used] = np.linalg.qr(scaled).Q.T
        return directions

    def n_outside(self, rows: Rows) -> int:
        """How many of these rows leave the span by more than rounding."""
        return sum(int(self._leaves(rows[part]).sum()) for part in row_slices(rows))

    def _leaves(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        is_used = self.lengths > 0
        scaled = values[:, is_used] / self.lengths[is_used]
        residuals = np.linalg.norm(scaled - scaled @ self.basis.T @ self.basis, axis=1)
        is_off = residuals > self.tolerance * np.linalg.norm(scaled, axis=1)
        return is_off | values[:, ~is_used].any(axis=1)  # type: ignore[no-any-return]
