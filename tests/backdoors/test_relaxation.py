"""The compiled matching of large graphs, against SciPy's flow on small ones."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from certify._bounds.conflicts.graph import links_of
from certify._bounds.conflicts.relaxation import _by_augmenting_paths, _by_push_relabel


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_pushing_finds_a_largest_matching_and_the_same_cover(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 7, 60, 300])
    points, labels = rng.random((n, rng.integers(1, 4))), rng.integers(rng.choice([2, 3, 50]), size=n)
    is_near = np.abs(points[:, None] - points).max(axis=2) < rng.choice([0, 0.02, 0.1, 0.3, 1])
    edges = np.argwhere(np.triu(is_near & (labels[:, None] != labels)))
    weights = rng.integers(1, rng.choice([2, 4, 10**6]), n)

    found, expected = _by_push_relabel(links_of(edges, n), weights), _by_augmenting_paths(edges, weights)
    assert found.amounts.sum() == expected.amounts.sum()
    assert_array_equal([found.taken, found.undecided], [expected.taken, expected.undecided])
    assert set(map(tuple, np.sort(found.arcs))) <= set(map(tuple, edges))
    assert (found.amounts > 0).all()
    for ends in found.arcs.T:
        assert (np.bincount(ends, found.amounts, n) <= weights).all()
