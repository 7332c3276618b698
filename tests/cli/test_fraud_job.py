"""One command from a CSV of test rows, a threat file and a model's file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench.models.fraud_job import REACH, evading_moves, write_job
from tests.real_data import real_file

lightgbm = pytest.importorskip("lightgbm")


def test_the_phishing_job_matches_a_trial_of_every_move(certify):
    real_file("phishing.csv.gz")
    model, sites, threshold = write_job(Path(), n_rows=2000)
    job = f"audit sites.csv --model model.txt --threat threat.toml --threshold {threshold}"
    run = certify(f"{job} --attacks attacks.csv --json")
    assert (run.code, "taken from 'status'" in run.err) == (0, True)
    lines, is_source = pd.read_csv("attacks.csv"), sites.pop("status") == "phishing"
    changed, evades = evading_moves(model, sites[is_source], threshold)
    verdicts = np.select([evades[0], evades.any(axis=0)], ["wrong", "attacked"], "safe")
    assert (len(changed), lines.verdict[is_source].tolist()) == (432, verdicts.tolist())
    assert ((lines.verdict == "wrong") == (model.predict(sites) >= threshold))[~is_source].all()

    attacked = lines.verdict == "attacked"
    assert (model.predict(lines.loc[attacked, sites.columns]) < threshold).all()
    fewest = np.where(evades, changed.sum(axis=1)[:, None], 9).min(axis=0)[verdicts == "attacked"]
    assert (lines[list(REACH)] != sites[list(REACH)])[attacked].sum(axis=1).tolist() == fewest.tolist()
    locks = {
        lock["column"]: (lock["n_attacked"], lock["n_undecided"]) for lock in json.loads(run.out)["locks"]
    }
    assert locks == {name: (evades[~changed[:, at]].any(axis=0).sum(), 0) for at, name in enumerate(REACH)}


@pytest.fixture
def job(certify):
    """Rows with p of 100 or more are "right". The model is wary, and says so from 60 on."""
    rows = pd.read_csv("test.csv").drop(columns="note")
    rows.to_csv("test.csv", index=False)
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(rows[["p", "q"]], rows.p >= 60)
    model.booster_.save_model("m.txt")
    return lambda flags: certify(f"audit test.csv --id key --model m.txt --source right {flags}")


def test_the_gate_tests_the_sources_and_the_summary_has_the_others(job):
    passed = job("--budget p=-20:0 --unseen --fail-above 10%")
    assert passed.code == 0
    assert "False positives: 8" in passed.words  # Two in five of 200.
    failed = job("--budget p=-70:0 --unseen --fail-above 10%")
    assert (failed.code, "on inputs labelled 'right' is above" in failed.err) == (1, True)
    unsure = job("--budget p=-20:0 --fail-above 10%")
    assert (unsure.code, "--unseen" in unsure.err) == (2, True)


def test_the_gate_does_not_pass_without_other_rows(certify, job):
    rows = pd.read_csv("test.csv")
    rows[rows.kind == "right"].to_csv("test.csv", index=False)
    run = job("--budget p=-60:0 --classes left,right --unseen --fail-above 90%")
    assert (run.code, "false positives are not known" in run.words) == (3, True)


def test_the_labels_are_not_guessed_among_several_columns(certify, job):
    run = certify("audit test.csv --model m.txt --radius 1")
    assert (run.code, "say which column" in run.err) == (2, True)


def test_attacks_on_a_test_file_have_its_ids(certify, job):
    certify("audit TABLE --test test.csv --trust-test-labels --model m.txt --budget p=30 --attacks a.csv")
    assert pd.read_csv("a.csv").id.tolist() == pd.read_csv("test.csv").key.tolist()
    assert "give --model" in certify("audit TABLE --attacks a.csv").err
