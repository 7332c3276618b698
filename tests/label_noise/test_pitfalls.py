"""Inputs on which a bound about label noise once was false, or depended on how it was run."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest

import certify
from certify import corrupt, datasets
from certify._bounds import balls

RNG = np.random.default_rng(0)
SQUARE = RNG.random((1500, 2))


def copies(n_groups):
    return RNG.random((n_groups, 6)).repeat(8, axis=0) + 1e-4 * RNG.random((8 * n_groups, 6))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_repeated_rows_the_forecast_names_the_rows_that_must_be_fitted():
    X = RNG.integers(200, size=1000)
    found = certify.forecast(X, X > 100, 3, noise=0.1)
    assert "fits the 800 rows not held out (less any identical ones whose labels differ)" in found.sentence
    assert "outvote" in str(found)
    assert "fits these rows can" in certify.forecast(SQUARE, SQUARE[:, 0] > 0.5, 0.01, noise=0.1).sentence


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("step", [1, 8], ids=["test rows in groups too", "lone test rows"])
def test_copies_among_the_training_rows_are_no_evidence_about_new_groups(step):
    X = copies(150)
    report = certify.audit(X, X[:, 0] > 0.5, 0.01, X_test=copies(150)[::step], noise_rate=0.1)
    assert report.noise.sharp.lower_bound == report.noise.theorem2.lower_bound == 0


def test_copies_are_warned_of_until_their_groups_are_given():
    X, terms = copies(300), {"noise_rate": 0.1, "n_train": 2400}
    with pytest.warns(UserWarning, match="groups"):
        assert certify.noise_bound(X, 0.01, **terms).lower_bound > 0.2
    bound = certify.noise_bound(X, 0.01, groups=np.arange(2400) // 8, **terms)
    assert bound.lower_bound == 0 and "of 2,400 groups" in bound.sentence


@pytest.mark.parametrize(
    "call",
    [
        lambda **run: certify.forecast(SQUARE, SQUARE[:, 0] > 0.5, 0.3, noise=0.005, n_draws=39, **run),
        lambda **run: certify.choose_region(SQUARE, 0.5, target_risk=0.1, noise_rate=0.1, n_classes=2, **run),
        lambda **run: certify.covering_number(SQUARE, 0.2, **run),
        lambda **run: certify.worst_poisoning(SQUARE, 0.2, 3, **run),
        lambda **run: certify.match_poisoner(SQUARE, 0.2, 3, noise_rate=0.1, **run),
    ],
)
def test_a_memory_limit_changes_nothing(call):
    assert call(memory_limit="1MB").to_json() == call().to_json()


def test_default_seeds_give_independent_streams():
    data, zeros, classes = datasets.TwoCubes(1, 0.5, 0.5), np.zeros(4000, int), {"classes": [0, 1]}
    events = [
        data.sample(4000).X[:, 0] < 0.5,
        data.sample(4001).X[:4000, 0] < 0.5,
        datasets.ThinSlab().sample(4000).y_clean,
        corrupt.uniform_noise(zeros, 0.5, **classes),
        corrupt.class_conditional_noise(zeros, [[0.5, 0.5], [0, 1]], **classes),
        corrupt.LongTailNoise(0.5, tail_share=1)(zeros, zeros, **classes),
        corrupt.add_backdoor(zeros, [*zeros[1:], 1], [1], 1, fraction=0.5, replace=True).is_poison,
    ]
    assert max(abs(np.corrcoef(a, b)[0, 1]) for a, b in combinations(events, 2)) < 0.07


@pytest.mark.parametrize("answer", [None, 0.0, 1.0])
def test_a_wrong_answer_of_the_integer_solver_is_dropped(answer, monkeypatch):
    def solver(values, **_):
        return SimpleNamespace(x=None if answer is None else np.full(len(values), answer), mip_dual_bound=-6)

    monkeypatch.setattr("scipy.optimize.milp", solver)
    worst = certify.worst_poisoning([0, 1, 2, 2, 3, 4, 4, 5, 6], 1, 2)
    assert worst.coverage <= 8 / 9 <= worst.upper_bound
    ring = np.exp(2j * np.pi * np.arange(5) / 5)
    cover = certify.covering_number(np.column_stack([ring.real, ring.imag]), 0.7, norm=2)
    assert cover.lower <= 3 <= cover.upper


@pytest.mark.filterwarnings("ignore::certify.RepeatedRowsWarning")
def test_repeated_rows_add_no_pairs(monkeypatch):
    listed, pairs_within = [], balls.pairs_within
    monkeypatch.setattr(
        balls, "pairs_within", lambda *a, **k: listed.append(pairs_within(*a, **k)) or listed[-1]
    )
    bound = certify.noise_bound(RNG.integers(3, size=(9000, 3)), 0.5, noise_rate=0.1, n_train=9000)
    assert sum(len(pairs.indices) for pairs in listed) == 3000
    assert bound.lower_bound > 0.85
