"""A threat for a caller who gave none. It is measured on the training rows, and never looks at a label."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._core.columns import field_of
from certify._data import Sample, Table, within_image_range
from certify._threat import Threat
from certify_kernels.sparse import SparseRows

from .checks import evenly_spaced

_ROWS_SAMPLED, _VALUES_SAMPLED = 5000, 2**22
_SHARE_OF_SPREAD = 0.1
_STEPS_OF_A_SCALE = 10
"""A column of whole numbers with this many values is a measurement, which can be off by one."""
_MOST_NARROW_COLUMNS, _MOST_BUDGETS = 40, 2000
_ALIKE = 5
"""Unnamed columns whose spreads are within this factor are taken to share a unit."""
_POWERS = {"linf": 0, "l2": 0.5, "l1": 1}


def guessed_threat(sample: Sample, training: Indices) -> Threat:
    """Each number may move by a tenth of its spread. The norm and the scale are the sample's.

    A table gets a budget for each column. Images, and other arrays whose values share a unit, get one radius.
    """
    table, threat, moving = sample.table, sample.threat, sample.moves.budgeted
    if isinstance(table.values, SparseRows):  # Hashed features leave nearly all columns empty.
        filled = np.union1d(table.values.matrix[training].indices, 0)
        table, moving = table.selected(filled.tolist()), moving[filled]
    size = min(len(training), _ROWS_SAMPLED, max(2, _VALUES_SAMPLED // table.n_columns))
    places = np.flatnonzero(moving & (table.is_numeric | (table.kinds == "number")))
    sampled = training[evenly_spaced(len(training), size)]
    values = table.values[sampled][:, places].astype(np.float64)
    if threat.norm == "cosine":
        directions = np.nan_to_num(values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300))
        radius = _round(_SHARE_OF_SPREAD**2 * float(directions.var(axis=0).sum()) / 2) if size else 0
        return replace(
            threat,
            radius=radius,
            budgets=None if table.is_numeric else dict.fromkeys(_fields(table, places), 1),
        )
    amounts = _amounts(values)
    has_one_radius = table.is_numeric and (
        threat.scale is not None or _share_a_unit(sample, sampled, amounts)
    )
    # No real flag or code is off by a fraction, yet a tree may cut anywhere between two of its values.
    is_code = ~(values % 1 > 0).any(axis=0) & (amounts < 1)
    if not has_one_radius and amounts[~is_code].any():
        amounts[is_code] = 0
    if threat.scale is not None:
        spreads = (
            np.nanstd(values, axis=0)
            if threat.scale == "std"
            else np.fmax.reduce(values) - np.fmin.reduce(values)
        )
        amounts = (
            np.divide(amounts, spreads, out=np.zeros(len(amounts)), where=spreads > 0) if size else amounts
        )
    growth = np.count_nonzero(amounts) ** _POWERS[threat._norm]
    if has_one_radius:
        return replace(
            threat, radius=_round(growth * float(np.median(amounts[amounts > 0])) if amounts.any() else 0)
        )
    budgets: dict[object, float] = {}
    for name, amount in zip(_fields(table, places), amounts.tolist(), strict=True):
        budgets[name] = max(_round(amount), budgets.get(name, 0))
    return replace(threat, radius=_round(growth) or 1, budgets=budgets)


def _fields(table: Table, places: Indices) -> list[str | int]:
    return [field_of(table.columns[place].name) for place in places]


def _share_a_unit(sample: Sample, rows: Indices, amounts: NDArray[np.float64]) -> bool:
    """Tell pixels, vectors and the like from a table, by these rows alone."""
    table, amounts = sample.table, amounts[amounts > 0]
    if isinstance(table.values, SparseRows):
        return True
    if len(table.shape) != 1 or not len(amounts) or table.n_columns > _MOST_BUDGETS:
        return True
    if within_image_range(replace(sample, table=table.part(rows), test=None))[1]:
        return True
    if table.names is not None:
        return len(set(map(field_of, table.names))) == 1
    # Among many columns, some always vary little, as the corners of a picture do.
    least = amounts.min() if table.n_columns <= _MOST_NARROW_COLUMNS else np.median(amounts)
    return bool(amounts.max() <= _ALIKE * least)


def _amounts(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each column. The outer hundredths are cut back, so that a stray -9999 sets no budget."""
    if not len(values):
        return np.zeros(values.shape[1])
    ordered, n_present = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    low, high = (
        np.take_along_axis(ordered, rank[None], 0)
        for rank in (n_present // 100, n_present - 1 - n_present // 100)
    )
    kept = np.ma.masked_invalid(np.clip(ordered, low, high))
    amounts = _SHARE_OF_SPREAD * np.where(high[0] > low[0], kept.std(axis=0).filled(0), 0)
    is_count = ~(ordered % 1 > 0).any(axis=0) & (
        (np.diff(ordered, axis=0) > 0).sum(axis=0) >= _STEPS_OF_A_SCALE - 1
    )
    return np.where(is_count, np.maximum(amounts, 1), amounts)


def _round(amount: float) -> float:
    return float(f"{amount:.1g}")
