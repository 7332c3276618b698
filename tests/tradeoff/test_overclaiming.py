"""Far-apart cells of known mass, each with one wrong label. Giving that row up makes its cell safe.

The masses are nearly alike, so the cells with most probes are mostly lucky: that is what a classifier that
picks its errors after seeing the probes gives up. The true risk of any choice is known exactly.
"""

import numpy as np
import pytest
from scipy.stats import binom

import certify

DELTA, N_TRIALS, N_PROBES = 0.2, 80, 300


def trial(seed, masses, labelled):
    """The data, and the risks of a classifier that peeks and of the best one, for each number of errors."""
    cells = np.random.default_rng(seed).choice(len(masses) + 1, N_PROBES, p=[*masses, 1 - masses.sum()])
    X = (10 * np.arange(len(masses))[:, None] + [0, 1, 2]).ravel()
    options = {"X_test": 10 * cells + 1, "delta": DELTA, "n_jobs": 1}
    options |= {"y_test_clean": np.zeros(N_PROBES, int)} if labelled else {}
    peeked = np.argsort(-np.bincount(cells, minlength=len(masses))[: len(masses)], kind="stable")
    risks = [np.append(order[::-1].cumsum()[::-1], 0) for order in (masses[peeked], np.sort(masses)[::-1])]
    return X, np.tile([0, 0, 1], len(masses)), options, *risks


@pytest.mark.parametrize(
    ("masses", "k", "labelled", "least_share"),
    [(np.linspace(0.02, 0.03, 30), 10, False, 0), (np.array([0.3, 0.25, *[0.03] * 10]), 2, True, 0.7)],
)
def test_the_floor_overclaims_no_more_often_than_delta(masses, k, labelled, least_share):
    n_overclaims = 0
    for seed in range(N_TRIALS):
        X, y, options, peeking, best = trial(seed, masses, labelled)
        floor = certify.risk_floor(X, y, 1, train_error=k / len(X), **options)
        n_overclaims += floor.lower_bound > min(peeking[k], best[k])
    # Where the best errors stand out the bound is tight, so that a slight overclaim would be seen.
    assert (
        binom.ppf(0.001, N_TRIALS, least_share * DELTA) <= n_overclaims <= binom.ppf(0.999, N_TRIALS, DELTA)
    )


def test_the_tradeoff_overclaims_at_any_error_no_more_often_than_delta():
    masses, n_overclaims, n_close = 0.3 * 0.65 ** np.arange(10), 0, 0
    for seed in range(N_TRIALS):
        X, y, options, peeking, best = trial(seed, masses, False)
        tradeoff = certify.risk_tradeoff(X, y, 1, **options)
        bounds = np.array([tradeoff.at(k / len(X)) for k in range(len(best))])
        needed = round(tradeoff.error_needed(0.1) * len(X))
        n_overclaims += (bounds > np.minimum(peeking, best)).any() or (best[:needed] < 0.1).any()
        n_close += (bounds > best - 0.15).all()
    assert n_overclaims <= DELTA * N_TRIALS < n_close
