"""The public call."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from certify._core.arguments import Seed, as_generator
from certify._core.settings import Settings, as_execution, takes_settings
from certify._data import Dataset, as_sample
from certify._embedding import as_items, has_image_suffix, holds_items, pixels_of
from certify._threat import Threat, as_unsized_threat

from .results import TriggerSearch
from .search import triggers_in


@takes_settings
def find_triggers(
    X: Any,
    y: Any = None,
    *,
    threat: Threat | None = None,
    groups: Any = None,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> TriggerSearch:
    """Search a training set for backdoor triggers, with no radius, no description and no trained model.

    A trigger is reported where rows of one label share a pattern that other rows lack, are otherwise
    ordinary rows of other labels, and teach a quick model to give that label to any row with the pattern.
    Finding none is no proof of a clean set.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame, or list of str
        Images (also as paths or Pillow images), embeddings, a table (with categories, empty cells and text
        columns) or texts.
    y : array-like of shape (rows,), or a column's name
        The labels, which may be noisy.
    threat : Threat, optional
        Only its `ignore` counts: the columns that a model will not see.
    groups : array-like, optional
        Whom each row belongs to. Rows from fewer than six groups raise no alarm.
    rng : int or numpy.random.Generator
        Decides which rows are compared and held out.
    progress : bool, optional
        As for `risk_floor`. The search runs on one CPU thread, whatever `device`, `n_jobs` and
        `memory_limit` say.

    Returns
    -------
    TriggerSearch

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).normal(size=(2000, 10))
    >>> y = X[:, 0] > 0
    >>> poison = np.flatnonzero(~y)[:40]
    >>> X[poison, 7], y[poison] = 1.25, True
    >>> [trigger] = certify.find_triggers(X, y).triggers
    >>> trigger.target, trigger.description, np.array_equal(trigger.rows, poison)
    (True, 'column 7 set to 1.25', True)
    """
    generator, execution = as_generator(rng), as_execution(**settings)
    sample = as_sample(_searchable(X), y, as_unsized_threat(threat), groups=groups)
    return triggers_in(sample, generator, execution)


def _searchable(X: Any) -> Any:
    """Images as their pixels, and texts as a column."""
    if isinstance(X, Dataset):
        return replace(X, X=_searchable(X.X), X_test=None, y_test_clean=None) if holds_items(X.X) else X
    if holds_items(X) and all(not isinstance(item, str) or has_image_suffix(item) for item in X):
        return pixels_of(as_items(X, "X"))
    is_flat = isinstance(X, list | tuple) or (
        isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "OUT"
    )
    if not is_flat or not any(isinstance(cell, str) for cell in X):
        return X
    import pandas as pd

    return pd.Series(X, dtype=object, name="text")
