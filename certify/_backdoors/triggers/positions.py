"""Where some rows of a label lie, between the other labels and the rest of their own."""

import numpy as np

from certify._data import Table

from .features import Features
from .shapes import Mask

_MOST_ROWS, _MOST_VALUES = 2000, 2**22


def position_of(
    table: Table, suspects: Mask, honest: Mask, others: Mask, generator: np.random.Generator
) -> float:
    """0 at the mean of `others` and 1 at that of `honest`, by the numeric columns. NaN if nothing tells."""
    numeric = np.flatnonzero([not column.categories for column in table.columns])
    if not (len(numeric) and suspects.any() and honest.any() and others.any()):
        return np.nan
    most = max(30, min(_MOST_ROWS, _MOST_VALUES // table.n_columns))
    parts = [
        np.asarray(table.values[np.sort(generator.permutation(np.flatnonzero(rows))[:most])])
        for rows in (suspects, honest, others)
    ]
    features = Features(np.concatenate(parts), numeric, generator)
    mean, end, start = (features(part).mean(axis=0) for part in parts)
    axis = end - start
    return float((mean - start) @ axis / (axis @ axis)) if axis.any() else np.nan
