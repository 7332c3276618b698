import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import certify
from tests.label_noise.oracles import best_coverage, fewest_cubes, holds, norms, radii, tables
from tests.oracle import distance_matrix


def assert_is_bracket(cover, X, radius, norm):
    assert holds(cover.centers, X, radius, norm).any(axis=0).all()
    gaps = distance_matrix(X[cover.packing], X[cover.packing], norm)
    assert (gaps[np.triu_indices(cover.lower, 1)] > 2 * radius).all()
    assert 1 <= cover.lower <= cover.upper == len(cover.centers)


@given(tables(most=30), radii, norms)
def test_the_cover_covers_and_the_packing_is_separated(X, radius, norm):
    assert_is_bracket(certify.covering_number(X, radius, norm=norm), X, radius, norm)


@given(tables(most=9).filter(lambda X: X.dtype != np.float64), radii)
def test_the_bracket_holds_the_optimum_over_all_centres(X, radius):
    cover = certify.covering_number(X, radius)
    assert cover.lower <= fewest_cubes(X, radius) <= cover.upper


@given(tables(most=9), radii, norms)
def test_a_small_cover_is_no_larger_than_the_best_on_rows(X, radius, norm):
    upper = certify.covering_number(X, radius, norm=norm).upper
    assert upper == 1 or best_coverage(holds(X, X, radius, norm), upper - 1) < len(X)


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@pytest.mark.parametrize("most_pairs", [2**25, 40_000])
def test_a_graph_too_large_to_hold_is_sampled(norm, most_pairs, monkeypatch):
    monkeypatch.setattr("certify._label_noise.coverage.MOST_PAIRS", most_pairs)
    X = np.random.default_rng(0).random((1500, 2))
    cover = certify.covering_number(X, 0.2, norm=norm)
    assert_is_bracket(cover, X, 0.2, norm)
    assert cover.upper <= 3 * cover.lower


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_centre_moves_off_the_rows_to_cover_what_no_row_can(norm):
    X = np.random.default_rng(0).random((300, 12))
    radius = distance_matrix(np.full((1, 12), 0.5), X, norm).max() * 1.05
    assert not holds(X, X, radius, norm).all(axis=1).any()
    assert certify.covering_number(X, radius, norm=norm).upper == 1


@pytest.mark.parametrize(
    "X",
    [np.array([2**62, 2**62 + 2, 2**62 + 9]), np.array([True, False]), np.array([-128, 127, 126], np.int8)],
)
def test_extreme_integers_are_covered(X):
    assert_is_bracket(certify.covering_number(X, 1), X, 1, "linf")


def test_centres_have_the_shape_of_rows():
    assert certify.covering_number(np.zeros((5, 2, 2)), 1).centers.shape == (1, 2, 2)


@given(st.data(), radii, norms, st.sampled_from([0.01, 0.25, 0.5, 0.9, 0.99]), st.booleans())
def test_lemma_8(data, radius, norm, alpha, weighted):
    X = data.draw(tables(most=25))
    centers = data.draw(tables(n_columns=X.shape[1]))
    given_weights = data.draw(st.lists(st.integers(0, 9), min_size=len(X), max_size=len(X)).filter(any))
    weights = np.array(given_weights) if weighted else np.ones(len(X), int)
    dense = certify.dense_balls(
        X, centers, radius, alpha=alpha, weights=weights if weighted else None, norm=norm
    )

    inside = holds(centers, X, radius, norm)
    masses, total, union = inside @ weights, inside.any(0) @ weights, inside[dense.indices].any(0) @ weights
    is_heavy = 100 * masses * len(centers) >= round(100 * alpha) * total
    assert sorted(dense.indices) == np.flatnonzero(is_heavy).tolist()
    assert union >= (1 - alpha) * total
    np.testing.assert_allclose(dense.masses, masses[dense.indices] / weights.sum())
    np.testing.assert_allclose([dense.union_mass, dense.total_mass], np.array([union, total]) / weights.sum())
    assert (np.diff(dense.masses) <= 0).all()


@pytest.mark.parametrize("scale", [1e-300, 1e140])
def test_the_scale_of_weights_does_not_matter(scale):
    dense = certify.dense_balls([0, 5, 9], [0, 5, 9], 1, weights=np.array([1, 1, 18]) * scale)
    assert dense.indices.tolist() == [2]
    assert dense.union_mass == pytest.approx(0.9)
