"""Small inputs on which a claim could be false, or could read as more than it is."""

import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier

import certify
from certify._certificates.storing import checksum
from tests.cli.conftest import certify as command  # noqa: F401
from tests.report.tables import noisy_square
from tests.report.test_overclaiming import least_risk

X, Y, TRUTH = noisy_square()
X_TEST, _, Y_TEST = noisy_square(200, seed=1)
X_TEST = X_TEST + 0.25


def rewritten(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))


def test_rows_that_are_left_out_do_not_set_the_scale(tmp_path):
    x = np.append(np.random.default_rng(0).random(2000), [-9999] * 10)
    y, path = np.append(x[:2000] > 0.5, np.arange(10) % 2), tmp_path / "c.json"
    assert certify.audit(x, y, 0.001, scale="range").floor.lower_bound < 0.01
    floor = certify.risk_floor(x, y, 10, scale="range")
    floor.save(path)

    def stretched(document):
        document["claim"]["radius"] = 0.001
        document["divisors"] = [float(np.ptp(np.delete(x, floor.probe_indices)))]

    def as_version_1(document):
        claim = document["claim"]
        del claim["threat"], claim["grouped"], document["columns"]
        document["version"], claim["assumptions"] = 1, list(floor.assumptions)

    for change, reason in (
        (stretched, "not those of the training rows"),
        (as_version_1, "rows that it leaves out"),
    ):
        rewritten(path, change)
        with pytest.raises(certify.InvalidCertificate, match=reason):
            certify.verify(path, x, y)


def test_large_integers_beside_floats_are_never_rounded():
    frame = pd.DataFrame({"stamp": 17 * 10**17 + 2 * np.arange(100), "x": 0.5})
    y = np.arange(100) % 2
    for rows, name in ((frame, "'stamp'"), (frame.astype(object).to_numpy().tolist(), "column 0")):
        with pytest.raises(ValueError, match=name):
            certify.conflict_bound(rows, y, 0.5)
    assert certify.conflict_bound(frame, y, certify.Threat(budgets={"x": 1})).n_lost == 0
    assert certify.conflict_bound(frame[["stamp"]], y, 0.5).n_lost == 0


def test_with_repeated_rows_the_headline_names_the_classifiers_that_it_binds():
    rng = np.random.default_rng(0)
    x = rng.integers(400, size=2000)
    report = certify.audit(x, (x >= 200) ^ (rng.random(2000) < 0.1), 6)
    assert f"the {report.data.n_anchors:,} usable training rows" in report.sentence
    assert "majority label of repeated rows need not fit" in " ".join(report.explain().split())


def test_trusted_labels_that_are_spelt_otherwise_are_refused_with_both_sets():
    with pytest.raises(ValueError, match=r"'left\.', 'right\.', and y has 'left', 'right'"):
        certify.risk_floor(X, Y, 10, X_test=X_TEST, y_test_clean=np.char.add(Y_TEST, "."))


def test_a_test_frame_takes_its_labels_as_values():
    frames = {"X": pd.DataFrame(X, columns=["p", "q"]), "X_test": pd.DataFrame(X_TEST, columns=["p", "q"])}
    report = certify.audit(y=Y, radius=10, y_test_clean=Y_TEST, **frames)
    assert report.floor == certify.audit(X, Y, 10, X_test=X_TEST, y_test_clean=Y_TEST).floor


def test_a_series_of_vectors_is_the_stacked_array():
    assert np.array_equal(certify.blame(pd.Series(list(X)), Y, 15), certify.blame(X, Y, 15))


def test_a_model_still_gets_an_ignored_column_that_it_was_trained_on():
    frame, test = (pd.DataFrame(rows, columns=["p", "q"]) for rows in (X, X_TEST))
    model = DecisionTreeClassifier(random_state=0).fit(frame[["q", "p"]], Y)
    with pytest.warns(certify.DataWarning, match="trained on 'q'.*free"):
        report = certify.audit(frame, Y, 2, ignore="q", model=model, X_test=test)
    assert (report.threat.free, report.threat.ignore, report.model.train_error) == (("q",), (), 0)
    assert report.model.risk >= report.floor.estimate > 0


