"""How often any claim of a report is false, on a line, where every true risk is a sum of lengths."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binom

from bench.papers import overclaiming
from certify._report import audit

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


@pytest.fixture(autouse=True)
def _one_round_of_the_attack(monkeypatch):
    """On a line it finds nearly all that there is, and the limits hold however soon it stops."""
    monkeypatch.setattr("certify._models.black_box.BlackBox.rounds", 1)


def excesses(seed, *, radius=RADIUS, noise_rate=None):
    """By how much each claim is above the truth. A noise bound is judged on a set drawn for it afterwards."""
    rng = np.random.default_rng(seed)
    rows, probes, labels = rng.random(40), rng.random(300), rng.random(40) < 0.2
    model = Spikes(rows[:4])
    noise = {"noise_rate": noise_rate, "n_train": 100, "clean_labels": True} if noise_rate else {}
    report = audit(rows, labels, radius, X_test=probes, model=model, delta=DELTA, rng=seed, n_jobs=1, **noise)
    radius, steps = report.threat.radius, zip(report.curve.radii, report.curve.lower_bounds, strict=True)
    excess = {
        "floor": report.floor.lower_bound - least_risk(rows, labels, radius),
        "curve": max((bound - least_risk(rows, labels, step) for step, bound in steps), default=0),
        "model": report.model.lower_bound - model.risk(radius),
        # No test row is a spike, so all are of one class.
        "by_class": report.model.by_class[False].lower_bound - model.risk(radius),
    }
    if noise_rate:
        fresh = least_risk(rng.random(100), rng.random(100) < noise_rate, radius)
        redrawn = least_risk(rows, labels ^ (rng.random(40) < noise_rate), radius)
        assert min(report.noise.sharp.lower_bound, report.noise.forecast.lower_bound) > 0
        excess |= {
            "sharp": report.noise.sharp.lower_bound - fresh,
            "theorem2": report.noise.theorem2.lower_bound - fresh,
            "forecast": report.noise.forecast.lower_bound - redrawn,
        }
    return excess


def too_often_false(trials, rates):
    """Each claim answers to its own share. Against the whole of delta, a small one could never fail."""
    n_false = Counter(claim for trial in trials for claim, excess in trial.items() if excess > 0)
    return {claim for claim, rate in rates.items() if n_false[claim] > binom.ppf(0.999, len(trials), rate)}


def rates(leading, others):
    """The model and its classes have half of their shares for each end."""
    shares = {leading: 0.9 * DELTA} | dict.fromkeys(others.split(), 0.1 * DELTA / len(others.split()))
    return {"floor": shares["curve"]} | shares | {claim: shares[claim] / 2 for claim in ("model", "by_class")}


GIVEN = rates("floor", "curve tradeoff model by_class")


@pytest.mark.parametrize(
    ("n_trials", "options", "allowed", "tight"),
    [
        (60, {}, GIVEN, {"floor": 0.03, "curve": 0.05, "model": 0.07}),
        (20, {"radius": None}, rates("curve", "tradeoff model by_class"), {"floor": 0.13, "model": 0.07}),
        (
            15,
            {"noise_rate": 0.15},
            rates("floor", "curve tradeoff model by_class sharp theorem2 forecast"),
            {"sharp": 0.8, "forecast": 0.4},
        ),
    ],
    ids=["given radius", "guessed radius", "noise bounds"],
)
def test_each_claim_is_false_no_more_often_than_its_share_allows(n_trials, options, allowed, tight):
    trials = [excesses(seed, **options) for seed in range(n_trials)]
    assert too_often_false(trials, allowed) == set()
    # The trials would show a claim that was higher by so much.
    raised = [{claim: trial[claim] + step for claim, step in tight.items()} for trial in trials]
    assert too_often_false(raised, allowed) == set(tight)


def test_the_simulation_catches_a_delta_that_is_not_shared_out(monkeypatch):
    monkeypatch.setattr(
        "certify._report.report.share_out", lambda delta, claims: dict.fromkeys(claims, delta)
    )
    assert "model" in too_often_false([excesses(seed) for seed in range(25)], GIVEN)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", overclaiming.KINDS)
def test_each_sentence_on_each_kind_of_rows_also_through_the_command(kind):
    world = overclaiming.World(kind, True, np.random.default_rng(0))
    sources = [overclaiming.floors, overclaiming.audits, overclaiming.commands]
    sources += [] if kind == "mixed" else [overclaiming.models]
    verdicts = [verdict for source in sources for verdict in source(world, 0.01)]
    assert [name for name, is_false, claim, _ in verdicts if is_false or not claim] == []


@pytest.mark.parametrize("kind", overclaiming.KINDS)
def test_the_least_risk_with_errors_is_that_of_trying_every_choice(kind):
    world = overclaiming.World(kind, False, np.random.default_rng(1))
    rows = np.arange(len(world.is_wrong))
    wrong = np.flatnonzero(world.train.agreed(world.is_wrong, rows))
    truths = world.risks_by_errors(rows)
    risks = [world.train.mass_near(np.isin(rows, wrong[wrong != row]), 0.03) for row in (-1, *wrong)]
    assert truths[np.isfinite(truths)][:2] == pytest.approx([risks[0], min(risks)])
