import json

import numpy as np
import pandas as pd
import pytest

from certify import PartitionClassifier, RadiusVoteClassifier, poison_tolerance, read_data

COLUMNS = "--label kind --id key --ignore note"


def listed(path):
    return pd.read_csv(path, encoding="utf-8-sig")


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("--parts 15", PartitionClassifier(n_parts=15)),
        ("--vote-radius 9 --vote-norm 2", RadiusVoteClassifier(9, 2)),
    ],
)
def test_the_saved_model_gives_what_python_gives(certify, flags, model):
    trained = certify(f"train TABLE {flags} --test test.csv --radius 0.5 --out model.npz --json")
    test = pd.read_csv("test.csv", dtype={"p": str, "q": str})
    model.fit(read_data("train.csv", label="kind", id="key", ignore="note"))
    expected = poison_tolerance(model, test, "kind", 0.5)
    assert expected.median > 0
    assert json.loads(trained.out)["tolerances"] == expected.tolerances.tolist()
    test.drop(columns="kind")[["note", "q", "key", "p"]].to_csv("new.csv", index=False)
    run = certify("predict model.npz new.csv --id key --radius 0.5 --out found.csv --plot curve.png")
    assert (run.code, "are proved to stay the same" in run.words) == (0, True)
    found = listed("found.csv")
    assert found["id"].tolist() == test["key"].tolist()
    assert found["prediction"].tolist() == expected.predictions.tolist()
    assert found["tolerance"].tolist() == expected.tolerances.tolist()
    labelled = certify("predict model.npz test.csv --label kind --radius 0.5 --out found.csv")
    assert expected.sentence in labelled.words


def test_without_test_rows_the_saved_model_still_has_all_rows_and_none_by_its_position(certify):
    run = certify("train TABLE --parts 9 --out first.npz")
    assert "The figures are of a trial model" in run.words
    pd.read_csv("train.csv", dtype=str)[::-1].to_csv("train.csv", index=False)
    certify("train TABLE --parts 9 --seed 5 --out second.npz")
    assert np.array_equal(np.load("first.npz")["weights"], np.load("second.npz")["weights"])


def test_a_row_that_changes_what_the_reader_takes_for_a_blank_changes_one_part(certify):
    rows = [f"{n},{['NA', 'Peru', 'Chad'][n % 3]},{n % 2}" for n in range(90)]
    for name, more in (("clean", []), ("poisoned", ["5,?,1"])):
        with open(f"{name}.csv", "w") as file:
            file.write("\n".join(["n,place,label", *rows, *more]))
        assert certify(f"train {name}.csv --parts 5 --out {name}.npz").code == 0
    assert read_data("clean.csv").X["place"].isna().sum() > read_data("poisoned.csv").X["place"].isna().sum()
    assert (np.load("clean.npz")["means"] != np.load("poisoned.npz")["means"]).any(axis=1).sum() == 1


@pytest.mark.parametrize(
    "line",
    ["triggers TABLE", "screen TABLE --radius 1 --max-loss 50% --learner none", "audit TABLE --radius 1"],
)
def test_a_search_that_finds_no_trigger_points_here(certify, line):
    assert "certify train --parts" in certify(line).words


@pytest.mark.parametrize("cells", [("1,5", "2,25"), ("13/02/2024", "01/03/2024")])
def test_cells_that_other_rows_give_their_meaning_are_refused(certify, cells):
    pd.DataFrame({"x": cells * 20, "label": ["a", "b"] * 20}).to_csv("odd.csv", sep=";", index=False)
    run = certify("train odd.csv --parts 3 --out m.npz")
    assert run.code == 2 and f"'x' has '{cells[0]}', whose meaning rests on the other rows" in run.err


def test_auto_chooses_on_the_trusted_rows_alone(certify):
    trusted = read_data("test.csv", label="kind", id="key", ignore="note")
    expected = RadiusVoteClassifier(None).tune(trusted, accuracy=0.8).radius
    run = certify("train TABLE --vote-radius auto --trusted test.csv --accuracy 80% --out model.npz")
    assert f"the rows within radius {expected:g}," in run.words


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--parts auto", "auto needs --trusted"),
        ("--parts auto --trusted test.csv", "--expected-rows"),
        ("--vote-radius auto --trusted train.csv", "must be other rows than DATA"),
        ("--parts 3 --vote-radius 1", "either --parts"),
        ("--parts 2.5", "--parts must be a whole number"),
        ("--parts 3 --label-case merge", "commonest spelling"),
        ("--parts 3 --fail-above 10%", "--fail-above is for robust trees"),
        ("--parts 3 --free p", "say what the attacker may do"),
        ("--vote-radius 1 --group note --ignore p", "only PartitionClassifier"),
    ],
)
def test_refusals(certify, flags, message):
    run = certify(f"train train.csv --label kind --id key {flags} --out model.npz")
    assert (run.code, message in " ".join(run.err.split())) == (2, True), run.err
