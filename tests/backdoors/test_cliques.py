"""The cliques and the local search that narrow the bracket, and the floor on new inputs."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

import certify
from certify._bounds.conflicts import cover
from certify._certificates.checks import conflict_claim
from certify._data import as_sample
from tests.backdoors.test_conflicts import check_witnesses
from tests.backdoors.truth import least_loss, small_sets

NO_WITNESSES = {"divisors": None, "pairs": [], "cycles": [], "clusters": []}
# At radius 1 the first five rows all conflict, but for the two copies. The last two conflict with each other.
X, y = np.array([[0], [1], [2], [2], [2], [9], [10]]), np.array([0, 1, 2, 3, 3, 0, 1])


def proved(cliques, charges, X=X, y=y, radius=1, norm="inf", **others):
    document = NO_WITNESSES | {"cliques": cliques, "charges": charges} | others
    return conflict_claim(document, as_sample(X, y, certify.Threat(radius, norm))).n_lost


@pytest.mark.parametrize(
    ("cliques", "charges", "n_lost"),
    [
        ([[0, 1, 2, 3]], [10_000], 3),
        ([[0, 1, 2, 3]], [20_000], 3),
        ([[0, 1, 2, 3]], [50_000], 0),
        ([[0, 1, 2, 3]], [3_333], 1),
        ([[0, 1], [1, 2], [0, 2]], [5_000] * 3, 2),
        ([[0, 1]] * 3, [10_000] * 3, 0),
    ],
)
def test_what_charges_prove(cliques, charges, n_lost):
    assert proved(cliques, charges) == n_lost


@pytest.mark.parametrize(
    ("cliques", "charges", "others", "reason"),
    [
        ([[1, 2, 5]], [10_000], {}, "more than twice the radius"),
        ([[0, 3, 4]], [10_000], {}, "same label"),
        ([[0, 0]], [10_000], {}, "same label"),
        ([[0, 3]], [10_000], {"pairs": [[1, 4]]}, "uses a row twice"),
        ([[0, 1]], [-1], {}, "charges"),
        ([[0, 1]], [0.5], {}, "charges"),
        ([[0, 1]], [], {}, "must have a charge"),
        ([[0]], [1], {}, "must have a charge, and 2 to 64"),
        ([[0, 7]], [1], {}, "not rows of X"),
    ],
)
def test_forged_cliques_are_refused(cliques, charges, others, reason):
    with pytest.raises(certify.InvalidCertificate, match=reason):
        proved(cliques, charges, **others)


@settings(max_examples=40)
@given(small_sets(most_classes=6, most_rows=10), st.integers(0, 2**32))
def test_no_charges_prove_more_than_the_least_cover(case, seed):
    (X, y, radius, norm), rng = case, np.random.default_rng(seed)
    least, cliques, charges = round(least_loss(*case) * len(X)), [], []
    for _ in range(25):
        clique, charge = rng.integers(len(X), size=rng.integers(2, 5)).tolist(), int(rng.integers(15_000))
        try:
            assert proved([*cliques, clique], [*charges, charge], X, y, radius, norm) <= least
        except certify.InvalidCertificate:
            continue
        cliques, charges = [*cliques, clique], [*charges, charge]


@pytest.mark.parametrize("copies", [1, 40])
def test_crowded_classes_are_bracketed_far_above_any_matching(tmp_path, monkeypatch, copies):
    rng = np.random.default_rng(0)
    drawn = np.append(np.arange(400), np.repeat(np.arange(10), copies - 1))
    X, y = rng.uniform(size=(400, 2))[drawn], rng.integers(0, 8, 400)[drawn]
    bound = certify.conflict_bound(X, y, 0.06)
    check_witnesses(bound, X, y, 0.06, "linf", tmp_path)
    monkeypatch.setattr(cover, "LEAST_GAP", 1)
    loose = certify.conflict_bound(X, y, 0.06)
    assert loose.lower_bound + 0.05 < bound.lower_bound <= bound.upper_bound <= loose.upper_bound
    assert bound.upper_bound - bound.lower_bound < 0.03 and (
        copies > 1 or len(bound.cover) < len(loose.cover)
    )


def noisy_halves(n_rows, seed):
    """Two distant points, each with 30% of wrong labels. The best classifier has robust loss 0.3."""
    rng = np.random.default_rng(seed)
    side = rng.integers(2, size=n_rows)
    return 10.0 * side, side ^ (rng.random(n_rows) < 0.3)


@pytest.mark.parametrize("copies", [1, 10])
def test_the_floor_on_new_inputs_is_too_high_at_most_delta_of_the_time(copies):
    groups, floors = np.repeat(np.arange(150), copies), []
    for seed in range(100):
        X, y = (part[groups] for part in noisy_halves(150, seed))
        floors.append(certify.conflict_bound(X, y, 1, groups=groups, delta=0.2).floor.lower_bound)
    n_overclaimed = int(np.sum(np.array(floors) > 0.3))
    assert n_overclaimed >= 5 and binomtest(n_overclaimed, 100, 0.2, "greater").pvalue > 0.05


def test_the_floor_is_clopper_pearsons_and_names_its_terms():
    bound = certify.conflict_bound(*noisy_halves(500, 0), 1)
    expected = binomtest(bound.n_lost, 500, alternative="greater").proportion_ci(0.95).low
    assert bound.floor.lower_bound == pytest.approx(expected) and bound.floor.sentence in str(bound)
    assert "against labels as noisy as these" in bound.floor.sentence
    assert "drawn_rows" in json.loads(bound.to_json())["floor"]["assumptions"]


def test_a_scale_gives_no_floor():
    bound = certify.conflict_bound(*noisy_halves(50, 0), certify.Threat(0.1, scale="range"))
    assert bound.floor is None and "No bound for new inputs follows" in str(bound)
