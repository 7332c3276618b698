"""`find_triggers`: proposals and tests, repeated without the rows that they find until they find no more."""

from dataclasses import replace
from itertools import islice
from typing import Any, Unpack

import numpy as np

from certify._core.arguments import Seed, as_generator
from certify._core.arrays import Indices
from certify._core.settings import Settings, as_execution, takes_settings
from certify._data import Dataset, Sample, as_sample
from certify._embedding import as_items, has_image_suffix, holds_items, pixels_of
from certify._threat import Threat, as_unsized_threat
from certify_kernels.blas import one_blas_thread
from certify_kernels.execution import Advance, Execution
from certify_kernels.sparse import SparseRows

from .candidates import LARGEST_SHARE
from .content import Content
from .decision import Statistics
from .directions import by_directions
from .experiment import run_experiment
from .patches import by_moving_patches
from .representation import FEWEST_ROWS, MOST_COLUMNS, SHARED, Representation, represent
from .results import Trigger, TriggerSearch, trigger_of
from .rules import by_rules
from .sensitivity import planted_and_found
from .textures import by_textures

MOST_ROWS, _MOST_VALUES = 100_000, 40_000_000
_MOST_PASSES, _MOST_SHORTCUTS = 20, 3
_NEARLY = 0.95
"""A plainer description of the same rows is preferred, if it has this share of the best evidence."""
_LEAST_GAIN = 0.25
"""The share of stamped rows that a shortcut must win, beyond those that it wins without its rows."""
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

    A trigger is reported where rows share a pattern, are otherwise ordinary rows of other labels, and have
    their label more often than their content explains. A pattern that only one label has, and that overrides
    the content of other rows, is listed as a shortcut. Finding none is no proof of a clean set, so the search
    also plants triggers in a copy of the rows, and says which of those it found.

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
    return triggers_in(sample, generator, execution, in_full=True)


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


def triggers_in(
    sample: Sample, generator: np.random.Generator, execution: Execution, *, in_full: bool = False
) -> TriggerSearch:
    """Search a validated sample. Only `in_full` are shortcuts listed and triggers planted."""
    # The products are many and small. On a busy machine, BLAS's threads make them many times slower.
    with one_blas_thread(), execution.progress("Searching for triggers") as advance:
        values = sample.table.values
        if not isinstance(values, SparseRows) or values.shape[1] <= _MOST_EMPTY_COLUMNS:
            return _searched(sample, generator, advance, in_full)
        # Hashed features leave millions of columns empty, and rows are read as dense ones.
        places = np.union1d(values.matrix.indices, 0)
        narrow = replace(sample, table=sample.table.selected(places.tolist()))
        found = _searched(narrow, generator, advance, in_full)

    def widened(trigger: Trigger) -> Trigger:
        if not isinstance(trigger.pattern, np.ndarray):
            return trigger
        return replace(trigger, pattern=np.bincount(places, trigger.pattern, sample.table.n_columns))

    return replace(
        found, triggers=tuple(map(widened, found.triggers)), shortcuts=tuple(map(widened, found.shortcuts))
    )


