"""Tiny tables under random combinations of the attacker's rules, with a listing of every allowed move.

The listing follows the manual, and shares no code with the library.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import certify

NUMBERS, JOBS, LABELS = ["a", "b", "c"], ["cook", "nurse", "pilot"], ["bad", "fine", "odd"]
LARGEST = 4
FORMULAS = {
    "a + b": lambda row: row["a"] + row["b"],
    "a / (b + 10)": lambda row: row["a"] / (row["b"] + 10),
    "max(a * c, 2) - b": lambda row: np.maximum(row["a"] * row["c"], 2) - row["b"],
}


@dataclass
class Case:
    """Columns a, b and c hold integers, job holds categories, and d, if it is there, follows a formula."""

    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    rules: dict

    @property
    def threat(self):
        return certify.Threat(**self.rules)

    def attacks(self, label):
        sources = self.rules.get("sources")
        return label in sources if sources else label != self.rules.get("target")

    def succeeds(self, label, answer):
        target = self.rules.get("target")
        return answer == target if target and self.attacks(label) else answer != label


@st.composite
def cases(draw, norms=("inf", 1, 2), n_rows=14, n_test=8):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    labels, span = LABELS[: draw(st.integers(2, 3))], draw(st.integers(1, LARGEST))
    rules = {"norm": draw(st.sampled_from(norms)), "radius": draw(st.sampled_from([1, 1.5, 0.75, 2]))}
    budgets = st.sampled_from([1, (0, 1), (-2, 0), (-1, 1.5), 0.75, 0])
    rules["budgets"] = {"a": draw(budgets.filter(bool))} | {name: draw(budgets) for name in NUMBERS[1:]}
    job = draw(st.sampled_from(["fixed", "free", ["cook"], ["nurse", "pilot"]]))
    rules |= {"free": ["job"]} if job == "free" else {} if job == "fixed" else {"choices": {"job": job}}
    formula = draw(st.sampled_from([None, None, *FORMULAS]))
    optional = {
        "max_changes": draw(st.sampled_from([None, 1, 2, 3])),
        "bounds": draw(st.sampled_from([None, dict.fromkeys(NUMBERS, (0, LARGEST))])),
        "derived": formula and {"d": formula},
        "sources": draw(st.sampled_from([None, None, ["bad"], [*{"bad", labels[-1]} - {"fine"}]])),
        "target": draw(st.sampled_from([None, None, "fine"])),
    }
    rules |= {name: sorted(rule) if name == "sources" else rule for name, rule in optional.items() if rule}

    def table(n):
        X = pd.DataFrame(rng.integers(0, span + 1, (n, len(NUMBERS))), columns=NUMBERS)
        X["job"] = pd.Categorical(rng.permutation(np.resize(JOBS, n)), JOBS)
        return X.assign(d=FORMULAS[formula](X)) if formula else X, rng.permutation(np.resize(labels, n))

    return Case(*table(n_rows), *table(n_test), rules)


def allowed_points(case, row, label=None, radius=None):
    """List, as tuples, every point that a row (a dict) can become. It stays if `label` does not attack."""
    rules, points = case.rules, []
    radius = rules["radius"] if radius is None else radius
    if label is not None and not case.attacks(label):
        return [tuple(row.values())]
    sizes = [rules["budgets"][name] for name in NUMBERS]
    sides = [(-size[0], size[1]) if isinstance(size, tuple) else (size, size) for size in sizes]
    steps = [range(-int(radius * down), int(radius * up) + 1) for down, up in sides]
    jobs = JOBS if "free" in rules else {row["job"], *rules.get("choices", {}).get("job", ())}
    for changes, job in product(product(*steps), sorted(jobs)):
        shares = [
            abs(change) / side[change > 0] for change, side in zip(changes, sides, strict=True) if change
        ]
        if np.linalg.norm([0, *shares], float(rules["norm"])) > radius:
            continue
        if len(shares) + (job != row["job"]) > rules.get("max_changes", 9):
            continue
        point = {name: row[name] + change for name, change in zip(NUMBERS, changes, strict=True)}
        if "bounds" in rules and not all(0 <= value <= LARGEST for value in point.values()):
            continue
        derived = [FORMULAS[rules["derived"]["d"]](point)] if "derived" in rules else []
        points.append((*point.values(), job, *derived))
    return points


def allowed_sets(case, X, y=None, radius=None):
    labels = [None] * len(X) if y is None else y
    rows = zip(X.to_dict("records"), labels, strict=True)
    return [set(allowed_points(case, row, label, radius)) for row, label in rows]


def as_frame(case, points):
    """Put listed points into the form of the case's tables."""
    return pd.DataFrame(list(points), columns=case.X.columns).astype(case.X.dtypes)
