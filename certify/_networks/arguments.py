"""Checks of the data, the bounds and the labels that the attack and the trainer share."""

import numbers
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from certify._core.arguments import as_count, as_radius
from certify._core.labels import Labels, as_labels
from certify._core.rows import row_slices, to_numpy

Bounds = tuple[NDArray[np.float64], NDArray[np.float64]]

_VALUES_PER_BATCH = 2**18
_FEWEST_ROWS_PER_BATCH, _MOST_ROWS_PER_BATCH = 32, 4096


def gathered(X: Any, y: Any) -> tuple[Any, Any]:
    """The rows and labels. A DataLoader or Dataset of (rows, labels) is read once, in its own order."""
    if not isinstance(X, DataLoader | Dataset):
        if y is None:
            raise TypeError("y is required unless X is a DataLoader or a Dataset")
        return X, y
    if y is not None:
        raise TypeError("a DataLoader or Dataset brings its own labels: leave y out, and write radius=...")
    rows, labels = [], []
    for batch in X if isinstance(X, DataLoader) else DataLoader(X, _MOST_ROWS_PER_BATCH):
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError(f"X must yield pairs of rows and labels, not {type(batch).__name__}")
        rows.append(to_numpy(batch[0]))
        labels.append(to_numpy(batch[1]))
    if not rows:
        raise ValueError("X is empty: it yields no batch")
    return np.concatenate(rows), np.concatenate(labels)


def as_bounds(bounds: Any, rows: NDArray[Any], row_shape: tuple[int, ...]) -> Bounds | None:
    """The least and greatest value of each column of the flat rows, which must lie between them."""
    if bounds is None:
        return None
    try:
        low, high = (
            np.broadcast_to(to_numpy(default if side is None else side), (1, *row_shape))
            .astype(float)
            .ravel()
            for side, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be (low, high), each a number, None, or an array that broadcasts to {row_shape}"
        ) from None
    if not (low <= high).all():
        raise ValueError("bounds must be (low, high) with low at most high, and no NaN")
    # Rows and bounds that were standardised in different precisions differ in their last digits.
    rounding = 4 * max(np.finfo(np.float32).eps, np.finfo(rows.dtype).eps) if rows.dtype.kind == "f" else 0
    slack = rounding * np.nan_to_num(np.abs([low, high]), posinf=0).max(axis=0)
    for part in row_slices(rows):
        if (outside := (rows[part] < low - slack) | (rows[part] > high + slack)).any():
            row, column = np.argwhere(outside)[0]
            raise ValueError(
                f"X has {rows[part][row, column]} at row {part.start + row}, column {column}, outside "
                f"bounds ({low[column]:g}, {high[column]:g}); bounds and radius are in the units of X"
            )
    return low, high


def box_on(bounds: Bounds | None, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    return None if bounds is None else (like.new_tensor(bounds[0]), like.new_tensor(bounds[1]))


def as_batch_size(batch_size: int | None, n_values: int) -> int:
    if batch_size is None:
        return min(max(_VALUES_PER_BATCH // n_values, _FEWEST_ROWS_PER_BATCH), _MOST_ROWS_PER_BATCH)
    return as_count(batch_size, "batch_size")


def as_step_size(step_size: float | None, name: str = "step_size") -> float | None:
    if step_size is not None and as_radius(step_size, name) == 0:
        raise ValueError(f"{name} must be above 0")
    return None if step_size is None else float(step_size)


def are_output_numbers(labels: Labels, n_classes: int) -> bool:
    return all(
        isinstance(label, numbers.Real) and label in range(n_classes) for label in labels.classes.tolist()
    )


def output_numbers(labels: Labels, n_classes: int, classes: Any) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Each row's output of the model (-1 if it has none), and a sentence if that had to be assumed."""
    if classes is not None:
        if not len(as_labels(classes, None, "classes").classes) == len(classes) == n_classes:
            raise ValueError(f"classes must hold {n_classes} different labels, one per class of the model")
        number_of_code = np.full(len(labels.classes) + n_classes, -1)
        number_of_code[labels.codes_of(classes, n_classes, "the model")] = np.arange(n_classes)
        return number_of_code[labels.codes], ()
    names = labels.classes.tolist()
    if are_output_numbers(labels, n_classes):
        return np.array(names, np.int64)[labels.codes], ()
    listed = ", ".join(map(repr, names[:4])) + (", ..." if len(names) > 4 else "")
    if len(names) != n_classes:
        raise ValueError(
            f"the model has classes 0 to {n_classes - 1}, but y holds {listed} ({len(names)} in all); "
            "pass classes=, the label of each output in order"
        )
    return labels.codes.astype(np.int64), (f"The model's classes are the labels in sorted order: {listed}.",)
