import numpy as np
import pytest
from scipy.stats import chisquare

from certify.corrupt import class_conditional_noise, uniform_noise

CLASSES = np.array(["dog", "cat", "eel"])
Y = np.tile(CLASSES, 10_000)


def assert_transitions(noisy, expected):
    for label, shares in zip(CLASSES, np.array(expected), strict=True):
        counts = (noisy[label == Y][:, None] == CLASSES).sum(axis=0)
        assert not counts[shares == 0].any()
        assert chisquare(counts[shares > 0], 10_000 * shares[shares > 0]).pvalue > 0.001


@pytest.mark.parametrize("rate", [0.1, 1])
def test_uniform_noise_changes_labels_at_the_rate_and_evenly(rate):
    assert_transitions(uniform_noise(Y, rate), np.where(np.eye(3), 1 - rate, rate / 2))


def test_the_matrix_follows_the_order_of_classes_or_else_the_sorted_order():
    matrix = np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.1, 0.1, 0.8]])
    assert_transitions(class_conditional_noise(Y, matrix, classes=CLASSES), matrix)
    assert_transitions(class_conditional_noise(Y, matrix[[1, 0, 2]][:, [1, 0, 2]]), matrix)


def test_the_seed_decides_and_the_input_is_left_alone():
    y = np.arange(100, dtype=np.uint8) % 3
    assert np.array_equal(uniform_noise(y, 0.5, rng=1), uniform_noise(y, 0.5, rng=np.random.default_rng(1)))
    assert not np.array_equal(uniform_noise(y, 0.5, rng=1), uniform_noise(y, 0.5, rng=2))
    assert uniform_noise(y, 1).dtype == np.uint8
    assert np.array_equal(uniform_noise(y, 0), np.arange(100) % 3)


def test_a_class_that_does_not_occur():
    assert uniform_noise(["a", "a"], 1, classes=["a", "other"]).tolist() == ["other", "other"]
    assert uniform_noise(["a", "a"], 0).tolist() == ["a", "a"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: uniform_noise([0, 1], 10), "noise_rate must be"),
        (lambda: uniform_noise([0, 0], 0.1), "no other class"),
        (lambda: uniform_noise([0, 5], 0.1, classes=[0, 1]), "row 1 is not among classes"),
        (lambda: uniform_noise([0, 1], 0.1, classes=[0, 1, 1]), "names a class twice"),
        (lambda: class_conditional_noise([0, 1], np.eye(3)), "number of classes is 2"),
        (lambda: class_conditional_noise([0, 1], [[1, 0], [0.5, 0.6]]), "row 1 sums to 1.1"),
        (lambda: class_conditional_noise([0, 1], [[2, -1], [0, 1]]), "negative or missing"),
        (lambda: class_conditional_noise([0, 1], [[1], [0, 1]]), "square matrix"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
