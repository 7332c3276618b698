"""Signs that the distances or the labels do not mean what the user thinks."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from certify._core.arrays import Floats, Indices
from certify._core.data_warnings import warn
from certify._core.identical import row_hashes
from certify._core.options import option
from certify._core.slices import mapped, per_row
from certify._core.wording import counted, listed, loosely
from certify._data import Sample, Table
from certify._files import usual_spellings

_FEWEST_ROWS = 20
_VALUES_SAMPLED = 2**20
_ROWS_SAMPLED = 2000
_DOMINANCE = 5
_MOST_COLUMNS, _MOST_FIXED_COLUMNS = 10_000, 200
_UNIQUE_SHARE = 0.8
_COLUMNS_NAMED = 6
_FEW_REPEATS = 0.005
_ID_NAME = re.compile(r"(.*[ _.-])?(id|index|row|key)|unnamed: \d+")
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "?", "-")


def warn_about(
    sample: Sample, *, radius_given: bool = True, can_scale: bool = True, for_model: bool = False
) -> None:
    """With `for_model`, fixed columns of amounts pass. They keep rows apart, but hinder no model's search."""
    table, threat = sample.table, sample.threat
    found = [*_odd_labels(sample), *_repeated_test_rows(sample)]
    found += () if for_model else _unique_fixed_columns(sample)
    in_own_units = threat.scale is None and threat._is_even
    if measured := _measured_columns(sample):
        values, places, sampled = measured
        misleading = [
            f"{_name(table, place)} looks like a row id: each row has a whole number of its own. It pushes "
            f"all rows apart and hides risk. If it is one, {_removal(table, place)}."
            for place in id_columns(sample)
        ]
        misleading += _label_columns(sample, values, places, sampled)
        # An id or a copy of the label often dominates too, and scaling it would be the wrong cure.
        if not misleading and in_own_units and len(places) > 1:
            misleading += _dominant_column(table, values, places, can_scale=can_scale)
        found += misleading
    if in_own_units and radius_given:
        found += _radius_in_other_units(table, threat.radius)
    for text in found:
        warn(text)


def _name(table: Table, place: int) -> str:
    return f"Column {table.columns[place].name!r}"


def _removal(table: Table, place: int) -> str:
    return f"leave the column out with {option('ignore', table.columns[place].name)}"


def evenly_spaced(n_rows: int, most: int) -> Indices:
    size = min(n_rows, most)
    return np.arange(size) * n_rows // max(1, size)


