"""Checked rows, whatever container they came in."""

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Box
from certify._core.columns import Column, Name, Names, UnknownColumn
from certify._core.rows import EXACT_IN_FLOAT64, as_rows, as_scanned_rows, require_same_shape, row_shape
from certify._core.slices import each_slice, mapped, per_row
from certify._core.spilling import is_too_large
from certify_kernels import Rows
from certify_kernels.sparse import SparseRows

from .frames import Frame, as_frame, encoded, with_values
from .sparse import is_sparse_matrix, sparse_columns, sparse_rows

Chosen = NDArray[Any] | slice
Place = Literal["host", "gpu", "cluster"]
EVERY = slice(None)


@dataclass(frozen=True)
class _ArrayColumns(Sequence[Column]):
    """The columns of an array. Each is made on request, since a sparse matrix may have millions."""

    places: range

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, at: Any) -> Any:
        found = self.places[at]
        return _ArrayColumns(found) if isinstance(found, range) else Column(found, found)


@dataclass(frozen=True, eq=False)
class Table:
    """The columns that count, as flat numbers. Labels, ids, groups and ignored columns are not among them."""

    values: Rows
    """Values keep their units. A category is its code, a date is microseconds, and a missing cell NaN."""
    shape: tuple[int, ...]
    """The shape of one row, as the caller has it."""
    source: Any
    """The caller's X."""
    frame: Frame | None = None
    """X as a narwhals frame, with all of its columns."""
    _columns: tuple[Column, ...] | None = None
    _whole: "Table | None" = None
    """An array before any column was left out."""
    is_from_file: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]

    @cached_property
    def columns(self) -> Sequence[Column]:
        return self._columns or _ArrayColumns(range(self.n_columns))

    @property
    def names(self) -> tuple[str, ...] | None:
        is_named = self._columns is not None and isinstance(self._columns[0].name, str)
        return tuple(str(column.name) for column in self.columns) if is_named else None

    @cached_property
    def kinds(self) -> NDArray[np.str_]:
        return np.broadcast_to([column.kind for column in self._columns or ()] or "number", self.n_columns)

    @cached_property
    def has_missing(self) -> NDArray[np.bool_]:
        """Whether each column has a missing cell."""
        return np.broadcast_to(
            [column.has_missing for column in self._columns or ()] or False, self.n_columns
        )

    @cached_property
    def holds_integers(self) -> NDArray[np.bool_]:
        """Whether each column has an integer or boolean type. In a file, whole numbers are integers."""
        if self.is_from_file and self.values.dtype.kind == "f":
            return np.asarray(np.all(list(each_slice(self.values, _are_whole)), axis=0))
        if self.frame is None:
            return np.broadcast_to(self.values.dtype.kind in "iub", self.n_columns)
        return np.array([column.is_integer for column in self.columns])

    @property
    def is_numeric(self) -> bool:
        """Whether `values` are the caller's own numbers, with none missing."""
        if self._columns is None:
            return True
        return bool(np.isin(self.kinds, ("number", "boolean")).all()) and not self.has_missing.any()

    @property
    def comparable(self) -> Rows:
        """Rows that are equal exactly where no model can tell them apart. A missing cell is infinite."""
        return mapped(self.values, missing_as_infinite) if self.has_missing.any() else self.values

    def selected(self, places: Sequence[int]) -> "Table":
        if len(places) == self.n_columns and list(places) == list(range(self.n_columns)):
            return self
        if isinstance(self.values, SparseRows):
            values: Rows = sparse_columns(self.values, np.array(places))
        else:
            values = mapped(self.values, partial(np.take, indices=np.array(places), axis=-1))
        columns, whole = tuple(self.columns[place] for place in places), self._whole or self
        in_memory = isinstance(self.values, np.ndarray) and not is_too_large(self.values.nbytes)
        return replace(
            self,
            values=values[:] if in_memory else values,
            shape=(len(places),),
            _columns=columns,
            _whole=whole,
        )

    def part(self, rows: NDArray[np.integer]) -> "Table":
        """Select rows by rising indices."""
        if len(rows) == len(self):
            return self
        frame, whole = (
            None if self.frame is None else self.frame[rows],
            self._whole and self._whole.part(rows),
        )
        return replace(self, values=self.values[rows], frame=frame, _whole=whole)

    def cells(self, row: int) -> list[Any]:
        """List one row's values as people read them."""
        return [column.cell(value) for column, value in zip(self.columns, self.values[[row]][0], strict=True)]

    def original(self, rows: Chosen = EVERY, values: NDArray[Any] | None = None) -> Any:
        """Return these rows in the form of X, with all its columns. `values` replace the rows' own."""
        if self.frame is not None:
            part = self.frame[rows if isinstance(rows, slice) else np.arange(len(self))[rows]]
            if values is not None:
                part = with_values(part, self.columns, self.values[rows], values)
            return part.to_native()
        whole = self._whole or self
        if isinstance(whole.values, SparseRows) and values is None:
            return whole.values.matrix[np.arange(len(self))[rows]]
        array = np.array(whole.values[rows])  # A model may write to its input.
        if values is not None:
            with np.errstate(all="ignore"):
                is_exact = np.array_equal(values.astype(array.dtype), values)
            array = array if is_exact else array.astype(np.result_type(array, values))
            places: Any = EVERY if whole is self else [column.key for column in self.columns]
            array[:, places] = values
        array = array.reshape(len(array), *whole.shape)
        if isinstance(whole.values, SparseRows):
            return type(whole.values.matrix)(array)
        return self.source.new_tensor(array) if hasattr(self.source, "new_tensor") else array


