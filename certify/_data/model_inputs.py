"""Rows in the form that a user's model takes, with the columns as it was trained on them."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.columns import Name, Names

from .frames import as_frame
from .table import EVERY, Chosen, Source, Table

# Where scikit-learn and XGBoost's wrapper, LightGBM's, CatBoost, and XGBoost's booster keep them.
_NAME_ATTRIBUTES = ("feature_names_in_", "feature_name_", "feature_names_", "feature_names")


def trained_names(model: Any) -> list[str] | None:
    """Return the model's columns in its own order, or None if it was trained on an array or does not say."""
    found = (getattr(model, attribute, None) for attribute in _NAME_ATTRIBUTES)
    names = next((names for names in found if names is not None), None)
    if names is None and callable(getattr(model, "feature_name", None)):
        names = model.feature_name()
    if names is None:
        return None
    spelt = [str(name).strip() for name in names]
    made_up = ([f"{start}{place}" for place in range(len(spelt))] for start in ("", "Column_"))
    return None if spelt in made_up else spelt


def columns_seen(model: Any, source: Source) -> Collection[Name]:
    """List the columns of X that the model is known to take."""
    if model is None:
        return ()
    if (trained := trained_names(model)) is not None and source.is_named:
        return [
            name for name in source.names.names if name in trained or str(name).replace(" ", "_") in trained
        ]
    n_columns = len(source.names.names)
    takes_all = getattr(model, "n_features_in_", None if source.is_named else n_columns) == n_columns
    return source.names.names if takes_all else ()


def model_columns(model: Any, table: Table) -> list[int]:
    """Find each of the model's inputs, in its order, among `table.columns`."""
    if (trained := trained_names(model)) is None or table.names is None:
        return list(range(table.n_columns))
    names = Names(table.names, "X, less its labels, ids and groups,")
    # LightGBM writes a space in a name as an underscore.
    spaced = {name.replace(" ", "_"): name for name in table.names}
    return [
        place for name in trained for place in names.places(name if name in names else spaced.get(name, name))
    ]


def model_input(model: Any, table: Table, rows: Chosen = EVERY, values: NDArray[Any] | None = None) -> Any:
    """Return these rows, or `values` in their place, in the form that the model takes."""
    inputs = _own_columns(model, table, rows, values)
    # A model from a file has no data at hand to share its types with, so it is given them here.
    return model.in_own_types(inputs) if hasattr(type(model), "in_own_types") else inputs


def _own_columns(model: Any, table: Table, rows: Chosen, values: NDArray[Any] | None) -> Any:
    places, is_named = model_columns(model, table), trained_names(model) is not None
    if table.frame is None and table._whole is None and not (is_named and table.names):
        return table.original(rows, values)
    keys = list(dict.fromkeys(table.columns[place].key for place in places))
    takes_array = hasattr(model, "n_features_in_") or len(keys) < len(places) or hasattr(model, "forward")
    if table.frame is None or (
        takes_array and not is_named and np.isin(table.kinds, ("number", "boolean")).all()
    ):
        array = (table.values[rows] if values is None else values)[:, places]
        if not is_named or table.names is None:
            return array
        import pandas

        return pandas.DataFrame(array, columns=[table.names[place] for place in places])
    frame: Any = as_frame(table.original(rows, values), "X")
    if frame.implementation.is_pandas_like():
        return frame.to_native()[keys]
    # Few libraries take Arrow tables, and LightGBM knows its categories only as pandas holds them.
    has_pandas_categories = getattr(getattr(model, "booster_", model), "pandas_categorical", None)
    wants_pandas = has_pandas_categories or (is_named and frame.implementation.is_pyarrow())
    return frame.select(keys).to_pandas() if wants_pandas else frame.select(keys).to_native()


def cut_of_one_score(seen: NDArray[Any]) -> float:
    """Return the value above which a model's single output stands for its second class.

    `seen` are its outputs near the data and far from it, where a logit takes either sign or leaves [0, 1].
    The logarithm of a probability is never above 0, and comes near it.
    """
    seen = seen[~np.isnan(seen)]
    if ((seen >= 0) & (seen <= 1)).all():
        return 0.5
    return math.log(0.5) if -1e-3 < seen.max() <= 0 else 0.0


def array_or_frame(table: Table, rows: Chosen, values: NDArray[Any] | None = None) -> Any:
    """Return these rows, or `values` in their place, as an array if all are numbers, and else as a frame."""
    if not table.is_numeric:
        return model_input(None, table, rows, values)
    array = table.values[rows] if values is None else values
    return array.reshape(len(array), *table.shape)
