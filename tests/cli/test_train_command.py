import json
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier

from certify import Threat, conflict_bound, load_report
from certify._data import split_rows
from certify._report import failures
from certify._report.sections.training import Line, Tally, TrainingSection
from certify._report.training import FalsePositives

LOANS = "train loans.csv --label outcome --id loan --budget debt=2 --out model.json"
N_ROWS = 400
TRAINING, HELD_OUT = split_rows(N_ROWS, 0)


def loans(n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"debt": rng.integers(0, 60, n_rows), "job": rng.choice(["cook", "nurse"], n_rows)})
    is_bad = (table.debt + 10 * (table.job == "cook") > 35) ^ (rng.random(n_rows) < 0.1)
    table.loc[rng.random(n_rows) < 0.05, "job"] = None
    return table.assign(outcome=np.where(is_bad, "bad", "good"), loan=[f"L{at}" for at in range(n_rows)])


@pytest.fixture
def table(certify):
    (made := loans()).to_csv("loans.csv", index=False)
    return made


def by_brute_force(rows, threshold=None):
    """Mark the rows that plain XGBoost gets wrong as they are, and after any move."""
    model = pytest.importorskip("xgboost", minversion="3.2").XGBClassifier()
    model.load_model("model.json")
    X = rows[["debt", "job"]].astype({"job": "category"})
    moved = [X.assign(debt=X.debt + step) for step in (0, -2, -1, 1, 2)]
    said = [
        model.predict(X) if threshold is None else model.predict_proba(X)[:, 1] >= threshold for X in moved
    ]
    is_wrong = np.array(said) != (rows.outcome == "good").to_numpy()
    return is_wrong[0], is_wrong.any(axis=0)


def test_the_figures_are_those_of_the_file_on_the_held_out_rows(certify, table):
    run = certify(f"{LOANS} --json --certificate risk.json --html page.html --fail-above 45%")
    Path("report.json").write_text(run.out)
    report, rows = load_report("report.json"), table.iloc[HELD_OUT]
    is_wrong, is_lost = by_brute_force(rows)
    for line in report.training.by_class:
        own = (rows.outcome == line.label).to_numpy()
        counts = own.sum(), is_wrong[own].sum(), is_lost[own].sum(), (~is_lost[own]).sum()
        assert tuple(vars(line.trained).values()) == counts
    least = conflict_bound(rows[["debt", "job"]], rows.outcome, Threat(budgets={"debt": 2})).n_lost
    trained, ordinary = report.training._totals
    assert 0 < least == report.training.n_unavoidable <= min(is_lost.sum(), ordinary.n_attacked)
    typed = table[["job", "debt"]].astype({"job": "category"})
    plain = HistGradientBoostingClassifier(l2_regularization=1).fit(
        typed.iloc[TRAINING], table.outcome[TRAINING]
    )
    moved = (typed.iloc[HELD_OUT].assign(debt=rows.debt + step) for step in range(-2, 3))
    assert ordinary.n_attacked == np.any([plain.predict(X) != rows.outcome for X in moved], axis=0).sum()
    assert report.training.file.sha256 == json.loads(Path("risk.json").read_text())["model"]["sha256"]
    # The floor binds only models that fit the labels, so it does not fail this one.
    noisier = replace(report, floor=replace(report.floor, lower_bound=0.9))
    assert (run.code, failures(noisier, 0.45), len(failures(replace(noisier, training=None), 0.45))) == (
        0,
        [],
        1,
    )
    assert certify("verify risk.json loans.csv --model model.json").code == 0
    summary, page = certify("show report.json").words, Path("page.html").read_text()
    for text in (
        f"at least {least} of these rows",
        "labels are taken as given",
        trained._risk,
        ordinary._risk,
    ):
        assert text in summary
        assert text in page
    assert "It answers 0 for 'bad', 1 for 'good'" in summary


def test_the_reported_rows_have_no_say_in_the_model_or_its_threshold(certify, table):
    def trained():
        report = json.loads(certify(f"{LOANS} --source bad --false-positives 20% --json").out)
        return Path("model.json").read_bytes(), report["model"]["threshold"], report

    content, threshold, report = trained()
    rows = table.iloc[HELD_OUT]
    is_bad, (is_wrong, is_lost) = (rows.outcome == "bad").to_numpy(), by_brute_force(rows, threshold)
    assert (report["model"]["n_attacked"], report["model"]["n_others_wrong"]) == (
        is_lost[is_bad].sum(),
        is_wrong[~is_bad].sum(),
    )
    assert report["training"]["n_trained_on"] + report["training"]["n_choosing"] == len(TRAINING)
    assert f">= {threshold}." in report["training"]["file"]["usage"]
    table.loc[HELD_OUT, ["debt", "outcome"]] = loans(seed=1).loc[HELD_OUT, ["debt", "outcome"]]
    table.to_csv("loans.csv", index=False)
    assert trained()[:2] == (content, threshold)


