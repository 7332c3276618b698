import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from bench.papers.backdoors import margins
from certify import corrupt
from tests.backdoors.truth import subspace_set


def widest_margin(X, y):
    """In the plane the best normal joins two rows, or is perpendicular to such a line."""
    joins = (X[:, None] - X).reshape(-1, 2)
    normals = np.vstack([joins, joins[:, ::-1] * [1, -1]])
    normals = normals[normals.any(axis=1)]
    heights = X @ normals.T / np.linalg.norm(normals, axis=1)
    return (heights[y == 1].min(axis=0) - heights[y == 0].max(axis=0)).max(initial=0) / 2


@given(st.integers(0, 2**32), st.integers(2, 12), st.integers(0, 8), st.sampled_from([2.0**-40, 1, 2.0**40]))
def test_the_limits_hold_the_true_margin_closely(seed, n_rows, gap, scale):
    y = np.arange(n_rows) % 2
    X = scale * (np.random.default_rng(seed).integers(0, 5, (n_rows, 2)) + gap * y[:, None])
    truth, result = widest_margin(X, y), certify.margin_test(X, y, 0.7 * scale)
    assert result.lower_bound <= truth <= result.upper_bound <= result.lower_bound + 1e-6 * scale
    assert (result.verdict == "reject") == (truth < 0.7 * scale)
    assert widest_margin(X[result.rows], y[result.rows]) <= result.upper_bound


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("size", "verdict"), [(0.01, "reject"), (0.99, "reject"), (30, "inconclusive")])
def test_a_trigger_smaller_than_the_margin_is_caught(size, verdict, replace):
    X, y = subspace_set(300, 20, 3, rng=0)
    assert certify.margin_test(X, y, 1).lower_bound >= 1
    trigger = corrupt.orthogonal_trigger(X, size, norm=2)
    poisoned = corrupt.add_backdoor(X, y, trigger, 1, fraction=0.05, replace=replace)
    result = certify.margin_test(poisoned.X, poisoned.y, 0.995)
    assert result.verdict == verdict
    if verdict == "reject":
        assert result.evidence == "proved" and poisoned.is_poison[result.rows].any()


def test_too_few_rows_hide_a_small_trigger_so_a_margin_that_holds_accepts_nothing():
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 500))
    X[:, 0] = 2 * y - 1
    trigger = corrupt.random_trigger(500, 0.1, norm=2)
    poisoned = corrupt.add_backdoor(X, y, trigger, 1, fraction=0.2, replace=True)
    result = certify.margin_test(poisoned.X, poisoned.y, 1)
    assert result.lower_bound > 1 and (result.verdict, result.evidence) == ("inconclusive", None)


def test_the_narrowest_two_classes_decide_and_a_tie_does_not_reject():
    X, y = [[0], [10], [12], [30]], ["a", "b", "c", "d"]
    assert certify.margin_test(X, y, 1).verdict == "inconclusive"
    result = certify.margin_test(X, y, 1.001)
    assert (result.verdict, result.rows.tolist()) == ("reject", [1, 2])


@pytest.mark.parametrize(
    ("X", "y", "reason"),
    [([0, 1], [0, 0], "two different labels"), ([0, 2**60], [0, 1], "subtract an offset")],
)
def test_bad_input_is_refused_with_its_cause(X, y, reason):
    with pytest.raises(ValueError, match=reason):
        certify.margin_test(X, y, 1)


@pytest.mark.parametrize(("size", "verdict"), [(0.5, "reject"), (1.6, "reject"), (1.74, "inconclusive")])
def test_past_the_size_that_geometry_gives_the_margin_holds_and_the_backdoor_works(size, verdict):
    found = margins.attacked(size, 1000, np.random.default_rng(0))
    assert found.test.verdict == verdict
    assert margins.best_margin(size) <= found.test.lower_bound <= 1.1 * margins.best_margin(size)
    assert (found.clean_error, found.backdoor_success) == (0, 1)
