"""One file's table, and the roles of its columns: the label, the id, the group and the features."""

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._core.columns import Names, UnknownColumn
from certify._core.options import option
from certify._core.wording import counted, listed, loosely

from .limits import require_columns
from .options import Options

_INDEX_NAMES = ("", "Unnamed: 0")


@dataclass(frozen=True, eq=False)
class FileVotes:
    """Who gave each of a file's labels, and to which row."""

    names: tuple[str, ...]
    rows: Indices
    annotators: Indices
    place: Callable[[int], str]


@dataclass(frozen=True, eq=False)
class FileTable:
    """What one file holds, before its cells are typed."""

    source: str
    X: Any
    """The rows are an array or a sparse matrix or, with `columns`, a pandas Series for each of those."""
    labels: NDArray[Any] | None = None
    ids: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    columns: tuple[str, ...] | None = None
    label_name: str | None = None
    lines: Sequence[int] | NDArray[Any] | None = None
    """The line of a text file, or the row of a sheet, on which each row starts."""
    usual_mark: str = "."
    """The decimal mark that goes with the file's delimiter."""
    categories: tuple[str, ...] = ()
    """The columns that the caller declared to be text."""
    label_columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Each annotator's labels, if each has a column."""
    annotators: NDArray[Any] | None = None
    """Who gave each line's label, if an item has a line for each."""
    votes: FileVotes | None = None
    """annotators.py makes this from either of those, and `labels` then has an entry for each vote."""

    def __len__(self) -> int:
        return int((self.X if self.columns is None else self.X[0]).shape[0])

    def place(self, row: int) -> str:
        return f"{self.source}, " + (f"row {row}" if self.lines is None else f"line {self.lines[row]}")

    def place_of_label(self, at: int) -> str:
        return self.place(at) if self.votes is None else self.votes.place(at)


@dataclass(frozen=True)
class Wanted:
    """What to take from a table. A test table gives the training table's `features`, in their order."""

    labels: bool = True
    features: tuple[str, ...] | None = None


class UnknownLabel(UnknownColumn):
    """No column was named as that of the labels, and none has a usual name."""

    candidates: Sequence[str] = ()
    """The columns that have no other role."""


@dataclass(frozen=True)
class Roles:
    """The positions of the columns that have each role."""

    names: list[str]
    features: list[int]
    categories: list[int]
    labels: list[int]
    id: int | None
    group: int | None
    annotator: int | None

    @property
    def label(self) -> int | None:
        """The column of the labels, if there is just one."""
        return self.labels[0] if len(self.labels) == 1 else None

    def table(
        self, source: str, cells: Any, lines: Sequence[int] | NDArray[Any] | None, usual_mark: str = "."
    ) -> FileTable:
        """Pick out the columns. `cells` gives the Series at each position."""

        def values(at: int) -> NDArray[Any]:
            return np.asarray(cells[at].to_numpy()) if lines is None else _as_text(cells[at])

        labels, ids, groups, annotators = (
            None if at is None else values(at) for at in (self.label, self.id, self.group, self.annotator)
        )
        table = FileTable(
            source,
            [cells[at] for at in self.features],
            labels,
            ids,
            groups,
            tuple(self.names[at] for at in self.features),
            None if self.label is None else self.names[self.label],
            lines,
            usual_mark,
            tuple(self.names[at] for at in self.categories),
            {self.names[at]: values(at) for at in self.labels if self.label is None},
            annotators,
        )
        for role, at in (("label", self.label), ("group", self.group), ("annotator", self.annotator)):
            if at is not None and (is_missing := (cells[at].isna() | cells[at].eq("")).to_numpy(bool)).any():
                state = "missing" if lines is None else "empty"
                raise ValueError(
                    f"{table.place(is_missing.argmax())}: the {role} is {state}; fill it or remove its row"
                )
        return table


def assign_roles(header: Sequence[str], options: Options, wanted: Wanted, source: str) -> Roles:
    """Apply the options to a header.

    A column with no name is called by its position. In first place, it is an index that pandas wrote.
    """
    require_columns(len(header), source)
    names = [name.strip() or f"column{at + 1}" for at, name in enumerate(header)]
    lookup = Names(names, source)

    def places(name: str) -> list[int]:
        try:
            return lookup.places(name)
        except UnknownColumn:
            if not name.startswith("# "):  # A stored certificate may still have the mark of savetxt's header.
                raise
            return lookup.places(name[2:])

    def place(name: str | None) -> int | None:
        return None if name is None else _only(places(name), name, source)

    def place_if_any(name: str | None) -> int | None:
        try:
            return place(name)
        except UnknownColumn:
            return None

    has_index = options.has_header and header[0].strip() in _INDEX_NAMES and not options.keep_index
    named = options.labels_among(names)
    if wanted.features is not None and len(named) > 1 and all(place_if_any(name) is None for name in named):
        with suppress(UnknownColumn):  # Test rows often have one trusted label, and no annotators.
            named = (str(Names([name for name in names if name not in wanted.features]).label(None)),)
    try:
        named = (named or (_usual_label(lookup),)) if wanted.labels else ()
    except UnknownLabel as error:
        others = (options.id, options.group, options.annotator, *options.ignore)
        error.candidates = [name for name in names[has_index:] if name not in others]
        raise
    labels = [_only(places(name), name, source) for name in named]
    if len(set(labels)) < len(labels):
        raise ValueError(f"the labels of {source} name a column twice: {listed(named)}")
    if len(labels) > 1 and options.annotator is not None:
        raise ValueError(
            f"{option('annotator', options.annotator)} goes with one column of labels, not several"
        )
    if wanted.features is not None:
        features = [_only(places(name), name, source) for name in wanted.features]
        categories = [at for at in features if names[at] in options.categories]
        id = 0 if options.id is None and has_index and 0 not in features else place_if_any(options.id)
        return Roles(
            names,
            features,
            categories,
            labels,
            id,
            place_if_any(options.group),
            place_if_any(options.annotator),
        )
    id, group, annotator = place(options.id), place(options.group), place(options.annotator)
    ignored = {at for name in options.ignore for at in places(name)}
    if shared := [at for at in labels if at in (id, group, annotator) or at in ignored]:
        raise ValueError(
            f"the label column {names[shared[0]]!r} cannot also be the id or group, or be ignored"
            if shared[0] != annotator
            else f"the column {names[shared[0]]!r} cannot hold both the labels and the annotators"
        )
    taken = {*labels, id, group, annotator, *ignored}
    if has_index and 0 not in taken:
        id = 0 if id is None else id
        taken.add(0)
    features = [at for at in range(len(names)) if at not in taken]
    if not features:
        raise ValueError(f"{source} has no column left to measure distances in; it has {listed(names)}")
    name = Counter(names[at] for at in features).most_common(1)[0][0]
    _only([at for at in features if names[at] == name], name, source)
    categories = [at for name in options.categories for at in places(name)]
    return Roles(names, features, categories, labels, id, group, annotator)


