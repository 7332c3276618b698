"""The Lagrangian bound on a forest, and the search with it, against a listing of every point."""

from contextlib import contextmanager
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certify_kernels import Execution
from certify_kernels.trees import SPLIT, Forest, Outcome, Queries, Searcher, boxes, pruning
from certify_kernels.trees.dual import knapsack, multipliers, new_workspace, paths
from certify_kernels.trees.dual.layout import LARGEST, Sizes

SEEDS = st.integers(0, 10**9)
N_NUMBERS, N_CELLS, UNITS = 4, 5, 2.0**50
FREE, CATEGORY = N_NUMBERS, N_NUMBERS + 1
"""Four whole numbers with budgets come first, then a free one that may be blank, and a category."""


class Case(NamedTuple):
    forest: Forest
    queries: Queries
    points: np.ndarray
    """Every point that the threat allows."""


def random_case(seed):
    rng = np.random.default_rng(seed)
    n_classes, is_vote, splits, scores = rng.integers(2, 5), rng.random() < 0.5, [], []

    def grow(depth, first):
        at, variable = len(splits), rng.integers(CATEGORY + 1)
        splits.append((-1, first, 0, -1, -1))
        scores.append(np.eye(n_classes)[rng.integers(n_classes)] if is_vote else rng.normal(size=1))
        if depth and rng.random() < 0.9:
            members = rng.integers(16 if variable == CATEGORY else 2)
            cut = first if variable == CATEGORY else rng.integers(N_CELLS - 1)
            splits[at] = (variable, cut, members, grow(depth - 1, first), grow(depth - 1, first))
        return at

    roots = [grow(4, 0 if is_vote else rng.integers(n_classes)) for _ in range(rng.integers(1, 14))]
    edges = np.array([*range(N_CELLS - 1), np.inf] * CATEGORY + [np.inf])
    forest = Forest(
        splits=np.array(splits, SPLIT),
        roots=np.array(roots),
        members=np.arange(16)[:, None].copy(),
        edges=edges,
        first_cell=np.append(N_CELLS * np.arange(CATEGORY + 1), len(edges)),
        is_category=np.arange(CATEGORY + 1) == CATEGORY,
        above=edges + 1,
        scores=np.array(scores),
        units=UNITS,
        leaf_doubt=0,
        head_start=np.zeros((n_classes, n_classes), np.int64),
        clear=1,
    )
    # Whole steps at a whole radius put many points on the sphere itself.
    order, radius = rng.choice([1, 2, 2, np.inf]), rng.integers(1, 5)
    row = np.append(rng.integers(0, N_CELLS, CATEGORY), rng.integers(3)).astype(float)
    weights = np.pad(rng.choice([1, 1, 2], (N_NUMBERS, 2)), [(0, 2), (0, 0)])
    is_open = rng.random(CATEGORY + 1) < [1, 1, 0.9, 0.9, 0.5, 0.5]
    reach = is_open * np.array([*(radius // weights[:N_NUMBERS].T).T, [9, 9], [9, 9]]).T
    lower, upper = np.maximum(row - reach[0], 0), np.minimum(row + reach[1], [N_CELLS - 1] * CATEGORY + [2])
    may_blank = is_open & (np.arange(CATEGORY + 1) >= FREE) & (rng.random(CATEGORY + 1) < 0.7)
    most_changes = rng.choice([1, 2, 3, 6, 6, 6])
    ranges = zip(lower, upper, may_blank, strict=True)
    points = np.array(list(product(*([*np.arange(a, b + 1), *[np.nan] * int(c)] for a, b, c in ranges))))
    steps = np.nan_to_num(points - row)
    sizes = np.abs(steps) * np.where(steps > 0, weights[:, 1], weights[:, 0])
    is_near = order == np.inf or (sizes**order).sum(axis=1) <= radius**order
    queries = Queries(
        rows=row[None],
        lower=lower[None],
        upper=upper[None],
        labels=np.zeros(1, np.int64),
        may_blank=may_blank[None],
        choices=np.full((CATEGORY + 1, 1), -1),
        is_counted=np.full((1, CATEGORY + 1), most_changes < 6),
        changes_left=np.array([most_changes]),
        prices=weights / radius * (order < np.inf),
        squared=bool(order == 2),
        target=-1,
    )
    return Case(forest, queries, points[is_near & ((points != row).sum(axis=1) <= most_changes)])


def gains_at(forest, points):
    """For each point, label and rival, the gain in the forest's units."""
    n_classes = len(forest.head_start)
    states = np.where(np.isnan(points), 0, np.where(forest.is_category, points + 1, -1)).astype(int)
    sums = np.zeros((2, len(points), n_classes), np.int64)

    def descend(at, chosen):
        variable, cut, members, left, right = forest.splits[at].tolist()
        if variable < 0:
            units = forest.scores[at] * UNITS
            sums[:, chosen, cut : cut + len(units)] += np.array([[np.floor(units)], [np.ceil(units)]], int)
        elif len(chosen):
            state = states[chosen, variable]
            goes_left = np.where(state < 0, points[chosen, variable] <= cut, members >> abs(state) & 1) == 1
            descend(left, chosen[goes_left])
            descend(right, chosen[~goes_left])

    for root in forest.roots:
        descend(root, np.arange(len(points)))
    return sums[1][:, None, :] - sums[0][:, :, None]


@contextmanager
def interpreted():
    """Run the inner functions as Python, where an index out of range or an overflow is an error."""
    with pytest.MonkeyPatch.context() as patch, np.errstate(over="raise"):
        for module in (boxes, pruning, paths, knapsack, multipliers):
            for name, function in list(vars(module).items()):
                if hasattr(function, "py_func"):
                    patch.setattr(module, name, function.py_func)
        yield


@interpreted()
def bounds_of(case, size, rng):
    """Bound the second class's gain over the first, where its true greatest gain is 0, along some steps."""
    forest, queries, points = case
    head_start = -int(gains_at(forest, points)[:, 0, 1].max())
    scratch = Searcher(forest, Execution(memory_limit=2**20))._new_scratch()
    work, box, nodes = new_workspace(forest, 2**12), scratch.boxes[0], scratch.nodes
    work.kept["left"], work.kept["right"] = size * rng.random((2, len(work.kept))) ** 4
    boxes.open_box(forest, queries, 0, box, scratch.home)
    n_nodes = paths.gather_affordable(forest, queries, 0, box, nodes, work.paths, 0, 1)
    pruning.weigh(forest, scratch, 0, n_nodes, 0, 1, True)
    n_roots, n_tests, constant = multipliers.list_tests(forest, nodes, n_nodes, work, head_start)
    sizes = Sizes(n_roots, n_tests, *knapsack.list_options(forest, queries, 0, box, scratch, work, n_tests))
    scale = multipliers.mean_range(nodes, work, sizes)
    bounds = []
    for turn in range(25):
        bound, share = multipliers.bound_of(forest, nodes, work, box, sizes)
        bounds.append(constant + bound)
        multipliers.take_step(forest, nodes, work, sizes, share, scale * 6 / (7 + turn))
    return bounds


@settings(max_examples=120)
@given(SEEDS, st.sampled_from([0, 0, 0, 2**25, LARGEST]))
def test_no_multipliers_bring_the_bound_below_the_greatest_gain(seed, size):
    assert min(bounds_of(random_case(seed), size, np.random.default_rng(seed))) >= 0


def test_the_steps_close_most_of_the_gap_that_the_plain_bound_leaves():
    cases = [case for case in map(random_case, range(24)) if not case.queries.is_counted.any()]
    gaps = np.array([bounds_of(case, 0, np.random.default_rng(0)) for case in cases])
    assert gaps.min(axis=1).sum() < gaps[:, 0].sum() / 2


@settings(max_examples=150)
@given(SEEDS, st.booleans(), st.booleans(), st.sampled_from([1, 64]))
def test_a_win_by_one_unit_is_found_and_a_loss_by_one_is_proved(seed, wins, has_target, room):
    forest, queries, points = random_case(seed)
    classes = np.arange(len(forest.head_start))

    if has_target and seed % 2:  # Then only the other classes stand in the target's way.
        forest.scores[forest.splits["cut"][:, None] + np.arange(forest.scores.shape[1]) < 2] = 0

    def leads(at):
        gains = gains_at(forest, at)
        return gains[:, classes != 1, 1].min(axis=1) if has_target else gains[:, 0, 1:].max(axis=1)

    head_start = -leads(points).max() - (not wins)
    forest.head_start[:] = head_start
    searcher = Searcher(forest, Execution(n_threads=1, memory_limit=2**22))
    queries = queries._replace(target=1 if has_target else -1)
    (outcome,), (found,), (count,) = searcher.search(queries, 2**30, np.inf, room, is_dual=True)
    assert (count > 0) == wins
    assert outcome == Outcome.SAFE or wins
    assert (leads(found[:count]) + head_start >= 0).all()
    assert set(map(tuple, np.nan_to_num(found[:count], nan=-1))) <= set(
        map(tuple, np.nan_to_num(points, nan=-1))
    )
