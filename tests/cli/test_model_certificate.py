"""`audit --model-certificate`, and `verify --model`."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

lightgbm = pytest.importorskip("lightgbm")

AUDIT = (
    "audit old.csv --label kind --id key --delimiter | --test new.csv --trust-test-labels --budget n=1 "
    "--free job --model model.txt --classes yes,no --threshold 0.4 --model-certificate risk.json"
)
VERIFY = "verify risk.json new.csv --model model.txt"


@pytest.fixture
def files(certify):
    """A model with a category, whose class 0 is the label that sorts last."""
    for name, seed, jobs in (("new.csv", 1, ["cook", "vet"]), ("old.csv", 0, ["actor", "cook", "vet"])):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"n": rng.integers(0, 9, 150), "job": pd.Categorical(rng.choice(jobs, 150))})
        X["size"] = rng.random(150)
        is_no = X.n + 2 * (X.job == "actor") > 4
        X.assign(kind=np.where(is_no, "no", "yes"), key=X.index + 1000 * seed).to_csv(
            name, sep="|", index=False
        )
    options = {"n_estimators": 5, "learning_rate": 0.8, "min_child_samples": 3, "verbose": -1}
    lightgbm.LGBMClassifier(**options).fit(X, is_no.astype(int)).booster_.save_model("model.txt")


def test_a_reviewer_needs_the_test_rows_and_the_model_alone(certify, files):
    Path("new.csv").chmod(0o600)
    umask = os.umask(0o022)
    try:
        report = json.loads(certify(f"{AUDIT} --json --certificate floor.json").out)["model"]
    finally:
        os.umask(umask)
    assert stat.S_IMODE(Path("risk.json").stat().st_mode) == 0o600
    claim = json.loads(Path("risk.json").read_text())["claim"]
    assert (claim["lower_bound"], claim["upper_bound"]) == (report["lower_bound"], report["upper_bound"])
    for line in (
        VERIFY,
        f"{VERIFY} --threshold 0.4 --classes yes,no",
        "verify risk.json old.csv --test new.csv --model model.txt",
    ):
        run = certify(line)
        assert (run.code, run.err) == (0, "")
        assert f"{report['n_attacked']} attacked" in run.words
        for words in (
            "--delimiter '|'",
            "0 is 'yes', 1 is 'no'",
            "'no' from a probability of 0.4",
            "both ends rest",
        ):
            assert words in run.words
    assert certify("verify floor.json old.csv --test new.csv").code == 0

    Path("other.txt").write_text(Path("model.txt").read_text() + "\n")
    for line, code, reason in [
        (VERIFY.replace("model.txt", "other.txt"), 1, "invalid: other.txt is not the model"),
        (VERIFY.replace("new.csv", "old.csv"), 1, "invalid: X is not the data"),
        (f"{VERIFY} --threshold 0.5", 1, "about the threshold 0.4, and not 0.5"),
        (f"{VERIFY} --classes no,yes", 1, "takes the model's classes for ['yes', 'no']"),
        ("verify floor.json old.csv --test new.csv --model model.txt", 1, "makes no claim about a model"),
        ("verify risk.json new.csv", 2, "give it with --model FILE"),
        ("verify floor.json old.csv --time-limit 5", 2, "give --model FILE"),
    ]:
        run = certify(line)
        assert (run.code, run.out) == (code, "")
        assert reason in run.err

    run = certify(f"{VERIFY} --time-limit 0")
    assert run.code == 3
    assert run.words.startswith("NOT verified in full")
    assert "0 proved safe" in run.words
    assert "could not be proved again, because the time ran out" in run.err


def test_a_certificate_that_cannot_be_made_is_refused_before_the_audit(certify, files):
    for line, reason in [
        ("audit TABLE --radius 1 --model-certificate risk.json", "give --model FILE"),
        (AUDIT.replace("--test new.csv --trust-test-labels", ""), "rows that the model has not seen"),
        (f"{AUDIT} --certificate risk.json", "also uses that file"),
    ]:
        run = certify(line)
        assert (run.code, run.out) == (2, "")
        assert reason in run.err
