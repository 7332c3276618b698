"""How often each statistical sentence about label noise is false, where the least risk is known exactly.

An input is a side, which is its true class, and a place in [0, 1]. No attack changes the side, so the least
risk of a classifier that fits some rows is the mass within the radius of the mislabelled ones among them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import certify

KINDS = ("plain", "repeated", "grouped", "mixed")
RADIUS, NOISE_RATE, N_ROWS = 0.01, 0.1, 600
N_COPIES, GRID, BLANK_SHARE = 3, 250, 0.1


@dataclass(frozen=True)
class Rows:
    kind: str
    sides: Any
    places: Any
    groups: Any

    @classmethod
    def drawn(cls, kind: str, count: int, rng: np.random.Generator) -> "Rows":
        """`count` rows or, of the grouped kind, so many groups of near copies."""
        groups = np.arange(count).repeat(N_COPIES if kind == "grouped" else 1)
        places = rng.random(count)[groups] + 1e-12 * rng.random(len(groups))
        if kind == "repeated":
            places = np.floor(GRID * places) / GRID
        elif kind == "mixed":
            places[rng.random(count) < BLANK_SHARE] = np.nan
        return cls(kind, rng.integers(2, size=count)[groups], places, groups)

    @property
    def X(self) -> Any:
        if self.kind != "mixed":
            return (self.places + 2 * self.sides)[:, None]
        ward = np.array(["east", "west"])[self.sides]
        return pd.DataFrame({"ward": ward, "dose": 100 * self.places, "note": self.groups})

    def noise(self, rng: np.random.Generator) -> Any:
        return rng.random(len(self.places)) < NOISE_RATE

    def agreed(self, is_wrong: Any, chosen: Any) -> Any:
        """The wrong rows among `chosen`, less those with an identical one that is right."""
        is_chosen, values = np.isin(np.arange(len(is_wrong)), chosen), self.places + 2 * self.sides
        return is_wrong & is_chosen & ~np.isin(values, values[is_chosen & ~is_wrong])

    def mass_near(self, chosen: Any, radius: float = RADIUS) -> float:
        return sum(self._near(self.places[chosen & (self.sides == side)], radius) for side in (0, 1)) / 2

    def _near(self, places: Any, radius: float) -> float:
        if self.kind == "repeated":
            gaps = np.abs(np.arange(GRID)[:, None] - np.unique(np.rint(GRID * places)))
            return float((gaps <= GRID * radius).any(axis=1).mean())
        present = np.sort(places[~np.isnan(places)])
        starts, ends = (present - radius).clip(0, 1), (present + radius).clip(0, 1)
        length = float((ends - np.maximum(starts, np.append(0, ends)[:-1])).sum())
        blanks = BLANK_SHARE if self.kind == "mixed" else 0
        return (1 - blanks) * length + blanks * (len(present) < len(places))


def trial(
    kind: str, tested: bool, audited: bool, delta: float, rng: np.random.Generator
) -> Iterator[tuple[str, float, float]]:
    """Each sentence's name, its claim, and the truth for the classifiers that it names."""

    def fresh_risk(count: int, radius: float = RADIUS) -> float:
        fresh = Rows.drawn(kind, count, rng)
        return fresh.mass_near(fresh.noise(rng), radius)

    train, test, seed = Rows.drawn(kind, N_ROWS, rng), Rows.drawn(kind, N_ROWS, rng), int(rng.integers(2**32))
    parts = {"X_test": test.X, "y_test_clean": test.sides} if tested else {}
    if kind == "grouped":
        parts |= {"groups": train.groups, "groups_test": N_ROWS + test.groups if tested else None}
    data, terms = certify.Dataset(train.X, train.sides, **parts), {"delta": delta, "rng": seed, "n_jobs": 1}
    threat = certify.Threat(budgets={"dose": 100 * RADIUS}, free="note") if kind == "mixed" else RADIUS
    noisy = {"noise_rate": NOISE_RATE, **terms}

    sharp = certify.noise_bound(data, threat, n_train=N_ROWS, **noisy)
    yield "Sharp bound", sharp.lower_bound, fresh_risk(N_ROWS)
    yield "Its rows for a risk of 0.3", 0.3, fresh_risk(sharp.required_samples(0.3))
    region = certify.choose_region(data, threat, target_risk=0.02, n_classes=2, **noisy)
    yield "Theorem 2", region.lower_bound, fresh_risk(region.required_samples)
    match = certify.match_poisoner(data, threat, 10, **noisy)
    yield "Theorem 11", match.lower_bound, fresh_risk(match.required_samples, 2 * RADIUS)

    is_wrong, anchors = train.noise(rng), np.arange(len(train.places))
    if tested:
        proxy = certify.proxy_risk(data, is_wrong, threat, **terms)
        yield "Proxy risk", proxy.lower_bound, train.mass_near(is_wrong)
    if kind == "repeated" and not tested:
        anchors = np.delete(anchors, certify.risk_floor(data, radius=threat, **terms).probe_indices)
    realised = train.mass_near(train.agreed(is_wrong, anchors))
    terms |= {"radius": threat, "n_draws": 39}
    yield "Forecast", certify.forecast(data, noise=NOISE_RATE, **terms).lower_bound, realised
    sweep = certify.forecast_sweep(data, noises=[NOISE_RATE], train_sizes=[300], **terms)
    subset = rng.choice(anchors, 300, replace=False)
    yield "An entry of a sweep", sweep.lower_bounds[0, 0], train.mass_near(train.agreed(is_wrong, subset))
    if not audited:
        return
    report = certify.audit(data, radius=threat, clean_labels=True, **noisy)
    yield "The audit's noise bound", report.noise.sharp.lower_bound, fresh_risk(report.noise.n_train)
    yield "The audit's forecast", report.noise.forecast.lower_bound, realised
