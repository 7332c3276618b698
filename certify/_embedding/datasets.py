"""The entry point for calls whose rows are texts or images: from their arguments to a Dataset of features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arrays import Mask
from certify._core.data_warnings import warn
from certify._core.labels import is_missing
from certify._core.options import option
from certify._core.saving import PathLike
from certify._core.wording import counted
from certify._data import Dataset, Source, Table, as_sample, with_majority
from certify._threat import Threat
from certify_kernels import Execution

from .encoder import Encoder, Features
from .items import Items, Kind, as_items, holds_items


@dataclass(frozen=True, eq=False)
class ItemData:
    """The items of a call, and its other data, which waits for their features."""

    items: Items
    test_items: Items | None
    column: str | None
    """The column that the texts came from, if any."""
    _rest: Dataset

    def dataset(self, features: Any, test_features: Any = None) -> Dataset:
        """Return the call's data with these features as its rows."""
        return replace(self._rest, X=features, X_test=test_features)

    def decoded_by(self, decoding: int) -> "ItemData":
        """Decode the images in the way that a stored certificate names."""
        test_items = None if self.test_items is None else replace(self.test_items, decoding=decoding)
        return replace(self, items=replace(self.items, decoding=decoding), test_items=test_items)

    def encoded(
        self, threat: Threat, encoder: PathLike | None, execution: Execution, *, cache: bool, has_norm: bool
    ) -> "Encoded":
        """Encode the items. Unless the caller chose a norm (`has_norm`), the threat gets the cosine."""
        kind = self.items.kind
        if not replace(threat, ignore=())._is_ball or threat.scale or threat.bounds is not None:
            raise ValueError(
                f"the encoder alone measures how near {kind}s are, so there are no budgets, bounds, rules "
                f"about columns or scale; give at most a radius, such as {option('radius', 0.05)}"
            )
        sides = [self.items] if self.test_items is None else [self.items, self.test_items]
        # Zeros stand in for the features, so that bad labels are refused before any encoding.
        labels = as_sample(self.dataset(*(np.zeros(len(items)) for items in sides)), None).labels
        model = Encoder(encoder, kind, execution, cache=cache)
        data = self.dataset(*made_distinct(model.encode(sides, labels.codes), sides))
        return Encoded(
            self, model, data, replace(threat, norm=threat.norm if has_norm else "cosine", ignore=())
        )


@dataclass(frozen=True, eq=False)
class Encoded:
    """Items with their features. `data` has the features as its rows, and `threat` applies to those."""

    source: ItemData
    encoder: Encoder
    data: Dataset
    threat: Threat

    def is_unreadable(self) -> Mask:
        """Mark the training items that the encoder cannot read. Their features say nothing of them."""
        return self.encoder.is_unreadable(self.source.items)

    def texts(self) -> Table | None:
        """Return the training texts as a table, in which a trigger's words can be named. Images have none."""
        if self.source.items.kind != "text":
            return None
        import pandas

        texts = pandas.Series(self.source.items.values, dtype=object, name=self.source.column or "text")
        return Source(texts, "X").table()


def as_item_data(
    X: Any, y: Any, text: str | None, *, is_wanted: bool = False, **others: Any
) -> ItemData | None:
    """Take the texts or images out of a call's arguments. Return None if its rows are numbers.

    `is_wanted` says that the call named an option for items, so that its rows must be such. `others` are
    X_test, y_test_clean, groups and ids.
    """
    if not (is_wanted or text is not None or holds_items(X.X if isinstance(X, Dataset) else X)):
        return None
    X, y = with_majority(X, y)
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
    return ItemData(items, test_items, column, replace(data, columns=None, ignored=()))


def made_distinct(features: list[Features], sides: list[Items]) -> list[Features]:
    """Change one last bit where different items, such as "Hi" and "hi", got the very same features.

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
    """Replace each argument that names a column by that column's values."""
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
    """Return a pandas index that says more than the position, or else the images' paths, or None."""
    if hasattr(X, "iloc") and X.index.tolist() != list(range(len(values))):
        return X.index.to_numpy()
    is_files = kind == "image" and all(hasattr(value, "__fspath__") for value in values)
    return np.array([str(path).encode(errors="replace").decode() for path in values]) if is_files else None
