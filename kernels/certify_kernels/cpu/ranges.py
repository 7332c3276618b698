"""The range of values that the codes span. Any choice is correct; a good one lets few pairs through."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..rule import VectorNorm
from .workers import one_blas_thread

_PARTS, _TRIED_QUERIES = 5, 64
_VALUES_PER_OUTLIER, _OUTLYING = 64, 8
_HARMLESS_SLACK = 0.03
"""As a share of the usual distance between rows."""
_SHRINKINGS = (2, 4, 16, 64, 256)
_HARMLESS_SHARE, _GAIN_WORTH_CLIPPING = 0.002, 1.5


def range_of(sample: NDArray[Any], norm: VectorNorm) -> tuple[NDArray[np.float64], float]:
    """Each column's offset and the common scale."""
    parts = [sample[start::_PARTS] for start in range(min(_PARTS, len(sample)))]
    lows = np.sort([part.min(axis=0) for part in parts], axis=0).astype(float)
    highs = np.sort([part.max(axis=0) for part in parts], axis=0).astype(float)
    low, high, inner_low, inner_high = lows[0], highs[-1], lows[len(parts) // 2], highs[(len(parts) - 1) // 2]
    is_whole = (
        (high - low).max() <= 255
        and np.array_equal(sample[:8], sample[:8].round())
        and np.array_equal(sample, sample.round())
    )
    if not is_whole and (inner_high > inner_low).any():  # Clipping the rare values makes the rest finer.
        low, high = _without_outliers(sample, inner_low, inner_high)
        if norm != "linf":  # There the columns' rounding does not add up.
            low, high = _narrowed(sample, low, high)
    span = (high - low).max()
    scale = 1.0 if is_whole or span < 1e-100 else 255 / span

    def centred(bottom: Any, top: Any) -> Any:
        """Whole steps of headroom keep values on a grid, such as pixels over 255, on the codes' grid."""
        return bottom - np.floor(np.maximum(255.5 - (top - bottom) * scale, 0) / 2) / scale

    # A column that the sample shows blank, such as an image's corner, tends to share the others' range.
    lowest = centred(low.min(), high.max())
    return np.clip(centred(low, high), lowest, max(lowest, high.max() - 255 / scale))[None], float(scale)


def _without_outliers(sample: NDArray[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """Among many columns, one gets enough outliers into the sample to set the scale of all."""
    cut = len(sample) // _VALUES_PER_OUTLIER
    for columns in (sample[:, [np.argmax(high - low)]], sample):  # The widest alone mostly spares the sort.
        bottom, top = np.sort(columns, axis=0)[[cut, -1 - cut]].astype(float)
        if _OUTLYING * (top - bottom).max() > (high - low).max():
            return low, high
    is_sparse = np.mean(top > bottom) < 0.5  # Then the rare values are all that tells rows apart.
    return (low, high) if is_sparse else (bottom, top)


@np.errstate(all="ignore")
def _narrowed(sample: NDArray[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """Narrower ranges are tried where heavy tails make rounding hide the distances between most rows."""
    span, slack = (high - low).max(), 2 * math.sqrt(len(low) / 12) / 255
    steps = np.diff(sample[::8] / span, axis=0)
    if not len(steps) or not slack > _HARMLESS_SLACK * np.median(np.linalg.norm(steps, axis=1)):
        return low, high
    centre = np.sort(sample[::8], axis=0)[len(steps) // 2].clip(low, high)
    distances = _distances((sample - centre) / span)
    others = distances > 1e-3 * slack / _SHRINKINGS[-1]
    nearest = np.where(others, distances, np.inf).min(axis=1, keepdims=True)
    best, least = (low, high), np.inf
    for shrinking in (1, *_SHRINKINGS):
        bottom = np.maximum(low, np.minimum(centre - span / shrinking / 2, high - span / shrinking))
        top = np.minimum(high, bottom + span / shrinking)
        bounds = _distances((sample.clip(bottom, top) - centre) / span) - slack / shrinking
        share = _HARMLESS_SHARE + np.mean(others & (bounds < 0.85 * nearest))
        if _GAIN_WORTH_CLIPPING * share < least:
            best, least = (bottom, top), share
        elif share > _GAIN_WORTH_CLIPPING * least:
            break
    return best


@one_blas_thread()
def _distances(points: NDArray[np.float64]) -> Any:
    """In l2, which stands in for l1 too, from some of the points to all."""
    step, squares = -(-len(points) // _TRIED_QUERIES), np.einsum("ij,ij->i", points, points)
    return np.sqrt(np.maximum(squares[::step, None] + squares - 2 * points[::step] @ points.T, 0))
