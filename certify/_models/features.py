"""What a pipeline's preprocessing does to the columns that the attacker can move."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Indices
from certify._data import as_frame

from .moves import Moves


@dataclass(frozen=True, eq=False, kw_only=True)
class Features:
    """The inputs of a pipeline's last step. Each array has one entry per feature.

    A feature follows one of the user's columns, or none that can move. Without a pipeline, feature j is
    column j. Preprocessing that cannot be described so never reaches a kind of model.
    """

    transform: Callable[[Floats], Floats]
    """Rows to features, by the pipeline's own arithmetic."""
    source: Indices
    """The column that the feature follows. With -1 no attack changes it: take its value from `transform`."""
    slope: Floats
    offset: Floats
    """Where the source is a present number x, the feature is slope * x + offset, up to float64 rounding."""
    shifts: Floats
    """The sizes of the terms that add up to the offset. They may cancel, and their rounding does not."""
    if_missing: Floats
    """The feature where its source is missing: what an imputer fills in, or NaN."""
    levels: dict[int, Floats]
    """For a feature whose source is a category, its value at each code. Its slope and offset are 0."""
    curves: dict[int, Callable[[Floats], Floats]] = field(default_factory=dict)
    """For a feature that is not its source itself, slope * x + offset as the pipeline rounds it."""
    feed: Callable[[Floats], Any] = np.asarray
    """Rows to the estimator's own input, which may be a frame or a sparse matrix."""
    were_integers: bool = False
    """The estimator is fed float64 in place of the user's integers, which it would round to float32."""
    short_type: np.dtype[Any] | None = None
    """The user's type of floats, where a scaler is fed float64 in its place. A proof must hold for both."""
    feed_short: Callable[[Floats], Any] = np.asarray
    """As `feed`, from rows in that type."""
    had_stored_zeros: bool = False
    """The user's sparse matrix stores zeros, which `feed` leaves out."""

    @classmethod
    def unchanged(cls, moves: Moves) -> "Features":
        columns, is_number = np.arange(len(moves.budgets)), moves.n_categories == 0
        return cls(
            transform=lambda rows: rows,
            source=np.where(moves.budgets > 0, columns, -1),
            slope=is_number.astype(np.float64),
            offset=np.zeros(len(columns)),
            shifts=np.zeros(len(columns)),
            if_missing=np.full(len(columns), np.nan),
            levels={
                int(column): np.arange(moves.n_categories[column], dtype=np.float64)
                for column in columns[moves.free & ~is_number]
            },
        )


def as_floats(data: Any) -> Floats:
    """Text, which only an estimator that has its own categories is fed, becomes NaN."""
    frame = as_frame(data, "X")
    if frame is not None and not frame.implementation.is_pandas_like():  # These mix no dates with numbers.
        columns = [column.to_numpy() for column in frame.iter_columns()]
        data = np.column_stack(
            [cells.astype(object) if cells.dtype.kind in "mM" else cells for cells in columns]
        )
    array = np.asarray(data.toarray() if issparse(data) else data)
    if array.dtype.kind not in "biuf":
        from pandas import to_numeric

        array = np.asarray(to_numeric(array.ravel(), errors="coerce"), np.float64).reshape(array.shape)
    return array.reshape(len(array), -1).astype(np.float64)
