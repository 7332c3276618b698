import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from certify._bounds import BallSearch
from certify._bounds.tradeoff import charges as charge_search
from certify._certificates import UNIT, Charges, fewest_vulnerable
from certify._core.identical import Distinct, unopposed
from certify._threat import Ball
from certify_kernels import Execution, Metric
from tests.floor.strategies import noisy_square
from tests.oracle import distance_matrix
from tests.tradeoff.cases import (
    contradicts,
    count_vulnerable,
    least_counts,
    least_errors,
    tiny_cases,
    without,
)


@given(tiny_cases())
def test_the_two_ends_enclose_the_minimum_over_all_error_sets(case):
    X, y, radius, options = case
    tradeoff, least = certify.risk_tradeoff(X, y, radius, **options), least_counts(*case)
    n_forced = least_errors(X, y)
    assert n_forced or tradeoff.vulnerable_at(0) == (least[0], least[0])
    assert tradeoff.least_train_error == least_errors(X, y) / len(X)
    for k in range(n_forced, len(X) + 1):
        (lower, upper), rows = tradeoff.vulnerable_at(k / len(X)), tradeoff.rows_to_give_up(k / len(X))
        assert lower <= least[k]
        assert len(rows) <= k
        assert not (n_forced and contradicts(X, y, without(rows, len(X))))
        assert count_vulnerable(*case, without(rows, len(X))) == upper


@given(tiny_cases(), st.floats(0, 1))
def test_a_floor_counts_no_more_than_the_minimum(case, train_error):
    X, y, radius, options = case
    k = sum(k / len(X) <= train_error for k in range(1, len(X) + 1))
    if k < least_errors(X, y):
        with pytest.raises(ValueError, match=f"at least {least_errors(X, y)} of these {len(X)} labels"):
            certify.risk_floor(X, y, radius, train_error=train_error, **options)
        return
    floor, least = certify.risk_floor(X, y, radius, train_error=train_error, **options), least_counts(*case)
    assert (floor.n_errors, floor.n_left_out, floor.n_anchors) == (k, 0, len(X))
    assert floor.n_vulnerable <= least[k]
    assert np.sum(floor.probe_distances <= radius) == count_vulnerable(*case, without([], len(X)))


@given(tiny_cases(), st.integers(0, 2**32))
def test_any_charges_at_all_give_a_true_count(case, seed):
    X, y, radius, options = case
    probes, anchors = Distinct.of(options["X_test"], options.get("y_test_clean")), Distinct.of(X, y)
    payers, rows = np.nonzero(distance_matrix(options["X_test"], X, options["norm"]) <= radius)
    amounts = np.random.default_rng(seed).choice([0, 1, UNIT // 2, UNIT, 2 * UNIT], len(rows))
    charges = Charges(probes.places[payers], anchors.places[rows], amounts)
    assert (
        fewest_vulnerable(charges, probes, anchors) <= least_counts(X, y, radius, options, possible=False)
    ).all()


def clusters(*labels_and_probes):
    """Far apart, each with anchors of these labels and so many probes that see them all."""
    X = [100 * i + j for i, (labels, _) in enumerate(labels_and_probes) for j in range(len(labels))]
    probes = [100 * i - 1 - j / 100 for i, (_, n) in enumerate(labels_and_probes) for j in range(n)]
    return X, [label for labels, _ in labels_and_probes for label in labels], probes


@pytest.mark.parametrize(
    ("parts", "k", "count"),
    [
        ([("aab", 7), ("aab", 3)], 1, 3),
        ([("abc", 6)], 1, 3),  # Charging one label as much as the other two together would give 0.
        ([("ab", 10)] + [("ab", 1)] * 20, 2, 19),  # With every probe at its full value it would be 10.
    ],
)
def test_the_charges_reach_the_linear_program(parts, k, count):
    X, y, probes = clusters(*parts)
    assert certify.risk_floor(X, y, 10, X_test=probes, train_error=k / len(X)).n_vulnerable == count
    assert certify.risk_tradeoff(X, y, 10, X_test=probes).vulnerable_at(k / len(X))[0] == count


def test_forced_errors_cannot_be_spent_elsewhere(tmp_path):
    X, y, probes = [0, 1, 2, 50, 50, 50, 90, 90], list("aabaabab"), [1] * 7 + [50, 90]
    for k, count in [(2, 7), (3, 0)]:
        floor = certify.risk_floor(X, y, 2, X_test=probes, train_error=k / 8)
        floor.save(tmp_path / "floor.json")
        assert certify.verify(tmp_path / "floor.json", X, y, X_test=probes).n_vulnerable == count
        assert "may be far higher" not in str(floor)
    only_ties = certify.risk_tradeoff(X[-2:], y[-2:], 2, X_test=probes)
    assert only_ties.vulnerable_at(0.5) == (0, 0)
    with pytest.raises(ValueError, match=r"the least is train_error=0\.5"):
        only_ties.rows_to_give_up(0.4)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("most", [(2, 2), (100, 1)])
def test_balls_that_are_only_sampled_still_give_true_counts(monkeypatch, labelled, most):
    monkeypatch.setattr(charge_search, "_LEAST_KEPT", np.array(most))
    monkeypatch.setattr(charge_search, "_SHARED", np.array([0, 0]))
    (X, y, _), (X_test, _, truth) = noisy_square(600, noise_rate=0.3), noisy_square(300, seed=1)
    options = {"X_test": X_test} | ({"y_test_clean": truth} if labelled else {})
    tradeoff = certify.risk_tradeoff(X, y, 0.08, **options)
    for error in (0, 0.05, 0.15, 0.3, 0.5):
        (lower, upper), rows = tradeoff.vulnerable_at(error), tradeoff.rows_to_give_up(error)
        assert lower <= upper == count_vulnerable(X, y, 0.08, options, without(rows, len(X)))
    assert tradeoff.vulnerable_at(0.05)[0] > 200


def test_memory_and_threads_change_nothing(tmp_path):
    X, y, _ = noisy_square(3000)
    files = []
    for options in ({"n_jobs": 1}, {"n_jobs": 3, "memory_limit": "1MB"}):
        tradeoff = certify.risk_tradeoff(X, y, 0.15, **options)
        tradeoff.save(tmp_path / "tradeoff.json")
        files.append([(tmp_path / "tradeoff.json").read_text(), tradeoff.rows_to_give_up(0.04).tolist()])
    assert files[0] == files[1]


def test_what_is_kept_of_the_balls_does_not_grow_with_them():
    X, y, _ = noisy_square(12_000, noise_rate=0.4)
    balls = BallSearch(Ball(Metric("linf"), 1), Execution())
    sampled = charge_search.Neighborhoods(Distinct.of(X, y), Distinct.of(X[:1500]), balls).sampled()
    assert len(sampled.vulnerable) == 1500
    assert len(sampled.sides.anchors) < 2.5e6  # Of 18 million pairs.


def test_overruling_a_repeated_row_costs_only_its_lead():
    groups, codes = np.array([0, 0, 0, 0, 0, 0, 6, 6, 8]), np.array([1, 0, 1, 2, 1, 0, 0, 1, 2])
    assert np.flatnonzero(unopposed(groups, codes)).tolist() == [4, 8]
