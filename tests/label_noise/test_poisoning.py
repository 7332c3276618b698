import math
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from tests.label_noise.oracles import best_coverage, clopper_pearson, holds, norms, radii, tables

SQUARE = np.random.default_rng(0).random((1500, 2)) ** 2


@given(tables(least=4, most=14), radii, norms, st.integers(1, 4))
def test_small_instances_are_solved_exactly(X, radius, norm, n_flips):
    worst, inside = certify.worst_poisoning(X, radius, n_flips, norm=norm), holds(X, X, radius, norm)
    assert worst.coverage == inside[worst.indices].any(axis=0).mean()
    assert worst.coverage == worst.upper_bound == best_coverage(inside, n_flips) / len(X)
    assert len(set(worst.indices)) == len(worst.indices) <= n_flips


@given(tables(least=8, most=18), radii, norms, st.integers(1, 4))
def test_greedy_and_its_upper_bound_bracket_the_optimum(X, radius, norm, n_flips):
    with patch("certify._label_noise.poisoning.MOST_EXACT_ROWS", 0):
        worst = certify.worst_poisoning(X, radius, n_flips, norm=norm)
    best = best_coverage(holds(X, X, radius, norm), n_flips) / len(X)
    assert (1 - 1 / math.e) * best <= worst.coverage <= best <= worst.upper_bound <= 1


def test_the_integer_program_beats_greedy_where_greedy_is_lured_to_the_middle():
    worst = certify.worst_poisoning([0, 1, 2, 2, 3, 4, 4, 5, 6], 1, 2)
    assert (sorted(worst.indices), worst.coverage) == ([1, 7], 8 / 9)


@pytest.mark.parametrize("most_pairs", [2**25, 40_000])
def test_more_flips_cover_more(most_pairs, monkeypatch):
    monkeypatch.setattr("certify._label_noise.coverage.MOST_PAIRS", most_pairs)
    found = [certify.worst_poisoning(SQUARE, 0.1, n) for n in (1, 3, 10, 1500)]
    for worst in found:
        assert worst.coverage == holds(SQUARE[worst.indices], SQUARE, 0.1, "linf").any(axis=0).mean()
        assert worst.coverage <= worst.upper_bound <= 1.4 * worst.coverage
    assert (np.diff([worst.coverage for worst in found]) > 0).all()
    assert found[-1].coverage == 1


@given(st.data(), radii, norms)
def test_the_proxy_risk_counts_test_rows_near_a_mislabelled_row(data, radius, norm):
    X = data.draw(tables())
    X_test = data.draw(tables(n_columns=X.shape[1]))
    mask = np.array(data.draw(st.lists(st.booleans(), min_size=len(X), max_size=len(X))))
    count = holds(X, X_test, radius, norm)[mask].any(axis=0).sum()
    for mislabelled in (mask, np.flatnonzero(mask)):
        proxy = certify.proxy_risk(X, mislabelled, radius, X_test=X_test, norm=norm)
        assert proxy.estimate == count / len(X_test)
        assert proxy.lower_bound == pytest.approx(clopper_pearson(count, len(X_test), 0.05))


def test_theorem_11_uses_a_held_out_limit_and_splits_delta():
    match = certify.match_poisoner(SQUARE, 0.05, 8, noise_rate=0.2, delta=0.1)
    risk = clopper_pearson(match.poisoner.n_reached, 750, 0.05)
    assert match.lower_bound == pytest.approx(risk / 2)
    assert match.required_samples == math.ceil(2 * 8 / (0.2 * risk) * math.log(8 / 0.05))


def test_flips_that_cover_only_themselves_match_nothing():
    with pytest.raises(ValueError, match="no held-out row"):
        certify.match_poisoner(SQUARE, 1e-9, 700, noise_rate=0.2)
