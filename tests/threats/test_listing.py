"""The listing of a finite threat has every allowed move, and no other."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certify import Threat
from certify._data import as_sample
from certify._threat import MoveListing, Unlisted, listing

STEPS = st.tuples(st.integers(-2, 0), st.integers(0, 2))


def moves_and_rows(frame, threat):
    sample = as_sample(frame, [0] * len(frame), threat, rules="kept")
    return sample.moves, np.asarray(sample.table.values, np.float64)


def listed(moves, rows):
    found = [set() for _ in rows]
    for owners, points, _ in MoveListing.of(moves, rows).points(rows):
        for owner, point in zip(owners, np.nan_to_num(points, nan=-99).tolist(), strict=True):
            found[owner].add(tuple(point))
    return found


@settings(max_examples=60)
@given(
    cells=st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=1, max_size=3),
    first=STEPS,
    second=STEPS,
    choices=st.lists(st.integers(0, 3), min_size=1, max_size=2),
    is_free=st.booleans(),
    norm=st.sampled_from(["inf", 1, 2]),
    most=st.none() | st.integers(1, 3),
)
def test_the_listing_equals_the_rules_written_out(cells, first, second, choices, is_free, norm, most):
    frame = pd.DataFrame(cells, columns=list("abcd")).eval("total = a + c")
    threat = Threat(
        norm=norm,
        budgets={"a": first, "b": second},
        choices={"c": choices},
        free=["d"] if is_free else [],
        whole=list("abd"),
        bounds={"a": (0, None), "d": (0, 3)},
        derived={"total": "a + c"},
        max_changes=most,
    )

    def share(step, ends):
        return step and step / ends[step > 0]

    expected = []
    for a, b, c, d in cells:
        steps = (range(least, greatest + 1) for least, greatest in (first, second))
        expected.append(
            {
                (a + i, b + j, new_c, new_d, a + i + new_c)
                for i, j, new_c, new_d in product(*steps, [c, *choices], range(4) if is_free else [d])
                if a + i >= 0
                and np.linalg.norm([share(i, first), share(j, second)], float(norm)) <= 1
                and np.count_nonzero([i, j, new_c - c, new_d - d]) <= (most or 4)
            }
        )
    assert listed(*moves_and_rows(frame, threat)) == expected


def test_a_free_category_takes_each_code_and_a_blank_while_a_blank_number_stays():
    frame = pd.DataFrame({"job": ["a", "b"], "age": [1, None]})
    moves, rows = moves_and_rows(frame, Threat(budgets={"age": (0, 1)}, free="job", whole="age"))
    moves = replace(moves, n_categories=np.array([3, 0]), may_blank=np.array([True, False]))
    jobs = [0, 1, 2, -99]
    assert listed(moves, rows) == [set(product(jobs, [1, 2])), set(product(jobs, [-99]))]


def test_a_row_is_complete_only_with_its_last_move(monkeypatch):
    monkeypatch.setattr(listing, "_BATCH_CELLS", 2)
    moves, rows = moves_and_rows(pd.DataFrame({"a": [0, 10]}), Threat(budgets={"a": 1}))
    batches = [(points.ravel().tolist(), n) for _, points, n in MoveListing.of(moves, rows).points(rows)]
    assert batches == [([0, -1], 0), ([1, 10], 1), ([9, 11], 2)]


def test_the_phishing_threat_has_432_moves():
    budgets = dict(zip("abcdefgh", [(0, 20), (0, 10), *[(0, 1)] * 4, (-1, 0), (-1, 0)], strict=True))
    frame = pd.DataFrame([[1] * 8], columns=list(budgets))
    assert len(listed(*moves_and_rows(frame, Threat(budgets=budgets, max_changes=2)))[0]) == 432


@pytest.mark.parametrize(
    ("threat", "reason"),
    [
        (Threat(1), "any real amount"),
        (Threat(budgets={"a": 1}, free="b"), "any real amount"),
        (Threat(budgets={"a": 1}, free="b", whole=["a", "b"]), "more than 100,000"),
        (Threat(budgets={"a": 1e15}), "more than 100,000"),
        (Threat(budgets={"a": 40_000, "b": 1}), "more than 100,000"),
    ],
)
def test_a_large_threat_is_not_listed(threat, reason):
    with pytest.raises(Unlisted, match=reason):
        MoveListing.of(*moves_and_rows(pd.DataFrame({"a": [0], "b": [0]}), threat))
