"""Labels from several annotators, all of them simulated."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import certify
from bench.triggers.repair_sets import simulated_votes
from certify._core.annotations import Annotations
from certify._core.labels import Labels
from certify._repair import posterior

rng = np.random.default_rng(0)
TRUTH = rng.integers(3, size=600)
X = 2.2 * np.eye(3)[TRUTH] + rng.normal(size=(600, 3))
VOTES = simulated_votes(TRUTH, "two spammers", 0)
ACCURACIES = (TRUTH[:, None] == VOTES).sum(axis=0) / np.isfinite(VOTES).sum(axis=0)
NAMES, CLASSES = ["ann", "bob", "cy", "di", "ed"], np.array(["ant", "bee", "cat", None])
FRAME = pd.DataFrame(X, columns=["p", "q", "r"]).join(
    pd.DataFrame(CLASSES[np.nan_to_num(VOTES, nan=3).astype(int)], columns=NAMES)
)


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=5), min_size=1, max_size=6))
def test_the_majority_follows_from_a_rows_own_votes(rows):
    owners, codes = np.repeat(np.arange(len(rows)), [*map(len, rows)]), np.concatenate(rows)
    votes = Annotations((), owners, owners, Labels(codes, np.arange(4)))
    assert votes.majority.codes.tolist() == [max(row, key=row.count) for row in rows]


def test_the_consensus_beats_the_votes_alone_and_the_annotators_are_measured():
    ranking, blind = certify.rank_labels(X, VOTES), certify.rank_labels(rng.random((600, 2)), VOTES)
    majority, alone, ours = (
        np.mean(own != TRUTH) for own in (ranking.given, blind.suggested, ranking.suggested)
    )
    assert ours < 0.7 * alone < 0.55 * majority
    assert ranking.scores.mean() == pytest.approx(majority, abs=0.03)
    found = list(ranking.annotators.values())
    assert [own.accuracy for own in found] == pytest.approx(ACCURACIES, abs=0.05)
    assert [own.is_guessing for own in found] == (ACCURACIES < 0.5).tolist()
    first, others = VOTES[:, :1], VOTES[:, 1:]
    assert found[0].n_labels == np.isfinite(first).sum()
    assert found[0].agreement == pytest.approx(np.sum(first == others) / np.isfinite(first + others).sum())
    assert "hardly more often right than guesses" in str(ranking) and "independently" in str(ranking)
    assert json.loads(ranking.to_json())["annotators"]["0"]["n_labels"] == found[0].n_labels


def test_every_form_of_the_votes_gives_one_result():
    expected = certify.rank_labels(X[:200], VOTES[:200])
    frame, masked = FRAME[:200], np.ma.masked_invalid(VOTES[:200])
    assert expected.suggested.dtype == np.int64
    for rows, y in [
        (frame, NAMES),
        (X[:200], frame[NAMES].fillna("")),
        (X[:200], masked),
        (X[:200], masked.tolist()),
    ]:
        assert np.array_equal(certify.rank_labels(rows, y).scores, expected.scores)


def test_with_one_vote_a_row_the_features_expose_the_spammers():
    votes = simulated_votes(TRUTH, "one vote each", 1)
    ranking = certify.rank_labels(3 * np.eye(3)[TRUTH] + X, votes)
    assert np.mean(ranking.suggested != TRUTH) < 0.03 < 0.2 < np.mean(ranking.given != TRUTH)
    assert {own.agreement for own in ranking.annotators.values()} == {None}


@pytest.mark.parametrize("n_votes", [1, 2])
def test_annotators_who_are_right_lose_no_label_where_classes_overlap(n_votes):
    truth = rng.random(600) < 0.15
    is_asked = (np.arange(600)[:, None] + np.arange(3)) % 3 < n_votes
    rows, votes = truth[:, None] + rng.normal(size=(600, 2)), np.where(is_asked, truth[:, None], np.nan)
    fixed = certify.repair(rows, votes, 0.05, compare=False)
    assert (fixed.n_relabelled, fixed.n_dropped) == (0, 0)


def test_a_repair_takes_the_consensus_and_changes_no_input():
    frame = FRAME.copy()
    fixed = certify.repair(frame, NAMES, 0.05)
    assert frame.equals(FRAME) and list(fixed.annotators) == NAMES
    assert np.mean((fixed.labels != CLASSES[TRUTH])[fixed.keep]) < 0.08 and fixed.n_dropped < 60
    assert fixed.after.accuracy > fixed.before.accuracy
    assert certify.repair(frame, NAMES, 0.05, relabel=False, compare=False).n_relabelled == 0


def test_a_label_that_is_no_rows_majority_counts_also_in_parts(monkeypatch):
    monkeypatch.setattr(posterior, "_MOST_ROWS", 300)
    votes = np.column_stack([TRUTH + 1, TRUTH + 1, np.where(np.arange(600) < 5, 0, TRUTH + 1)])
    fixed = certify.repair(X, votes, 0.05, X_test=X[:50] + 0.1, y_test_clean=TRUTH[:50] + 1)
    assert np.array_equal(fixed.labels, TRUTH + 1) and list(fixed.by_class) == [1, 2, 3]
    assert fixed.annotators["2"].agreement == 595 / 600 and fixed.after.accuracy > 0.8
    monkeypatch.setattr(posterior, "_MOST_LABELS", 3)
    assert certify.rank_labels(X, votes).n_suspect == 0


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.eye(3)[TRUTH], "add up to 1.*for one-hot use argmax"),
        (rng.dirichlet(np.ones(3), 600).round(2), "add up to 1"),
        (rng.random((600, 4)) < 0.3, "no more than by chance.*several labels"),
        (np.column_stack([TRUTH, (TRUTH + 1) % 3]), "never agree"),
        ([["ant"], ["ant", "bee"]] * 300, "one hashable label per row"),
        (np.where(np.arange(600)[:, None] == 7, np.nan, VOTES), "no label at row 7"),
        (VOTES[:500], "500 labels for 600 rows"),
        (pd.DataFrame({"a": TRUTH, "b": TRUTH.astype(str)}), "both .?0.? and .?0"),
        (["ann", "bub"], "no column 'bub'"),
        (["ann", "Ann"], "a column twice"),
    ],
)
def test_what_is_no_table_of_votes_is_refused(y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        certify.rank_labels(FRAME, y)


def test_other_calls_take_the_majority_and_no_annotator_as_a_feature():
    majority, features = certify.rank_labels(FRAME, NAMES).given, FRAME[["p", "q", "r"]]
    with pytest.warns(certify.DataWarning, match="majority of 5 annotators"):
        floor = certify.risk_floor(FRAME, NAMES, 0.3)
    assert floor.lower_bound == certify.risk_floor(features, majority, 0.3).lower_bound > 0
    with pytest.warns(certify.DataWarning, match="majority of 5 annotators"):
        model = certify.RadiusVoteClassifier(0.3).fit(FRAME, NAMES)
    assert model.feature_names_in_.tolist() == ["p", "q", "r"]
    with pytest.raises(ValueError, match="for several annotators, list their columns"):
        certify.risk_floor(X, VOTES, 0.3)


def test_an_annotator_among_the_features_is_pointed_out():
    good = NAMES[ACCURACIES.argmax()]
    with pytest.warns(certify.DataWarning, match=rf"further labels.*y=\['{good}'(, '\w+'){{4}}\]"):
        certify.rank_labels(FRAME.dropna(subset=good), good)
    # Among zeros and ones, only the name tells an annotator from a good feature.
    y = TRUTH == 0
    frame = pd.DataFrame({"p": X[:, 0], "rater_1": y, "smokes": y ^ (rng.random(600) < 0.1)})
    certify.rank_labels(frame, "rater_1")
    with pytest.warns(certify.DataWarning, match="'rater_2' may hold"):
        certify.rank_labels(frame.rename(columns={"smokes": "rater_2"}), "rater_1")
