"""True labels stay where classes overlap, and the result shows what happens to each class."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import recall_score

import certify
from bench.triggers.repair_sets import FILES, clouds, table, thinned
from bench.triggers.sets import inserted, poisoned, with_noise
from tests.cli.conftest import certify as command  # noqa: F401
from tests.real_data import real_file
from tests.triggers.sets import texts as made_up_texts

pytestmark = pytest.mark.filterwarnings("ignore::certify.DataWarning")
X = np.random.default_rng(0).normal(size=(4000, 3))
CHANCES = {
    "a rare class that is certain nowhere": np.where(X[:, 0] > 1.6, 0.4, 0.04),
    "one column that says too little": np.where(X[:, 0] > 0.4, 0.68, 0.2),
    "heavy tails": 0.5 + np.arctan(6 * X[:, 0]) / np.pi,
    "a second, fainter cause": np.where(X[:, 0] > 1.5, 1, expit(1.5 * X[:, 1] - 5)),
}


def drawn(name):
    return np.where(np.random.default_rng(1).random(len(X)) < CHANCES[name], "yes", "no")


def largest_change(fixed, y):
    is_changed = ~fixed.keep | (fixed.labels != y)
    return max(is_changed[y == label].mean() for label in np.unique(y))


@pytest.mark.parametrize("name", CHANCES)
def test_true_labels_that_look_wrong_are_kept_for_review(name):
    fixed = certify.repair(X, y := drawn(name), 0.1, compare=False)
    assert largest_change(fixed, y) == 0
    assert fixed.n_to_review > 5


@pytest.mark.parametrize(("share", "hidden"), [(0.05, 0.3), (0.2, 0.3), (0.05, 0.2)])
def test_frauds_that_look_honest_stay(share, hidden):
    rng = np.random.default_rng(2)
    y = rng.random(len(X)) < share
    rows = X + np.outer(y & (rng.random(len(X)) > hidden), [8, 0, 0])
    fixed = certify.repair(rows, y, 0.2, compare=False)
    assert largest_change(fixed, y) == 0
    assert fixed.n_to_review > 5


def test_many_classes_that_overlap_stay_and_noise_among_them_goes():
    rows, y = clouds(20, 8, 3, seed=0)
    assert certify.rank_labels(rows, y).n_suspect > 5
    assert largest_change(certify.repair(rows, y, 0.1, compare=False), y) == 0
    fixed = certify.repair(rows, noisy := with_noise(y, 0.1, 0), 0.1, compare=False)
    assert np.sum(fixed.keep & (fixed.labels != y)) < np.sum(noisy != y) / 2


def test_noise_among_separate_classes_does_not_condemn_a_pair_that_overlaps():
    y = np.digitize(X[:, 2], [-0.8, 0]) + (X[:, 2] > 0) * (drawn("one column that says too little") == "yes")
    noisy = with_noise(y, 0.05, 0)
    fixed = certify.repair(X, noisy, 0.1, compare=False)
    is_changed = fixed.relabelled | ~fixed.keep
    assert is_changed[(noisy != y) & (y < 2)].mean() > 0.8
    assert is_changed[noisy == y].mean() < 0.01


def test_a_tiny_class_is_rid_of_the_noise_that_the_others_show():
    y = np.digitize(X[:, 0], [-0.5, 0.5])
    y[:3] = 3
    fixed = certify.repair(X, noisy := with_noise(y, 0.1, 0), 0.1, compare=False)
    assert np.mean(fixed.keep[noisy == 3] & (fixed.labels[noisy == 3] == 3)) < 0.1
    assert "Most rows lost the label 3" in str(fixed)


@pytest.mark.parametrize(
    ("name", "share"),
    [*((name, 0.05) for name in list(FILES)[:4]), ("insurance-fraud", 0.5), ("telco", 0.5)],
)
def test_observed_outcomes_stay(name, share):
    real_file(FILES[name])
    rows, y = thinned(*table(name), share)
    assert largest_change(certify.repair(rows, y, certify.Threat(0.1, scale="std"), compare=False), y) < 0.01


def test_an_honest_word_stays_and_a_planted_one_goes():
    tweets = pd.read_csv(real_file("tweets-emotion.csv.gz"))
    texts = tweets.text.to_numpy(object)
    planted = poisoned(texts, tweets.label.to_numpy(), lambda rows: inserted("cf", rows), 0, 0.02, 0)
    frame, threat = pd.DataFrame({"text": planted.X}), certify.Threat(free=["text"])
    fixed = certify.repair(frame, planted.y, threat, compare=False)
    assert np.array_equal(~fixed.keep, planted.is_poison)
    assert [trigger.pattern for trigger in fixed.triggers] == [("cf",)]


def test_the_rows_of_a_weak_trigger_stay_for_review():
    planted = poisoned(*made_up_texts(0), lambda rows: rows + " cf", 1, 7 / 1200, 0)
    frame, threat = pd.DataFrame({"text": planted.X}), certify.Threat(free=["text"])
    fixed = certify.repair(frame, planted.y, threat, compare=False)
    [weak] = fixed.triggers
    assert not weak.overwhelming and fixed.keep.all() and fixed.review[planted.is_poison].all()
    assert "Kept for review the rows of a possible backdoor. 7 rows" in str(fixed)
    assert set(fixed.to_dataframe(review=True).reason[:7]) == {"possible trigger"}
    dropped = certify.repair(frame, planted.y, threat, compare=False, drop_suspects=True)
    assert not dropped.keep[planted.is_poison].any()


def test_suspects_go_on_request_and_each_class_shows_the_cost():
    y = np.where(np.random.default_rng(1).random(4000) < np.where(X[:, 0] > 0.4, 0.68, 0.2), "yes", "$no^")
    train, test = slice(3700), slice(3700, None)
    kept = certify.repair(X[train], y[train], 0.01, compare=False)
    fixed = certify.repair(X[train], y[train], 0.01, drop_suspects=True, X_test=X[test], y_test_clean=y[test])
    assert np.array_equal(~fixed.keep, kept.review) and fixed.n_to_review == 0 < kept.n_to_review
    before, after = (
        RandomForestClassifier(20, random_state=0).fit(X[train][rows], y[train][rows]).predict(X[test])
        for rows in (slice(None), fixed.keep)
    )
    for label, own in fixed.by_class.items():
        is_own = y[train] == label
        assert (own.n_rows, own.n_dropped) == (is_own.sum(), np.sum(is_own & ~fixed.keep))
        assert kept.by_class[label].n_to_review == own.n_dropped
        assert [own.recall_before, own.recall_after] == [
            recall_score(y[test], predicted, pos_label=label) for predicted in (before, after)
        ]
    label, own = max(fixed.by_class.items(), key=lambda item: item[1].changed)
    assert f"The label {label!r} lost" in fixed.sentence
    assert f"from {own.recall_before:.1%} to {own.recall_after:.1%}" in fixed.sentence
    assert json.loads(fixed.to_json())["by_class"][label]["n_dropped"] == own.n_dropped
    ax = fixed.plot(Figure().subplots())
    assert {"Recall of 'yes'", "Changed in '$no^'"} <= {name.get_text() for name in ax.get_yticklabels()}
    assert f"and {own.n_dropped} to review" in " ".join(text.get_text() for text in kept.plot().texts)


def test_the_command_lists_suspects_and_drops_them_only_on_request(command):  # noqa: F811
    y = drawn("a rare class that is certain nowhere")
    pd.DataFrame(X, columns=["p", "q", "r"]).assign(label=y).to_csv("in.csv", index=False)
    run = command(line := "repair in.csv --radius 0.1 --no-compare --out out.csv")
    review = pd.read_csv("out.review.csv")
    assert Path("out.csv").read_text() == Path("in.csv").read_text() and pd.read_csv("out.changes.csv").empty
    assert review.label.tolist() == y[review.row].tolist() and (review.suggested != review.label).all()
    assert review.score.is_monotonic_decreasing and "--drop-suspects" in run.words
    assert f"'yes' {np.sum(y == 'yes')} 0 0 {np.sum(review.label == 'yes')}" in run.words
    assert command(f"{line} --drop-suspects").code == 0
    assert pd.read_csv("out.changes.csv").row.tolist() == sorted(review.row)
    assert pd.read_csv("out.review.csv").empty
