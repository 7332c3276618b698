import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import certify
from certify._bounds.conflicts import cover, graph, relaxation
from certify._bounds.conflicts.cover import solved_cover
from certify._core.vertex_cover import least_cover
from tests.backdoors.truth import broken_by, conflicts, least_cover_weight, least_loss, small_sets


def check_witnesses(bound, X, y, radius, norm, folder):
    """The pairs, the cover and the certificate are what they claim to be."""
    edges = conflicts(X, y, radius, norm)
    assert bound.n_conflicts == len(edges)
    assert set(map(tuple, bound.pairs)) <= set(map(tuple, edges))
    assert len(np.unique(bound.pairs)) == bound.pairs.size
    assert np.isin(edges, bound.cover).any(axis=1).all()
    assert len(bound.pairs) <= bound.n_lost <= len(bound.cover)
    bound.save(folder / "proof.json")
    assert certify.verify(folder / "proof.json", X, y).lower_bound == bound.lower_bound


def list_few_edges(monkeypatch, most):
    monkeypatch.setattr(graph, "MOST_EDGES", most)
    monkeypatch.setattr(graph, "EDGES_PER_SAMPLE", most)
    monkeypatch.setattr(graph, "_LEAST_EDGES_PER_VERTEX", 1)


@settings(max_examples=150)
@given(small_sets())
def test_small_sets_are_solved_exactly(tmp_path, case):
    X, y, radius, norm = case
    bound = certify.conflict_bound(X, y, radius, norm=norm)
    assert bound.lower_bound == bound.upper_bound == least_loss(*case)
    assert not bound.is_partial
    check_witnesses(bound, *case, tmp_path)


@given(small_sets(most_classes=6))
def test_the_bracket_holds_without_the_integer_program(tmp_path, monkeypatch, case):
    monkeypatch.setattr(cover, "MOST_EXACT_WORK", 0)
    X, y, radius, norm = case
    bound = certify.conflict_bound(X, y, radius, norm=norm)
    assert bound.upper_bound / 2 <= bound.lower_bound <= least_loss(*case) <= bound.upper_bound
    check_witnesses(bound, *case, tmp_path)


@given(small_sets(most_classes=2))
def test_two_classes_need_only_a_matching(monkeypatch, case):
    monkeypatch.setattr(cover, "MOST_EXACT_WORK", 0)
    X, y, radius, norm = case
    bound = certify.conflict_bound(X, y, radius, norm=norm)
    assert len(bound.pairs) / len(X) == bound.lower_bound == bound.upper_bound == least_loss(*case)


@settings(max_examples=80)
@given(small_sets(most_classes=6), st.integers(1, 6))
def test_a_part_of_the_graph_still_gives_a_proof(tmp_path, monkeypatch, case, most_edges):
    list_few_edges(monkeypatch, most_edges)
    X, y, radius, norm = case
    bound = certify.conflict_bound(X, y, radius, norm=norm)
    assert bound.lower_bound <= least_loss(*case) <= bound.upper_bound
    assert ("a part of the graph" in str(bound)) == bound.is_partial
    check_witnesses(bound, *case, tmp_path)


@given(small_sets(), st.sampled_from([10**6, 3]))
def test_the_search_of_large_graphs_is_as_exact_on_small_ones(tmp_path, monkeypatch, case, most_edges):
    list_few_edges(monkeypatch, most_edges)
    for module in cover, relaxation:
        monkeypatch.setattr(module, "MOST_VERTICES_FOR_SCIPY", 0)
    X, y, radius, norm = case
    bound = certify.conflict_bound(X, y, radius, norm=norm)
    assert bound.lower_bound <= least_loss(*case) <= bound.upper_bound
    assert bound.is_partial or bound.lower_bound == bound.upper_bound
    check_witnesses(bound, *case, tmp_path)


def test_a_cluster_in_a_sampled_graph_is_solved_on_all_of_its_edges(tmp_path, monkeypatch):
    list_few_edges(monkeypatch, 20)
    X, y = np.arange(15.0).reshape(-1, 1), np.arange(15)
    bound = certify.conflict_bound(X, y, 8)
    assert bound.is_partial
    check_witnesses(bound, X, y, 8, "linf", tmp_path)
    assert bound.n_lost == 14


@pytest.mark.parametrize("n_classes", [2, 5])
def test_sampling_loses_little_beside_the_whole_graph(tmp_path, monkeypatch, n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(0, n_classes, 900)
    X = rng.normal(size=(900, 2)) + 2 * y[:, None]
    whole = certify.conflict_bound(X, y, 0.5)
    list_few_edges(monkeypatch, 1000)
    part = certify.conflict_bound(X, y, 0.5)
    assert part.is_partial and not whole.is_partial
    assert 0.97 * whole.lower_bound <= part.lower_bound <= whole.upper_bound
    check_witnesses(part, X, y, 0.5, "linf", tmp_path)


@pytest.mark.parametrize("radius", [0.2, 0.4, 0.5])
@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.6, 0.3, 0.1]])
def test_a_crowd_loses_all_but_its_majority_without_listing_its_pairs(tmp_path, monkeypatch, radius, shares):
    rng = np.random.default_rng(0)
    drawn = rng.integers(700, size=800)
    X, y = rng.random((700, 2))[drawn], rng.choice(len(shares), 700, p=shares)[drawn]
    list_few_edges(monkeypatch, 1500)
    bound = certify.conflict_bound(X, y, radius)
    assert bound.is_partial and bound.n_lost == len(bound.cover) == len(y) - np.bincount(y).max()
    check_witnesses(bound, X, y, radius, "linf", tmp_path)


