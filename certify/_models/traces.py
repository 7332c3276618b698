"""One column between two steps of a pipeline, as a function of the user's column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Mask

from .expressions import Span, last_floats

Scaling = tuple[float, float, float, float]
"""The a, b, c and d of (x - a) / b * c + d. A scaler may leave out steps, but never changes their order."""


@dataclass(frozen=True, eq=False)
class Bend:
    """The library's own function for one column, which never falls except by rounding."""

    name: str
    function: Callable[[NDArray[Any]], Any]
    """It may change its argument."""
    roundings: float = 0
    """How many roundings, each a share of the value, may break the order of two values."""
    error: float = 0
    """Any further error that may."""
    n_bins: int = 0
    """If it gives the number of a bin, how many there are."""

    def __call__(self, values: Floats, dtype: Any = np.float64) -> Floats:
        with np.errstate(all="ignore"):
            given = np.array(values, dtype).ravel()
            bent = np.asarray(self.function(given.copy()), dtype)
        return np.where(np.isnan(given), np.nan, bent).astype(np.float64).reshape(np.shape(values))

    def enclose(self, low: Floats, high: Floats, dtype: Any) -> Span:
        """Bound what the library gives, in this type of floats, for any value between the ends."""
        ends, signs = self(np.array([low, high]), dtype), np.reshape([-1, 1], (2,) + (1,) * np.ndim(low))
        room = self.roundings * float(np.finfo(dtype).eps) * np.nan_to_num(np.abs(ends)) + self.error
        least, most = ends + signs * room
        return least, most


@dataclass(frozen=True)
class BinFlag:
    """Turns the number of a bin into 1 for this bin, and into 0 for any other."""

    number: int
    if_missing: float
    """The number of the bin in which a blank ends up."""

    def __call__(self, numbers: Floats) -> Floats:
        return np.where(np.isnan(numbers), np.nan, numbers == self.number)


@dataclass(frozen=True)
class ColumnTrace:
    """How one column between two steps of a pipeline depends on the user's columns."""

    sources: frozenset[int]
    """The user's columns that it depends on."""
    scalings: tuple[Scaling | Bend | BinFlag, ...] = ()
    if_missing: float = np.nan
    opaque_step: str | None = None
    """The name of the step, if any, after which it is no longer just a known function of its one source."""
    is_sparse: bool = False

    def __call__(self, values: Floats) -> Floats:
        for part in self.scalings:
            if isinstance(part, tuple):
                centre, divisor, factor, shift = part
                values = np.asarray((values - centre) / divisor * factor + shift)
            else:
                values = part(values)
        return values

    def enclose(self, low: Floats, high: Floats, dtype: Any) -> Span:
        """Bound what the pipeline gives, in this type of floats, for any value between the ends."""
        # In float64, the scalers' arithmetic is just ours.
        rounding = 0 if dtype == np.float64 else 4 * float(np.finfo(dtype).eps)
        for part in self.scalings:
            if isinstance(part, Bend):
                low, high = part.enclose(low, high, dtype)
            elif isinstance(part, BinFlag):
                may_be_in = (low <= part.number) & (part.number <= high)
                low, high = part(low) * part(high), may_be_in.astype(np.float64)
            else:
                centre, divisor, factor, shift = part
                ends = np.array([low, high])[:: -1 if factor / divisor < 0 else 1]
                sizes = (np.abs(ends) + abs(centre)) * abs(factor / divisor) + abs(shift)
                ends, room = (ends - centre) / divisor * factor + shift, rounding * np.nan_to_num(sizes)
                low, high = ends[0] - room[0], ends[1] + room[1]
        return low, high

    @property
    def bend(self) -> Bend | None:
        """The first step that is not affine, if there is one."""
        return next((part for part in self.scalings if isinstance(part, Bend)), None)

    @property
    def slope(self) -> float:
        """The product of the scalers' factors."""
        return float(np.prod([part[2] / part[1] for part in self.scalings if isinstance(part, tuple)]))

    @property
    def direction(self) -> float:
        return float(np.sign(self.slope))

    @property
    def shift(self) -> float:
        """The size that its value at 0 would have under the scalers, if no two terms cancelled."""
        size = 0.0
        for centre, divisor, factor, shift in (part for part in self.scalings if isinstance(part, tuple)):
            size = (size + abs(centre)) * abs(factor / divisor) + abs(shift)
        return size

    @property
    def depends_on_type(self) -> bool:
        """Whether float32 rows may come out otherwise than float64 ones. So may an imputer's value."""
        with np.errstate(over="ignore"):
            return bool(self.scalings) or abs(float(np.float32(self.if_missing)) - self.if_missing) > 0

    def zones(self, edges: Floats, dtype: Any) -> Floats:
        """For each edge, find the last value that surely comes out on its first side, and the last that may.

        The first side is at or below the edge if the trace rises, and else above it.
        """
        is_sure, both = np.repeat([True, False], len(edges)), np.tile(edges, 2)

        def is_on_first_side(values: Floats) -> Mask:
            least, most = self.enclose(values, values, dtype)
            if self.direction < 0:
                return np.where(is_sure, least, most) > both
            return np.where(is_sure, most, least) <= both

        return last_floats(is_on_first_side, len(both)).reshape(2, -1)

    def binnings(self) -> "dict[Bend, ColumnTrace]":
        """Return for each step that bins it the trace of the bin's number."""
        return {
            part: replace(self, scalings=self.scalings[: place + 1])
            for place, part in enumerate(self.scalings)
            if isinstance(part, Bend) and part.n_bins
        }

    def around_flag(self) -> "tuple[ColumnTrace, int, Floats] | None":
        """For a one-hot bin, return the trace of its number, that number, and its values out and in."""
        for place, part in enumerate(self.scalings):
            if isinstance(part, BinFlag):
                before = replace(self, scalings=self.scalings[:place], if_missing=part.if_missing)
                return before, part.number, replace(self, scalings=self.scalings[place + 1 :])(np.arange(2.0))
        return None

    def bent(self, part: Bend | BinFlag) -> "ColumnTrace":
        if self.is_sparse or self.around_flag():
            return replace(
                self, opaque_step="a quantile, power or binning step for sparse or one-hot columns"
            )
        return replace(
            self, scalings=(*self.scalings, part), if_missing=float(part(np.array([self.if_missing]))[0])
        )

    def scaled(
        self, centre: float = 0, divisor: float = 1, factor: float = 1, shift: float = 0
    ) -> "ColumnTrace":
        if self.is_sparse:  # scikit-learn multiplies a sparse column by the reciprocal.
            divisor, factor = 1, factor / divisor
        scalings = (*self.scalings, (centre, divisor, factor, shift))
        return replace(
            self, scalings=scalings, if_missing=(self.if_missing - centre) / divisor * factor + shift
        )
