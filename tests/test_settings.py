"""No result depends on the memory limit, the threads, the device or the size of a block."""

import inspect
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier

import certify
from certify._core.results import plain
from certify_kernels import Execution

rng = np.random.default_rng(0)
X, X_TEST = rng.random((900, 2)).round(3), rng.random((300, 2))
TRUTH, Y_TEST = ((rows[:, 0] * 3).astype(int) for rows in (X, X_TEST))
Y = certify.corrupt.uniform_noise(TRUTH, 0.1)
TREE = DecisionTreeClassifier(random_state=0).fit(X, Y)
RADIUS = 0.25  # Far more pairs lie this close than the least memory limit can list.
NOISE = {"noise_rate": 0.1}
CALLS = {
    "added_noise_bound": ((X, TRUTH, RADIUS / 3), {"n_train": 200, **NOISE}),
    "audit": ((X, TRUTH, RADIUS), {"X_test": X_TEST, "clean_labels": True, "delta": 0.3, **NOISE}),
    "blame": ((X, Y, RADIUS), {}),
    "choose_region": ((X, RADIUS), {"target_risk": 0.05, "n_classes": 3, **NOISE}),
    "conflict_bound": ((X[:300], Y[:300], 0.05), {}),
    "covering_number": ((X, RADIUS), {}),
    "dense_balls": ((X, X_TEST, RADIUS), {}),
    "filter_backdoors": ((X, Y), {"threat": certify.Threat(0.01)}),
    "find_triggers": ((X, Y), {}),
    "forecast": ((X, TRUTH, RADIUS), {"noise": 0.004, "X_test": X_TEST}),
    "forecast_sweep": ((X, TRUTH, RADIUS), {"noises": [0.004], "train_sizes": [100, 700]}),
    "match_poisoner": ((X, RADIUS, 3), NOISE),
    "model_risk": ((TREE, X_TEST, Y_TEST, 0.02), {"X_train": X}),
    "nearest_other_label": ((X, Y), {}),
    "noise_bound": ((X, RADIUS), {"n_train": 200, **NOISE}),
    "poison_tolerance": ((certify.RadiusVoteClassifier(RADIUS).fit(X, Y), X_TEST, Y_TEST, 0.02), {}),
    "proxy_risk": ((X, Y != TRUTH, 0.03), {"X_test": X_TEST}),
    "rank_labels": ((X, Y, RADIUS), {}),
    "repair": ((X[:300], Y[:300], 0.05), {"X_test": X_TEST[:40], "y_test_clean": Y_TEST[:40]}),
    "risk_curve": ((X, Y), {}),
    "risk_floor": ((X, Y, RADIUS), {"train_error": 0.08}),
    "risk_tradeoff": ((X, Y, RADIUS), {}),
    "screen": ((X[:300], Y[:300], 0.05), {"max_loss": 0.1}),
    "worst_poisoning": ((X, RADIUS, 3), {}),
}
NO_BOUNDS = {"embed"}


def answer(name, **machine):
    arguments, options = CALLS[name]
    return plain(getattr(certify, name)(*arguments, **options, **machine))


@cache
def usual_answer(name):
    return answer(name)


def test_every_call_that_takes_the_settings_is_here():
    calls = (name for name in certify.__all__ if inspect.isfunction(getattr(certify, name)))
    takers = {
        name for name in calls if "memory_limit" in inspect.signature(getattr(certify, name)).parameters
    }
    assert takers - NO_BOUNDS == set(CALLS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=3)
@given(
    memory_limit=st.integers(10**6, 10**7),
    n_jobs=st.sampled_from([3, 1, -2]),
    device=st.sampled_from(["cpu", "auto"]),
    block_rows=st.sampled_from([None, 150, 333]),
)
def test_the_answer_is_the_same(name, block_rows, **machine):
    expected = usual_answer(name)
    with (
        mock.patch(
            "certify._core.settings.Execution",
            lambda *given: replace(Execution(*given), block_rows=block_rows),
        ),
        mock.patch("certify._core.side_by_side._FEWEST_ROWS", 0),
    ):
        assert answer(name, **machine) == expected
