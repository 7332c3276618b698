"""The numeric columns of any rows, on the scale on which directions are searched for."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .shapes import Floats, Indices

MOST_COLUMNS = 3072
"""More are summed, with random signs, into `SKETCH_WIDTH` columns."""
SKETCH_WIDTH = 2048
_FEWEST_PIXELS = 48
_LEAST_BACKGROUND = 0.1
_FAR = 1e6


class Features:
    """Columns that share a unit, such as pixels or embeddings, share a scale; others are standardised.

    Where one value is the background, the square root of the distance from it is taken: a faint trigger is
    plain on a flat background, and a textured object would drown it.
    """

    def __init__(self, some_rows: NDArray[Any], columns: Indices, generator: np.random.Generator) -> None:
        self.columns = columns
        values = np.ma.masked_invalid(some_rows[:, columns].astype(np.float64))
        self.centre = values.mean(axis=0).filled(0)
        spreads, spans = values.std(axis=0).filled(0), np.ma.ptp(values, axis=0).filled(0)
        varying = spans[spans > 0] if spans.any() else np.ones(1)
        cells, counts = np.unique(values[:50].filled(0), return_counts=True)
        shares_unit = len(columns) >= _FEWEST_PIXELS and varying.max() <= 8 * np.median(varying)
        self.has_background = shares_unit and counts.max() >= _LEAST_BACKGROUND * counts.sum()
        if self.has_background:
            self.centre = np.full(len(columns), cells[counts.argmax()])
        self.unit = np.full(len(columns), varying.max()) if shares_unit else np.where(spreads > 0, spreads, 1)
        self.places = np.arange(len(columns))
        """The feature that each column goes into."""
        self.sketch = None
        if len(columns) > MOST_COLUMNS:
            self.places = generator.permutation(len(columns)) % SKETCH_WIDTH
            signs = generator.choice(np.array([-1, 1], np.float32), len(columns))
            self.sketch = sparse.csr_array((signs, (np.arange(len(columns)), self.places)))

    def __call__(self, rows: NDArray[Any]) -> Floats:
        chosen = rows if rows.shape[1] == len(self.columns) else rows[:, self.columns]
        exact = np.result_type(chosen, np.float32)
        scaled = chosen - self.centre.astype(exact)
        scaled /= self.unit.astype(exact)
        scaled = np.clip(scaled, -_FAR, _FAR, out=scaled).astype(np.float32, copy=False)
        scaled[np.isnan(scaled)] = 0
        if self.has_background:
            scaled = np.copysign(np.sqrt(np.abs(scaled)), scaled)
        return np.asarray(scaled if self.sketch is None else scaled @ self.sketch)
