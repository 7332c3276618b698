"""Reading a DataLoader or a torch Dataset into arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from certify._core.rows import to_numpy

_ROWS_PER_READ = 4096
_ROW_KEYS = {"x", "image", "images", "img", "input", "inputs", "features", "data", "pixel_values"}
_LABEL_KEYS = {"y", "label", "labels", "target", "targets", "class"}


def gathered(X: Any, y: Any) -> tuple[Any, Any]:
    """The rows and labels. A loader is read once, in its own order; other data is handed back as it is.

    For a loader of dictionaries, y may be the key of the labels, or the keys of the rows and the labels.
    """
    if not isinstance(X, DataLoader | Dataset):
        return X, y
    named = (None, y) if y is None or isinstance(y, str) else y
    if not (
        isinstance(named, tuple | list) and len(named) == 2 and all(isinstance(k, str | None) for k in named)
    ):
        raise TypeError("a DataLoader or Dataset brings its own labels: leave y out, and write radius=...")
    rows, labels, keys = [], [], None
    for batch in X if isinstance(X, DataLoader) else DataLoader(X, _ROWS_PER_READ):
        keys = keys or _keys(batch, *named)
        rows.append(to_numpy(batch[keys[0]]))
        labels.append(to_numpy(batch[keys[1]]))
    if not rows:
        raise ValueError("X is empty: it yields no batch")
    return np.concatenate(rows), np.concatenate(labels)


def _keys(batch: Any, of_rows: str | None, of_labels: str | None) -> tuple[Any, Any]:
    if not isinstance(batch, Mapping):
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError(
                f"X must yield pairs of rows and labels, or dictionaries, not {type(batch).__name__}"
            )
        if of_labels is not None:
            raise TypeError("y names a key, but X does not yield dictionaries: leave y out")
        return 0, 1
    wide = [key for key, value in batch.items() if isinstance(value, Tensor) and value[0].numel() > 1]
    narrow = [key for key in batch if key not in wide]
    rows = of_rows or _only([key for key in wide or narrow if key != of_labels], _ROW_KEYS)
    # An index or a weight looks like a label, so beside a third entry only a usual name will do.
    labels = of_labels or _only([key for key in batch if key != rows], _LABEL_KEYS)
    if rows not in batch or labels not in batch:
        raise ValueError(
            f"X yields dictionaries with the keys {', '.join(map(repr, batch))}; say which hold the rows and "
            "the labels, as in y=('image', 'label')"
        )
    return rows, labels


def _only(keys: list[Any], usual: set[str]) -> Any:
    keys = keys if len(keys) == 1 else [key for key in keys if str(key).lower() in usual]
    return keys[0] if len(keys) == 1 else None