def _are_whole(values: NDArray[Any]) -> Any:
    return ~((values > np.floor(values)) | (np.abs(values) > EXACT_IN_FLOAT64)).any(axis=0)


def missing_as_infinite(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isnan(values), np.inf, values) if values.dtype.kind == "f" else values


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and X.__dask_graph__() is not None


class Source:
    """The caller's X before it is converted, when only its columns' names are known."""

    def __init__(
        self, X: Any, name: str, names: Sequence[str] | None = None, *, place: Place = "host"
    ) -> None:
        """`place` is where an array is to be scanned: "gpu" leaves one that lies on a GPU there."""
        if isinstance(X, str) or hasattr(X, "__fspath__"):
            raise TypeError(f"{name} must hold rows, not a path; use read_data({str(X)!r})")
        self.X, self.name, self.frame = X, name, as_frame(X, name)
        self._given_names, self._place = names, place
        if self.frame is not None and 0 in self.frame.shape:
            raise ValueError(f"{name} is empty: it has no rows of data")

    @property
    def is_named(self) -> bool:
        return self.frame is not None or self._given_names is not None

    @cached_property
    def names(self) -> Names:
        if self.frame is None:
            return Names([column.name for column in self._array.columns], self.name)
        names = [str(key).strip() for key in self.frame.columns]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"{self.name} has several columns named {repeated!r}; give each its own name")
        return Names(names, self.name)

    def column(self, name: Name, argument: str) -> Any:
        if self.frame is None:
            raise TypeError(f"{argument} can name a column only if {self.name} is a DataFrame")
        return self.frame.get_column(self._key(name)).to_numpy()

    def table(self, without: Sequence[Name] = (), *, one_radius: bool = True) -> Table:
        """Convert X. Under `one_radius`, a frame of nothing but numbers counts as an array of them."""
        if self.frame is None and not without:
            return self._array
        dropped = {place for name in without for place in self.names.places(name)}
        places = [place for place in range(len(self.names.names)) if place not in dropped]
        if not places:
            raise ValueError(f"{self.name} has no column left to measure distances in")
        if self.frame is None:
            return self._array.selected(places)
        keys = [self._keys[place] for place in places]
        table = self._encoded(keys, None, as_numbers=False)
        categories = (value for column in table.columns for value in column.categories)
        if (
            one_radius
            and not table.is_numeric
            and all(isinstance(value, numbers.Real) for value in categories)
        ):
            plain = self._encoded(keys, None, as_numbers=True)
            return plain if plain.is_numeric else table
        return table

    def table_like(self, other: Table) -> Table:
        """Convert X to the columns of `other`: by name where both have names, and else by position."""
        if other.frame is not None and self.frame is not None:
            keys = [self._key(str(key)) for key in dict.fromkeys(column.key for column in other.columns)]
            self._require_distinct(keys)
            table = self._encoded(keys, other.columns, as_numbers=True)
        elif other.names is not None and self.is_named:
            table = self.table()
            names = Names(table.names or (), self.name)
            self._require_distinct([names.canonical(name) for name in other.names])
            table = table.selected([names.places(name)[0] for name in other.names])
        else:
            table = self.table()
            if other._whole is not None and table.n_columns == other._whole.n_columns:
                table = table.selected([other._whole.columns.index(column) for column in other.columns])
        require_same_shape(table.shape, other.shape, self.name)
        is_coded = [np.where(np.isin(t.kinds, ("number", "boolean")), "", t.kinds) for t in (table, other)]
        if not np.array_equal(is_coded[0], is_coded[1]):
            raise TypeError(f"X and {self.name} must both be DataFrames, since one has categories or dates")
        return table

    def _require_distinct(self, matches: list[Any]) -> None:
        [(name, count)] = Counter(matches).most_common(1)
        if count > 1:
            raise UnknownColumn(f"the column {name!r} of {self.name} matches several of X; name them alike")

    def _key(self, name: Name) -> Any:
        return self._keys[self.names.places(name)[0]]

    @cached_property
    def _keys(self) -> list[Any]:
        return list(getattr(self.frame, "columns", ()))

    def _encoded(self, keys: list[Any], like: Sequence[Column] | None, *, as_numbers: bool) -> Table:
        values, columns = encoded(self.frame, keys, self.name, like, as_numbers=as_numbers)
        return Table(values, values.shape[1:], self.X, self.frame, columns)

    @cached_property
    def _array(self) -> Table:
        if self._place == "cluster":
            from .cluster import cluster_rows

            values: Rows = cluster_rows(self.X, self.name)
        elif is_sparse_matrix(self.X):
            values = sparse_rows(self.X, self.name)
        else:
            values = (as_scanned_rows if self._place == "gpu" else as_rows)(self.X, self.name)
        names = self._given_names
        if names is not None and len(names) != values.shape[1]:
            raise ValueError(f"{self.name} has {values.shape[1]:,} columns, but {len(names):,} names")
        columns = None if names is None else tuple(Column(name, place) for place, name in enumerate(names))
        return Table(values, row_shape(self.X), self.X, None, columns)


def is_inside(table: Table, box: Box | None) -> NDArray[np.bool_]:
    if box is None:
        return np.ones(len(table), bool)
    return np.asarray(per_row(table.values, partial(_first_outside, box)) < 0)


def require_inside(table: Table, box: Box | None, name: str) -> None:
    """Refuse a row outside the box, since the proofs use real rows and the points between as attacks."""
    if box is None:
        return
    columns = per_row(table.values, partial(_first_outside, box))
    if (columns >= 0).any():
        row = (columns >= 0).argmax()
        place = columns[row]
        raise ValueError(
            f"{name} has a value outside bounds at row {row}, column {table.columns[place].name!r}, where "
            f"they are {box[0][place]:g} to {box[1][place]:g}"
        )


def _first_outside(box: Box, values: NDArray[Any]) -> Any:
    with np.errstate(over="ignore"):  # The float32 nearest to an end counts as that end.
        low, high = (end.astype(values.dtype) if values.dtype.kind == "f" else end for end in box)
    is_outside = (values < low) | (values > high)
    return np.where(is_outside.any(axis=1), is_outside.argmax(axis=1), -1)
