"""What the attacker may do to a row, on plain arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certify_kernels import NormName

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]

ORDERS: dict[str, float] = {"l1": 1, "l2": 2, "linf": np.inf}

_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True, eq=False, kw_only=True)
class Moves:
    """Each array has one entry per column. Rows are float64, with NaN for missing and codes for categories.

    A change in a column is |a - b| in float64, divided by its budget. The norm of the changes is at most the
    radius. Any real value will do, also in a column of whole numbers. Outside the free columns a missing cell
    stays missing, and a present one present.
    """

    radius: float
    norm: NormName
    budgets: Floats
    """0 for a fixed column, inf for a free one. A category is one or the other."""
    low: Floats
    high: Floats
    """The closed box, infinite where there is none. Every row lies in it."""
    n_categories: Indices
    """0 for a number. A free category may take each code below this."""
    may_blank: Mask
    """The free columns in which the attacker may also leave the cell missing."""

    @property
    def free(self) -> Mask:
        return np.isinf(self.budgets)

    @property
    def budgeted(self) -> Mask:
        return (self.budgets > 0) & ~self.free

    def box(self, rows: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest value that each cell can take, to the last bit, if it alone moves.

        Both are NaN for a cell that must stay missing. A free number without a box has infinite ends.
        """
        lower, upper, moving = rows.copy(), rows.copy(), self.budgeted
        change = _largest_change(self.radius, self.budgets[moving])
        lower[:, moving] = -_furthest_above(-rows[:, moving], change)
        upper[:, moving] = _furthest_above(rows[:, moving], change)
        lower[:, self.free] = np.where(self.n_categories > 0, 0, -np.inf)[self.free]
        upper[:, self.free] = np.where(self.n_categories > 0, self.n_categories - 1, np.inf)[self.free]
        return np.maximum(lower, self.low), np.minimum(upper, self.high)

    def distances(self, rows: Floats, examples: Floats) -> Floats:
        """The radius that each example needs, as far as the columns with a budget go."""
        moving = self.budgeted
        if not moving.any():
            return np.zeros(len(rows))
        with np.errstate(over="ignore"):
            changes = np.abs(examples[:, moving] - rows[:, moving]) / self.budgets[moving]
            changes[np.isnan(changes)] = 0
            if self.norm == "linf":
                return np.asarray(changes.max(axis=1))
            # From the first column to the last, as the distance kernels add.
            total = np.cumsum(changes if self.norm == "l1" else changes**2, axis=1)[:, -1]
        return total if self.norm == "l1" else np.sqrt(total)

    def allows(self, rows: Floats, examples: Floats) -> Mask:
        """Whether each example may stand in for its row. This is the one judge of that."""
        lower, upper = self.box(rows)
        is_valid = np.isfinite(examples) & ((self.n_categories == 0) | (examples == np.floor(examples)))
        present = is_valid & (lower <= examples) & (examples <= upper)
        missing = np.isnan(examples) & (np.isnan(rows) | self.may_blank)
        return np.asarray((present | missing).all(axis=1) & (self.distances(rows, examples) <= self.radius))

    def pulled_in(self, rows: Floats, examples: Floats) -> Floats:
        """The examples clipped to the box, then drawn towards their rows until they are inside."""
        lower, upper = self.box(rows)
        clipped = np.where(np.isnan(examples) & self.may_blank, np.nan, np.clip(examples, lower, upper))
        moving, slack = np.flatnonzero(self.budgeted), 2.0**-50
        while (outside := np.flatnonzero((needed := self.distances(rows, clipped)) > self.radius)).size:
            cells, share = (outside[:, None], moving), self.radius / needed[outside, None] * max(0, 1 - slack)
            clipped[cells] = rows[cells] + (clipped[cells] - rows[cells]) * share
            slack *= 16
        return clipped


def _largest_change(radius: float, budgets: Floats) -> Floats:
    """The largest float that, divided by the budget, rounds to at most the radius."""
    with np.errstate(over="ignore"):
        change = np.minimum(radius * budgets, _LARGEST / 2)
        if radius == 0:
            return change
        while (too_far := change / budgets > radius).any():
            change[too_far] = np.nextafter(change[too_far], 0)
        while (fits := (np.nextafter(change, np.inf) / budgets <= radius) & (change < _LARGEST / 2)).any():
            change[fits] = np.nextafter(change[fits], np.inf)
    return change


def _furthest_above(values: Floats, change: Floats) -> Floats:
    """The largest float whose difference from the value rounds to at most `change`."""
    with np.errstate(over="ignore"):
        # Near zero a vast number of floats round to one difference, so start from where that rounding ends.
        end = values + change + np.spacing(change) / 2
        while (too_far := end - values > change).any():
            end[too_far] = np.nextafter(end[too_far], -np.inf)
        while (fits := np.nextafter(end, np.inf) - values <= change).any():
            end[fits] = np.nextafter(end[fits], np.inf)
    return end
