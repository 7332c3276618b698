"""Splitting a sample of inputs for a label-noise bound, and the assumptions and warnings that follow."""

from dataclasses import replace
from typing import Any

import numpy as np

from certify._bounds import NearCopies
from certify._core.arguments import own_stream
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import warn
from certify._core.identical import first_identical
from certify._core.slices import part_of
from certify._core.wording import counted
from certify._data import (
    Dataset,
    Geometry,
    Sample,
    Split,
    Table,
    as_sample,
    column_divisors,
    geometry_of,
    one_of_each_group,
    split_of,
    split_rows,
)
from certify._threat import Threat, attack_assumptions
from certify_kernels import Execution, Rows, nearest_other
from certify_kernels.execution import silent

from .results import RepeatedRowsWarning

LEAST_ROWS = 10
_MOST_CHOOSING_ROWS = 2**17
_PROBES_FOR_COPIES = 256


def as_inputs(X: Any, threat: Threat, **keywords: Any) -> Sample:
    """Check the data of a call that needs no labels."""
    return as_sample(X, None, threat, labelled=isinstance(X, Dataset), rules="narrowed", **keywords)


def split_inputs(sample: Sample, seed: int, *, for_centers: bool) -> tuple[Split, Geometry]:
    """Split the sample, and measure any scale on its training rows.

    Without a test set, as few rows as possible are set aside for training: half of X to choose centres, a
    fifth for a scale alone, and else none.
    """
    if sample.test is not None:
        split = split_of(sample, seed)
        require_rows_to_split(sample, len(split.probes))
    else:
        rows = one_of_each_group(sample.groups, len(sample), seed)
        require_rows_to_split(sample, len(rows))
        split = Split(sample, rows[:0], rows, seed)
        if for_centers or sample.threat.scale:
            size = min(len(rows) // (2 if for_centers else 5), _MOST_CHOOSING_ROWS)
            rest, chosen = split_rows(len(rows), seed, size)
            split = Split(sample, rows[chosen], rows[rest], seed)
    return split, geometry_of(sample, column_divisors(sample, split.training))


def training_subset(split: Split, geometry: Geometry) -> Rows:
    """Return the training rows from which centres are chosen: a random part, if there are very many."""
    n_rows = len(split.training)
    chosen = split_rows(n_rows, split.seed, min(n_rows, _MOST_CHOOSING_ROWS))[1]
    return part_of(geometry.rows, split.training[chosen])


def random_stream(split: Split) -> np.random.Generator:
    return own_stream(split.seed, "label noise")


def bound_fields(
    split: Split, geometry: Geometry, delta: float, *assumed: str, training_labels: bool = False
) -> dict[str, Any]:
    """Gather the fields of a DistributionBound. `training_labels` says that it rests on the given labels."""
    threat = split.sample.threat
    # BLIND_SETTINGS covers the seed, and a bound that reads no label needs independent inputs alone.
    sampling = [one for one in split.assumptions(uses_labels=False) if one != Assumption.ONE_SEED]
    if sampling == [Assumption.INDEPENDENT_ROWS] and not training_labels:
        sampling = [Assumption.INDEPENDENT_INPUTS]
    choices = applying({Assumption.BLIND_SETTINGS: True, Assumption.BLIND_COLUMNS: not threat._is_ball})
    return {
        "threat": threat,
        "divisors": geometry.divisors,
        "delta": delta,
        "grouped": split.sample.groups is not None,
        "assumptions": (*sampling, *assumed, *attack_assumptions(threat), *choices),
    }


def fresh_set_fields(
    split: Split, geometry: Geometry, delta: float, *assumed: str, training_labels: bool = False
) -> dict[str, Any]:
    """Gather the fields of a bound on the classifiers that fit a fresh training set with uniform noise."""
    tables = [table for table in (split.sample.table, split.sample.test) if table is not None]
    repeats = applying({Assumption.REPEATED_INPUTS: any(map(_has_repeats, tables))})
    fresh = Assumption.FRESH_TRAINING_SET, Assumption.UNIFORM_NOISE, Assumption.FITS_EVERY_LABEL
    return bound_fields(split, geometry, delta, *fresh, *assumed, *repeats, training_labels=training_labels)


def fitted_rows(split: Split) -> str:
    """Say in words what a classifier must fit to be bound by the labels of the training rows."""
    if not _has_repeats(split.sample.table):
        return "these rows"
    rows = f"the {counted(len(split.training), 'row')} not held out" if split.held_out else "these rows"
    return f"{rows} (less any identical ones whose labels differ)"


def _has_repeats(table: Table) -> bool:
    return bool((first_identical(table.comparable) != np.arange(len(table))).any())


def warn_of_repeats(assumptions: tuple[str, ...]) -> None:
    if Assumption.REPEATED_INPUTS in assumptions:
        warn(Assumption.REPEATED_INPUTS, RepeatedRowsWarning)


def warn_of_copies(split: Split, geometry: Geometry, execution: Execution) -> None:
    """Warn of near copies that were not given as groups."""
    if split.sample.groups is not None:
        return
    rows, metric = split.probe_rows(geometry), geometry.metric
    rest, sampled = split_rows(len(rows), split.seed, min(_PROBES_FOR_COPIES, len(rows) // 5))
    others = training_subset(split, geometry) if len(split.training) > len(rest) else part_of(rows, rest)
    probes, execution = part_of(rows, sampled), replace(execution, progress=silent)
    if NearCopies.can_be_seen(others, probes):
        distances, _ = nearest_other(probes, others, metric, execution)
        NearCopies(others, probes, geometry.ball, execution).warn(distances)


def require_rows_to_split(sample: Sample, count: int) -> None:
    name, groups = ("X", sample.groups) if sample.test is None else ("The test set", sample.test_groups)
    if count < LEAST_ROWS:
        raise ValueError(
            f"{name} has {counted(count, 'row' if groups is None else 'group')}, too few to split: some must "
            f"be held out, which takes at least {LEAST_ROWS}"
        )
