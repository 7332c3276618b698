"""Brute force for the backdoor tests, in NumPy alone, and the data sets that they share."""

from itertools import product

import numpy as np
from hypothesis import strategies as st

from tests.oracle import distance_matrix

NORMS = ("l1", "l2", "linf")
ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


@st.composite
def small_sets(draw, most_classes=4, most_rows=13):
    """X, y, radius and norm. The grid makes repeated rows and exact ties common."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_classes = draw(st.integers(1, most_rows)), draw(st.integers(2, most_classes))
    X = rng.integers(0, draw(st.integers(2, 7)), (n_rows, 2)).astype(float)
    radius = draw(st.sampled_from([0.5, 1.0, 0.75, 1.5, 0.0]))
    return X, rng.integers(0, n_classes, n_rows), radius, draw(st.sampled_from(NORMS))


def conflicts(X, y, radius, norm):
    """Each conflicting pair of rows once."""
    y = np.asarray(y)
    return np.argwhere(np.triu((distance_matrix(X, X, norm) <= 2 * radius) & (y[:, None] != y)))


def least_cover_weight(edges, weights):
    subsets = (np.arange(2 ** len(weights))[:, None] >> np.arange(len(weights))) & 1 == 1
    return int((subsets[subsets[:, edges].any(axis=2).all(axis=1)] @ weights).min())


def least_loss(X, y, radius, norm):
    return least_cover_weight(conflicts(X, y, radius, norm), np.ones(len(X), int)) / len(X)


def extreme_moves(radius, norm):
    """In the plane: the ball's corners, or 3,600 points of its circle, and its centre."""
    if norm == "l2":
        angles = np.linspace(0, 2 * np.pi, 3600, endpoint=False)
        return (1 - 1e-12) * radius * np.vstack([[0, 0], np.column_stack([np.cos(angles), np.sin(angles)])])
    moves = np.array(list(product((-1, 0, 1), repeat=2)))
    return radius * moves[np.linalg.norm(moves, ORDERS[norm], axis=1) <= 1]


def broken_by(moves, predict, X, y):
    """Whether some move takes each row to another label."""
    predicted = predict((X[:, None] + moves).reshape(-1, X.shape[1]))
    return (predicted.reshape(len(X), -1) != np.asarray(y)[:, None]).any(axis=1)


def subspace_set(n_rows, n_columns, rank, rng, n_classes=2):
    """Rows in a fixed subspace. With two classes the l2 margin is 1, along the subspace's first axis."""
    basis = np.linalg.qr(np.random.default_rng(99).normal(size=(n_columns, rank))).Q.T
    rng = np.random.default_rng(rng)
    y, coordinates = rng.integers(0, n_classes, n_rows), rng.uniform(-1, 1, (n_rows, rank))
    coordinates[:, 0] = coordinates[:, 0] / 2 + 3 * y - 1.5
    return coordinates @ basis, y
