import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.problems import moves_for

NUMBERS = st.one_of(st.integers(-9, 9).map(float), st.floats(-1e9, 1e9))
AMOUNTS = st.one_of(st.integers(1, 9).map(float), st.floats(1e-9, 1e9))


@given(NUMBERS, AMOUNTS, AMOUNTS)
def test_the_box_ends_at_the_last_float_within_the_radius(value, radius, budget):
    box = moves_for(1, radius, budgets=budget).box(np.array([[value]]))
    for end, outward in zip(box, [-np.inf, np.inf], strict=True):
        assert abs(end - value) / budget <= radius < abs(np.nextafter(end, outward) - value) / budget


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
@given(seed=st.integers(0, 99), radius=AMOUNTS)
def test_examples_that_are_pulled_in_are_allowed(norm, seed, radius):
    rng = np.random.default_rng(seed)
    moves = moves_for(5, radius, norm, budgets=[0, 0.3, 7, 1, np.inf], low=0)
    rows = rng.uniform(0, 1e6, (9, 5))
    rows[0, 1] = np.nan
    assert moves.allows(rows, moves.pulled_in(rows, rows + rng.normal(0, 3 * radius, rows.shape))).all()


@pytest.mark.parametrize(
    ("example", "allowed"),
    [
        ([1, 3, np.nan, 2, np.nan], True),
        ([1.5, 2, np.nan, 0, 0], False),
        ([1, 3.5, np.nan, 0, 0], False),
        ([1, np.nan, np.nan, 0, 0], False),
        ([1, 2, 0, 0, 0], False),
        ([1, 2, np.nan, 3, 0], False),
        ([1, 2, np.nan, 0.5, 0], False),
        ([1, 2, np.nan, np.nan, 0], False),
        ([1, 2, np.nan, 0, np.inf], False),
    ],
)
def test_each_kind_of_column_keeps_its_rule(example, allowed):
    moves = moves_for(
        5, 1, budgets=[0, 1, 1, np.inf, np.inf], n_categories=[0, 0, 0, 3, 0], may_blank=[0, 0, 0, 0, 1]
    )
    assert moves.allows(np.array([[1, 2, np.nan, 0, 0]]), np.array([example], float)).tolist() == [allowed]
