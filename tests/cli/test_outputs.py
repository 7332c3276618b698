"""An output takes the place of nothing but an earlier one, and is no more readable than the input."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import certify as library
from certify._certificates import write_features
from certify._core import saving
from tests.report.tables import noisy_square

FILTER = "filter TABLE --radius 0.01 --learner none --kept kept.csv --dropped dropped.csv"
REPAIR = "repair TABLE --radius 0.01 --no-compare --out fixed.csv"
COMMANDS = {
    "audit TABLE --radius 1 --html p.html --rows r.csv --certificate c.json": ["p.html", "r.csv", "c.json"],
    "screen TABLE --radius 1 --max-loss 0.9 --learner none --rows r.csv --certificate c.json": [
        "r.csv",
        "c.json",
    ],
    "triggers TABLE --rows r.csv --kept kept.csv --plot t.png": ["r.csv", "kept.csv", "t.png"],
    FILTER: ["kept.csv", "dropped.csv"],
    REPAIR: ["fixed.csv", "fixed.changes.csv"],
}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return Path(path).stat().st_mode & 0o777


@pytest.mark.parametrize(
    ("command", "name"),
    [(command, name) for command, names in COMMANDS.items() for name in names]
    + [
        ("show train.csv --html p.html", "p.html"),
        ("show train.csv --rows r.csv", "r.csv"),
        ("demo --html p.html", "p.html"),
    ]
    + [("audit TABLE --text note --certificate c.json", "c.features.npz")],
)
def test_a_file_of_the_users_is_refused_before_anything_is_read(certify, command, name):
    shutil.copy("test.csv", name)
    Path("train.csv").write_bytes(b"\0")
    run = certify(command)
    assert (run.code, run.out) == (2, "")
    assert f"cannot write {name}: the file that is there is not a" in run.err
    assert Path(name).read_bytes() == Path("test.csv").read_bytes()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_second_run_replaces_its_own_outputs_and_makes_them_as_private_as_the_input(certify, command):
    names = COMMANDS[command]
    first = certify(command)
    assert [mode(name) for name in names] == [0o644] * len(names)
    pd.read_csv("train.csv")[20:].to_csv("train.csv", index=False)
    Path("train.csv").chmod(0o600)
    assert certify(command).code == first.code != 2
    assert [mode(name) for name in names] == [0o600] * len(names)
    assert sorted(os.listdir()) == sorted([*names, "train.csv", "test.csv"])


def test_an_output_that_was_edited_or_is_of_another_kind_is_kept(certify):
    certify(FILTER)
    assert "not a repaired set" in certify(REPAIR.replace("fixed", "kept")).err
    shutil.copyfile("test.csv", "kept.csv")
    assert "not a set of kept rows" in certify(FILTER).err
    certify(REPAIR)
    reviewed = pd.read_csv("fixed.changes.csv").assign(verdict="ok")
    reviewed.to_csv("fixed.changes.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert "not a list of changes" in certify(REPAIR).err


def test_outputs_that_say_what_they_are_are_known_after_a_copy(certify):
    audit = next(iter(COMMANDS))
    certify(audit), certify(REPAIR)
    os.remove("fixed.csv")
    for name in (*COMMANDS[audit], "fixed.changes.csv"):
        os.replace(shutil.copyfile(name, "copy"), name)
    assert (certify(audit).code, certify(REPAIR).code) == (0, 0)


def test_outputs_are_known_on_a_system_without_extended_attributes(certify, monkeypatch, tmp_path):
    for name in ("setxattr", "getxattr", "listxattr"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert (certify(FILTER).code, certify(FILTER).code) == (0, 0)
    shutil.copyfile("test.csv", "kept.csv")
    assert certify(FILTER).code == 2


@pytest.mark.parametrize(("given", "expected"), [(0o640, 0o640), (0o666, 0o644), (0o400, 0o600)])
def test_permissions_are_those_that_both_the_input_and_the_umask_allow(certify, given, expected):
    Path("train.csv").chmod(given)
    certify(FILTER)
    assert mode("kept.csv") == expected


def test_the_narrowest_input_decides_also_within_a_folder(certify):
    Path("parts").mkdir()
    pd.read_csv("train.csv").to_parquet("parts/0.parquet")
    Path("parts/0.parquet").chmod(0o600)
    certify("triggers parts --label kind --id key --rows r.csv")
    Path("test.csv").chmod(0o640)
    certify("audit TABLE --test test.csv --radius 1 --html p.html")
    assert (mode("r.csv"), mode("p.html")) == (0o600, 0o640)


def test_a_private_folder_around_the_input_counts(certify):
    Path("private").mkdir(0o700)
    Path("train.csv").rename("private/train.csv").chmod(0o644)
    assert certify(REPAIR.replace("TABLE", "private/TABLE")).code == 0
    assert Path("fixed.csv").stat().st_mode & 0o777 == 0o600


def test_another_group_gets_nothing_that_the_inputs_group_alone_has(tmp_path):
    (path := tmp_path / "data").touch(0o640)
    group = path.stat().st_gid
    assert (saving._granted(path, group), saving._granted(path, group + 1)) == (0o640, 0)


def test_a_file_is_private_while_it_is_written(tmp_path):
    with saving.replacing(tmp_path / "rows.csv", saving.Output.KEPT) as scratch:
        assert (mode(scratch), scratch.read_bytes()) == (0o600, b"")


def test_python_saves_over_nothing_but_the_same_kind_and_privately(tmp_path):
    X, y, _ = noisy_square()
    report, floor = library.audit(X, y, 1), library.risk_floor(X, y, 1)
    saves = [
        (report.save, "a.json"),
        (report.save, "a.html"),
        (report.save, "a.csv"),
        (report.save_certificate, "b.json"),
        (floor.save, "c.json"),
        (library.find_triggers(X, y).save, "d.json"),
    ]
    for save, name in saves:
        (path := tmp_path / name).write_text('{"format": "mine"}')
        with pytest.raises(FileExistsError, match="choose another name, or delete that file first"):
            save(path)
        assert path.read_text() == '{"format": "mine"}'
        path.unlink()
        save(path), save(path)
        assert mode(path) == 0o600
    with pytest.raises(FileExistsError, match="not a report"):
        report.save(tmp_path / "b.json")
    with pytest.raises(FileExistsError, match="not a certificate"):
        write_features(tmp_path / "a.json", {"X": np.zeros((2, 2))})
    assert not (tmp_path / "a.features.npz").exists()
