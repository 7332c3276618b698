"""Tiny tables, and what every set of errors leaves vulnerable in them. It never calls the library."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.oracle import distance_matrix


@st.composite
def tiny_cases(draw):
    """X, y, the radius and the keywords of a call. Rows repeat, and contradict each other."""
    n_columns, n_classes = draw(st.integers(1, 2)), draw(st.integers(2, 4))

    def labelled(n_rows):
        rows = draw(arrays(np.int64, (n_rows, n_columns), elements=st.integers(0, 7), fill=st.nothing()))
        return rows, draw(arrays(np.int64, n_rows, elements=st.integers(0, n_classes - 1), fill=st.nothing()))

    (X, y), (X_test, y_test) = labelled(draw(st.integers(2, 10))), labelled(draw(st.integers(11, 24)))
    options = {"X_test": X_test, "norm": draw(st.sampled_from(["l1", "l2", "linf"])), "n_jobs": 1}
    if draw(st.booleans()):
        options["y_test_clean"] = np.where(np.isin(y_test, y), y_test, y[0])
    return X, y, draw(st.sampled_from([0, 1, 2, 3, 9])), options


def count_vulnerable(X, y, radius, options, is_kept):
    """For each row of the masks `is_kept`."""
    near = distance_matrix(options["X_test"], X, options.get("norm", "linf")) <= radius
    if "y_test_clean" in options:
        return (is_kept @ (near & (y != options["y_test_clean"][:, None])).T).sum(axis=1)
    n_labels = sum((is_kept @ (near & (y == label)).T).astype(int) for label in np.unique(y))
    return (n_labels > 1).sum(axis=1)


def least_counts(X, y, radius, options, *, possible=True):
    """Entry k is the minimum over sets of k errors: with `possible`, those that leave no contradiction."""
    is_kept = (np.arange(2 ** len(X))[:, None] >> np.arange(len(X))) % 2 == 0
    counts, sizes = count_vulnerable(X, y, radius, options, is_kept), (~is_kept).sum(axis=1)
    if possible:
        counts[contradicts(X, y, is_kept)] = 10**6
    return np.array([counts[sizes == size].min() for size in range(len(X) + 1)])


def contradicts(X, y, is_kept):
    return ((is_kept @ ((distance_matrix(X, X, "linf") == 0) & (y[:, None] != y))) & is_kept).any(axis=1)


def least_errors(X, y):
    groups = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    return len(X) - sum(np.bincount(y[groups == group]).max() for group in np.unique(groups))


def without(rows, n_rows):
    return ~np.isin(np.arange(n_rows), rows)[None]