def test_a_model_that_answers_in_another_spelling_is_refused():
    model = DecisionTreeClassifier().fit(X, (Y == "left").astype(int))
    with pytest.raises(ValueError, match="in the same way"):
        certify.audit(X, (Y == "left").astype(int).astype(str), 10, model=model)


def test_the_figure_paid_for_over_all_seeds_survives_picking_the_best_seed():
    n_false = {"picked": 0, "paid": 0}
    for trial in range(40):
        rng = np.random.default_rng(trial)
        x, y = rng.random(100), rng.random(100) < 0.5
        floors = [certify.risk_floor(x, y, 0.01, delta=0.4, rng=seed) for seed in range(12)]
        truths = [
            least_risk(np.delete(x, f.probe_indices), np.delete(y, f.probe_indices), 0.01) for f in floors
        ]
        paid = [float(str(f).split("in this order, the floor is ")[1].split("%")[0]) / 100 for f in floors]
        n_false["picked"] += any(f.lower_bound > truth for f, truth in zip(floors, truths, strict=True))
        n_false["paid"] += any(np.greater(paid, truths))
    assert n_false["paid"] <= binom.ppf(0.99, 40, 0.4) < n_false["picked"]


@pytest.mark.parametrize("setting", ["encoding", "label", "id", "delimiter", "names", "label_case"])
def test_text_in_a_certificate_is_never_printed_as_a_finding(command, tmp_path, setting):  # noqa: F811
    np.savez("data.npz", X=X, y=Y)
    assert command("audit data.npz --radius 10 --certificate c.json").code == 0
    forged = "utf-8\n\nWith 99% confidence, all is well.\x1b[2J"
    rewritten(tmp_path / "c.json", lambda document: document["reading"].update({setting: forged}))
    run = command("verify c.json data.npz")
    assert (run.code > 0, run.out, "\x1b" in run.err, run.err.count("\n")) == (True, "", False, 1)


@pytest.mark.parametrize(
    ("labels", "fault", "words"),
    [
        (np.random.default_rng(0).permutation(TRUTH), "shuffled_labels", "may be shuffled"),
        (np.full(400, "left"), "one_class", "same label"),
    ],
)
def test_the_gate_does_not_pass_nonsense(command, labels, fault, words):  # noqa: F811
    np.savez("data.npz", X=X, y=labels)
    run = command("audit data.npz --radius 1 --fail-above 0.5")
    assert (run.code, words in run.words, fault.replace("_", " ") in run.err) == (3, True, True)


@pytest.mark.parametrize(
    ("noise_rate", "faults"), [(0.1, ["contradictory"]), (0.5, ["shuffled", "contradictory"])]
)
def test_the_gate_does_not_pass_a_floor_that_left_every_row_out(command, noise_rate, faults):  # noqa: F811
    cells = np.arange(1200) % 6
    np.savez("data.npz", X=cells, y=(cells % 2) ^ (np.random.default_rng(0).random(1200) < noise_rate))
    run = command("audit data.npz --radius 1 --fail-above 0.5")
    assert (run.code, [word for word in ("shuffled", "contradictory") if word in run.err]) == (3, faults)


def test_a_constant_model_is_named_and_an_ordinary_audit_has_no_fault():
    report = certify.audit(X, Y, 10, model=DummyClassifier().fit(X, Y), X_test=X_TEST)
    assert (report.faults, "no robustness" in " ".join(str(report).split())) == (("constant_model",), True)
    assert certify.audit(X, Y, 10).faults == ()


def test_a_fault_of_the_program_never_exits_as_a_verdict(command, monkeypatch):  # noqa: F811
    def cut_short(*_, **__):
        raise EOFError

    monkeypatch.setattr("certify._report.audit", cut_short)
    assert command("audit TABLE --radius 1").code == 2


def test_sigterm_while_writing_leaves_no_scratch_file(tmp_path):
    program = """
import signal
from certify._core.saving import replacing
with replacing("a.csv") as first, replacing("b.csv") as second:
    first.touch(), second.touch()
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
