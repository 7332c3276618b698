"""`audit --fail-above` and `compare --fail-rise` fail on evidence, and pass only on evidence."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import certify as library
from certify._report import missing_evidence
from certify._report.sections.triggers import TriggerSummary
from tests.real_data import real_file
from tests.report.tables import noisy_square

TESTED = "--test new.csv --trust-test-labels"


def payments(n_rows, seed):
    """One in twenty is a fraud. Its amount is just above the honest ones, and its score mostly far above."""
    rng = np.random.default_rng(seed)
    is_fraud = np.arange(n_rows) % 20 == 0
    amount = np.where(is_fraud, rng.uniform(100, 101, n_rows), 99 * rng.random(n_rows))
    score = rng.random(n_rows) + 5 * (is_fraud & (rng.random(n_rows) < 0.95))
    return pd.DataFrame({"amount": amount, "score": score, "kind": np.where(is_fraud, "fraud", "fine")})


@pytest.fixture
def fraud(certify):
    train = payments(2000, 0)
    train.to_csv("old.csv", index=False)
    payments(2000, 1).to_csv("new.csv", index=False)
    for column in ("amount", "score"):
        model = LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1)
        model.fit(train[[column]], train.kind == "fraud").booster_.save_model(f"{column}.txt")
    return f"audit old.csv --label kind --budget amount=2 --budget score=0.1 {TESTED}"


def test_a_rare_class_that_evades_fails_the_gate_and_leads_the_summary(certify, fraud):
    run = certify(f"{fraud} --model amount.txt --fail-above 10%")
    assert (run.code, "on the class 'fraud'" in run.err, "upper end" in run.err) == (1, True, False)
    assert "to 100% of those labelled 'fraud'" in run.words[:160]
    assert "100 of 100 rows labelled 'fraud' evade it" in run.words[:250]
    assert certify(f"{fraud} --model score.txt --fail-above 10%").code == 0


def test_compare_sees_a_class_get_worse_while_the_whole_does_not(certify, fraud):
    for name in ("amount", "score"):
        with open(f"{name}.json", "w") as file:
            file.write(certify(f"{fraud} --model {name}.txt --json").out)
    worse, better = (
        certify(f"compare {old}.json {new}.json --fail-rise 20%")
        for old, new in (("score", "amount"), ("amount", "score"))
    )
    assert (worse.code, worse.err, better.code) == (1, "failed: the model's risk rose on 'fraud'\n", 0)
    assert "on 'fraud'" in better.out


def test_a_test_set_without_the_rare_class_decides_nothing(certify, fraud):
    pd.read_csv("new.csv").query("kind == 'fine'").to_csv("new.csv", index=False)
    run = certify(f"{fraud} --model amount.txt --fail-above 10%")
    assert (run.code, "untested class" in run.err) == (3, True)


@pytest.mark.parametrize(
    ("n_fine", "n_frauds", "model", "cause"),
    [
        (150, 0, "amount", "but 0 test rows"),
        (900, 1, "amount", "on 1 of the 1 row"),
        (900, 2, "score", "but 2 test rows"),
    ],
)
def test_a_class_with_too_few_test_rows_decides_nothing(certify, fraud, n_fine, n_frauds, model, cause):
    new = pd.read_csv("new.csv")
    pd.concat([new[new.kind == "fine"][:n_fine], new[new.score > 5][:n_frauds]]).to_csv(
        "new.csv", index=False
    )
    run = certify(f"{fraud} --model {model}.txt --fail-above 10%")
    assert (run.code, "'fraud'" in run.err, cause in run.err) == (3, True, True)


@pytest.mark.parametrize("n_rows", [2000, 1000])
def test_test_rows_that_are_training_rows_decide_nothing(certify, fraud, n_rows):
    Path("new.csv").write_text("".join(Path("old.csv").read_text().splitlines(True)[: n_rows + 1]))
    run = certify(f"{fraud} --model score.txt --fail-above 20%")
    assert (run.code, "copied test rows" in run.err) == (3, True)


def test_compare_does_not_pass_models_that_it_cannot_compare(certify, fraud):
    Path("good.json").write_text(certify(f"{fraud} --model score.txt --json").out)
    report = library.load_report("good.json")
    respelt = {"bad": replace(report.model.by_class["fraud"], label="bad", n_attacked=100, n_safe=0)}
    for cause, other in {
        "audit has no model": replace(report, model=None),
        "has no class": replace(report, model=replace(report.model, by_class=respelt)),
        "only one model was attacked on a test set": replace(
            report, data=replace(report.data, held_out=True)
        ),
    }.items():
        other.save("other.json")
        for pair in ("good.json other.json", "other.json good.json"):
            run = certify(f"compare {pair} --fail-rise 2%")
            assert (run.code, cause in run.err, "Not like for like" in run.out) == (3, True, True), run


def test_a_class_that_is_left_undecided_decides_nothing(certify, fraud):
    with open("r.json", "w") as file:
        file.write(certify(f"{fraud} --model score.txt --json").out)
    report = library.load_report("r.json")
    by_class = report.model.by_class | {"fraud": replace(report.model.by_class["fraud"], n_safe=0)}
    assert missing_evidence(report, 0.1) == []
    assert (
        "undecided"
        in missing_evidence(replace(report, model=replace(report.model, by_class=by_class)), 0.1)[0]
    )


def test_phishing_opens_with_the_rows_that_evade(certify):
    sites = pd.read_csv(real_file("phishing.csv.gz"))
    model = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    model.fit(sites.drop(columns="status"), sites.status == "phishing").booster_.save_model("m.txt")
    run = certify(f"audit {real_file('phishing.csv.gz')} --label status --model m.txt --budget nb_www=1")
    assert "rows labelled 'phishing' evade it" in " ".join(" ".join(run.out.splitlines()[:6]).split())


def square(seed, **columns):
    X, y, _ = noisy_square(2000, seed=seed)
    return pd.DataFrame({"p": X[:, 0] + seed / 2, "q": X[:, 1], "kind": y, "city": "Zurich"} | columns)


NEW = square(1)
ROWS = np.arange(2000)
MISTAKES = {
    "another spelling": (square(0), square(1, city="Zürich"), "--radius 9", "a value in 'city'"),
    "most spelt otherwise": (
        square(0),
        square(1, city=np.where(ROWS % 4, "Zürich", "Zurich")),
        "--radius 9",
        "a value in 'city'",
    ),
    "blank in the test set": (square(0), NEW.assign(q=NEW.q.where(ROWS < 9)), "--radius 9", "a value in 'q'"),
    "other units": (square(0), NEW.assign(q=1000 + 100 * NEW.q), "--radius 9", "same units"),
    "an id that moves": (square(0, n=ROWS), None, "--radius 9", "'n' looks like a row id"),
    "an id of sorted rows": (
        square(0).sort_values(["kind", "p"]).assign(n=ROWS),
        None,
        "--radius 30",
        "row id",
    ),
    "an id that is fixed": (square(0, n=ROWS), None, "--budget p=9 --budget q=9", "a value in 'n'"),
    "an id of text": (square(0, n=[f"r{row}" for row in ROWS]), None, "--radius 9", "a value in 'n'"),
    "a timestamp": (square(0, at=1e6 * np.sin(ROWS)), None, "--radius 9", "so small a radius"),
    "a fraction of a byte": (square(0), None, "--radius 9/255", "whole numbers"),
    "the same with copies": (square(0).assign(q=0, kind=lambda t: t.p < 100), None, "--radius 0.5", "whole"),
    "a tiny radius": (square(1), None, "--radius 0.3", "so small a radius"),
    "a handful of rows": (square(0), NEW[:3], "--radius 9", "only 3 test rows"),
}


@pytest.mark.parametrize(("train", "test", "flags", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_an_audit_that_compared_next_to_nothing_does_not_pass(certify, train, test, flags, cause):
    train.to_csv("old.csv", index=False)
    if test is not None:
        test.to_csv("new.csv", index=False)
        flags += " --test new.csv"
    run = certify(f"audit old.csv --label kind {flags} --fail-above 50%")
    assert (run.code, cause in run.err, cause in run.words) == (3, True, True), run


def test_the_right_call_fails_and_compare_does_not_take_the_wrong_one_for_progress(certify):
    square(0).to_csv("old.csv", index=False)
    for name, test, code in (("right", NEW, 1), ("wrong", square(1, city="Zürich"), 3)):
        test.to_csv("new.csv", index=False)
        run = certify("audit old.csv --label kind --radius 9 --test new.csv --fail-above 50% --json")
        assert run.code == code
        with open(f"{name}.json", "w") as file:
            file.write(run.out)
    run = certify("compare right.json wrong.json --fail-rise 0")
    assert (run.code, "'city'" in run.err) == (3, True)


@pytest.mark.parametrize(
    ("n_columns", "radius", "code"), [(2, 0.5, 0), (2, 0.01, 0), (30, 0.5, 0), (30, 0.001, 3)]
)
def test_well_separated_classes_pass_with_a_floor_of_zero(certify, n_columns, radius, code):
    y = np.arange(600) % 3
    np.savez("far.npz", X=np.random.default_rng(0).normal(size=(600, n_columns)) + 20 * y[:, None], y=y)
    run = certify(f"audit far.npz --radius {radius} --fail-above 1%")
    assert (run.code, "Floor: 0," in run.words) == (code, True)


def test_a_models_own_interval_decides_where_no_rows_are_compared(certify, fraud):
    line = f"audit old.csv --label kind --budget score=0.1 {TESTED} --fail-above 10%"
    assert (certify(line).code, certify(f"{line} --model score.txt").code) == (3, 0)


def test_compare_tells_apart_two_pictured_triggers_that_read_alike(certify):
    report = library.audit(*noisy_square()[:2], 15)
    for name, rows, picture in (
        ("old", (1, 2, 3), "AA"),
        ("grown", (1, 2, 3, 4), "BB"),
        ("other", (7, 8), "CC"),
    ):
        trigger = TriggerSummary("left", rows, "a pattern", "A pattern.", 0.9, 0.1, picture)
        replace(report, triggers=(trigger,)).save(f"{name}.json")
    assert [certify(f"compare old.json {new}.json --fail-rise 5%").code for new in ("grown", "other")] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [(["a"], ["b"], 1), (["a", "b"], ["c"], 1), ([], ["a"], 1), (["a"], ["a"], 0), (["a", "b"], ["b"], 0)],
)
def test_compare_fails_on_any_trigger_that_is_new(certify, old, new, code):
    report = library.audit(*noisy_square()[:2], 15)
    for name, words in (("old", old), ("new", new)):
        triggers = tuple(
            TriggerSummary("left", (1, 2), word, f"The {word}.", 0.9, 0.1, None) for word in words
        )
        replace(report, triggers=triggers).save(f"{name}.json")
    run = certify("compare old.json new.json --fail-rise 5%")
    assert (run.code, "New trigger" in run.out) == (code, bool(code))
