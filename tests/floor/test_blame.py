import tracemalloc

import numpy as np
import pytest
from hypothesis import given

import certify
from tests.floor.strategies import noisy_square, norms, radii, tables
from tests.oracle import distance_matrix


def brute_force(X, y, radius, norm):
    scores = np.zeros(len(X))
    for ball in distance_matrix(X, X, norm) <= radius:
        counts = np.bincount(y[ball])
        is_tie = (counts == counts.max()).sum() > 1
        sharing = ball if is_tie else ball & (y != counts.argmax())
        scores += sharing / max(1, sharing.sum())
    return scores


@given(tables(), radii, norms)
def test_scores_are_those_of_brute_force(data, radius, norm):
    X, y, _, _ = data
    assert certify.blame(X, y, radius, norm=norm) == pytest.approx(brute_force(X, y, radius, norm), abs=1e-12)


@given(tables(), radii)
def test_scores_depend_on_neither_names_of_labels_nor_order_of_rows(data, radius):
    X, y, _, _ = data
    renamed = np.array(["z", "a", "m", "b"])[y]
    assert np.array_equal(certify.blame(X[::-1], renamed[::-1], radius)[::-1], certify.blame(X, y, radius))


def test_many_classes_are_counted_in_strips():
    rng = np.random.default_rng(0)
    X, y = rng.integers(30, size=(600, 2)), rng.integers(300, size=600)
    assert certify.blame(X, y, 4, memory_limit="1MB") == pytest.approx(brute_force(X, y, 4, "linf"))


def test_the_flipped_labels_come_first():
    X, y, truth = noisy_square(2000, noise_rate=0.02)
    worst = np.argsort(-certify.blame(X, y, 0.05))[:20]
    assert (y != truth)[worst].all()


def test_a_radius_that_takes_in_every_pair_costs_no_memory():
    X, y, _ = noisy_square(10_000)
    certify.blame(X[:100], y[:100], 2)
    tracemalloc.start()
    scores = certify.blame(X, y, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    minority = y != np.bincount(y).argmax()
    assert scores == pytest.approx(minority * len(X) / minority.sum())
    assert peak < 500 * len(X)
