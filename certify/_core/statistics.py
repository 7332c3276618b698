"""Exact binomial confidence limits, rounded to the safe side."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincc, betainccinv, betaincinv

# Above the usual error of scipy's beta quantiles, and far below anything that is printed. They can be much
# further off where a shape is exactly 1000, and NaN for a tiny delta, so each is checked against its tail.
_ROUNDING = 1e-11


def lower_limits(successes: ArrayLike, trials: int, delta: float) -> NDArray[np.float64]:
    """Return Clopper-Pearson limits. Each exceeds the true rate with probability at most `delta`."""
    k = np.asarray(successes, np.float64)
    shapes = np.maximum(k, 1), trials - k + 1
    quantiles = np.where(k > 0, np.nan_to_num(betaincinv(*shapes, delta)), 0.0)
    margins = np.full(k.shape, _ROUNDING)
    while (too_high := betainc(*shapes, quantiles * (1 - margins)) > delta).any():
        margins = np.minimum(1, margins * (1 + too_high))
    return np.asarray(quantiles * (1 - margins))


def lower_limit(successes: int, trials: int, delta: float) -> float:
    return float(lower_limits(successes, trials, delta))


def upper_limit(successes: int, trials: int, delta: float) -> float:
    """Return the Clopper-Pearson limit, which is below the true rate with probability at most `delta`."""
    if successes == trials:
        return 1.0
    shapes, margin = (successes + 1, trials - successes), _ROUNDING
    quantile = float(np.nan_to_num(betainccinv(*shapes, delta), nan=1.0))
    while betaincc(*shapes, limit := min(1.0, quantile * (1 + margin))) > delta:
        margin *= 2
    return limit


def delta_for_any_seed(delta: float, seed: int) -> float:
    """Give one seed its share of delta. Over the seeds 0, 1, 2 and so on, the shares add up to delta."""
    return delta * (1 / ((seed + 1) * (seed + 2)))
