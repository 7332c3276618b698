import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import certify
from certify._repair import posterior
from certify._repair.neighbours import N_NEIGHBOURS, near_rows

rng = np.random.default_rng(0)
TRUTH = np.sort(rng.integers(4, size=600))
X = 5 * np.eye(4)[TRUTH] + rng.normal(size=(600, 4))
Y = certify.corrupt.uniform_noise(TRUTH, 0.1)
WRONG = Y != TRUTH


def precision(ranking, wrong=WRONG):
    return wrong[ranking.order[: wrong.sum()]].mean()


def words():
    columns = np.hstack(
        [TRUTH[:, None] * 10 + rng.integers(10, size=(600, 4)), rng.integers(900, size=(600, 4))]
    )
    return sparse.csr_array((np.ones(4800), (np.repeat(np.arange(600), 8), columns.ravel())), (600, 10**6))


def mixed():
    return pd.DataFrame(
        {
            "kind": np.where(TRUTH < 2, "low", "high"),
            "size": np.where(TRUTH % 2, np.nan, rng.normal(size=600)),
            "day": pd.to_datetime(rng.integers(10**4, size=600), unit="D"),
            "name": [f"name {row}" for row in range(600)],
            "same": 1,
        }
    )


FORMS = {
    "array": lambda: X,
    "far and unequal columns": lambda: X * [1e-9, 1, 1e9, 1e30] + [0, 1e9, 0, 0],
    "idle columns": lambda: np.hstack([X, 100 * rng.normal(size=(600, 30))]),
    "embeddings": lambda: (X @ rng.normal(size=(4, 200)) + rng.normal(size=(600, 200))).astype(np.float16),
    "images": lambda: np.clip(X @ rng.random((4, 64)) * 20 + 60, 0, 255).astype(np.uint8).reshape(-1, 8, 8),
    "sparse": words,
    "mixed": mixed,
}


@pytest.mark.parametrize("form", FORMS)
def test_wrong_labels_come_first_with_the_right_ones_suggested(form):
    names = np.array(["d", "c", "b", "a"])
    ranking = certify.rank_labels(FORMS[form](), names[Y])
    assert precision(ranking) >= 0.93
    assert np.mean(ranking.suggested == names[TRUTH]) >= 0.98
    assert sorted(ranking.order) == list(range(600))
    assert (np.diff(ranking.scores[ranking.order]) <= 0).all()
    assert ranking.floor_drops is None


@pytest.mark.parametrize("noise", [0, 0.1, 0.3])
def test_scores_sum_to_about_the_number_of_wrong_labels(noise):
    labels = np.where(np.random.default_rng(1).random(600) < noise, (TRUTH + 1) % 4, TRUTH)
    assert certify.rank_labels(X, labels).scores.sum() == pytest.approx(np.sum(labels != TRUTH), 0.1, 4)


def test_among_equally_sure_rows_the_larger_drop_comes_first():
    ranking = certify.rank_labels(X, Y, 1.0)
    assert ranking.floor_drops == pytest.approx(certify.blame(X, Y, 1.0) / 600)
    sure = ranking.order[: np.sum(ranking.scores == 1)]
    assert len(sure) > 10
    assert (np.diff(ranking.floor_drops[sure]) <= 0).all()
    assert ranking.plot().get_xlabel() == "Rows re-checked"
    assert json.loads(ranking.to_json())["n_suspect"] == np.sum(ranking.scores > 0.5)


def test_copies_in_one_group_do_not_vouch_for_each_other():
    copies = np.repeat(np.arange(0, 600, 3), 12)
    rows = X[copies] + rng.normal(size=(2400, 4)) / 1000
    assert certify.rank_labels(rows, Y[copies]).n_suspect == 0
    grouped = certify.rank_labels(rows, Y[copies], groups=copies)
    assert np.mean(grouped.scores[WRONG[copies]] > 0.5) > 0.85


def test_given_probabilities_count_as_far_as_they_predict():
    informed, idle = 0.9 * np.eye(4)[TRUTH] + 0.025, rng.dirichlet(np.ones(4), 600)
    assert precision(certify.rank_labels(rng.random((600, 3)), Y, pred_probs=informed)) == 1
    assert precision(certify.rank_labels(X, Y, pred_probs=idle)) > 0.93
    named = pd.DataFrame(informed)[[2, 0, 3, 1]]
    assert precision(certify.rank_labels(rng.random((600, 3)), Y, pred_probs=named)) == 1


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (np.full((600, 3), 1 / 3), r"needs \(600, 4\)"),
        (X, "row 0 of pred_probs is not probabilities"),
        (np.where(np.arange(600)[:, None] == 7, np.nan, np.eye(4)[Y]), "row 7"),
    ],
)
def test_bad_probabilities_are_refused(probabilities, message):
    with pytest.raises(ValueError, match=message):
        certify.rank_labels(X, Y, pred_probs=probabilities)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [([[1]], "a"), ([[0], [1]], "ab"), ([[0]] * 5, "aabab"), (X[:9], "a" * 9), (X[:26], "abcdefghijklm" * 2)],
)
def test_a_handful_of_rows_shows_no_noise(rows, labels):
    ranking = certify.rank_labels(rows, list(labels), 1)
    assert ranking.suggested.tolist() == list(labels)
    assert ranking.n_suspect == 0


def test_a_large_set_is_judged_in_parts_and_rare_labels_are_left_alone(monkeypatch):
    monkeypatch.setattr(posterior, "_MOST_ROWS", 300)
    monkeypatch.setattr(posterior, "_MOST_LABELS", 4)
    ranking = certify.rank_labels(X, np.append(Y[:-1] + 1, 0))
    assert precision(ranking) > 0.9
    assert (ranking.scores[-1], ranking.suggested[-1]) == (0, 0)


@settings(max_examples=20)
@given(st.integers(1, 60), st.integers(1, 30), st.integers(0, 99))
def test_the_neighbours_of_a_small_set_are_exact(n_rows, n_groups, seed):
    generator = np.random.default_rng(seed)
    points, groups = (
        generator.integers(5, size=(n_rows, 3)).astype(float),
        generator.integers(n_groups, size=n_rows),
    )
    for row, found in enumerate(near_rows(points, groups, generator, 1)):
        distances, found = np.square(points - points[row]).sum(axis=1), found[found >= 0]
        assert distances[found].tolist() == sorted(distances[groups != groups[row]])[:N_NEIGHBOURS]
        assert len(set(found)) == len(found)


def test_the_trees_find_most_nearest_rows():
    points = rng.random((2501, 5))
    found = near_rows(points, np.arange(2501), rng, 1)
    nearest = np.square(points[:300, None] - points).sum(axis=2).argsort(axis=1)[:, 1]
    assert np.mean(found[:300, 0] == nearest) > 0.85
    assert all(len(set(row)) == N_NEIGHBOURS for row in found.tolist())
