from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def poisoned(certify):
    """clean.csv has two distant classes. poisoned.csv adds 12 shifted copies with the other label."""
    rng = np.random.default_rng(0)
    clean = pd.DataFrame(rng.random((100, 2)), columns=["p", "q"]).assign(label=np.arange(100) % 2)
    clean[["p", "q"]] += 5 * clean[["label"]].to_numpy()
    poison = clean[clean.label == 0][:12].assign(p=lambda rows: rows.p + 0.01, label=1)
    clean.to_csv("clean.csv", index=False)
    clean.assign(p=clean.p + 0.001).to_csv("test.csv", index=False)
    pd.concat([clean, poison]).to_csv("poisoned.csv", index=False)
    return Path("poisoned.csv").read_text().splitlines()


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("clean.csv --max-loss 15%", 0, "Accept (proved)"),
        ("clean.csv --budget p=1 --free q --max-loss 15%", 0, "with 'q' free"),
        ("clean.csv", 3, "at least 29 clean test rows"),
        ("clean.csv --test test.csv --trust-test-labels", 0, "confidence"),
        ("poisoned.csv", 1, "Reject (proved)"),
        ("clean.csv --learner none", 3, "Inconclusive"),
        ("clean.csv --test test.csv", 2, ""),
        ("absent.csv", 2, ""),
    ],
)
def test_each_verdict_has_its_own_exit_code(certify, poisoned, line, code, words):
    run = certify(f"screen --radius 0.1 --max-loss 5% {line}")
    assert (run.code, words in run.words) == (code, True)


def test_a_rejection_comes_with_a_proof_that_verifies(certify, poisoned):
    certify("screen poisoned.csv --radius 0.1 --max-loss 0.05 --learner none --certificate c.json")
    run = certify("verify c.json poisoned.csv")
    assert (run.code, "at least 12 of these 112 rows" in run.words) == (0, True)


def test_the_rows_concerned_include_all_of_the_poison(certify, poisoned):
    certify("screen poisoned.csv --radius 0.006 --max-loss 5% --rows rows.csv")
    rows = pd.read_csv("rows.csv")
    assert rows.row.tolist() == [*range(0, 24, 2), *range(100, 112)]
    assert rows.label.tolist() == [0] * 12 + [1] * 12


def test_screening_points_out_an_id_that_would_hide_the_conflicts(certify, poisoned):
    pd.read_csv("poisoned.csv").to_csv("indexed.csv", index_label="number")
    assert "--ignore number" in certify("screen indexed.csv --radius 0.1 --max-loss 0.05").err


@pytest.mark.parametrize(("learner", "n_dropped"), [("linear", 12), ("none", 24)])
def test_the_filter_splits_the_file_and_leaves_it_as_it_was(certify, poisoned, learner, n_dropped):
    run = certify(f"filter poisoned.csv --radius 0.006 --learner {learner} --kept k.csv --dropped d.csv")
    kept, dropped = (Path(name).read_text().splitlines() for name in ("k.csv", "d.csv"))
    assert (run.code, Path("poisoned.csv").read_text().splitlines()) == (0, poisoned)
    assert kept[0] == dropped[0] == poisoned[0]
    assert sorted(kept[1:] + dropped[1:]) == sorted(poisoned[1:])
    assert (len(dropped[1:]), dropped[-12:]) == (n_dropped, poisoned[-12:])


def test_an_accepted_set_is_kept_whole_as_an_npz_when_its_labels_lie_apart(certify, poisoned):
    table = pd.read_csv("clean.csv")
    np.save("X.npy", table[["p", "q"]])
    Path("y.txt").write_text("\n".join(table.label.map({0: "low", 1: "high"})))
    certify("filter X.npy --labels-file y.txt --radius 0.1 --max-loss 0.15 --kept k.npz --dropped d.npz")
    with np.load("k.npz") as kept, np.load("d.npz") as dropped:
        assert (kept["X"].shape, kept["y"][1], len(dropped["y"])) == ((100, 2), "high", 0)


@pytest.mark.parametrize(
    "outputs", ["poisoned.csv --dropped d.csv", "k.csv --dropped k.csv", "k.csv --dropped d.npz"]
)
def test_the_filter_writes_nothing_if_an_output_is_wrong(certify, poisoned, outputs):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert certify(f"filter poisoned.csv --radius 0.1 --kept {outputs}").code == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
