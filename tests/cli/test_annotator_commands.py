from pathlib import Path

import pandas as pd
import pytest

from tests.repair.test_annotators import CLASSES, FRAME, NAMES, TRUTH

VOTES = "votes.csv --label ann --label bob --label cy,di,ed"


@pytest.fixture(autouse=True)
def _votes(certify):
    FRAME.round(3).to_csv("votes.csv", index=False)


def test_repair_adds_the_consensus_and_keeps_every_line_as_it_was(certify):
    run = certify(f"repair {VOTES} --radius 0.05 --no-compare --out new.csv")
    assert (run.code, run.err) == (0, "")
    assert "annotator labels agreement accuracy" in run.words and "--label consensus" in run.words
    changes, new = pd.read_csv("new.changes.csv"), pd.read_csv("new.csv")
    kept = FRAME.index.difference(changes.row[changes.action == "drop"])
    old, lines = (Path(name).read_text().splitlines() for name in ("votes.csv", "new.csv"))
    assert [line.rpartition(",")[0] for line in lines[1:]] == [old[row + 1] for row in kept]
    assert (new.consensus != CLASSES[TRUTH[kept]]).mean() < 0.08
    assert f"{', '.join(map(repr, NAMES))} may hold" in certify("triggers new.csv --label consensus").err


def test_an_audit_of_the_majority_says_so_and_its_certificate_verifies(certify):
    run = certify(f"audit {VOTES} --radius 0.3 --certificate floor.json")
    assert run.code == 0 and "majority of 5 annotators" in run.words
    assert "--label ann --label bob" in certify("verify floor.json votes.csv").words


@pytest.mark.parametrize("line", ["triggers VOTES --kept kept.csv", "train VOTES --parts 3 --out m.npz"])
def test_other_commands_take_the_majority(certify, line):
    run = certify(line.replace("VOTES", VOTES))
    assert run.code == 0 and "majority of 5 annotators" in run.err
