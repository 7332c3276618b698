"""Small labelled tables, full of ties and repeated rows, and the floor by brute force."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.oracle import distance_matrix

norms = st.sampled_from(["l1", "l2", "linf"])
radii = st.sampled_from([0, 0.5, 1, 1.5, 2, 3, 5, 20])


@st.composite
def tables(draw):
    """X, y, X_test and y_test."""
    n_columns, n_classes = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    dtype, unit = draw(st.sampled_from([(np.uint8, 1), (np.int64, -1), (np.float32, 0.5)]))

    def labelled(n_rows):
        values = draw(arrays(np.int64, (n_rows, n_columns), elements=st.integers(0, 6), fill=st.nothing()))
        labels = draw(arrays(np.int64, n_rows, elements=st.integers(0, n_classes - 1), fill=st.nothing()))
        return (values * unit).astype(dtype), labels

    X, y = labelled(draw(st.integers(13, 30)))
    X_test, y_test = labelled(draw(st.integers(1, 12)))
    return X, y, X_test, np.where(np.isin(y_test, y), y_test, y[0])


def is_contradicted(X, y):
    return ((distance_matrix(X, X, "linf") == 0) & (y[:, None] != y)).any(axis=1)


def is_vulnerable(X, y, probes, probe_labels, radius, norm):
    near = (distance_matrix(probes, X, norm) <= radius) & ~is_contradicted(X, y)
    if probe_labels is None:
        return np.array([len(set(y[row])) > 1 for row in near])
    return (near & (y != probe_labels[:, None])).any(axis=1)


def noisy_square(n_rows, seed=0, noise_rate=0.1):
    """Points of the unit square, their noisy labels and their true ones."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2))
    truth = (X[:, 0] > 0.5).astype(int)
    return X, truth ^ (rng.random(n_rows) < noise_rate), truth
