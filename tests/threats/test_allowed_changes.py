"""`Moves.allows` does not compute `Moves.box`, and must agree with it to the last bit."""

from dataclasses import replace

import numpy as np
import pytest

from certify._threat import Moves, norm_named

NORMS = ["linf", "l2", "l1"]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("radius", [0, 1e-200, 0.1, 3])
def test_a_cell_that_moves_alone_is_allowed_just_within_its_box(norm, radius):
    budgets = np.array([1, 0.3, 0, np.inf, np.inf])
    moves = Moves.of(radius, norm_named(norm), budgets, (np.array(-1.0), np.array([1, 1, 1, 1, np.inf])))
    moves = replace(moves, n_categories=np.array([0, 0, 0, 0, 3]))
    rows = np.random.default_rng(0).uniform(-1.2, 1.2, (50, 5)).clip(-1, 1)
    rows[:, 4], rows[0, :2] = 1, 0
    for ends, outwards in zip(moves.box(rows), (-np.inf, np.inf), strict=True):
        for column in range(5):
            examples = rows.copy()
            examples[:, column] = ends[:, column]
            assert moves.allows(rows, examples).all()
            examples[:, column] = np.nextafter(ends[:, column], outwards)
            assert not moves.allows(rows, examples).any()


@pytest.mark.parametrize("norm", NORMS)
def test_a_row_just_outside_the_bounds_may_stay_or_come_in_but_go_no_further(norm):
    moves = Moves.of(0.1, norm_named(norm), np.ones(2), (np.array(0.0), np.array(1.0)))
    rows = np.tile([1 + 1e-7, -1e-7], (4, 1))
    examples = np.array([rows[0], [0.99, 0.01], [1 + 2e-7, 0], [1, -2e-7]])
    assert moves.allows(rows, examples).tolist() == [True, True, False, False]
    assert moves.allows(rows, moves.pulled_in(rows, examples)).all()


def test_columns_are_taken_in_order_and_new_ones_are_fixed():
    moves = Moves.of(0, norm_named("l2"), np.array([2, np.inf]), (np.array(0.0), np.array([1, np.inf])))
    taken = moves.take(np.array([1, -1, 0]))
    assert taken.unbounded.tolist() == [True, False, False] and taken.low.tolist() == [0, -np.inf, 0]
    assert taken.with_radius(1).half_widths.tolist() == [0, 0, 2]
    assert taken.can_move and not moves.take(np.array([0, -1])).can_move
