"""The bounds for every classifier, against a listing of every allowed move."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings

import certify
from tests.rules import allowed_sets, cases

pytestmark = pytest.mark.filterwarnings("ignore::certify.DataWarning")


def usable_rows(case, rows=None):
    """The training rows that no identical row contradicts, with their labels."""
    every = list(zip(case.X.itertuples(index=False, name=None), case.y, strict=True))
    every = every if rows is None else [every[row] for row in rows]
    return [
        (row, label) for row, label in every if all(label == other for copy, other in every if copy == row)
    ]


def vulnerable(case, anchors, labelled, radius=None):
    found = []
    for points, label in zip(allowed_sets(case, case.X_test, radius=radius), case.y_test, strict=True):
        near = {other for row, other in anchors if row in points}
        if not labelled:
            found.append(len(near) > 1)
        elif case.attacks(label):
            found.append(any(case.succeeds(label, other) for other in near))
    return found


def conflicts(case):
    """The pairs of rows with a common point at which every answer loses one of the two."""
    sets, answers = allowed_sets(case, case.X, case.y), [*set(case.y), "none of them"]
    return [
        (i, j)
        for i, j in combinations(range(len(sets)), 2)
        if sets[i] & sets[j]
        and all(case.succeeds(case.y[i], answer) or case.succeeds(case.y[j], answer) for answer in answers)
    ]


def least_cover(edges):
    if not edges:
        return 0
    return 1 + min(least_cover([edge for edge in edges if end not in edge]) for end in edges[0])


def is_labelled(case):
    return "sources" in case.rules or "target" in case.rules or len(case.X.columns) % 2


@settings(max_examples=60)
@given(cases())
def test_the_floor_and_the_curve_count_the_rows_that_a_listing_does(tmp_path_factory, case):
    labelled, path = is_labelled(case), tmp_path_factory.mktemp("floor") / "floor.json"
    test = {"X_test": case.X_test, "y_test_clean": case.y_test if labelled else None}
    floor = certify.risk_floor(case.X, case.y, case.threat, **test)
    expected = vulnerable(case, usable_rows(case), labelled)
    assert (floor.witnesses[:, 0] >= 0).tolist() == expected
    curve = certify.risk_curve(case.X, case.y, threat=case.threat, **test)
    np.testing.assert_array_equal(curve.probe_distances, floor.probe_distances)
    assert (curve.probe_distances <= 3).tolist() == vulnerable(case, usable_rows(case), labelled, 3)
    for result in (floor, curve):
        result.save(path)
        assert str(certify.verify(path, case.X, case.y, **test)).split("\n")[0] == str(result).split("\n")[0]


@settings(max_examples=100)
@given(cases(n_rows=10))
def test_conflicts_are_those_of_a_listing(tmp_path_factory, case):
    bound, edges = certify.conflict_bound(case.X, case.y, case.threat), conflicts(case)
    assert {tuple(sorted(pair)) for pair in bound.pairs.tolist()} <= set(edges)
    assert all(set(edge) & set(bound.cover.tolist()) for edge in edges)
    assert bound.n_lost <= least_cover(edges)
    if case.rules["norm"] == "inf":
        assert (bound.n_conflicts, bound.n_lost) == (len(edges), least_cover(edges))
    bound.save(path := tmp_path_factory.mktemp("conflicts") / "conflicts.json")
    assert certify.verify(path, case.X, case.y).n_lost == bound.n_lost


@settings(max_examples=20)
@given(cases(n_rows=7))
def test_the_tradeoff_brackets_the_best_rows_to_give_up(tmp_path_factory, case):
    labelled = is_labelled(case)
    test = {"X_test": case.X_test, "y_test_clean": case.y_test if labelled else None}
    tradeoff = certify.risk_tradeoff(case.X, case.y, case.threat, **test)
    fewest = dict.fromkeys(range(8), np.inf)
    sets = allowed_sets(case, case.X_test)
    for is_kept in product([True, False], repeat=7):
        kept = np.flatnonzero(is_kept)
        if len(anchors := usable_rows(case, kept)) == len(kept):
            near = [{other for row, other in anchors if row in points} for points in sets]
            count = sum(
                case.attacks(label) and any(case.succeeds(label, other) for other in seen)
                if labelled
                else len(seen) > 1
                for seen, label in zip(near, case.y_test, strict=True)
            )
            fewest[7 - len(kept)] = min(fewest[7 - len(kept)], count)
    for n_errors, count in fewest.items():
        if count < np.inf:
            lower, upper = tradeoff.vulnerable_at(n_errors / 7)
            assert lower <= count <= upper
    assert fewest[0] in (np.inf, tradeoff.vulnerable_at(0)[0])
    tradeoff.save(path := tmp_path_factory.mktemp("tradeoff") / "tradeoff.json")
    assert certify.verify(path, case.X, case.y, **test).lower_bound == tradeoff.lower_bound


@pytest.mark.parametrize("most", [1, 2])
@pytest.mark.parametrize(("gap", "cost"), [(1, 1), (2, 2)])
def test_two_rows_share_their_changes_and_have_none_to_spare(most, gap, cost):
    """Either row closes a gap of 1 alone. A gap of 2 takes a change from each."""
    for n_columns in range(1, 2 * most + 2):
        X = np.outer([0, gap], np.ones(n_columns))
        bound = certify.conflict_bound(X, ["a", "b"], certify.Threat(1, max_changes=most))
        assert bound.n_lost == (cost * n_columns <= 2 * most)
