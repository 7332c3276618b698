"""Small tables, and answers by brute force in NumPy and SciPy. Nothing here calls the library."""

from itertools import combinations, product

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import beta

from tests.oracle import distance_matrix

norms = st.sampled_from(["l1", "l2", "linf"])
radii = st.sampled_from([0, 0.5, 1, 1.5, 2, 3, 5, 20])


@st.composite
def tables(draw, least=1, most=12, n_columns=None):
    """Full of ties and repeated rows."""
    shape = draw(st.integers(least, most)), n_columns or draw(st.integers(1, 3))
    dtype, unit = draw(st.sampled_from([(np.uint8, 1), (np.int64, -1), (np.float32, 0.5), (np.float64, 0.3)]))
    return (draw(arrays(np.int64, shape, elements=st.integers(0, 9), fill=st.nothing())) * unit).astype(dtype)


def holds(centers, rows, radius, norm):
    """Whether ball c holds row r."""
    return distance_matrix(centers, rows, norm) <= radius


def greedy_order(inside, weights):
    order, left = [], weights.copy()
    while (gains := inside @ left).max() > 0:
        order.append(int(gains.argmax()))
        left[inside[order[-1]]] = 0
    return order


def best_coverage(inside, size):
    """The most rows that `size` of the balls hold."""
    choices = combinations(range(len(inside)), min(size, len(inside)))
    return max(int(inside[list(choice)].any(axis=0).sum()) for choice in choices)


def fewest_cubes(X, radius):
    """The l-infinity covering number with free centres: a cube may slide until each low face meets a row."""
    X = X.astype(float)
    corners = np.array(list(product(*map(np.unique, X.T))))
    inside = np.unique(((corners[:, None] <= X) & (corners[:, None] + 2 * radius >= X)).all(axis=2), axis=0)
    reached, count = {0}, 0
    masks = (inside @ (1 << np.arange(len(X)))).tolist()
    while 2 ** len(X) - 1 not in reached:
        reached, count = {done | mask for done in reached for mask in masks}, count + 1
    return count


def clopper_pearson(successes, trials, delta):
    return beta.ppf(delta, successes, trials - successes + 1) if successes else 0.0


def length_near(places, radius, low=0.0, high=1.0):
    """The length of the part of [low, high] that lies within `radius` of one of the places."""
    places = np.sort(np.ravel(places))
    starts, ends = (places - radius).clip(low, high), (places + radius).clip(low, high)
    return float((ends - np.maximum(starts, np.append(low, ends)[:-1])).sum())


def forced_risk(places, labels, radius):
    """For inputs uniform on [0, 1], of class 1 above 1/2: the mass near a label that is not its own."""
    return length_near(places[labels == 1], radius, 0, 0.5) + length_near(places[labels == 0], radius, 0.5, 1)


def noisy_line(n_rows, noise_rate, rng):
    """A training set for `forced_risk`."""
    places = rng.random(n_rows)
    return places, (places > 0.5) ^ (rng.random(n_rows) < noise_rate)
