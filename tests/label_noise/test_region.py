import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import certify
from certify._data import Split, as_sample, geometry_of
from certify._label_noise import trace_frontier
from certify_kernels import Execution
from tests.label_noise.oracles import best_coverage, clopper_pearson, holds, norms, radii, tables
from tests.oracle import distance_matrix

SQUARE = np.random.default_rng(0).random((1200, 2)) ** 2
TERMS = {"noise_rate": 0.1, "n_classes": 3}


def frontier_of(choosing, validating, radius, norm):
    sample = as_sample(choosing, None, certify.Threat(radius, norm), X_test=validating, labelled=False)
    parts = np.arange(len(choosing)), np.arange(len(validating))
    return trace_frontier(Split(sample, *parts, 0), geometry_of(sample), Execution(), **TERMS, delta=0.1)


@settings(max_examples=40)
@given(tables(least=3, most=11), radii, norms)
def test_small_instances_are_solved_exactly(X, radius, norm):
    frontier = frontier_of(X, X, 2 * radius, norm)
    assert frontier.coverage.tolist() == frontier.coverage_upper_bounds.tolist()
    for choice, coverage in zip(frontier._choices, frontier.coverage, strict=True):
        assert holds(frontier._pool[choice], X, radius, norm).any(axis=0).mean() == coverage
        assert coverage >= best_coverage(holds(X, X, radius, norm), len(choice)) / len(X)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_masses_come_from_the_other_rows_and_share_delta(norm):
    choosing, validating = SQUARE[:500], SQUARE[500:]
    frontier = frontier_of(choosing, validating, 0.2, norm)
    assert len(frontier) > 10
    for i, choice in enumerate(frontier._choices):
        inside = holds(frontier._pool[choice], validating, 0.1, norm).any(axis=0).sum()
        mass, n_pairs = clopper_pearson(inside, 700, 0.05 / len(frontier)), 3 * len(choice)
        assert mass * (1 - 1e-9) < frontier.masses[i] <= mass
        assert frontier.required_samples[i] == math.ceil(
            4 * n_pairs / (mass * 0.1) * math.log(n_pairs / 0.05)
        )
        assert frontier.coverage[i] == holds(frontier._pool[choice], choosing, 0.1, norm).any(axis=0).mean()
    assert (frontier.coverage <= frontier.coverage_upper_bounds).all()
    assert (np.diff(frontier.risks) >= 0).all()


def test_the_region_is_the_cheapest_that_reaches_the_target():
    sizes = []
    for target in (0.01, 0.05, 0.1, 0.2):
        region = certify.choose_region(SQUARE, 0.2, target_risk=target, **TERMS)
        needed = np.array(region.frontier.required_samples)
        assert region.required_samples == needed[region.frontier.risks >= target].min()
        assert region.lower_bound == region.mass / 4 >= target
        sizes.append(region.required_samples)
    assert sizes == sorted(sizes)


def test_theorem_2_reports_the_same_frontier():
    region = certify.choose_region(SQUARE, 0.2, target_risk=0.1, **TERMS)
    bound = certify.noise_bound(SQUARE, 0.2, n_train=10, method="theorem2", **TERMS)
    assert bound.required_samples(0.1) == region.required_samples
    assert bound.at(region.required_samples) == region.lower_bound
    assert bound.at(region.required_samples - 1) < 0.1
    assert f"{min(region.frontier.required_samples):,} training rows" in bound.reason


@pytest.mark.parametrize("n_dimensions", [3, 12])
def test_on_the_two_cubes_eq_8_picks_the_small_one(n_dimensions):
    cubes = certify.datasets.TwoCubes(n_dimensions, side=0.2, share=0.3)
    region = certify.choose_region(cubes.sample(4000).X, 0.2, target_risk=0.05, noise_rate=0.1, n_classes=2)
    np.testing.assert_allclose(region.centers, np.full((1, n_dimensions), 0.1), atol=0.01)
    assert 0.24 < region.mass <= cubes.ball_masses(region.centers, 0.1)[0]


def test_membership_matches_columns_by_name():
    table = pd.DataFrame(SQUARE * [1, 5], columns=["a", "b"])
    region = certify.choose_region(table, 0.4, target_risk=0.1, norm=2, **TERMS)
    expected = holds(region.centers, table, 0.2, "l2").any(axis=0)
    assert 0.4 < expected.mean() < 1
    assert region.contains(table[["b", "a"]]).tolist() == expected.tolist()


def test_whole_numbers_on_the_edge_are_inside_and_doubtful_floats_are_not():
    X = np.random.default_rng(0).integers(0, 5, (200, 1))
    with pytest.warns(certify.RepeatedRowsWarning, match="no classifier fits"):
        region = certify.choose_region(X, 4, target_risk=0.2, **TERMS)
    assert region.centers.tolist() == [[2]]
    # The last row is outside, but its distance rounds to the radius.
    rows = [0, 4, 4.5, 0.3, -1e-17]
    assert distance_matrix([2.0], rows[-1:], "linf") == 2
    assert region.contains(rows).tolist() == [True, True, False, True, False]


def test_sampling_the_candidates_costs_little_of_the_region(monkeypatch):
    X = np.random.default_rng(0).random((6000, 2))
    whole = certify.choose_region(X, 0.4, target_risk=0.15, **TERMS)
    monkeypatch.setattr("certify._label_noise.coverage.MOST_PAIRS", 40_000)
    assert (
        certify.choose_region(X, 0.4, target_risk=0.15, **TERMS).required_samples
        < 1.3 * whole.required_samples
    )