def test_it_works_without_xgboost_and_gates_on_a_test_set(certify, table, monkeypatch):
    (rows := loans(100, seed=2)).to_csv("new.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "xgboost", None)
        run = certify(
            f"{LOANS} --test new.csv --robustness 1 --fail-above 1% --explain --attacks attacks.csv"
        )
    assert (run.code, "the model's upper end" in run.err) == (1, True)
    for text in ("was not read back", "at robustness 1, from 400 rows", "as noisy as those of the test rows"):
        assert text in run.words
    assert "trusted labels" not in run.words
    assert "is the true one" not in run.words
    assert np.array_equal(pd.read_csv("attacks.csv").verdict != "safe", by_brute_force(rows)[1])


def test_groups_stay_on_one_side_and_a_class_may_be_held_out_whole(certify, table):
    pytest.importorskip("xgboost", minversion="3.2")
    table["insured"] = pd.array([True, False, None, True] * (N_ROWS // 4))
    table["family"] = np.arange(N_ROWS) // 4
    table.loc[table.family == split_rows(N_ROWS // 4, 0)[1][0], "outcome"] = "lost"
    table.to_csv("loans.csv", index=False)
    run = certify(f"{LOANS} --group family --certificate risk.json")
    assert "On 20 held-out rows, one of each group," in run.words
    assert "from 320 rows" in run.words
    assert "'lost' 1 100% 100% 100% 100%" in run.words
    assert certify("verify risk.json loans.csv --model model.json").code == 0


def test_images_with_their_own_test_rows(certify):
    pytest.importorskip("xgboost", minversion="3.2")
    X = np.random.default_rng(0).integers(0, 256, (150, 8, 8), np.uint8)
    X[:, 0, 0] = 200 * (y := np.arange(150) % 2)
    np.savez("images.npz", X=X[:100], y=y[:100], X_test=X[100:], y_test=y[100:])
    run = certify("train images.npz --radius 8 --out model.json --certificate risk.json")
    assert "all 50 0% 0%" in run.words
    assert certify("verify risk.json images.npz --model model.json").code == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out model.txt", "must end in .json"),
        ("--out foreign.json", "not a model as certify wrote it"),
        ("--html loans.csv", "loans.csv"),
        ("--robustness 2", "--robustness must"),
        ("--false-positives 5%", "needs --source"),
        ("--false-positives 5% --threshold 0.3", "give no --threshold"),
        ("--false-positives 0.1% --source bad", "needs 999 rows"),
        ("--source unknown", "unknown"),
        ("--free day", "takes no dates"),
        ("--free town", "'town' has 'Köln'"),
    ],
)
def test_a_refusal_writes_nothing(certify, table, flags, cause):
    Path("foreign.json").write_text('{"learner": {}}')
    if "day" in flags:
        table.assign(day=pd.date_range("2020", periods=N_ROWS)).to_csv("loans.csv", index=False)
    if "town" in flags:
        table.assign(town=["Köln", "Bonn"] * (N_ROWS // 2)).to_csv("loans.csv", index=False)
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    run = certify(f"{LOANS} {flags}")
    assert (run.code, cause in run.err) == (2, True), run.err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


@given(
    st.lists(
        st.sampled_from([1e-6, 0.25, 0.5, 0.99995]) | st.floats(1e-6, 1 - 1e-6), min_size=11, max_size=30
    ),
    st.sampled_from([0.1, 0.29, 0.5]),
    st.booleans(),
)
def test_a_threshold_from_the_other_rows_is_wrong_on_at_most_the_share(shares, share, is_second_class):
    """Any row is as likely as another to be the new one, so this bounds the chance for a new row."""
    shares, choosing = np.array(shares), FalsePositives(np.arange(0), share, is_second_class)
    thresholds = np.array([choosing.threshold(np.delete(shares, at)) for at in range(len(shares))])
    assert np.mean((shares >= thresholds) != is_second_class) <= share


def test_the_threshold_allows_nearly_the_whole_share():
    shares = np.arange(1, 100) / 100
    assert [FalsePositives(shares, 0.1, side).threshold(shares) for side in (False, True)] == [
        0.90001,
        0.0999,
    ]


def test_audit_points_to_train_only_where_it_helps(certify):
    noisy, clean = (certify(f"audit TABLE --radius {radius} --html {radius}.html") for radius in (15, 0.01))
    assert "Train: certify train" in noisy.words
    assert "<code>certify train</code>" in Path("15.html").read_text()
    assert "fits a model against" not in clean.out + Path("0.01.html").read_text()


@pytest.mark.parametrize(
    ("n_attacked", "verdict"), [(5, "risk of 50%."), (20, "gained nothing."), (49, "little to learn from.")]
)
def test_undecided_rows_are_not_held_against_the_training(n_attacked, verdict):
    section = SimpleNamespace(
        header=SimpleNamespace(threat=Threat(1)),
        _total=Line(None, True, Tally(100, 0, n_attacked, 40), Tally(100, 0, 20, 80)),
        _classes=[Line("a", True, Tally(50, 0, 0, 20), Tally(50, 0, 10, 40))],
    )
    assert TrainingSection._gain(section).replace("50.0%", "50%").endswith(verdict)
