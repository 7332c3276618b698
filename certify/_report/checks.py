"""Signs that the distances or the labels do not mean what the user thinks."""

import re
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._certificates.identical import row_hashes
from certify._core.rows import row_slices
from certify._core.wording import counted
from certify._files.columns import leave_out, listed, loosely
from certify._files.labels import usual_spellings
from certify._files.options import option

from .inputs import Inputs

_FEWEST_ROWS = 20
_VALUES_SAMPLED = 2**20
_ROWS_SAMPLED = 2000
_DOMINANCE = 5
_ID_NAME = re.compile(r"(.*[ _.-])?(id|index|row|key)|unnamed: \d+")
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "?", "-")


class DataWarning(UserWarning):
    """The data of an audit may not mean what was intended. The report's `warnings` has the same text."""


def warn_about(
    inputs: Inputs, radius: float | None, *, scaling: Literal["used", "unused", "unavailable"]
) -> list[str]:
    """Raises each as a DataWarning, and returns their texts."""
    found = [*_doubtful_labels(inputs), *_repeated_test_rows(inputs)]
    if len(inputs.shape) == 1 and len(inputs.rows) >= _FEWEST_ROWS and inputs.shape[0] > 1:
        size = min(len(inputs.rows), _ROWS_SAMPLED, max(_FEWEST_ROWS, _VALUES_SAMPLED // inputs.shape[0]))
        sampled = np.arange(size) * len(inputs.rows) // size
        sample = inputs.rows[sampled].astype(np.float64)
        strays = [*_id_columns(inputs, sample), *_label_columns(inputs, sample, sampled)]
        # A stray column often dominates too, and scaling it would be the wrong cure.
        if not strays and scaling != "used":
            strays += _dominant_column(inputs, sample, can_scale=scaling == "unused")
        found += strays
    if scaling != "used" and radius is not None:
        found += _radius_in_other_units(inputs, radius)
    for text in found:
        warnings.warn(text, DataWarning, stacklevel=3)
    return found


def _name(inputs: Inputs, column: int) -> str:
    return f"Column {column if inputs.columns is None else inputs.columns[column]!r}"


def _removal(inputs: Inputs, column: int) -> str:
    return "remove it" if inputs.columns is None else leave_out(inputs.columns[column])


def _id_columns(inputs: Inputs, sample: NDArray[np.float64]) -> Iterator[str]:
    is_distinct = (np.diff(np.sort(sample, axis=0), axis=0) > 0).all(axis=0)
    for column in np.flatnonzero(is_distinct & (sample % 1 == 0).all(axis=0)).tolist():
        values = inputs.rows[:, column].astype(np.float64)
        # Measurements over a wide range are all different too, but neither packed nor in order.
        is_numbering = np.ptp(values) < 2 * len(values) or (np.diff(values) > 0).all()
        is_named = inputs.columns is not None and _ID_NAME.fullmatch(loosely(inputs.columns[column]))
        if (is_numbering or is_named) and len(np.unique(values)) == len(values):
            yield (
                f"{_name(inputs, column)} looks like a row id: each row has a whole number of its own. It "
                f"pushes all rows apart and hides risk. If it is one, {_removal(inputs, column)}."
            )


def _label_columns(inputs: Inputs, sample: NDArray[np.float64], sampled: NDArray[Any]) -> Iterator[str]:
    """Such as a class's number beside its name."""
    codes = inputs.labels.codes
    _, firsts, classes = np.unique(codes[sampled], return_index=True, return_inverse=True)
    if not 1 < len(firsts) <= len(sample) // 2:
        return
    is_copy = (sample == sample[firsts[classes]]).all(axis=0) & (np.ptp(sample, axis=0) > 0)
    for column in np.flatnonzero(is_copy)[:1].tolist():
        yield (
            f"{_name(inputs, column)} seems to be fixed by the label. That keeps the classes apart and hides "
            f"risk. If a model will not get it as an input, {_removal(inputs, column)}."
        )


def _dominant_column(inputs: Inputs, sample: NDArray[np.float64], *, can_scale: bool) -> Iterator[str]:
    others = np.random.default_rng(0).permutation(sample)
    # A high quantile sees a column that is mostly 0, and still ignores outliers.
    gaps = np.quantile(np.abs(sample - others), 0.9, axis=0)
    second, first = np.argsort(gaps, kind="stable")[-2:].tolist()
    if gaps[first] > _DOMINANCE * gaps[second] > 0:
        advice = f"use {option('scale', 'std')} or {option('scale', 'range')}" if can_scale else "scale them"
        yield (
            f"{_name(inputs, first)} varies {gaps[first] / gaps[second]:,.0f} times as much as any other, so "
            f"it dominates the distance. If the columns have different units, {advice}."
        )


def _radius_in_other_units(inputs: Inputs, radius: float) -> Iterator[str]:
    if inputs.rows.dtype == np.uint8 and 0 < radius < 0.5 and inputs.rows[:_ROWS_SAMPLED].max() > 1:
        yield (
            f"The radius is in the data's own units, and these are whole numbers up to 255. If {radius:.4g} "
            f"was meant for values from 0 to 1, use {255 * radius:.4g}."
        )


def _repeated_test_rows(inputs: Inputs) -> Iterator[str]:
    if inputs.test_rows is None:
        return
    dtype = np.result_type(inputs.rows.dtype, inputs.test_rows.dtype)

    def hashes(rows: NDArray[Any]) -> NDArray[np.uint64]:
        return np.concatenate([row_hashes(rows[part].astype(dtype)) for part in row_slices(rows)])

    if n_repeats := int(np.isin(hashes(inputs.test_rows), hashes(inputs.rows)).sum()):
        yield (
            f"Test rows repeat training rows: {n_repeats:,} of {len(inputs.test_rows):,}. That is natural "
            "where inputs take few values. If they were copied, the test set is not independent and the "
            "bounds may be false."
        )


def _doubtful_labels(inputs: Inputs) -> Iterator[str]:
    classes, n_rows = inputs.labels.classes.tolist(), len(inputs.rows)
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
