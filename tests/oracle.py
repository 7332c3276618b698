"""Brute force in NumPy alone. It never calls the library."""

import numpy as np


def distance_matrix(queries, rows, metric):
    """Every distance by the documented rule. `metric` is a norm's name, or has a Metric's three fields."""
    norm, budgets = getattr(metric, "norm", metric), getattr(metric, "budgets", None)
    queries, rows = (np.asarray(array).reshape(len(array), -1) for array in (queries, rows))
    same_group = True
    if getattr(metric, "keyed", False):
        same_group, queries, rows = queries[:, -1:] == rows[:, -1], queries[:, :-1], rows[:, :-1]
    if norm == "cosine":
        queries, rows = unit_rows(queries), unit_rows(rows)
    wide = any(a.dtype.kind in "iu" and np.abs(a.astype(float)).max() >= 2**52 for a in (queries, rows))
    # Between two int64 values, the larger less the smaller always fits in a uint64. That is far quicker.
    both_signed = wide and queries.dtype == rows.dtype == np.int64
    if not both_signed:
        queries, rows = (array.astype(object if wide else np.float64) for array in (queries, rows))
    total = np.zeros((len(queries), len(rows)))
    with np.errstate(over="ignore"):
        for column in range(rows.shape[1]):
            a, b = queries[:, None, column], rows[None, :, column]
            gaps = (np.maximum(a, b) - np.minimum(a, b)).view(np.uint64) if both_signed else np.abs(a - b)
            gaps = gaps.astype(np.float64)
            if budgets is not None:
                gaps /= budgets[column]
            total = (
                np.maximum(total, gaps) if norm == "linf" else total + (gaps if norm == "l1" else gaps * gaps)
            )
    return np.where(same_group, {"l2": np.sqrt(total), "cosine": total / 2}.get(norm, total), np.inf)


def unit_rows(rows):
    rows = rows.astype(np.float64)
    rows = rows / np.abs(rows).max(axis=1, keepdims=True)
    return rows / np.sqrt(sum(column * column for column in rows.T))[:, None]


def nearest_allowed(distances, allowed):
    """Per query, the least allowed distance and its lowest index; inf and -1 if none is allowed."""
    masked = np.where(allowed, distances, np.inf)
    least = masked.min(axis=1)
    return least, np.where(np.isfinite(least), masked.argmin(axis=1), -1)


def nearest_two(distances, row_labels):
    """Distances and indices, of shape (queries, 2): the nearest row, and the nearest of another label."""
    first = nearest_allowed(distances, True)
    second = nearest_allowed(distances, row_labels[None, :] != row_labels[first[1]][:, None])
    return np.column_stack([first[0], second[0]]), np.column_stack([first[1], second[1]])
