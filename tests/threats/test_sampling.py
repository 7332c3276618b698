"""The random and the extreme points obey every rule."""

import numpy as np
import pandas as pd
import pytest

from certify import Threat
from certify._data import as_sample
from certify._threat import ColumnRanges, ExtremePoints, RandomMoves

RULES = {
    "one way": {"budgets": {"debt": (-3, 0), "income": (-1, 2), "share": (0, 0.5)}},
    "changes": {"budgets": {"debt": 2, "income": (0, 2), "share": 0.5}, "free": "job", "max_changes": 2},
    "choices": {"budgets": {"share": 0.5}, "choices": {"job": ["cook", "pilot"], "debt": [0, 7]}},
    "derived": {"budgets": {"debt": 2, "income": 3}, "derived": {"ratio": "debt / income"}},
    "all": {
        "budgets": {"income": (-3, 1), "share": (0, 0.5)},
        "choices": {"debt": [0, 7]},
        "free": "job",
        "derived": {"ratio": "debt / income"},
        "max_changes": 2,
    },
}


@pytest.fixture(params=[(name, norm) for name in RULES for norm in ("inf", 2, 1)], ids=str)
def case(request):
    rng, (name, norm) = np.random.default_rng(0), request.param
    frame = pd.DataFrame({"debt": rng.integers(0, 9, 12), "income": rng.integers(1, 9, 12)})
    frame["share"] = np.where(np.arange(12) == 3, np.nan, rng.random(12))
    frame["job"], frame["ratio"] = ["cook", "nurse", "judge"] * 4, frame.debt / frame.income
    sample = as_sample(frame, np.arange(12) % 2, threat=Threat(1, norm, **RULES[name]), rules="kept")
    return np.asarray(sample.table.values, float), sample.moves, rng


def assert_allowed_and_varied(moves, rows, points):
    assert moves.allows(rows, points).all()
    assert (moves.changed(rows, points).any(axis=0) == moves.movable).all()


def test_random_moves_are_allowed_and_reach_every_column(case):
    rows, moves, _ = case
    changes = RandomMoves(rows, moves, ColumnRanges.of(rows, moves), 16, [0])
    far, near = changes.corners(4), changes.corners()
    tries = [changes.jittered(near), changes.redrawn(near), changes.crossed(near), changes.nearer(far, near)]
    points = np.hstack([near, changes.stretched(far), *map(changes.inside, tries)])
    assert_allowed_and_varied(moves, rows.repeat(points.shape[1], 0), points.reshape(-1, rows.shape[1]))
    assert not changes.excess(near, changes.inside(near)).any()
    is_inside = changes.excess(far, changes.inside(far)).ravel() == 0
    assert (is_inside == moves.allows(rows.repeat(16, 0), far.reshape(-1, rows.shape[1]))).all()


def test_extreme_points_are_allowed_and_reach_every_column(case):
    rows, moves, rng = case
    rows = rows.repeat(8, 0)
    owners, points = ExtremePoints(rows, moves).around(rows, rows + 100, rng.random(rows.shape))
    assert_allowed_and_varied(moves, rows[owners], points)
