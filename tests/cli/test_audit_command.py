import errno
import importlib.util
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from bench.data import DATA_FOLDER
from certify._cli.app import app
from certify._cli.flags import number
from certify._files import read_data
from certify._report import audit, load_report
from tests.real_data import real_data
from tests.report.tables import noisy_square


def test_shuttle_leads_with_its_floor_and_lists_rows_that_are_mislabelled(certify):
    shuttle = real_data("shuttle")
    run = certify(f"audit {DATA_FOLDER / 'shuttle.npz'} --radius 4 --rows rows.csv --explain")
    assert (run.code, "at least 95.3% of inputs." in run.words[:150]) == (0, True)
    assert "Of 11,600 test rows, 11,094" in run.words
    first = pd.read_csv("rows.csv").row[:100]
    assert f" {first[0]} " in run.words
    assert np.mean(shuttle["y"][first] != shuttle["y_clean"][first]) > 0.9


def test_the_demo_shows_what_noise_costs_and_the_model_that_gets_it_back(certify):
    run = certify("demo --html demo.html")
    noisy, clean, ordinary, trained, least = map(float, re.findall(r"([\d.]+)%", run.words)[:5])
    assert 0 < least <= trained < 6
    assert clean < 6 < 15 < ordinary < 40 < noisy
    assert "What training gained" in Path("demo.html").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["demo.html", "test.csv", "train.csv"]


def test_the_command_gives_the_librarys_report(certify):
    run = certify("audit TABLE --radius 30/2 --norm 2 --delta 10% --seed 4 --json --html r.html --rows r.txt")
    data = read_data("train.csv", label="kind", id="key", ignore="note")
    report = audit(data, radius=15, norm=2, delta=0.1, rng=4)
    assert (run.out, run.err) == (report.to_json(), "")
    assert Path("r.html").read_text() == report.to_html()
    assert pd.read_csv("r.txt").id.tolist() == [row.id for row in report.rows]


def test_json_is_the_same_for_the_same_table_however_it_is_saved_or_run(certify):
    flags = "--label kind --id key --ignore note --radius 15 --noise-rate 0.1 --clean-labels --json"
    expected, table = certify(f"audit train.csv {flags} --n-jobs 1").out, pd.read_csv("train.csv")
    table.astype({"p": float}).to_csv("de.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    names = ["de.csv"]
    if importlib.util.find_spec("pyarrow"):
        table.to_parquet("t.parquet")
        names.append("t.parquet")
    for name in names:
        assert certify(f"audit {name} {flags} --n-jobs 3 --memory-limit 1MB --device cpu").out == expected
    Path("report.json").write_text(expected)
    assert load_report("report.json").noise.forecast.lower_bound > 0


def test_a_stored_report_is_shown_as_it_was_made(certify):
    line = "audit TABLE --radius 15 --noise-rate 10% --n-train 1e6"
    made = certify(f"{line} --html a.html --rows a.csv")
    Path("report.json").write_text(certify(f"{line} --json").out)
    assert certify("show report.json --html b.html --rows b.csv") == made
    assert "fresh training set of 1,000,000 rows" in made.words
    for suffix in ("html", "csv"):
        assert Path(f"a.{suffix}").read_bytes() == Path(f"b.{suffix}").read_bytes()


def test_test_labels_count_only_when_trusted(certify):
    untrusted, trusted = (
        json.loads(certify(f"audit TABLE --radius 10 --test test.csv --json {flag}").out)
        for flag in ("", "--trust-test-labels")
    )
    assert (untrusted["data"]["labelled"], trusted["data"]["labelled"]) == (False, True)
    assert untrusted["floor"]["n_vulnerable"] < trusted["floor"]["n_vulnerable"]


def test_the_gate_fails_only_above_its_limit_and_still_writes_the_report(certify):
    floor = json.loads(certify("audit TABLE --radius 15 --json").out)["floor"]["lower_bound"]
    assert certify(f"audit TABLE --radius 15 --fail-above {floor}").code == 0
    run = certify(f"audit TABLE --radius 15 --fail-above {floor - 1e-6} --html r.html")
    assert (run.code, "above --fail-above" in run.err, Path("r.html").exists()) == (1, True, True)


def test_the_summary_survives_a_disk_that_fills_up(certify, monkeypatch):
    def fill_up(path, *_, **__):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_up)
    run = certify("audit TABLE --radius 15 --html r.html")
    assert (run.code, "No space left" in run.err, "rows to re-check" in run.out) == (2, True, True)
    assert sorted(map(str, Path().iterdir())) == ["test.csv", "train.csv"]