def _searched(
    sample: Sample, generator: np.random.Generator, advance: Advance, in_full: bool
) -> TriggerSearch:
    """Search a random part of a large set, and then look for each pattern in all of its rows."""
    table, codes = sample.table, sample.labels.codes.astype(np.intp)
    n_searched = min(len(codes), MOST_ROWS, _MOST_VALUES // min(table.n_columns, MOST_COLUMNS))
    searched = np.sort(generator.choice(len(codes), n_searched, replace=False))
    if not _can_hold_a_trigger(codes[searched]):
        return TriggerSearch((), len(codes), n_searched)
    is_unseen, is_left = np.bincount(searched, minlength=len(codes)) == 0, np.ones(len(codes), bool)

    def described(tests: Statistics) -> Trigger:
        rows = data.rows[tests.poisoned_rows()]
        has_target = (codes == tests.target) | (tests.target is None)
        if len(unseen := np.flatnonzero(is_unseen & is_left & has_target)):
            rows = np.union1d(rows, unseen[data.each(tests.candidate.strength, unseen) > 0.5])
        return trigger_of(tests, rows, run_experiment(tests, generator), sample)

    data, triggers = represent(table, searched, generator), list[Trigger]()
    for _ in range(_MOST_PASSES):
        tested = _tested(data, codes[data.rows], sample.groups, generator)
        for tests in (found := _apart([tests for tests in tested if tests.is_trigger])):
            # One whose edge reaches into a stronger trigger waits for the next pass.
            if is_left[data.rows[tests.poisoned_rows()]].all():
                triggers.append(described(tests))
                is_left[triggers[-1].rows] = False
        if not found or not _can_hold_a_trigger(codes[data.rows[is_left[data.rows]]]):
            break
        data = data.only(is_left[data.rows])
    triggers.sort(key=lambda trigger: -len(trigger.rows))
    advance(0.6)
    if found or not in_full:
        return TriggerSearch(tuple(triggers), len(codes), n_searched)
    possible = _apart([tests for tests in tested if tests.may_be_shortcut], one_a_label=False)
    tried = map(described, possible[: 2 * _MOST_SHORTCUTS])
    winning = (one for one in tried if one.success_with > one.success_without + _LEAST_GAIN)
    planting = planted_and_found(data, codes[data.rows], sample.groups, generator)
    shortcuts = tuple(islice(winning, _MOST_SHORTCUTS))
    return TriggerSearch(tuple(triggers), len(codes), n_searched, shortcuts, *planting)


def _can_hold_a_trigger(codes: Indices) -> bool:
    sizes = np.bincount(codes)
    return bool(sizes.max() >= 2 * FEWEST_ROWS and len(codes) - sizes.max() >= FEWEST_ROWS)


def _tested(
    data: Representation, codes: Indices, groups: Any, generator: np.random.Generator
) -> list[Statistics]:
    """Test every candidate, with the plainest kinds of pattern first, and keep those that may count."""
    order, dense = generator.permutation(len(codes)), Content(data.points, codes)
    coarse, kept = data.coarse_content(codes) or dense, []
    searches = [(by_rules(data, coarse), coarse)] if data.conditions.entries else []
    if data.numbers.shape[1]:
        # Exact values say more than a direction, but in an image a trigger makes thousands of them.
        place = 0 if data.layout is not None or coarse is dense else 1
        searches.insert(place, (by_directions(data.numbers, data.scaler, dense, generator), dense))
    if data.layout is not None:
        searches += [
            (by_moving_patches(data, dense, generator), dense),
            (by_textures(data, dense, generator), dense),
        ]
    for candidates, content in searches:
        for candidate in filter(lambda one: len(one.carriers) <= LARGEST_SHARE * len(codes), candidates):
            tests = Statistics(candidate, data, content, order)
            moved = content is not coarse and tests.is_trigger and data.columns_moved(candidate.carriers)
            # A few columns of a table can make rows look foreign by themselves, so the rest must agree.
            if moved and not Statistics(replace(candidate, conditions=moved), data, coarse, order).is_foreign:
                continue
            if tests.is_widespread(groups) and (tests.is_foreign or tests.is_pure):
                kept.append(tests)
    return kept


def _apart(passed: list[Statistics], *, one_a_label: bool = True) -> list[Statistics]:
    """Choose patterns that share no row, the strongest first.

    A label's poison spoils the measure of its honest rows, so its other patterns may wait for the next pass.
    """
    chosen = []
    while passed:
        best = max(passed, key=lambda tests: tests.total)
        rivals = [tests for tests in passed if np.isin(tests.suspects, best.suspects).any()]
        # One direction can hold two or three triggers, which are then found apart as well.
        smaller = [tests for tests in rivals if len(tests.carriers) < SHARED * len(best.suspects)]
        parts = _apart(smaller, one_a_label=False) if one_a_label and not best.candidate.conditions else []
        if 1 < len(parts) <= 3 and np.isin(best.suspects, np.hstack([one.suspects for one in parts])).all():
            best = parts[0]
        best = next(
            one for one in rivals if one.target == best.target and _NEARLY <= one.total / best.total <= 1
        )
        chosen.append(best)
        passed = [tests for tests in passed if not np.isin(tests.suspects, best.suspects).any()]
        passed = [tests for tests in passed if not one_a_label or tests.target != best.target]
    return chosen
