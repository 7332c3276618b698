import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import beta

import certify
from certify._certificates.claims import band_ranks
from tests.floor.strategies import noisy_square

X, y, _ = noisy_square(1000)
X_TEST, _, Y_TEST = noisy_square(200, seed=1)


def test_the_sentence_gives_the_guarantee_rounded_down():
    floor = certify.risk_floor(np.arange(100), np.arange(100) % 2, 5, norm=2, delta=0.01)
    assert floor.lower_bound == pytest.approx(0.01 ** (1 / 20))  # 0.7943
    assert str(floor).startswith(
        "With 99% confidence, every classifier that fits these labels can be fooled within l2 radius 5 on at "
        "least 79.4% of inputs."
    )
    assert (floor.evidence, floor.norm, len(repr(floor)) < 120) == ("statistical", "l2", True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        floor.lower_bound = 1


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({}, "they need a separate test set", "test rows"),
        ({"X_test": X_TEST}, "test rows are independent", "Noisy test labels"),
        ({"X_test": X_TEST, "y_test_clean": Y_TEST}, "Noisy test labels", "fitted"),
        ({"X_test": X_TEST, "fitted": y == 0}, "count as fitted does not depend", "separate test set"),
    ],
)
def test_the_assumptions_are_those_that_apply(options, present, absent):
    floor = certify.risk_floor(X, y, 0.05, **options)
    assert present in " ".join(floor.assumptions)
    assert all(sentence in str(floor) and absent not in sentence for sentence in floor.assumptions)


def test_rows_left_out_narrow_the_claim():
    text = str(certify.risk_floor([[0], [0], [1], [2]], [0, 1, 0, 1], 1, X_test=[[1]]))
    assert "fits the labels of the 2 usable training rows" in text
    assert "Left out: 2 rows with identical inputs" in text


def test_a_floor_of_zero_says_from_which_radius_it_is_positive():
    floor = certify.risk_floor([[0], [10]], [0, 1], 1, X_test=[[3], [5], [-20]])
    assert (floor.lower_bound, floor.positive_from) == (0, 5)
    for words in ("no evidence of robustness", "positive at radius 5,", "vulnerable at 7.", "risk curve"):
        assert words in str(floor)


@pytest.mark.parametrize("seed", [0, 3])
def test_the_floor_paid_for_over_all_seeds_takes_that_seeds_share_of_delta(seed):
    floor = certify.risk_floor(np.arange(500), np.arange(500) % 3 == 0, 1, rng=seed, delta=0.1)
    share = 0.1 / (seed + 1) - 0.1 / (seed + 2)  # These telescope to delta.
    limit = beta.ppf(share, floor.n_vulnerable, floor.n_probes - floor.n_vulnerable + 1)
    assert f"in this order, the floor is {np.floor(1000 * limit) / 10}%" in str(floor)
    assert floor.estimate == floor.n_vulnerable / 100


def test_the_curve_is_a_step_function_that_shares_delta_among_its_ranks():
    curve = certify.risk_curve(X, y, X_test=X_TEST)
    ranks = band_ranks(200)
    assert np.array_equal(curve.radii, np.sort(curve.probe_distances)[ranks - 1])
    assert curve.lower_bounds == pytest.approx(beta.ppf(0.05 / len(ranks), ranks, 201 - ranks))
    assert [curve.at(radius) for radius in curve.radii] == curve.lower_bounds.tolist()
    assert [curve.at(radius) for radius in np.nextafter(curve.radii, 0)] == [0, *curve.lower_bounds[:-1]]
    assert curve.at(1e9) == curve.lower_bound == curve.lower_bounds[-1]
    assert "hold together" in str(curve)


def test_tied_distances_make_one_step():
    curve = certify.risk_curve([[0], [2]], [0, 1], X_test=[[1]] * 30 + [[2]] * 30)
    assert curve.radii.tolist() == [1, 2]
    assert 0.25 < curve.at(1) < 0.5 < curve.at(2)


@pytest.mark.parametrize("labels", [y, 0 * y], ids=["two classes", "one class"])
def test_plots_show_the_results(labels):
    floor, curve = certify.risk_floor(X, labels, 0.05), certify.risk_curve(X, labels)
    first, second, third = Figure().subplots(3)
    assert floor.plot(first).lines[-1].get_xydata().tolist() == [[0.05, floor.lower_bound]]
    steps = curve.plot(second).lines[-1]
    assert steps.get_drawstyle() == "steps-post"
    assert all(bound == curve.at(radius) for radius, bound in steps.get_xydata())
    nearest = certify.nearest_other_label(X, labels)
    assert all(
        share == np.mean(nearest.distances <= r) for r, share in nearest.plot(third).lines[0].get_xydata()
    )
