import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from certify_kernels import Pairs
from certify_kernels.coverage import (
    UNCOVERED,
    add_window_loads,
    count_disagreeing,
    greedy_coverage,
    raise_to_window_loads,
)
from tests.label_noise.oracles import greedy_order

graphs = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing())


def as_pairs(inside):
    return Pairs(np.append(0, inside.sum(axis=1).cumsum()), np.nonzero(inside)[1].astype(np.int32))


def integers(data, length, least, most, dtype=np.int64):
    return data.draw(arrays(dtype, length, elements=st.integers(least, most), fill=st.nothing()))


@given(graphs, st.integers(1, 12), st.integers(1, 60), st.data())
def test_lazy_greedy_is_plain_greedy(inside, most, goal, data):
    weights = integers(data, inside.shape[1], 1, 5)
    expected = greedy_order(inside, weights)[:most]
    while weights @ inside[expected[:-1]].any(axis=0) >= goal:
        expected.pop()
    chosen, owners = greedy_coverage(as_pairs(inside), weights, most, goal)
    assert chosen.tolist() == expected
    assert owners.tolist() == [column.argmax() if column.any() else UNCOVERED for column in inside[chosen].T]


def test_greedy_resumes_across_calls_into_compiled_code():
    inside = np.random.default_rng(0).random((3000, 4000)) < 0.6
    weights = np.ones(4000, np.int64)
    assert greedy_coverage(as_pairs(inside), weights, 50, 4000).chosen.tolist() == greedy_order(
        inside, weights
    )


@given(graphs, st.integers(1, 13), st.data())
def test_windows_wrap_round(inside, length, data):
    graph = as_pairs(inside)
    skips = integers(data, len(inside), 0, 11) % np.maximum(1, inside.sum(axis=1))
    windows = np.zeros_like(inside)
    for query, skip in enumerate(skips):
        windows[query, np.roll(np.flatnonzero(inside[query]), -skip)[:length]] = True
    loads, highest = np.zeros(inside.shape[1], np.int32), np.zeros(len(inside), np.int64)
    add_window_loads(*graph, graph.offsets[:-1] + skips, length, loads)
    raise_to_window_loads(*graph, graph.offsets[:-1] + skips, length, loads, highest)
    assert loads.tolist() == windows.sum(axis=0).tolist()
    assert highest.tolist() == (windows * loads).max(axis=1).tolist()


@given(graphs, st.data())
def test_a_query_disagrees_when_it_sees_two_labels(inside, data):
    own, labels = (integers(data, length, -1, 2, np.int32) for length in inside.shape)
    expected = sum(len({label, *labels[near]} - {-1}) > 1 for label, near in zip(own, inside, strict=True))
    assert count_disagreeing(*as_pairs(inside), own, labels) == expected
