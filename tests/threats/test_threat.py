import copy
import dataclasses
import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import certify
from certify import Threat
from certify._threat import read_threat, threat_file

X = pd.DataFrame({"age": [30, 31, 50], "job": ["cook", "cook", "nurse"]})
y = [0, 1, 1]


def test_it_is_a_frozen_value():
    budgets = {"age": 2}
    threat = Threat(2, "L2", budgets=budgets, free="job", bounds=(0, np.full(2, np.inf)))
    budgets["age"] = 9
    assert threat == Threat(2.0, 2, budgets={"age": 2}, free=["job"], bounds=[0, [None, None]])
    assert len({threat, copy.deepcopy(threat), pickle.loads(pickle.dumps(threat)), eval(repr(threat))}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        threat.radius = 1
    with pytest.raises(TypeError):
        threat.budgets["age"] = 9


def test_a_threat_file_reads_back_as_it_was(tmp_path):
    budgets = {"age": 2, 'a "b".c\x1b\U000e0001': 1e-7, "seen": timedelta(hours=36)}
    threat = Threat(0.5, 2, budgets=budgets, free="métier", ignore="zip", scale="std")
    (tmp_path / "t.toml").write_text(threat_file(threat), encoding="utf-8")
    assert read_threat(tmp_path / "t.toml") == threat
    assert threat_file(threat).replace("\n", "").isprintable()


def test_the_older_keywords_add_to_a_threat_and_cannot_contradict_it():
    assert certify.risk_floor(X, y, Threat(2, 1), scale="std").threat.scale == "std"
    with pytest.raises(ValueError, match="the Threat has norm='l1', but the call has 'linf'"):
        certify.risk_floor(X, y, Threat(2, 1), norm="inf")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgets": {"height": 1}}, "X has no column 'height'; it has 'age', 'job'"),
        ({"budgets": {"job": 1}}, "'job' holds categories"),
        ({"budgets": {"age": -1}}, "the budget of 'age' must be"),
        ({"budgets": {"age": np.inf}}, "list the column under free"),
        ({"budgets": {"age": timedelta(1)}}, "holds no dates"),
        ({"budgets": [1, 2]}, "budgets must map columns"),
        ({"budgets": {"age": 1}, "free": 0}, "only one of"),
        ({"budgets": {"age": 1, 0: 2}}, "one column twice"),
        ({"free": "job", "ignore": "job"}, "only one of"),
        ({"ignore": ["age", "job"]}, "no column left"),
        ({"norm": "cosine", "budgets": {"age": 2}}, "takes no budgets"),
        ({"scale": np.ones(2)}, r"use Threat\(budgets"),
        ({"bounds": (1, 0)}, "low at most high"),
        ({"bounds": {"age": (0, 40)}}, "outside bounds at row 2, column 'age'"),
        ({"bounds": {"job": (0, 1)}}, "bounds are for numbers"),
    ],
)
def test_a_bad_threat_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        certify.blame(X, y, Threat(**options))


def test_a_test_column_of_another_kind_is_named():
    with pytest.raises(ValueError, match="'age' holds numbers in X, but text in X_test"):
        certify.risk_floor(X, y, 1, X_test=X.assign(age="old"))


def test_a_categorical_column_of_numbers_is_fixed_unless_the_whole_table_is_numbers():
    zips = pd.DataFrame({"age": [30, 30], "zip": pd.Categorical([1, 2])})
    assert certify.conflict_bound(zips, [0, 1], 1).n_conflicts == 1
    assert certify.conflict_bound(zips.assign(job="cook"), [0, 1], 1).n_conflicts == 0


def test_the_cosine_radius_is_one_less_the_cosine_and_conflicts_work_on_angles(tmp_path):
    angles = np.radians([0, 50])
    rows = np.column_stack([np.cos(angles), np.sin(angles)]) * [[1], [1000]]
    for degrees, n_lost, n_vulnerable in ((24, 0, 0), (26, 1, 0), (51, 1, 1)):
        radius = 1 - np.cos(np.radians(degrees))
        assert certify.conflict_bound(rows, [0, 1], radius, norm="cosine").n_lost == n_lost
        certify.risk_floor(rows, [0, 1], radius, norm="cosine", X_test=[[7, 0]]).save(tmp_path / "c.json")
        assert certify.verify(tmp_path / "c.json", rows, [0, 1], X_test=[[7, 0]]).n_vulnerable == n_vulnerable
    with pytest.raises(ValueError, match="row 1 of X_test is all zeros"):
        certify.risk_floor(rows, [0, 1], 0.1, norm="cosine", X_test=[[1, 0], [0, 0]])
