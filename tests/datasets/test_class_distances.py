import numpy as np
import pytest
from hypothesis import assume, given
from matplotlib.figure import Figure

from certify.datasets import class_distances
from tests.floor.strategies import norms, tables
from tests.oracle import distance_matrix


def by_brute_force(X, y, norm, summary):
    distances, is_pair = distance_matrix(X, X, norm), ~np.eye(len(X), dtype=bool)
    blocks = [[distances[is_pair & np.outer(y == a, y == b)] for b in np.unique(y)] for a in np.unique(y)]
    return [[summary(block) if block.size else np.nan for block in row] for row in blocks]


@given(tables(), norms)
def test_small_tables_get_exact_distances(table, norm):
    X, y = table[:2]
    assume(len(set(y)) > 1)
    found = class_distances(X, y, norm=norm)
    np.testing.assert_array_equal(found.least, by_brute_force(X, y, norm, np.min))
    np.testing.assert_allclose(found.mean, by_brute_force(X, y, norm, np.mean))


def test_sampled_means_are_close():
    X = np.random.default_rng(0).random((1400, 2))
    y = X[:, 0] > 0.5
    np.testing.assert_allclose(class_distances(X, y).mean, by_brute_force(X, y, "linf", np.mean), rtol=0.01)


def test_the_sentence_and_the_plot_keep_the_callers_labels():
    found = class_distances([0, 1, 5], ["$\\a$", "$\\a$", "lone"])
    assert "4 between two classes, and 1 within one" in str(found)
    ax = found.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$\\a$", "lone"]


@pytest.mark.parametrize("y", [np.zeros(1001), np.arange(1001)])
def test_too_few_or_too_many_classes(y):
    with pytest.raises(ValueError, match="from 2 to 1,000 classes"):
        class_distances(np.arange(1001), y)
