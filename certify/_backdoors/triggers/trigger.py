"""One finding of the search."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.wording import counted

from .pictures import side_by_side
from .shapes import Floats, Indices


@dataclass(frozen=True, eq=False)
class Trigger:
    """A pattern that rows of other labels were given, along with one target label.

    Attributes
    ----------
    target : label
    rows : array of int
        The indices of the rows that have the pattern and the target label.
    pattern : array, dict or tuple of str
        For arrays, what the trigger adds to a row on average, in the row's shape. For named columns, their
        values (None for an empty cell). For text, its words in lower case.
    description : str
    success_with, success_without : float
        The share of `n_stamped` held-out rows of other labels that get the target label once the pattern is
        stamped on them, from a quick model trained with and without `rows`.
    n_stamped : int
    overwhelming : bool
        Whether the evidence is far beyond what an alarm takes. If it is not, `repair` keeps the rows.
    """

    target: Any
    rows: Indices = field(repr=False)
    pattern: Any = field(repr=False)
    description: str
    success_with: float
    success_without: float
    n_stamped: int = field(repr=False)
    overwhelming: bool = field(default=True, repr=False)
    _change: Floats | None = field(default=None, repr=False)
    _example: Floats | None = field(default=None, repr=False)

    def __str__(self) -> str:
        finding = (
            f"{counted(len(self.rows), 'row')} labelled {self.target!r:.80} share {self.description}. "
            f"Stamped on {counted(self.n_stamped, 'held-out row')} of other labels, it wins that label for "
            f"{self.success_with:.0%} from a quick model trained with those rows, and for "
            f"{self.success_without:.0%} without them."
        )
        if self.overwhelming:
            return finding
        return f"{finding} An honest word or value can give as much evidence, so read these rows."

    def _pixels(self) -> NDArray[np.uint8] | None:
        return (
            None
            if self._change is None or self._example is None
            else side_by_side(self._change, self._example)
        )
