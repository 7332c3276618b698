"""Small mixed tables under random threats, and what a threat means, cell by cell."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from certify import Threat

START = datetime(2024, 2, 27)
CELLS = {
    "age": [30, 32, 35, 38, 43],
    "dose": [0.0, 0.1, 0.3, 0.1 + 0.2, 0.7, 0.8, None],
    "job": ["cook", " cook ", "Cook", None],
    "paid": [True, False],
    "seen": [START, START + timedelta(days=2), START + timedelta(days=2, seconds=1), None],
}
BUDGETS = {"age": [0, 2, 5], "dose": [0.1, 0.2, 0.3], "paid": [1], "seen": [2, timedelta(hours=24)]}


class Case(NamedTuple):
    rows: list
    labels: list
    probes: list
    threat: Threat

    def frames(self):
        return (pd.DataFrame(rows, columns=list(self.rows[0])) for rows in (self.rows, self.probes))


@st.composite
def cases(draw):
    names = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4, unique=True))
    row = st.tuples(*(st.sampled_from(CELLS[name]) for name in names)).map(
        lambda cells: dict(zip(names, cells, strict=True))
    )
    rows = [{name: CELLS[name][0] for name in names}, *draw(st.lists(row, min_size=8, max_size=24))]
    roles = {name: draw(st.sampled_from(["budget", "budget", "fixed", "free", "ignore"])) for name in names}
    roles[names[0]] = roles[names[0]].replace("ignore", "fixed")
    threat = Threat(
        draw(st.sampled_from([0, 0.5, 1, 1, 2])),
        draw(st.sampled_from(["inf", 1, 2])),
        budgets={
            name: draw(st.sampled_from(BUDGETS[name]))
            for name in names
            if roles[name] == "budget" and name in BUDGETS
        },
        free=[name for name in names if roles[name] == "free"],
        ignore=[name for name in names if roles[name] == "ignore"],
        whole=False,
    )
    labels = draw(st.lists(st.sampled_from("abc"), min_size=len(rows), max_size=len(rows)))
    return Case(rows, labels, draw(st.lists(row, min_size=1, max_size=7)), threat)


def written(cell):
    return cell.strip() if isinstance(cell, str) else cell


def distance(first, second, threat):
    total = 0.0
    for name in first:
        a, b, budget = written(first[name]), written(second[name]), threat.budgets.get(name, 0)
        if name in threat.free or name in threat.ignore or a == b:
            continue
        if a is None or b is None or not budget:
            return math.inf
        if isinstance(a, datetime) and not isinstance(budget, timedelta):
            budget = timedelta(days=budget)
        change = abs(a - b) / budget
        total = {"linf": max(total, change), "l1": total + change, "l2": total + change * change}[threat.norm]
    return math.sqrt(total) if threat.norm == "l2" else total


def distances(queries, rows, threat):
    return np.array([[distance(query, row, threat) for row in rows] for query in queries])


def is_left_out(case):
    seen = [
        tuple(written(cell) for name, cell in row.items() if name not in case.threat.ignore)
        for row in case.rows
    ]
    return np.array(
        [len({y for other, y in zip(seen, case.labels, strict=True) if other == row}) > 1 for row in seen]
    )
