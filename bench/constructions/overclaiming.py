"""How often each statistical bound exceeds the exact least risk, on the long tail of Proposition 6."""

from collections.abc import Iterator

import numpy as np

import certify
from bench.measuring import print_table
from certify.datasets import LongTail

DATA, RADIUS, NOISE_RATE, N_TRIALS = LongTail(10, 100), 0.1, 0.1, 1000


def overclaiming() -> None:
    """Overclaiming at delta 0.05: 1,000 trials on LongTail(10, 100), 3,000 rows, radius 0.1, 10% noise"""
    rng, results = np.random.default_rng(0), {}
    for _ in range(N_TRIALS):
        for name, claim, truth in trial(rng):
            results.setdefault(name, []).append((claim, truth))
    rows = (
        [
            name,
            sum(claim > truth for claim, truth in pairs),
            *(f"{mean:.3f}" for mean in np.mean(pairs, axis=0)),
        ]
        for name, pairs in results.items()
    )
    print_table(["Bound", "Overclaims", "Mean claim", "Mean truth"], rows)


def trial(rng: np.random.Generator) -> Iterator[tuple[str, float, float]]:
    def fresh_risk(n_train: int, radius: float = RADIUS) -> float:
        return DATA.memorizer_risk(DATA.sample(n_train, noise_rate=NOISE_RATE, rng=rng), radius)

    X, train = DATA.sample(3000, rng=rng).X, DATA.sample(3000, noise_rate=NOISE_RATE, rng=rng)
    risk, terms = DATA.memorizer_risk(train, RADIUS), {"noise_rate": NOISE_RATE, "rng": rng}
    sharp = certify.noise_bound(X, RADIUS, n_train=3000, **terms)
    yield "Sharp, 3,000 rows", sharp.lower_bound, risk
    yield "Sharp, 100,000 rows", sharp.at(100_000), fresh_risk(100_000)
    yield "Sharp, rows for 0.3", 0.3, fresh_risk(sharp.required_samples(0.3))
    region = certify.choose_region(X[:1000], RADIUS, target_risk=0.05, n_classes=2, **terms)
    yield "Theorem 2 by Eq. 8", region.lower_bound, fresh_risk(region.required_samples)
    test = {"X_test": X, "y_test_clean": DATA.label(X), "classes": [0, 1], "n_draws": 39, "rng": rng}
    yield (
        "Forecast",
        certify.forecast(train.X, train.y_clean, RADIUS, noise=NOISE_RATE, **test).lower_bound,
        risk,
    )
    yield "Proxy risk", certify.proxy_risk(train.X, train.mislabelled, RADIUS, X_test=X).lower_bound, risk
    match = certify.match_poisoner(X, RADIUS, 20, **terms)
    yield "Theorem 11", match.lower_bound, fresh_risk(match.required_samples, 2 * RADIUS)
