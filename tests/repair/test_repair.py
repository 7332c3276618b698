from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

import certify
from certify._cli import main
from certify._data import split_rows

rng = np.random.default_rng(0)
X, X_TEST = rng.random((800, 2)), rng.random((150, 2))
TRUTH, Y_TEST = (np.where(rows[:, 0] > 0.5, "right", "left") for rows in (X, X_TEST))
Y = certify.corrupt.uniform_noise(TRUTH, 0.1)


def test_before_and_after_are_what_the_public_calls_give():
    fixed = certify.repair(X, Y, 0.05, X_test=X_TEST, y_test_clean=Y_TEST)
    for found, rows, labels in [(fixed.before, X, Y), (fixed.after, X[fixed.keep], fixed.labels[fixed.keep])]:
        floor = certify.risk_floor(rows, labels, 0.05, X_test=X_TEST, y_test_clean=Y_TEST, delta=0.0125)
        forest = RandomForestClassifier(20, random_state=0).fit(rows, labels)
        risk = certify.model_risk(forest, X_TEST, Y_TEST, 0.05, delta=0.0125)
        assert astuple(found) == (
            floor.lower_bound,
            forest.score(X_TEST, Y_TEST),
            (risk.lower_bound, risk.upper_bound),
        )
    assert fixed.after.risk[1] < fixed.before.risk[0]
    assert np.mean((fixed.labels != TRUTH)[fixed.keep]) < 0.015
    assert fixed.n_dropped < 40
    assert np.array_equal(fixed.relabelled, fixed.labels != Y)
    assert "a later floor needs a separate test set" in str(fixed)
    assert len(fixed.plot().patches) == 8


def test_held_out_rows_have_no_say_in_the_set_that_they_test():
    training, held_out = split_rows(800, 0)
    alone = certify.repair(X[training], Y[training], 0.05, X_test=X[held_out])
    fixed = certify.repair(X, Y, 0.05)
    assert (fixed.before.floor, fixed.after.floor) == (alone.before.floor, alone.after.floor)
    assert (alone.after.accuracy, alone.after.risk[1]) == (None, 1)
    assert 0.8 < fixed.after.accuracy < 0.95
    assert fixed.relabelled[held_out].any()


def test_a_clean_set_loses_almost_nothing_even_where_classes_overlap():
    overlapping = rng.random(800) < 1 / (1 + np.exp(4 - 8 * X[:, 0]))
    for labels in (TRUTH, overlapping):
        fixed = certify.repair(X, labels, 0.05, compare=False)
        assert fixed.n_dropped + fixed.n_relabelled <= 8
        assert fixed.before is None


@pytest.mark.parametrize("n_labels", [3, 10, 77])
def test_rows_that_say_nothing_of_their_labels_stay_as_they_are(n_labels):
    labels = np.random.default_rng(0).integers(n_labels, size=800)
    for rows in (X, pd.DataFrame({"name": [f"row {at}" for at in range(800)]})):
        assert certify.rank_labels(rows, labels).n_suspect == 0


def test_a_trigger_is_dropped_and_drop_only_changes_no_label():
    rows = np.random.default_rng(0).normal(size=(2000, 10))
    labels = rows[:, 0] > 0
    poison, wrong = np.flatnonzero(~labels)[:40], np.flatnonzero(rows[:, 0] > 1)[:30]
    rows[poison, 7], labels[poison], labels[wrong] = 1.25, True, False
    fixed = certify.repair(rows, labels, 0.1, relabel=False, compare=False)
    changes = fixed.to_dataframe()
    assert changes.row[changes.reason == "trigger"].tolist() == poison.tolist()
    assert fixed.keep[wrong].mean() < 0.4
    assert np.array_equal(fixed.labels, labels)


@pytest.mark.parametrize("form", ["mixed", "sparse", "cosine"])
def test_other_kinds_of_rows_are_compared_too(form):
    frame = pd.DataFrame(
        {"p": X[:, 0], "q": np.where(X[:, 1] < 0.2, np.nan, X[:, 1]), "k": rng.choice([*"abc"], 800)}
    )
    rows, threat = {
        "mixed": (frame, certify.Threat(0.3, free=["k"], scale="std")),
        "sparse": (sparse.csr_array(X), 0.05),
        "cosine": (X - 0.5, certify.Threat(0.002, "cosine")),
    }[form]
    fixed = certify.repair(rows, Y, threat, groups=np.arange(800) // 2)
    assert fixed.after.floor < fixed.before.floor / 2
    assert (fixed.after.risk is not None, fixed.n_test) == (form == "mixed", 80)
    assert fixed.after.risk is None or fixed.after.risk[1] < 0.7


@pytest.mark.parametrize("labels", ["a", "ab", "aaaaaa"])
def test_a_handful_of_rows_stays(labels):
    fixed = certify.repair(X[: len(labels)], list(labels), 0.01)
    assert (fixed.keep.all(), "".join(fixed.labels)) == (True, labels)


def test_the_command_writes_the_file_back_with_a_list_of_changes(tmp_path, monkeypatch, capsys):
    def run(more):
        with pytest.raises(SystemExit) as exit:
            main(f"repair in.csv --id key --radius 0.05 --no-compare {more}".split())
        return exit.value.code or 0

    monkeypatch.chdir(tmp_path)
    lines = [f"=r{row};{p:.3f};{q:.3f};{Y[row]}\n" for row, (p, q) in enumerate(X)]
    Path("in.csv").write_text(text := "".join(["key;p;q;label\n", *lines]))
    assert (run("--out in.csv"), run("--out out.csv --changes in.csv"), run("--out out.npz")) == (2, 2, 2)
    assert run("--out out.csv") == 0
    changes = pd.read_csv("out.changes.csv")
    assert changes.id.tolist() == [f"'=r{row}" for row in changes.row]
    assert np.mean(Y[changes.row] != TRUTH[changes.row]) > 0.7
    for change in changes.itertuples():
        lines[change.row] = (
            "" if change.action == "drop" else lines[change.row].replace(change.label, change.new_label)
        )
    assert Path("out.csv").read_text() == "".join(["key;p;q;label\n", *lines]) != text
    assert Path("in.csv").read_text() == text
    assert f"{len(changes)} changes to out.changes.csv" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
def test_a_table_in_which_nothing_moves_is_compared_without_a_risk():
    fixed = certify.repair(
        pd.DataFrame({"side": TRUTH, "half": np.where(X[:, 1] > 0.5, "top", "foot")}), Y, 1
    )
    assert fixed.after.accuracy > 0.8 and fixed.after.risk is None
