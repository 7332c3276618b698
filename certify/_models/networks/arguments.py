"""The checks that the attack and the trainer add to those of the door."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_count, as_radius
from certify._core.arrays import Box
from certify._data import Sample, Table, column_divisors, require_inside

from .allowance import Allowance

_VALUES_PER_BATCH = 2**18
_FEWEST_ROWS_PER_BATCH, _MOST_ROWS_PER_BATCH = 32, 4096


def network_rows(table: Table, name: str = "X") -> NDArray[Any]:
    for place in np.flatnonzero(~np.isin(table.kinds, ("number", "boolean")) | table.has_missing):
        column = table.columns[place]
        held = {"category": "categories", "date": "dates", "wide": "numbers that a float would round"}
        raise ValueError(
            f"a network takes only numbers, and the column {column.name!r} of {name} has "
            f"{held.get(column.kind, 'missing cells')}; encode it, or list it under Threat(ignore=...)"
        )
    return np.asarray(table.values[:])


def allowance_of(sample: Sample) -> Allowance:
    if sample.threat.norm == "cosine":
        raise ValueError('a network cannot be attacked under norm="cosine"; use norm=2 on rows of length 1')
    divisors, budgets = column_divisors(sample), sample.moves.budgets
    box = sample.moves.bounds if np.isfinite(sample.moves.bounds or np.inf).any() else None
    return Allowance(sample.threat._norm, budgets if divisors is None else budgets * divisors, box)


def require_in_box(table: Table, box: Box | None, name: str = "X") -> None:
    """Rows and bounds that were standardised in different precisions may differ in their last digits."""
    if box is not None and table.values.dtype.kind == "f":
        rounding = 4 * max(np.finfo(np.float32).eps, np.finfo(table.values.dtype).eps)
        slack = rounding * np.nan_to_num(np.abs(box), posinf=0).max(axis=0)
        try:
            return require_inside(table, (box[0] - slack, box[1] + slack), name)
        except ValueError:
            pass  # The message is to give the caller's own bounds.
    require_inside(table, box, name)


def as_batch_size(batch_size: int | None, n_values: int) -> int:
    if batch_size is None:
        return min(max(_VALUES_PER_BATCH // n_values, _FEWEST_ROWS_PER_BATCH), _MOST_ROWS_PER_BATCH)
    return as_count(batch_size, "batch_size")


def as_step_size(step_size: float | None, name: str = "step_size") -> float | None:
    if step_size is not None and as_radius(step_size, name) == 0:
        raise ValueError(f"{name} must be above 0")
    return None if step_size is None else float(step_size)
