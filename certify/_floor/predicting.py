"""Asking the caller's model for labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels
from certify._core.rows import row_shape, row_slices
from certify_kernels import Rows


def predicted_codes(model: Any, rows: Rows, X: Any, labels: Labels) -> NDArray[np.int32]:
    """The model's labels for `rows`, which it gets in batches that have the form of the caller's X."""
    if not callable(getattr(model, "predict", None)):
        raise TypeError(
            f"model must have a predict method, which {type(model).__name__} lacks; for a PyTorch module use "
            "certify.torch.pgd"
        )
    codes = np.empty(len(rows), np.int32)
    for part in row_slices(rows):
        batch = np.array(rows[part])  # A model may write to its input.
        codes[part] = labels.codes_of(model.predict(_in_form_of(X, batch)), len(batch), "model.predict")
    # Scores, or classes under other names, would make nearly every row look fooled.
    if (codes >= len(labels.classes)).any():
        raise ValueError(
            "model.predict gives values that are not labels of y; it must not return scores or codes"
        )
    return codes


def _in_form_of(X: Any, batch: NDArray[Any]) -> Any:
    if hasattr(X, "iloc") and hasattr(X, "columns"):
        frame = type(X)(batch, columns=X.columns)
        # Boosting libraries and pipelines treat a column by its type, which the common array has lost.
        return frame.astype({name: dtype for name, dtype in X.dtypes.items() if _holds(dtype, frame[name])})
    batch = batch.reshape(len(batch), *row_shape(X))
    if hasattr(X, "new_tensor"):
        return X.new_tensor(batch)
    return batch


def _holds(dtype: Any, column: Any) -> bool:
    """A cast that changed a value would ask the model about another point than the one that was measured."""
    if hasattr(dtype, "categories"):
        return bool(column.isin(dtype.categories).all())
    values = column.to_numpy()
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(getattr(dtype, "numpy_dtype", dtype)), values)
