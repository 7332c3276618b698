"""How often any claim of a report is false, on a line, where every true risk is a sum of lengths."""

import numpy as np
import pytest
from scipy.stats import binom

from certify._report import audit, auditing

RADIUS, DELTA = 0.05, 0.5


def least_risk(rows, labels, radius):
    """Inputs are uniform on [0, 1]. This is the length within the radius of two rows whose labels differ."""
    order = np.argsort(rows)
    rows, differs = rows[order], np.diff(labels[order].astype(int)) != 0
    return length_of_union(rows[1:][differs] - radius, rows[:-1][differs] + radius)


def length_of_union(starts, ends):
    """Of intervals whose starts and ends both rise."""
    starts, ends = np.clip(starts, 0, 1), np.clip(ends, 0, 1)
    return np.maximum(ends - np.maximum(starts, np.append(0, ends[:-1])), 0).sum()


class Spikes:
    """Wrong at a few training rows alone, so that the attack on it is exact."""

    def __init__(self, rows):
        self.rows = np.sort(rows)

    def predict(self, rows):
        return np.isin(np.ravel(rows), self.rows)

    def risk(self, radius):
        return length_of_union(self.rows - radius, self.rows + radius)


def false_claims(seed, *, radius=RADIUS, noise_rate=None):
    """The names of the false claims. Each noise bound is judged on a training set drawn for it afterwards."""
    rng = np.random.default_rng(seed)
    rows, probes, labels = rng.random(40), rng.random(300), rng.random(40) < 0.2
    model = Spikes(rows[:4])
    noise = {"noise_rate": noise_rate, "n_train": 4000, "clean_labels": True} if noise_rate else {}
    report = audit(rows, labels, radius, X_test=probes, model=model, delta=DELTA, rng=seed, n_jobs=1, **noise)
    radius, steps = report.radius, zip(report.curve.radii, report.curve.lower_bounds, strict=True)
    excess = {
        "floor": report.floor.lower_bound - least_risk(rows, labels, radius),
        "curve": max((bound - least_risk(rows, labels, step) for step, bound in steps), default=0),
        "model": report.model.lower_bound - model.risk(radius),
    }
    if noise_rate:
        fresh = least_risk(rng.random(4000), rng.random(4000) < noise_rate, radius)
        redrawn = least_risk(rows, labels ^ (rng.random(40) < noise_rate), radius)
        assert min(report.noise.sharp.lower_bound, report.noise.forecast.lower_bound) > 0
        excess |= {
            "sharp": report.noise.sharp.lower_bound - fresh,
            "theorem2": report.noise.theorem2.lower_bound - fresh,
            "forecast": report.noise.forecast.lower_bound - redrawn,
        }
    return {claim for claim, amount in excess.items() if amount > 0}


def n_false_reports(n_trials, **options):
    return sum(bool(false_claims(seed, **options)) for seed in range(n_trials))


@pytest.mark.parametrize(
    ("n_trials", "options"),
    [(200, {}), (60, {"radius": None}), (30, {"noise_rate": 0.05})],
    ids=["given radius", "picked radius", "noise bounds"],
)
def test_all_claims_hold_together_with_the_stated_confidence(n_trials, options):
    assert 0 < n_false_reports(n_trials, **options) <= binom.ppf(0.99, n_trials, DELTA)


def test_the_simulation_catches_a_delta_that_is_not_shared_out(monkeypatch):
    monkeypatch.setattr(auditing, "share_out", lambda delta, claims: dict.fromkeys(claims, delta))
    assert n_false_reports(200) > binom.ppf(0.99, 200, DELTA)
