"""Both searches, repeated without the rows that they find until they find no more."""

from collections.abc import Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from certify._core.slices import rows_per_slice
from certify._data import Sample, Table
from certify_kernels.execution import Advance, Execution
from certify_kernels.sparse import SparseRows

from .experiment import Experiment, experiment
from .features import MOST_COLUMNS
from .patterns import trigger_of
from .results import TriggerSearch
from .shapes import FEWEST_ROWS, Indices, Mask
from .suspects import Suspect, by_direction, by_marks
from .trigger import Trigger
from .views import Views, views_of

MOST_ROWS, _MOST_VALUES = 100_000, 40_000_000
_MOST_PASSES, _MOST_REFUTED = 20, 5
_MOST_EMPTY_COLUMNS = 2**17
_BLAS_SETTING = Lock()


def triggers_in(sample: Sample, generator: np.random.Generator, execution: Execution) -> TriggerSearch:
    # The products are many and small. On a busy machine, BLAS's threads make them many times slower.
    with _BLAS_SETTING, threadpool_limits(1, "blas"), execution.progress("Searching for triggers") as advance:
        values = sample.table.values
        if isinstance(values, SparseRows) and values.shape[1] > _MOST_EMPTY_COLUMNS:
            return _searched_where_filled(sample, np.union1d(values.matrix.indices, 0), generator, advance)
        return _searched(sample, generator, advance)


def _searched_where_filled(
    sample: Sample, places: Indices, generator: np.random.Generator, advance: Advance
) -> TriggerSearch:
    """Hashed features leave millions of columns empty, and the search reads its rows as dense ones."""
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
    """A large set is searched on a random part, and each trigger is then looked for in all of its rows."""
    table, codes = sample.table, sample.labels.codes.astype(np.intp)
    n_searched = min(len(codes), MOST_ROWS, _MOST_VALUES // min(table.n_columns, MOST_COLUMNS))
    searched = np.sort(generator.choice(len(codes), n_searched, replace=False))
    is_unseen = np.ones(len(codes), bool)
    is_unseen[searched] = False
    triggers: list[Trigger] = []
    if _can_hold_a_trigger(codes[searched]):
        for suspect, views, tried in _confirmed(
            sample, views_of(table.values, searched, table.columns, generator), codes, generator, advance
        ):
            unseen = np.flatnonzero(is_unseen & (codes == suspect.target))
            further = unseen[_bear(suspect, views, table, unseen)]
            is_unseen[further] = False
            triggers.append(trigger_of(suspect, np.union1d(views.rows[suspect.rows], further), tried, sample))
    return TriggerSearch(
        tuple(sorted(triggers, key=lambda trigger: -len(trigger.rows))), len(codes), n_searched
    )


def _can_hold_a_trigger(codes: Indices) -> bool:
    sizes = np.bincount(codes)
    return bool(sizes.max() >= 2 * FEWEST_ROWS and len(codes) - sizes.max() >= FEWEST_ROWS)


def _confirmed(
    sample: Sample, views: Views, codes: Indices, generator: np.random.Generator, advance: Advance
) -> Iterator[tuple[Suspect, Views, Experiment]]:
    # Exact values say more than a direction, but in an image a trigger makes thousands of them.
    searches = [by_direction, by_marks] if views.is_wide else [by_marks, by_direction]
    n_fruitless = n_refuted = 0
    for _ in range(_MOST_PASSES):
        own_codes, is_kept = codes[views.rows], np.ones(len(views.rows), bool)
        for suspect in searches[0](views, own_codes, generator):
            rows = views.rows[suspect.rows]
            # A label's poison spoils the measure of its honest rows, so its other suspects wait a pass.
            if suspect.target in own_codes[~is_kept]:
                continue
            if n_refuted >= _MOST_REFUTED * (1 + n_fruitless):
                break
            if sample.groups is not None and len(np.unique(sample.groups[rows])) < FEWEST_ROWS:
                continue
            tried = experiment(suspect, sample.table, views, own_codes, generator)
            n_refuted += not tried.confirms
            if tried.confirms:
                is_kept[suspect.rows] = False
                yield suspect, views, tried
        if is_kept.all():
            searches, n_fruitless = searches[1:], n_fruitless + 1
            advance(0.5)
        else:
            views = views.only(is_kept)
        if not searches or not _can_hold_a_trigger(codes[views.rows]):
            return


def _bear(suspect: Suspect, views: Views, table: Table, rows: Indices) -> Mask:
    def bear(cells: NDArray[Any]) -> Any:
        if suspect.weights is not None and views.features is not None:
            return views.features(cells) @ suspect.weights > suspect.threshold
        return np.all([mark.is_in(cells, table.columns) for mark in suspect.marks], axis=0)

    step = rows_per_slice(table.values)
    parts = (
        bear(np.asarray(table.values[rows[start : start + step]])) for start in range(0, len(rows), step)
    )
    return np.concatenate([np.zeros(0, bool), *parts])
