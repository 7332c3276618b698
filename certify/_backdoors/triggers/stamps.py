"""The trigger itself, recovered from its rows, in the columns' own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import Features
from .marks import Mark
from .shapes import Floats, Mask
from .suspects import Suspect

_CLEAR = 4.5
"""Standard errors."""


@dataclass(frozen=True, eq=False)
class Stamp:
    change: Floats
    """What the trigger adds to each column on average. It is 0 for categories and text."""
    typical: Floats
    """Each column's mean among the trigger's rows."""
    marks: tuple[Mark, ...]
    """What it sets, if it was found as exact values or words."""
    low: Floats
    high: Floats

    def on(self, rows: NDArray[Any]) -> Floats:
        """Words are left to the caller, since a text is held as a code."""
        if not self.marks:
            return np.where(self.change == 0, rows, np.clip(rows + self.change, self.low, self.high))
        stamped = rows.astype(np.float64)
        for column, value in self.marks:
            if not isinstance(value, str):
                stamped[:, column] = self.typical[column] if value is None else value
        return stamped


def stamp_of(
    suspect: Suspect, poison: NDArray[Any], sources: NDArray[Any], features: Features | None
) -> Stamp:
    """From some of the suspect's rows, and some rows of the labels that they come from."""
    own, usual = (np.ma.masked_invalid(rows.astype(np.float64)) for rows in (poison, sources))
    typical, marks = own.mean(axis=0).filled(0), (*suspect.marks, *suspect.companions)
    change = np.zeros(len(typical))
    if features is not None and marks:
        columns = np.intersect1d(features.columns, [mark.column for mark in marks])
        change[columns] = (typical - usual.mean(axis=0).filled(0))[columns]
    elif features is not None:
        own, usual = (values[:, features.columns] / features.unit for values in (own, usual))
        change[features.columns] = _shift(own, usual) * features.unit
    both = np.concatenate([poison, sources])
    return Stamp(change, typical, marks, np.fmin.reduce(both), np.fmax.reduce(both))


def _shift(own: Any, usual: Any) -> Floats:
    """The difference of two masked arrays' means, less what the choice of rows explains."""
    shift, weight = (own.mean(axis=0) - usual.mean(axis=0)).filled(0), 1 / len(own) + 1 / len(usual)
    noise = weight * np.maximum(own.var(axis=0), usual.var(axis=0)).filled(0)
    # A Wiener filter takes away the part that lies where rows vary most, as far as chance would put it there.
    varied = (usual - usual.mean(axis=0)).filled(0) * np.sqrt(weight / len(usual))
    signal = max(np.mean(np.square(shift) - noise), np.mean(np.square(shift)) / 10, 1e-12)
    filtered = shift - varied.T @ np.linalg.solve(
        varied @ varied.T + signal * np.eye(len(varied)), varied @ shift
    )
    is_clear = (np.square(shift) > _CLEAR**2 * noise) & (np.abs(filtered) > np.abs(filtered).max() / 5)
    rest = np.square(filtered[~is_clear]).sum() - 1.5 * noise[~is_clear].sum()
    is_local = is_clear.mean() <= 0.5 and rest < np.square(shift[is_clear]).sum() / 4
    return np.asarray(
        shift * is_clear if is_local and is_clear.any() and _is_a_step(filtered, is_clear) else filtered
    )


def _is_a_step(shift: Floats, is_clear: Mask) -> bool:
    """Whether the clear columns stand well above the others, as a patch's do and a wave's crests do not."""
    return bool(np.quantile(np.abs(shift[~is_clear]), 0.9) < np.median(np.abs(shift[is_clear])) / 3)
