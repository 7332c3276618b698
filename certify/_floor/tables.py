"""What the floor and the nearest-row scan ask of a table, whether it lies here or on a Dask cluster."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from certify._certificates.digests import rows_digest
from certify._certificates.identical import Indices, first_identical
from certify._certificates.scaling import Scale, ScaledRows, column_divisors
from certify._certificates.underflow import UNDERFLOW, underflows
from certify._core.rows import as_rows, as_rows_like, as_scanned_rows, as_scanned_rows_like, require_finite
from certify_kernels import Execution, Nearest, Norm, Rows, RowSubset, nearest_other, nearest_two

Codes = NDArray[np.int32]


class Table(Protocol):
    @classmethod
    def checked(cls, X: Any, name: str, like: Any = None) -> Self:
        """From the caller's array, which must have the columns of `like`."""

    def __len__(self) -> int: ...

    def take(self, indices: Indices) -> Self:
        """`indices` must rise."""

    def digest(self) -> str: ...

    def first_identical(self) -> Indices: ...

    def divisors(self, scale: Scale) -> NDArray[np.float64]: ...

    def divided(self, divisors: NDArray[np.float64], name: str) -> Self: ...

    def nearest(
        self, codes: Codes, queries: Self, query_codes: Codes | None, norm: Norm, execution: Execution
    ) -> Nearest:
        """The nearest two rows of different labels or, given `query_codes`, the nearest of another label."""


@dataclass(frozen=True, eq=False)
class LocalTable:
    rows: Rows

    @classmethod
    def checked(cls, X: Any, name: str, like: Any = None) -> Self:
        return cls(as_rows(X, name) if like is None else as_rows_like(X, name, like))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices) -> Self:
        return self if len(indices) == len(self) else type(self)(RowSubset(self.rows, indices))

    def digest(self) -> str:
        return rows_digest(self.rows)

    def first_identical(self) -> Indices:
        return first_identical(self.rows)

    def divisors(self, scale: Scale) -> NDArray[np.float64]:
        return column_divisors(self.rows, scale)

    def divided(self, divisors: NDArray[np.float64], name: str) -> Self:
        scaled = ScaledRows(self.rows, divisors)
        require_finite(scaled, f"{name}, once scaled,", range(len(divisors)))
        return type(self)(scaled)

    def nearest(
        self, codes: Codes, queries: Self, query_codes: Codes | None, norm: Norm, execution: Execution
    ) -> Nearest:
        if query_codes is None:
            found = nearest_two(queries.rows, self.rows, codes, norm, execution)
        else:
            found = Nearest.nothing(len(queries))
            found.distances[:, 0], found.indices[:, 0] = nearest_other(
                queries.rows, self.rows, norm, execution, query_labels=query_codes, row_labels=codes
            )
        for distances, indices in zip(found.distances.T, found.indices.T, strict=True):
            if underflows(queries.rows, RowSubset(self.rows, indices), distances, norm):
                raise ValueError(UNDERFLOW)
        return found


class ScannedTable(LocalTable):
    """For `nearest` alone, which lets an array on a GPU stay there."""

    @classmethod
    def checked(cls, X: Any, name: str, like: Any = None) -> Self:
        return cls(as_scanned_rows(X, name) if like is None else as_scanned_rows_like(X, name, like))


def table_type(*arrays: Any, local: type[Table] = LocalTable) -> type[Table]:
    if not any(map(is_dask, arrays)):
        return local
    from .cluster import ClusterTable

    return ClusterTable


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and X.__dask_graph__() is not None
