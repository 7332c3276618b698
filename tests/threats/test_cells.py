"""Cells and columns that differ are never taken for the same."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import certify
from certify import Dataset, Threat

FIXED = Threat(budgets={})
NANOSECONDS = np.array([1, 2]) + 17 * 10**17


class Opaque:
    def __str__(self):
        return "a thing"


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"c": NANOSECONDS.astype("M8[ns]")}),
        pl.DataFrame({"c": NANOSECONDS.astype("m8[ns]")}),
        pd.DataFrame({"c": NANOSECONDS.astype("M8[ns]")}),
        pd.DataFrame({"c": [Decimal("0.1"), Decimal("0.1000000000000000000001")]}),
    ],
)
def test_cells_that_differ_in_their_last_digit_do_not_conflict(frame):
    assert certify.conflict_bound(frame, [0, 1], FIXED).n_lost == 0


def test_objects_that_print_alike_are_refused():
    with pytest.raises(TypeError, match="'c' holds different objects that print alike"):
        certify.conflict_bound(pd.DataFrame({"c": [Opaque(), Opaque()]}), [0, 1], FIXED)


def test_a_budget_does_not_reach_a_column_that_is_named_like_its_element():
    frame = pd.DataFrame({"v[0]": [0, 1], "v": [0, 1]})
    assert certify.conflict_bound(frame, [0, 1], Threat(budgets={"v": 1})).n_lost == 0
    assert certify.conflict_bound(frame.assign(kind="a"), [0, 1], 1).n_lost == 1
    with pytest.raises(ValueError, match=r"element named 'v\[0\]'"):
        certify.conflict_bound(frame.assign(v=[[0], [1]]), [0, 1], 1)


@pytest.mark.parametrize(
    ("rows", "test", "message"),
    [
        ({"Age": [1], "age": [2]}, {"age": [2]}, "'age' of X_test matches several"),
        ({"u": [[1]], "v": [[2, 3]]}, {"u": [[1, 2]], "v": [[3]]}, "'u' has 1 values a row in X, but 2"),
    ],
)
def test_test_columns_are_not_matched_wrongly(rows, test, message):
    with pytest.raises(ValueError, match=message):
        certify.risk_floor(pd.DataFrame(rows), [0], 1, X_test=pd.DataFrame(test))


def test_test_images_with_their_axes_in_another_order_are_refused():
    images = np.arange(48).reshape(1, 3, 4, 4)
    assert certify.risk_floor(images, [0], 1, X_test=np.zeros((2, 48))).n_probes == 2
    with pytest.raises(ValueError, match=r"X_test have shape \(4, 4, 3\)"):
        certify.risk_floor(images, [0], 1, X_test=images.transpose(0, 2, 3, 1))


def test_positions_in_bounds_count_among_all_columns():
    frame = pd.DataFrame({"label": [0, 1], "p": [0.2, 0.4], "q": [7, 8]})
    assert dict(certify.conflict_bound(frame, "label", Threat(bounds={1: (0, 1)})).threat.bounds) == {
        "p": (0, 1)
    }
    assert certify.conflict_bound(frame.to_numpy(), [0, 1], Threat(ignore=0, bounds={0: (5, 6)})).n_lost == 1


def test_a_test_dataset_keeps_its_groups():
    rows, labels, groups = np.arange(12.0)[:, None], np.arange(12) % 2, np.arange(12) // 3
    train, test = Dataset(rows, labels, groups=groups), Dataset(rows + 0.5, labels, groups=groups + 4)
    assert certify.risk_floor(train, radius=1, X_test=test).n_probes == 4
    with pytest.raises(ValueError, match="share 1 group"):
        certify.risk_floor(train, radius=1, X_test=Dataset(rows + 0.5, labels, groups=groups + 3.0))
    with pytest.raises(ValueError, match="those of X need theirs too"):
        certify.risk_floor(rows, labels, 1, X_test=test)