def test_a_warning_is_shown_once_and_stays_out_of_the_way_of_json(certify):
    table = pd.read_csv("train.csv")
    table.assign(q=table.q * 100).to_csv("train.csv", index=False)
    summary, as_json = (certify(f"audit TABLE --radius 15 {flag}") for flag in ("", "--json"))
    assert (summary.words.count("use --scale std"), summary.err) == (1, "")
    assert as_json.err == f"warning: {json.loads(as_json.out)['warnings'][0]}\n"


@pytest.mark.parametrize(
    ("made_with", "checked_with"),
    [
        ("--radius 15", ""),
        ("", ""),
        ("--radius 0.08 --scale range --seed 5", ""),
        ("--scale std --norm 1 --test test.csv", "--test test.csv"),
        ("--radius 15 --norm 2 --test test.csv --trust-test-labels --noise-rate 0.1", "--test test.csv"),
        ("--radius 15 --ignore q --label-case merge --decimal . --encoding ascii", "--label kind"),
    ],
)
def test_a_certificate_made_with_any_options_verifies(certify, made_with, checked_with):
    assert certify(f"audit TABLE {made_with} --certificate c.json").code == 0
    run = certify(f"verify c.json train.csv {checked_with}")
    assert (run.code, run.err) == (0, "")
    assert "every classifier blind to 'note'" in run.words
    assert "read with --label kind --id key --ignore note" in run.words


def test_a_certificate_of_arrays_verifies(certify):
    X, y, _ = noisy_square()
    for name, array in {"X": X, "y": y, "T": X + 0.5}.items():
        np.save(name, array)
    np.savez("all.npz", X=X, y=y, X_test=X + 0.5)
    certify("audit X.npy --labels-file y.npy --test T.npy --radius 9 --certificate c.json")
    assert certify("verify c.json all.npz").code == 0
    run = certify("verify c.json X.npy --labels-file y.npy")
    assert (run.code, "--test FILE" in run.err) == (2, True)


def test_verify_refuses_other_data_and_a_changed_claim(certify):
    certify("audit TABLE --radius 15 --certificate c.json")
    assert certify("verify c.json test.csv")[::2] == (
        1,
        "invalid: X is not the data that the certificate was made from\n",
    )
    document = json.loads(Path("c.json").read_text())
    for change in (
        {"claim": document["claim"] | {"lower_bound": 0.99}},
        {"reading": {"test": "a"}},
        {"reading": {"label": 3}},
        {"data": 3},
    ):
        Path("changed.json").write_text(json.dumps(document | change))
        assert certify("verify changed.json train.csv").code == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit absent.csv", "absent.csv: No such file"),
        ("audit .", "directory"),
        ("audit train.csv", "such as --label key"),
        ("audit train.csv --label kind --budget note=1", "'note'"),
        ("audit TABLE --radius 1/0", "not a number"),
        ("audit TABLE --radius -1", "--radius must be"),
        ("audit TABLE --norm 3", "norm must be"),
        ("audit TABLE --delta 5", "delta must be"),
        ("audit TABLE --memory-limit lots", "--memory-limit must be"),
        ("audit TABLE --encoding klingon", "encoding must"),
        ("audit TABLE --n-train 5", "--noise-rate"),
        ("audit TABLE --trust-test-labels", "needs a test set"),
        ("audit TABLE --fail-above 0.1", "needs --radius"),
        ("audit TABLE --radius 1 --fail-above 10", "--fail-above must be"),
        ("audit TABLE --rows train.csv", "also uses that file"),
        ("audit TABLE --html absent/r.html", "no folder"),
        ("audit TABLE --html -", "name a file"),
        ("audit TABLE --html a --rows a", "also uses that file"),
        ("audit TABLE --noise-rate 0.1 --n-train 1.5", "--n-train must be a whole number"),
        ("show train.csv", "not a report"),
        ("verify absent.json train.csv", "absent.json: No such file"),
    ],
)
def test_a_mistake_ends_in_a_message_and_exit_code_2(certify, line, message):
    before = Path("train.csv").read_bytes()
    run = certify(line)
    assert (run.code, run.out, Path("train.csv").read_bytes()) == (2, "", before)
    assert re.search(message, run.err)


def test_cuda_without_cupy_says_what_to_install(certify, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    run = certify("audit TABLE --device cuda")
    assert (run.code, "pip install" in run.err) == (2, True)


def test_numbers_are_read_without_a_second_rounding():
    assert [number(text) for text in ("8/255", "0.5/255", "7%", " 1e-3")] == [8 / 255, 0.5 / 255, 0.07, 0.001]


def test_the_manual_names_every_flag_and_no_other():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join((docs / name).read_text() for name in ("command.md", "input-files.md"))
    commands = typer.main.get_command(app).commands.values()
    names = {
        name for command in commands for flag in command.params for name in flag.opts + flag.secondary_opts
    }
    assert set(re.findall(r"--[a-z][a-z-]*", manual)) == {"--help", *(n for n in names if n.startswith("--"))}
