"""How often each statistical bound exceeds a truth that is known. A large delta makes a fault show."""

import numpy as np
import pytest
from scipy.stats import binom

import certify
from bench.papers.constructions.overclaiming import KINDS, trial
from tests.label_noise.oracles import forced_risk, length_near, noisy_line

DELTA = 0.3


@pytest.fixture(autouse=True)
def _no_search_for_near_copies(monkeypatch):
    """It only warns, and takes a fifth of the time."""
    for module in ("bound", "forecasts", "poisoning", "region"):
        monkeypatch.setattr(f"certify._label_noise.{module}.warn_of_copies", lambda *_: None)


def assert_rare(overclaims, chance):
    assert sum(overclaims) <= binom.isf(1e-3, len(overclaims), chance)


def cluster_risks(masses, noise_rate, n_train, rng):
    """Many training sets' risks, where a tight cluster is vulnerable once it holds a wrong label."""
    counts = rng.multinomial(n_train, [*noise_rate * masses, 1 - noise_rate], 2000)
    return (counts[:, :-1] > 0) @ masses


@pytest.mark.parametrize(
    ("masses", "n_rows", "n_train"),
    [
        (np.ones(1), 300, 10),  # All or nothing: a claim must wait until a wrong label is likely enough.
        (np.ones(1), 300, 60),
        (np.ones(20), 900, 300),
        (np.ones(200), 600, 4000),  # Far more training rows than X has.
        (1 / np.arange(1, 300), 900, 1000),
    ],
)
def test_the_sharp_bound_on_clusters(masses, n_rows, n_train):
    rng, masses = np.random.default_rng(0), masses / masses.sum()
    risks = cluster_risks(masses, 0.1, n_train, rng)
    samples = 10 * rng.choice(len(masses), (60, n_rows), p=masses) + rng.random((60, n_rows))
    bounds = np.array(
        [certify.noise_bound(X, 1, noise_rate=0.1, n_train=n_train, delta=DELTA).lower_bound for X in samples]
    )
    assert (bounds[:, None] > risks).mean() <= DELTA
    assert n_train == 10 or bounds.mean() > 0.4 * risks.mean()


@pytest.mark.parametrize("noise_rate", [0.05, 0.5])
def test_the_sharp_bound_and_its_inverse_on_a_line_with_two_classes(noise_rate):
    rng, n_train, fixed, inverse, ratios = np.random.default_rng(0), int(150 / noise_rate), [], [], []
    for _ in range(60):
        bound = certify.noise_bound(
            rng.random(3000), 0.002, noise_rate=noise_rate, n_train=n_train, delta=DELTA
        )
        risk = forced_risk(*noisy_line(n_train, noise_rate, rng), 0.002)
        fixed.append(bound.lower_bound > risk)
        inverse.append(forced_risk(*noisy_line(bound.required_samples(0.5), noise_rate, rng), 0.002) < 0.5)
        ratios.append(bound.lower_bound / risk)
    assert_rare(fixed, DELTA)
    assert_rare(inverse, DELTA)
    assert np.mean(ratios) > 0.6


def test_the_mass_of_a_region():
    rng, terms = np.random.default_rng(0), {"target_risk": 0.06, "noise_rate": 0.3, "n_classes": 2}
    regions = [certify.choose_region(rng.random(400), 0.01, delta=DELTA, **terms) for _ in range(40)]
    assert_rare([region.mass > length_near(region.centers, 0.005) for region in regions], DELTA / 2)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_theorem_2_has_just_the_rows_that_three_quarters_of_the_mass_need(n_classes):
    """Its proof needs a wrong label in each pair of ball and class that has a quarter of the mean mass."""
    n_pairs, mass, rate = 20 * n_classes, 0.5, 0.1
    size = certify.required_samples(20, mass, rate, n_classes=n_classes, delta=DELTA)
    chances = np.full(n_pairs - 1, rate * mass / 4 / n_pairs)
    counts = np.random.default_rng(0).multinomial(size, [*chances, 1 - chances.sum()], 4000)
    assert 0.7 * DELTA < (counts[:, :-1] == 0).any(axis=1).mean() <= DELTA


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS[1:])
def test_each_sentence_on_repeated_grouped_and_mixed_rows(kind):
    rng = np.random.default_rng(0)
    found = [entry for tested in (False, True) for entry in trial(kind, tested, False, 0.05, rng)]
    assert [name for name, claim, truth in found if not 0 < claim <= truth] == []


@pytest.mark.parametrize("labelled", [False, True])
def test_the_forecast(labelled):
    rng, overclaims, ratios = np.random.default_rng(0), [], []
    for _ in range(150):
        (places, labels), probes = noisy_line(300, 0.03, rng), rng.random(1000)
        test = {"X_test": probes, "y_test_clean": probes > 0.5 if labelled else None}
        bound = certify.forecast(
            places, places > 0.5, 0.03, noise=0.03, n_draws=19, delta=DELTA, rng=rng, **test
        )
        risk = forced_risk(places, labels, 0.03)
        overclaims.append(bound.lower_bound > risk)
        ratios.append(bound.lower_bound / risk)
    assert_rare(overclaims, DELTA)
    assert np.median(ratios) > 0.6


def test_the_proxy_risk():
    rng, places = np.random.default_rng(0), [0.1, 0.15, 0.7]
    bounds = [
        certify.proxy_risk(places, [True] * 3, 0.05, X_test=rng.random(200), delta=0.1) for _ in range(300)
    ]
    overclaims = [bound.lower_bound > 0.25 for bound in bounds]
    assert_rare(overclaims, 0.1)
    assert any(overclaims)


def test_theorem_11():
    rng, poisoners, uniforms = np.random.default_rng(0), [], []
    for _ in range(60):
        match = certify.match_poisoner(rng.random(300), 0.005, 20, noise_rate=0.1, delta=DELTA)
        flipped = rng.random(rng.binomial(match.required_samples, 0.1))
        poisoners.append(match.poisoner.lower_bound > 20 * 0.01)
        uniforms.append(match.lower_bound > length_near(flipped, 0.01))
    assert_rare(poisoners, DELTA / 2)
    assert_rare(uniforms, DELTA)
