"""A call whose rows are texts or images, taken apart into those and a Dataset that waits for features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.data_warnings import warn
from certify._core.labels import is_missing
from certify._core.saving import PathLike
from certify._core.wording import counted
from certify._data import Dataset, Source, as_sample
from certify_kernels import Execution

from .encoder import Encoder, Features
from .items import Items, Kind, as_items, holds_items


@dataclass(frozen=True, eq=False)
class Raw:
    items: Items
    test_items: Items | None
    column: str | None
    _rest: Dataset

    def dataset(self, features: Any, test_features: Any = None) -> Dataset:
        return replace(self._rest, X=features, X_test=test_features)

    def decoded_by(self, decoding: int) -> "Raw":
        test_items = None if self.test_items is None else replace(self.test_items, decoding=decoding)
        return replace(self, items=replace(self.items, decoding=decoding), test_items=test_items)

    def encoded(
        self, encoder: PathLike | None, execution: Execution, *, cache: bool = True
    ) -> tuple[Encoder, Dataset]:
        """The door first sees a blank for each item, so that it refuses bad labels before any encoding."""
        sides = [self.items] if self.test_items is None else [self.items, self.test_items]
        blank = as_sample(self.dataset(*(np.zeros(len(items)) for items in sides)), None)
        network = Encoder(encoder, self.items.kind, execution, cache=cache)
        return network, self.dataset(*told_apart(network.encode(sides, blank.labels.codes), sides))


def as_raw(X: Any, y: Any, text: str | None, *, is_wanted: bool = False, **others: Any) -> Raw | None:
    """None for rows of numbers, unless `is_wanted`. `others` are X_test, y_test_clean, groups and ids."""
    if not (is_wanted or text is not None or holds_items(X.X if isinstance(X, Dataset) else X)):
        return None
    given = {name: value for name, value in others.items() if value is not None}
    data = X if isinstance(X, Dataset) else Dataset(X, y)
    if data is X and (y is not None or any(getattr(X, name) is not None for name in given)):
        raise TypeError("a Dataset brings its own labels, ids and test set: write (data, radius=...)")
    data = replace(data, **given)
    if isinstance(data.X_test, Dataset):
        data = replace(data, X_test=data.X_test.X)
    column = None
    if text is not None:
        data, column = _from_columns(data, text)
    items = as_items(data.X, "X", None if column is None else "text")
    test_items = None if data.X_test is None else as_items(data.X_test, "X_test", items.kind)
    if data.ids is None:
        data = replace(data, ids=_own_ids(X, items.kind, items.values))
    return Raw(items, test_items, column, replace(data, columns=None, ignored=()))


def told_apart(features: list[Features], sides: list[Items]) -> list[Features]:
    """With one last bit changed where different items, such as "Hi" and "hi", got the very same features.

    The bounds take equal rows for one input, but a classifier of the items can tell these apart.
    """
    apart, places = np.concatenate(features), [(items, at) for items in sides for at in range(len(items))]
    sharing: dict[bytes, dict[bytes, list[int]]] = {}
    for row, key in enumerate(key for items in sides for key in items.keys):
        sharing.setdefault(apart[row].tobytes(), {}).setdefault(key, []).append(row)
    for by_key in (by_key for by_key in sharing.values() if len(by_key) > 1):
        ranks: dict[bytes, int] = {}
        for _, rows in sorted(by_key.items()):
            items, at = places[rows[0]]
            steps = ranks.setdefault(items.content(at), len(ranks))
            apart.view(np.int32)[rows, np.abs(apart[rows[0]]).argmax()] += steps
    return np.split(apart, np.cumsum([len(items) for items in sides[:-1]], dtype=int))


def _from_columns(data: Dataset, text: str) -> tuple[Dataset, str]:
    """All that names a column becomes its values."""
    source = Source(data.X, "X")
    if source.frame is None:
        raise TypeError(
            f"text can name a column only if X is a table with text, and it has no column {text!r}"
        )
    column, found = str(source.names.canonical(text)), dict[str, Any]()
    if data.y is None or isinstance(data.y, str):
        label = str(source.names.label(data.y))
        if label == column:
            raise ValueError(f"the column {column!r} cannot hold both the text and the labels")
        found |= {"y": source.column(label, "y"), "label_name": label}
    for role in ("ids", "groups"):
        if isinstance(name := getattr(data, role), str):
            found[role] = source.column(name, role)
    if data.X_test is not None and not holds_items(data.X_test):
        test = Source(data.X_test, "X_test")
        found["X_test"] = _texts(test, column)
        if isinstance(data.y_test_clean, str):
            found["y_test_clean"] = test.column(data.y_test_clean, "y_test_clean")
        if isinstance(data.groups, str) and data.groups in test.names:
            found["groups_test"] = test.column(data.groups, "groups")
    return replace(data, X=_texts(source, column), **found), column


def _texts(source: Source, column: str) -> list[Any]:
    cells = source.column(column, "text").tolist()
    if n_blank := sum(map(is_missing, cells)):
        warn(
            f"The column {column!r} of {source.name} is blank in {counted(n_blank, 'row')}, read as no text."
        )
    return ["" if is_missing(cell) else cell for cell in cells]


def _own_ids(X: Any, kind: Kind, values: list[Any]) -> Any:
    """A pandas index that says more than the position, or else the images' paths."""
    if hasattr(X, "iloc") and X.index.tolist() != list(range(len(values))):
        return X.index.to_numpy()
    is_files = kind == "image" and all(hasattr(value, "__fspath__") for value in values)
    return np.array([str(path).encode(errors="replace").decode() for path in values]) if is_files else None
