"""Exact binomial confidence limits, rounded to the safe side."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainccinv, betaincinv

# Well above the error of scipy's beta quantiles, and far below anything that is printed.
_ROUNDING = 1e-11


def lower_limits(successes: ArrayLike, trials: int, delta: float) -> NDArray[np.float64]:
    """One-sided Clopper-Pearson: each limit exceeds the true rate with probability at most `delta`."""
    k = np.asarray(successes, np.float64)
    return np.where(k > 0, betaincinv(np.maximum(k, 1), trials - k + 1, delta) * (1 - _ROUNDING), 0.0)


def lower_limit(successes: int, trials: int, delta: float) -> float:
    return float(lower_limits(successes, trials, delta))


def upper_limit(successes: int, trials: int, delta: float) -> float:
    """One-sided Clopper-Pearson: it is below the true rate with probability at most `delta`."""
    if successes == trials:
        return 1.0
    return min(1.0, float(betainccinv(successes + 1, trials - successes, delta)) * (1 + _ROUNDING))
