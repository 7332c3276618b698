"""Runs each guide from top to bottom, and compares what it prints with what the guide shows.

In a block marked "approximate", the figures come from training, and may differ between machines.
"""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from certify import load_report
from certify._cli import main
from tests.real_data import real_file

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
FIGURE = re.compile(r"\d+([.,]\d+)*")
NUMBER = re.compile(r"(\d+\.?\d*)(%?)")


def assert_shown(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"{shown}\nbut it printed\n{printed}"


def shares(text):
    return [float(number) / (100 if percent else 1) for number, percent in NUMBER.findall(text)]


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Gives the guide's variables, and the exit code of each command."""
    monkeypatch.chdir(tmp_path)

    def follow(name):
        variables, codes, printed = {}, [], ""
        for kind, body in re.findall(r"^```(.*?)\n(.*?)^```$", (GUIDES / name).read_text(), re.M | re.S):
            if kind == "python":
                exec(body, variables)
                printed = capsys.readouterr().out
            elif kind == "text":
                assert_shown(body, printed)
            elif kind == "text approximate":
                assert NUMBER.sub("", printed).split() == NUMBER.sub("", body).split()
                assert shares(printed) == pytest.approx(shares(body), abs=0.07)
            elif kind.startswith("console"):
                for command in body.replace("\\\n", "").split("$ certify ")[1:]:
                    line, _, shown = command.partition("\n")
                    line, _, file = line.partition(" > ")
                    with pytest.raises(SystemExit) as exit:
                        main(shlex.split(line))
                    codes.append(exit.value.code)
                    if file:
                        Path(file).write_text(capsys.readouterr().out)
                    # The ranking sums in floats, so its near ties may fall otherwise on another processor.
                    shown = re.sub(r"^Fix: .*?^(?=Next:)", "Fix: ...\n", shown, flags=re.M | re.S)
                    printed = capsys.readouterr().out
                    if kind == "console approximate":
                        shown, printed = (FIGURE.sub("0", text) for text in (shown, printed))
                    assert_shown(shown, printed)
        return variables, codes

    return follow


def test_a_noisy_table(follow):
    assert follow("noisy-table.md")[1] == [0] * 9
    before, after = (load_report(f"{name}.json").model for name in ("before", "after"))
    assert [before.risk, after.risk] == pytest.approx([0.71, 0.14], abs=0.05)
    assert before.most_risk == before.risk


def test_a_fraud_model(follow):
    pytest.importorskip("lightgbm")
    variables, codes = follow("fraud-model.md")
    model, lock = variables["report"].model, variables["report"].locks[0]
    assert (codes, model.most_risk, lock.n_undecided) == ([0] * 4, model.risk, 0)
    assert [model.n_wrong, lock.n_attacked] == pytest.approx([65, 199], abs=25)
    assert len(variables["attacks"]) == model.n_attacked - model.n_wrong


def test_the_opening_of_the_readme(follow):
    Path("data").mkdir()
    for name in ("adult-train.csv", "adult-test.csv"):
        Path("data", name).symlink_to(real_file(name))
    assert follow("../../README.md")[1] == [0, 0]


def test_a_robust_model(follow):
    pytest.importorskip("xgboost", minversion="3.2")
    assert follow("robust-model.md")[1] == [0, 0, 0]


def test_a_text_set(follow):
    assert follow("text-set.md")[1] == [0, 0]


def test_a_pytorch_model(follow):
    pytest.importorskip("torch")
    report = follow("pytorch-model.md")[0]["report"]
    assert report.model.risk > report.floor.estimate > 0.2


def test_a_suspect_training_set(follow):
    assert follow("suspect-training-set.md")[1] == [1, 0]