def _measured_columns(sample: Sample) -> tuple[Floats, Indices, Indices] | None:
    """Give the values, places and rows of a sample of a table's moving columns that have no blanks."""
    table = sample.table
    places = np.flatnonzero(sample.moves.budgeted & ~table.has_missing & (table.kinds != "date"))
    is_table = len(table.shape) == 1 and len(places) <= _MOST_COLUMNS and not sample.moves.norm.by_direction
    if not (is_table and len(table) >= _FEWEST_ROWS and table.n_columns > 1 and len(places)):
        return None
    size = min(_ROWS_SAMPLED, max(_FEWEST_ROWS, _VALUES_SAMPLED // table.n_columns))
    sampled = evenly_spaced(len(table), size)
    return table.values[sampled][:, places].astype(np.float64), places, sampled


def _unique_fixed_columns(sample: Sample) -> Iterator[str]:
    """Warn of fixed columns in which nearly every row has a value of its own, such as a name or an amount."""
    table = sample.table
    if not sample.threat._has_budgets or len(table) < _FEWEST_ROWS or table.n_columns > _MOST_COLUMNS:
        return
    values = table.values[evenly_spaced(len(table), _ROWS_SAMPLED)]
    fixed = np.flatnonzero(sample.moves.fixed)[:_MOST_FIXED_COLUMNS].tolist()
    unique = [place for place in fixed if len(np.unique(values[:, place])) > _UNIQUE_SHARE * len(values)]
    names = [table.columns[place].name for place in unique]
    texts = [table.columns[place].name for place in unique if table.kinds[place] == "category"]
    as_text = f" To audit {texts[0]!r} as text, use {option('text', texts[0])}." if texts else ""
    if len(unique) == 1:
        yield (
            f"{_name(table, unique[0])} is fixed, and nearly every row has a value of its own, so hardly any "
            f"rows are compared. If no model gets it, use {option('ignore', names[0])}; if an attacker can "
            f"change it, give it a budget or make it free.{as_text}"
        )
    elif unique:
        yield (
            f"{len(names):,} fixed columns ({listed(names, _COLUMNS_NAMED)}) differ in nearly every row, so "
            f"hardly any rows are compared. Give a budget to any that an attacker can change.{as_text}"
        )


def id_columns(whole: Sample) -> list[int]:
    """List the places of the moving columns in which each row has a whole number of its own."""
    if (measured := _measured_columns(whole)) is None:
        return []
    (sample, places, _), table, found = measured, whole.table, []
    is_distinct = (np.diff(np.sort(sample, axis=0), axis=0) > 0).all(axis=0)
    for column in places[is_distinct & (sample % 1 == 0).all(axis=0)].tolist():
        values = per_row(table.values, partial(np.take, indices=column, axis=1)).astype(np.float64)
        # Measurements over a wide range are all different too, but neither packed nor in order.
        is_numbering = np.ptp(values) < 2 * len(values) or (np.diff(values) > 0).all()
        is_named = _ID_NAME.fullmatch(loosely(str(table.columns[column].name)))
        if (is_numbering or is_named) and len(np.unique(values)) == len(values):
            found.append(column)
    return found


def _label_columns(whole: Sample, sample: Floats, places: Indices, sampled: Indices) -> Iterator[str]:
    """Warn of a column that the label fixes, such as a class's number beside its name."""
    table, codes = whole.table, whole.labels.codes
    _, firsts, classes = np.unique(codes[sampled], return_index=True, return_inverse=True)
    if not 1 < len(firsts) <= len(sample) // 2:
        return
    is_copy = (sample == sample[firsts[classes]]).all(axis=0) & (np.ptp(sample, axis=0) > 0)
    for column in places[is_copy][:1].tolist():
        yield (
            f"{_name(table, column)} seems to be fixed by the label. That keeps the classes apart and hides "
            f"risk. If a model will not get it as an input, {_removal(table, column)}."
        )


def _dominant_column(table: Table, sample: Floats, places: Indices, *, can_scale: bool) -> Iterator[str]:
    others = np.random.default_rng(0).permutation(sample)
    # A high quantile sees a column that is mostly 0, and still ignores outliers.
    gaps = np.quantile(np.abs(sample - others), 0.9, axis=0)
    second, first = np.argsort(gaps, kind="stable")[-2:].tolist()
    if gaps[first] > _DOMINANCE * gaps[second] > 0:
        advice = f"give budgets, or use {option('scale', 'std')}" if can_scale else "give budgets"
        yield (
            f"{_name(table, places[first])} varies {gaps[first] / gaps[second]:,.0f} times as much as any "
            f"other, so it dominates the distance. If the columns have different units, {advice}."
        )


def _radius_in_other_units(table: Table, radius: float) -> Iterator[str]:
    if table.values.dtype == np.uint8 and 0 < radius < 0.5 and table.values[:_ROWS_SAMPLED].max() > 1:
        yield (
            f"The radius is in the data's own units, and these are whole numbers up to 255. If {radius:.4g} "
            f"was meant for values from 0 to 1, use {255 * radius:.4g}."
        )


def count_repeats(sample: Sample) -> tuple[int, float]:
    """Count the test rows that repeat a training row, and give the share of training rows that repeat one.

    Independent test rows repeat a training row about as often as training rows repeat each other.
    """
    if sample.test is None or sample.table.n_columns > _MOST_COLUMNS:
        return 0, 0.0
    dtype = np.result_type(sample.table.values.dtype, sample.test.values.dtype)
    own, tested = (
        row_hashes(mapped(table.comparable, partial(np.asarray, dtype=dtype)))
        for table in (sample.table, sample.test)
    )
    copies = np.unique(own, return_counts=True)[1]
    return int(np.isin(tested, own).sum()), float(copies[copies > 1].sum() / len(own))


def _repeated_test_rows(sample: Sample) -> Iterator[str]:
    n_repeats, usual_share = count_repeats(sample)
    if (tested := sample.test) is not None and n_repeats > len(tested) * min(2 * usual_share, _FEW_REPEATS):
        yield (
            f"Test rows repeat training rows: {n_repeats:,} of {len(tested):,}. That is natural "
            "where inputs take few values. If they were copied, the test set is not independent and the "
            "bounds may be false."
        )


def _odd_labels(sample: Sample) -> Iterator[str]:
    classes, n_rows = sample.labels.classes.tolist(), len(sample)
    if n_rows >= _FEWEST_ROWS and 2 * len(classes) > n_rows:
        yield (
            f"There are {len(classes):,} different labels in {counted(n_rows, 'row')}. Each counts as a "
            "class of its own; check that they are classes, and not ids or measurements."
        )
        return
    texts = [label for label in classes if isinstance(label, str)]
    if missing := [label for label in texts if loosely(label) in ("", *_MISSING)]:
        yield f"Labels that may stand for a missing one are counted as classes: {listed(missing)}."
    alike = [(label, usual) for label, usual in usual_spellings(texts).items() if label != usual]
    if alike:
        yield "The labels {!r} and {!r} look alike, but are counted as two classes.".format(*alike[0])
