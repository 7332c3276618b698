import dataclasses
import inspect

import numpy as np
import pytest
from matplotlib.figure import Figure

import certify

X = np.random.default_rng(0).random((600, 2))
Y = X[:, 0] > 0.5
BALL, NOISE = {"X": X, "radius": 0.2}, {"noise_rate": 0.1}
ARGUMENTS = {
    "covering_number": {"X": X, "ball_radius": 0.1},
    "dense_balls": {"X": X, "centers": X[:9], "ball_radius": 0.1},
    "required_samples": {"n_balls": 9, "mass": 0.5, "n_classes": 2} | NOISE,
    "choose_region": BALL | NOISE | {"target_risk": 0.1, "n_classes": 2},
    "noise_bound": BALL | NOISE | {"n_train": 500},
    "forecast": BALL | {"y_clean": Y, "noise": 0.1},
    "forecast_sweep": BALL | {"y_clean": Y, "noises": [0.1, 0.2], "n_draws": 39},
    "worst_poisoning": BALL | {"n_flips": 3},
    "proxy_risk": BALL | {"mislabelled": [1, 2], "X_test": X + 0.01},
    "match_poisoner": BALL | NOISE | {"n_flips": 3},
}


def call(name, **changes):
    return getattr(certify, name)(**ARGUMENTS[name] | changes)


@pytest.mark.parametrize(
    ("name", "changes", "evidence", "words"),
    [
        ("covering_number", {}, "proved", "must not go into Theorem 2"),
        ("dense_balls", {}, "proved", "not of their distribution"),
        ("worst_poisoning", {}, "proved", "no choice of 3 rows exceeds"),
        ("choose_region", {}, "statistical", "at most 2 true classes"),
        ("noise_bound", {}, "statistical", "fresh training set of 500 rows with 10% label noise"),
        ("noise_bound", {"method": "theorem2", "n_classes": 2}, "statistical", "no evidence of robustness"),
        ("forecast", {}, "statistical", "once this noise falls on these rows"),
        ("forecast", {"radius": 0}, "statistical", "no evidence of robustness"),
        ("forecast_sweep", {}, "statistical", "each entry by itself"),
        ("forecast_sweep", {"noises": [0.1], "train_sizes": [9, 99]}, "statistical", "99"),
        ("proxy_risk", {}, "statistical", "ignores labels"),
        ("match_poisoner", {}, "statistical", "within twice that"),
    ],
)
def test_a_result_is_frozen_says_what_it_claims_and_plots(name, changes, evidence, words):
    result = call(name, **changes)
    assert (result.evidence, result.norm) == (evidence, "linf")
    assert words in str(result)
    assert all(sentence in str(result) for sentence in result.assumptions)
    assert bool(result.assumptions) == (evidence == "statistical")
    assert repr(result).startswith(f"{type(result).__name__}(")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.radius = 1
    ax = Figure().subplots()
    assert result.plot(ax) is ax
    assert ax.has_data() and ax.get_xlabel() and ax.get_ylabel()


def test_the_frontier_prints_as_a_table_from_its_first_region_to_its_last():
    frontier = call("choose_region").frontier
    assert all(f"{frontier.required_samples[i]:,}" in str(frontier) for i in (0, -1))


@pytest.mark.parametrize("name", ["choose_region", "noise_bound", "forecast", "match_poisoner"])
def test_a_seed_fixes_the_answer_whatever_the_threads(name):
    first, again, other = (call(name, radius=0.1, n_jobs=n, rng=seed) for n, seed in ((1, 0), (2, 0), (1, 1)))
    assert first.lower_bound == again.lower_bound != other.lower_bound


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("value", [-0.1, np.inf, np.nan])
def test_a_number_out_of_range_is_named(name, value):
    numbers = {"radius", "ball_radius", "noise_rate", "noise", "delta", "target_risk", "mass", "alpha"}
    for argument in numbers & set(inspect.signature(getattr(certify, name)).parameters):
        with pytest.raises(ValueError, match=f"^{argument} must be"):
            call(name, **{argument: value})


@pytest.mark.parametrize("name", ["choose_region", "noise_bound", "forecast", "match_poisoner"])
def test_too_few_rows_to_split(name):
    labels = {"y_clean": Y[:4]} if name == "forecast" else {}
    with pytest.raises(ValueError, match="4 rows, too few to split"):
        call(name, X=X[:4], **labels)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("choose_region", {"target_risk": 0.3}, "unreachable: Theorem 2 guarantees a quarter"),
        ("choose_region", {"radius": 0.01}, "unreachable: it needs a region of mass 0.4"),
        ("choose_region", {"n_classes": 1}, "n_classes must be at least 2"),
        ("noise_bound", {"noise_rate": 0.6}, "noise_rate must be at most 0.5"),
        ("noise_bound", {"method": "theorem2"}, "needs n_classes"),
        ("noise_bound", {"method": "best"}, "method must be"),
        ("noise_bound", {"X": X * 1e-200, "radius": 1e-300, "norm": 2}, "too close for the squares"),
        ("noise_bound", {"n_train": 0}, "n_train must be at least 1"),
        ("dense_balls", {"weights": [1, 2]}, "one number for each of 600 rows"),
        ("dense_balls", {"weights": X[:, 0] - 0.5}, "must not be negative"),
        ("dense_balls", {"centers": [[0, 0, 0]]}, "rows of centers have shape"),
        ("worst_poisoning", {"n_flips": 601}, "only 600 rows"),
        ("proxy_risk", {"mislabelled": [600]}, "index outside"),
        ("proxy_risk", {"mislabelled": Y.astype(int)}, "looks like a mask"),
        ("proxy_risk", {"mislabelled": Y[:5]}, "boolean mask of the 600 rows"),
        ("forecast", {"n_draws": 10}, "at least 39 for delta 0.05"),
        ("forecast", {"delta": 1e-9}, "needs 1,999,999,999 draws"),
        ("forecast", {"y_clean": np.zeros(600)}, "one class"),
        ("forecast", {"noise": np.eye(3)}, "number of classes is 2"),
        ("forecast", {"noise": lambda X, y, rng: y[1:]}, "result of noise has 479 labels"),
        ("forecast", {"noise": certify.corrupt.LongTailNoise(0.1)}, "pass separate rows as X_test"),
        ("forecast", {"y_test_clean": Y}, "needs X_test"),
        ("forecast_sweep", {"train_sizes": [600]}, "only 480 rows"),
        ("forecast_sweep", {"noises": []}, "noises is empty"),
    ],
)
def test_a_refusal_names_its_cause(name, changes, cause):
    with pytest.raises(ValueError, match=cause):
        call(name, **changes)


def test_a_target_that_no_size_reaches_gives_the_best_that_one_does():
    bound = call("noise_bound", radius=0.02)
    with pytest.raises(
        ValueError, match=r"unreachable: \d+ of 200 held-out rows .* certifies [\d.]+% at best"
    ):
        bound.required_samples(0.9)


def test_repeated_rows_are_warned_of_at_the_callers_line():
    with pytest.warns(certify.RepeatedRowsWarning) as caught:
        bound = call("noise_bound", X=X.round(1))
    assert caught[0].filename == __file__
    assert str(caught[0].message) in bound.assumptions
