"""`find_triggers`: both searches, repeated without the rows that they find until they find no more."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_generator
from certify._core.arrays import Indices, Mask
from certify._core.blas import single_threaded_blas
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import rows_per_slice
from certify._data import Dataset, Sample, Table, as_sample
from certify._embedding import as_items, has_image_suffix, holds_items, pixels_of
from certify._threat import Threat, as_unsized_threat
from certify_kernels.execution import Advance, Execution
from certify_kernels.sparse import SparseRows

from .candidates import Candidate
from .directions import by_directions
from .experiment import Experiment, run_experiment
from .representation import FEWEST_ROWS, MOST_COLUMNS, Representation, represent
from .results import Trigger, TriggerSearch, trigger_of
from .rules import by_rules

MOST_ROWS, _MOST_VALUES = 100_000, 40_000_000
_MOST_PASSES, _MOST_REFUTED = 20, 5
_MOST_EMPTY_COLUMNS = 2**17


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
    """Turn images into their pixels, and texts into a column."""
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


def triggers_in(sample: Sample, generator: np.random.Generator, execution: Execution) -> TriggerSearch:
    """Search a validated sample."""
    # The products are many and small. On a busy machine, BLAS's threads make them many times slower.
    with single_threaded_blas(), execution.progress("Searching for triggers") as advance:
        values = sample.table.values
        if isinstance(values, SparseRows) and values.shape[1] > _MOST_EMPTY_COLUMNS:
            return _searched_where_filled(sample, np.union1d(values.matrix.indices, 0), generator, advance)
        return _searched(sample, generator, advance)


def _searched_where_filled(
    sample: Sample, places: Indices, generator: np.random.Generator, advance: Advance
) -> TriggerSearch:
    """Search only these columns. Hashed features leave millions empty, and rows are read as dense ones."""
    found = _searched(replace(sample, table=sample.table.selected(places.tolist())), generator, advance)
    triggers = []
    for trigger in found.triggers:
        if isinstance(trigger.pattern, np.ndarray):
            pattern = np.zeros(sample.table.n_columns)
            pattern[places] = trigger.pattern
            trigger = replace(trigger, pattern=pattern)
        triggers.append(trigger)
    return replace(found, triggers=tuple(triggers))


def _searched(sample: Sample, generator: np.random.Generator, advance: Advance) -> TriggerSearch:
    """Search a random part of a large set, and then look for each trigger in all of its rows."""
    table, codes = sample.table, sample.labels.codes.astype(np.intp)
    n_searched = min(len(codes), MOST_ROWS, _MOST_VALUES // min(table.n_columns, MOST_COLUMNS))
    searched = np.sort(generator.choice(len(codes), n_searched, replace=False))
    is_unseen = np.ones(len(codes), bool)
    is_unseen[searched] = False
    triggers: list[Trigger] = []
    if _can_hold_a_trigger(codes[searched]):
        for candidate, data, outcome in _confirmed(
            sample, represent(table.values, searched, table.columns, generator), codes, generator, advance
        ):
            unseen = np.flatnonzero(is_unseen & (codes == candidate.target))
            further = unseen[_have_pattern(candidate, data, table, unseen)]
            is_unseen[further] = False
            triggers.append(
                trigger_of(candidate, np.union1d(data.rows[candidate.rows], further), outcome, sample)
            )
    return TriggerSearch(
        tuple(sorted(triggers, key=lambda trigger: -len(trigger.rows))), len(codes), n_searched
    )


def _can_hold_a_trigger(codes: Indices) -> bool:
    sizes = np.bincount(codes)
    return bool(sizes.max() >= 2 * FEWEST_ROWS and len(codes) - sizes.max() >= FEWEST_ROWS)


def _confirmed(
    sample: Sample, data: Representation, codes: Indices, generator: np.random.Generator, advance: Advance
) -> Iterator[tuple[Candidate, Representation, Experiment]]:
    """Yield the candidates that an experiment confirms, and search again without their rows."""
    # Exact values say more than a direction, but in an image a trigger makes thousands of them.
    searches = [by_directions, by_rules] if data.is_wide else [by_rules, by_directions]
    n_finished = n_refuted = 0
    for _ in range(_MOST_PASSES):
        own_codes, is_kept = codes[data.rows], np.ones(len(data.rows), bool)
        for candidate in searches[0](data, own_codes, generator):
            rows = data.rows[candidate.rows]
            # A label's poison spoils the measure of its honest rows, so its other candidates wait a pass.
            if candidate.target in own_codes[~is_kept]:
                continue
            if n_refuted >= _MOST_REFUTED * (1 + n_finished):
                break
            if sample.groups is not None and len(np.unique(sample.groups[rows])) < FEWEST_ROWS:
                continue
            outcome = run_experiment(candidate, sample.table, data, own_codes, generator)
            n_refuted += not outcome.confirms
            if outcome.confirms:
                is_kept[candidate.rows] = False
                yield candidate, data, outcome
        if is_kept.all():
            searches, n_finished = searches[1:], n_finished + 1
            advance(0.5)
        else:
            data = data.only(is_kept)
        if not searches or not _can_hold_a_trigger(codes[data.rows]):
            return


def _have_pattern(candidate: Candidate, data: Representation, table: Table, rows: Indices) -> Mask:
    """Tell which of these rows of the table have the candidate's pattern."""

    def has_pattern(cells: NDArray[Any]) -> Any:
        if candidate.weights is not None and data.scaler is not None:
            return data.scaler(cells) @ candidate.weights > candidate.threshold
        return np.all(
            [condition.is_met_by(cells, table.columns) for condition in candidate.conditions], axis=0
        )

    step = rows_per_slice(table.values)
    parts = (
        has_pattern(np.asarray(table.values[rows[start : start + step]]))
        for start in range(0, len(rows), step)
    )
    return np.concatenate([np.zeros(0, bool), *parts])
