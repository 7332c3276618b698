"""The label-noise calls on mixed tables and under the cosine, against their definitions cell by cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings

import certify
from certify import Threat
from tests.label_noise.oracles import best_coverage, clopper_pearson
from tests.threats.tables import cases, distances, is_left_out

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RNG.integers(20, 30, 900),
        "dose": np.where(RNG.random(900) < 0.1, np.nan, RNG.random(900)),
        "job": RNG.choice(["cook", "nurse"], 900),
        "note": RNG.random(900),
    }
)
THREAT = Threat(budgets={"age": 2, "dose": 0.5}, free="note")
TERMS = {"noise_rate": 0.1, "n_classes": 2}


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@settings(max_examples=25)
@given(cases())
def test_each_floor_of_a_forecast(case):
    (X, X_test), drawn = case.frames(), []
    near = distances(case.probes, case.rows, case.threat) <= case.threat.radius

    def noise(X, y, rng):
        drawn.append(np.where(rng.random(len(y)) < 0.3, "d", y))
        return drawn[-1]

    found = certify.forecast(X, case.labels, case.threat, noise=noise, X_test=X_test, n_draws=3, delta=0.5)
    for floor, labels in zip(found.floors, drawn, strict=True):
        count = sum(len(set(labels[row])) > 1 for row in near & ~is_left_out(case._replace(labels=labels)))
        assert floor == pytest.approx(clopper_pearson(count, len(near), 0.25))


@settings(max_examples=25)
@given(cases())
def test_flips_covers_and_the_proxy(case):
    (X, X_test), threat = case.frames(), case.threat
    apart = distances(case.rows, case.rows, threat)
    worst = certify.worst_poisoning(X, threat, 2)
    assert worst.coverage == worst.upper_bound == best_coverage(apart <= threat.radius, 2) / len(X)
    proxy = certify.proxy_risk(X, [0, 1], threat, X_test=X_test)
    assert proxy.n_reached == (distances(case.probes, case.rows[:2], threat) <= threat.radius).any(1).sum()
    cover = certify.covering_number(X, threat)
    assert (apart[np.ix_(cover.packing, cover.packing)] <= 2 * threat.radius).sum() == cover.lower
    assert cover.lower <= cover.upper


def test_any_two_members_of_a_cell_reach_each_other():
    region = certify.choose_region(PEOPLE, THREAT, target_risk=0.1, **TERMS)
    rows = PEOPLE[:200]
    inside = distances(records(rows), records(region.centers), THREAT) <= 0.5
    assert region.contains(rows[rows.columns[::-1]]).tolist() == inside.any(axis=1).tolist()
    assert region.mass < inside.any(axis=1).mean() < 1
    assert not region.contains(rows.assign(job="pilot")).any()
    cover = certify.covering_number(rows, THREAT)
    assert certify.dense_balls(rows, cover.centers, THREAT).total_mass == 1


@pytest.mark.parametrize("method", ["sharp", "theorem2"])
def test_fixed_values_keep_rows_apart_and_a_free_column_tells_them_apart(method):
    def bound(X, threat):
        return certify.noise_bound(X, threat, n_train=10**6, method=method, **TERMS)

    free = bound(PEOPLE, THREAT)
    assert free.lower_bound > 0.2 and "with 'note' free" in free.sentence
    assert bound(pa.Table.from_pandas(PEOPLE), THREAT).lower_bound == free.lower_bound
    assert bound(PEOPLE, Threat(budgets=THREAT.budgets)).lower_bound == 0
    with pytest.warns(certify.RepeatedRowsWarning):
        assert "blind to 'note'" in bound(PEOPLE, Threat(budgets=THREAT.budgets, ignore="note")).sentence


@pytest.mark.parametrize("method", ["sharp", "theorem2"])
def test_a_scale_comes_from_rows_that_are_not_counted(method):
    X, threat = np.random.default_rng(0).random(30), Threat(0.3, scale="range")
    ranges = [
        certify.noise_bound(np.where(np.arange(30) == row, 1e3, X), threat, n_train=9, method=method, **TERMS)
        for row in range(30)
    ]
    assert sum(bound.divisors[0] > 1 for bound in ranges) == (6 if method == "sharp" else 15)


def test_cosine_cells_have_half_the_angle():
    angles = np.random.default_rng(0).random(600)
    X = np.column_stack([np.cos(angles), np.sin(angles)]) * np.arange(1, 601)[:, None]
    region = certify.choose_region(X, Threat(1 - np.cos(0.2), "cosine"), target_risk=0.08, **TERMS)
    gaps = np.abs(angles[:, None] - np.arctan2(*region.centers.T[::-1]))
    assert region.contains(X).tolist() == (gaps <= 0.1).any(axis=1).tolist()
    cover = certify.covering_number(X, 1 - np.cos(0.11), norm="cosine")
    assert cover.lower <= 5 <= cover.upper <= 8


def test_noise_triggers_and_distances_on_a_mixed_table():
    y = PEOPLE["age"] > 24
    tail = certify.corrupt.LongTailNoise(0.1, threat=THREAT)
    assert (tail(PEOPLE, y) != y).mean() == pytest.approx(0.1, abs=0.03)
    sweep = certify.forecast_sweep(PEOPLE, y, THREAT, noises=[0, tail], X_test=PEOPLE[:99], n_draws=39)
    assert 0 < sweep.lower_bounds[0, 0] < sweep.lower_bounds[1, 0]
    assert certify.datasets.class_distances(PEOPLE, y, threat=THREAT).least[0, 1] == 0.5

    poisoned = certify.corrupt.add_backdoor(PEOPLE.assign(y=y), "y", [50, 0, 0, 0], True, fraction=0.1)
    expected = PEOPLE.iloc[poisoned.sources].assign(age=lambda rows: rows["age"] + 50 * poisoned.is_poison)
    pd.testing.assert_frame_equal(poisoned.X, expected)
    assert certify.corrupt.backdoor_success(lambda X: X["age"] > 24, PEOPLE, y, [9, 0, 0, 0], True) == 1
    with pytest.raises(ValueError, match="must be 0 on the column 'job'"):
        certify.corrupt.add_backdoor(PEOPLE, y, [0, 0, 1, 0], True, fraction=0.1)
