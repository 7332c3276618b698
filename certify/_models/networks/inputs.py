"""Validating the arguments of the attack and the trainer, and reading a DataLoader into arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from certify._core.arguments import as_count, as_radius
from certify._core.arrays import Box, Codes, Indices, Mask
from certify._core.rows import to_numpy
from certify._data import Sample, Table, column_divisors, require_inside
from certify._threat import Moves, inputs_of

_VALUES_PER_BATCH = 2**18
_FEWEST_ROWS_PER_BATCH, _MOST_ROWS_PER_BATCH = 32, 4096
_ROWS_PER_READ = 4096
_ROW_KEYS = {"x", "image", "images", "img", "input", "inputs", "features", "data", "pixel_values"}
_LABEL_KEYS = {"y", "label", "labels", "target", "targets", "class"}


def network_rows(table: Table, name: str = "X") -> NDArray[Any]:
    """Return the table's flat rows, which must hold numbers only."""
    if (unfit := ~np.isin(table.kinds, ("number", "boolean")) | table.has_missing).any():
        column = table.columns[int(unfit.argmax())]
        held = {"category": "categories", "date": "dates", "wide": "numbers that a float would round"}
        raise ValueError(
            f"a network takes only numbers, and the column {column.name!r} of {name} has "
            f"{held.get(column.kind, 'missing cells')}; encode it, or list it under Threat(ignore=...)"
        )
    return np.asarray(table.values[:])


def network_moves(sample: Sample) -> Moves:
    """Return the sample's moves in the columns' own units, with any scale measured on all its rows."""
    if sample.moves.norm.by_direction:
        raise ValueError('a network cannot be attacked under norm="cosine"; use norm=2 on rows of length 1')
    return sample.moves.scaled(column_divisors(sample))


def attacking_rows(sample: Sample, codes: Codes) -> Mask:
    """Mark the rows with these labels that the sample's threat lets move. There must be one."""
    if not (attacks := sample.goal.attacks(codes)).any():
        raise ValueError(f"there are no {inputs_of(sample.threat, 'rows')} to attack")
    return attacks


def require_in_box(table: Table, box: Box | None, name: str = "X") -> None:
    """Refuse rows outside the bounds, unless they are outside only by rounding.

    Rows and bounds that were standardised in different precisions may differ in their last digits.
    """
    if box is not None and table.values.dtype.kind == "f":
        rounding = 4 * max(np.finfo(np.float32).eps, np.finfo(table.values.dtype).eps)
        slack = rounding * np.nan_to_num(np.abs(box), posinf=0).max(axis=0)
        try:
            return require_inside(table, (box[0] - slack, box[1] + slack), name)
        except ValueError:
            pass  # The message is to give the caller's own bounds.
    require_inside(table, box, name)


def as_batch_size(batch_size: int | None, n_values: int) -> int:
    if batch_size is None:
        return min(max(_VALUES_PER_BATCH // n_values, _FEWEST_ROWS_PER_BATCH), _MOST_ROWS_PER_BATCH)
    return as_count(batch_size, "batch_size")


def batches(indices: Indices, size: int) -> list[Indices]:
    """Split the indices into parts of nearly one length, none longer than `size`."""
    return np.array_split(indices, -(-len(indices) // size)) if len(indices) else []


def as_step_size(step_size: float | None, name: str = "step_size") -> float | None:
    if step_size is not None and as_radius(step_size, name) == 0:
        raise ValueError(f"{name} must be above 0")
    return None if step_size is None else float(step_size)


def gathered(X: Any, y: Any) -> tuple[Any, Any]:
    """Return the rows and labels of a loader, read once in its own order. Other data comes back as it is.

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
    """Find where a batch keeps its rows and its labels."""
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
    """Return the only key, or else the only one with a usual name, or else None."""
    keys = keys if len(keys) == 1 else [key for key in keys if str(key).lower() in usual]
    return keys[0] if len(keys) == 1 else None