def test_conflicts_too_many_to_count_are_given_as_at_least(monkeypatch):
    list_few_edges(monkeypatch, 100)
    monkeypatch.setattr(graph, "MOST_COUNTING_WORK", 100)
    bound = certify.conflict_bound(np.arange(200.0), np.arange(200) % 2, 90)
    assert bound.lower_bound == 0.5 and bound.n_conflicts < 100 * 100
    assert f"In conflict: at least {bound.n_conflicts:,} pairs" in str(bound)


def test_rows_that_all_meet_are_counted_without_a_scan(monkeypatch):
    list_few_edges(monkeypatch, 100)
    monkeypatch.setattr(graph, "MOST_COUNTING_WORK", 100)
    bound = certify.conflict_bound(np.arange(200.0) // 4, np.arange(200) % 2, 24.5)
    assert bound.is_partial and f"In conflict: {100 * 100:,} pairs" in str(bound)


@settings(max_examples=25)
@given(small_sets())
@pytest.mark.parametrize("model", [DecisionTreeClassifier(), KNeighborsClassifier(1), LogisticRegression()])
def test_no_fitted_model_beats_the_lower_bound(model, case):
    X, y, radius, norm = case
    if len(set(y)) > 1 and len(X) > 2 * len(set(y)):
        # The attack tries each row itself, and its midpoint with each row whose ball meets its own.
        model, edges = model.fit(X, y), conflicts(*case)
        failed = broken_by(np.zeros((1, 2)), model.predict, X, y)
        if len(edges):
            failed[edges[y[edges] != model.predict(X[edges].mean(axis=1))[:, None]]] = True
        assert certify.conflict_bound(X, y, radius, norm=norm).lower_bound <= failed.mean()


@given(st.integers(0, 2**32), st.integers(2, 10))
@pytest.mark.parametrize("solve", [solved_cover, least_cover])
def test_the_finder_and_the_verifier_find_a_least_weighted_cover(solve, seed, n_vertices):
    rng = np.random.default_rng(seed)
    edges = np.argwhere(np.triu(rng.random((n_vertices, n_vertices)) < rng.random(), 1))
    weights = rng.integers(1, 6, n_vertices)
    cover = solve(edges, weights)
    assert cover[edges].any(axis=1).all()
    assert weights @ cover == least_cover_weight(edges, weights)


@pytest.mark.parametrize(("norm", "distance"), [("l1", 7), ("l2", 5), ("linf", 4)])
def test_balls_that_touch_conflict_and_no_others(norm, distance):
    X, y = [[0, 0], [3, 4]], ["a", "b"]
    assert certify.conflict_bound(X, y, distance / 2, norm=norm).lower_bound == 0.5
    assert certify.conflict_bound(X, y, np.nextafter(distance / 2, 0), norm=norm).lower_bound == 0


def test_a_solver_that_misses_the_optimum_proves_nothing(monkeypatch):
    monkeypatch.setattr(cover, "solved_cover", lambda edges, weights: np.ones(len(weights), bool))
    with pytest.raises(RuntimeError, match="do not prove the 4 lost rows"):
        certify.conflict_bound([0, 1, 2, 3], list("abcd"), 2)


def test_a_distance_that_underflows_is_no_conflict():
    with pytest.raises(ValueError, match="too close for the squares"):
        certify.conflict_bound([0.0, 1e-200], [0, 1], 1e-300, norm=2)


def test_repeated_rows_cost_no_edges():
    X, y = np.repeat([[0.0], [1.0], [9.0]], [70_000, 50_000, 80_000], axis=0), np.arange(200_000) // 70_000
    bound = certify.conflict_bound(X, y, 0.5)
    assert bound.n_conflicts == 70_000 * 50_000 + 20_000 * 60_000
    assert bound.n_lost == len(bound.cover) == 70_000 and not bound.is_partial


def test_the_form_of_the_input_and_the_threads_change_nothing():
    rng = np.random.default_rng(1)
    X, y = rng.integers(0, 40, (300, 4)), rng.integers(0, 3, 300)
    expected = certify.conflict_bound(X, y, 3)
    for rows, labels, settings_ in [
        (pd.DataFrame(X), pd.Series(np.array(["a", "b", "c"])[y]), {"n_jobs": 1}),
        (X.reshape(-1, 2, 2).astype(np.uint8), (2 * y - 1)[:, None], {"memory_limit": "1MB"}),
    ]:
        found = certify.conflict_bound(rows, labels, 3, **settings_)
        assert np.array_equal(found.pairs, expected.pairs) and np.array_equal(found.cover, expected.cover)


@pytest.mark.parametrize(
    ("X", "y", "radius", "sentence"),
    [
        ([0, 1, 5, 9], "abab", 0.5, "on at least 1 of these 4 rows (25.0%)"),
        ([0, 1, 5, 9], "abab", 0.5, "the bound is exact"),
        ([0, 1, 5, 9], "aaaa", 0.5, "nothing can conflict"),
        ([0, 1, 5, 9], "abab", 0.3, "only identical rows conflict"),
        ([0, 1, 5, 6, 9, 20], "atbtab", 0.5, "100.0% of the rows labelled 't', and 50.0% of the others"),
    ],
)
def test_the_printed_result_says_what_was_found(X, y, radius, sentence):
    assert sentence in str(certify.conflict_bound(X, list(y), radius))


@pytest.mark.parametrize(
    ("X", "y", "radius", "reason"),
    [
        ([[0.0], [np.nan]], [0, 1], 1, "nan at row 1, column 0"),
        ([[0.0], [1.0]], [0], 1, "1 labels for 2 rows"),
        ([[0.0], [1.0]], [0, 1], -1, "radius must be finite and at least 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(X, y, radius, reason):
    with pytest.raises(ValueError, match=reason):
        certify.conflict_bound(X, y, radius)