def consensus_name(taken: Iterable[str]) -> str:
    """Name the column that a written file gets beside those of its annotators."""
    known = set(map(loosely, taken))
    names = chain(["consensus"], (f"consensus_{number}" for number in count(2)))
    return next(name for name in names if name not in known)


def leave_out(name: str) -> str:
    """Word the advice for a column that cannot be measured."""
    return f"leave the column out with {option('ignore', name)}"


def ragged_vector(place: str, name: str, length: int, expected: int) -> ValueError:
    return ValueError(
        f"{place}, column {name!r}: the vector has {counted(length, 'value')}, but the first has "
        f"{expected:,}; correct it, or {leave_out(name)}"
    )


def _usual_label(lookup: Names) -> str:
    try:
        return str(lookup.label(None))
    except UnknownColumn:  # Its message names the keyword of the calls, which is not that of read_data.
        raise UnknownLabel(
            f"say which column of {lookup.source} holds the labels, such as "
            f"{option('label', lookup.names[-1])}; it has {listed(lookup.names)}"
        ) from None


def _only(places: list[int], name: str, source: str) -> int:
    if len(places) > 1:
        raise ValueError(f"{source} has {len(places)} columns named {name!r}; give each a name of its own")
    return places[0]


def _as_text(column: Any) -> NDArray[Any]:
    import pandas

    if column.dtype.kind != "U" and pandas.api.types.infer_dtype(column) != "string":
        # Among other cells, True would equal 1.
        column = column.astype(object).where(column.notna(), "").map(str)
    codes, distinct = column.factorize()
    texts: NDArray[Any] = np.array([*(cell.strip() for cell in distinct.tolist()), ""], object)[codes]
    return texts


def table_of_columns(
    columns: Sequence[tuple[Any, Any]],
    options: Options,
    wanted: Wanted,
    source: str,
    lines: Sequence[int] | None = None,
) -> FileTable:
    """Make a table from named columns, each a Series or an array with a row for each element of a vector.

    A column "v" of equally long lists, which is how embeddings are kept, becomes v[0], v[1] and so on.
    """
    import pandas

    if not columns or not columns[0][1].size:
        raise ValueError(f"{source} has no rows of data")
    names, cells, ragged, labels = list[str](), [], {}, []
    if not options.as_written:
        header = [str(name).strip() for name, _ in columns]
        with suppress(UnknownColumn):
            labels = [Names(header).label(name) for name in options.labels_among(header) or [None]]
    for name, column in columns:
        if str(name).strip() in labels and column.ndim == 1 and column.dtype == object:
            column = _lists_as_text(column)
        lengths = None if column.ndim > 1 else _vector_lengths(column)
        if column.ndim > 1 or (lengths is not None and (lengths == lengths[0]).all()):
            if column.ndim > 1:
                vectors = column.T
            else:
                vectors = np.stack(column.tolist()) if lines is None else column.tolist()
            require_columns(len(names) + len(vectors[0]), source)
            elements = pandas.DataFrame(vectors, copy=False)
            names += [f"{str(name).strip()}[{index}]" for index in elements]
            cells += [element for _, element in elements.items()]
            continue
        if lengths is not None:
            ragged[len(names)] = lengths
        names.append(str(name))
        cells.append(column)
    roles = assign_roles(names, options, wanted, source)
    table = roles.table(source, cells, lines)
    if measured := set(ragged).intersection(roles.features):
        at = min(measured)
        row = int((ragged[at] != ragged[at][0]).argmax())
        raise ragged_vector(table.place(row), names[at], ragged[at][row], ragged[at][0])
    return table


def _lists_as_text(labels: Any) -> Any:
    """Write lists of labels as text, so that they are taken apart as in any format, and not as vectors."""
    if not any(isinstance(cell, list | np.ndarray) for cell in labels):
        return labels
    lists = labels.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell)
    return lists.map(str, na_action="ignore").astype(object)


def _vector_lengths(column: Any) -> Any:
    """Return the length of each cell, or None unless the column starts with a list of numbers."""
    first = column.iloc[0]
    if not (isinstance(first, list | np.ndarray) and len(first) and isinstance(first[0], numbers.Real)):
        return None
    return np.array([len(cell) if isinstance(cell, list | np.ndarray) else 0 for cell in column])
