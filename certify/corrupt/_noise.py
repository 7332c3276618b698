"""Label noise that ignores the inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_fraction, as_generator
from certify._core.labels import Labels, as_labels

Codes = NDArray[np.int32]


def uniform_noise(y: Any, noise_rate: float, *, classes: Any = None, rng: Seed = 0) -> NDArray[Any]:
    """Change each label, independently with probability `noise_rate`, to one of the other classes.

    Parameters
    ----------
    y : array-like of shape (rows,)
        Any hashable labels. They are not changed.
    noise_rate : float
        From 0 to 1. Each of the other classes is equally likely.
    classes : array-like, optional
        All classes. By default, those that occur in `y`.
    rng : int or numpy.random.Generator

    Returns
    -------
    ndarray of shape (rows,)

    Examples
    --------
    >>> import certify
    >>> certify.corrupt.uniform_noise(["cat", "dog", "dog"], 1.0).tolist()
    ['dog', 'cat', 'cat']
    """
    rate = as_fraction(noise_rate, "noise_rate", zero=True, one=True)
    labels = _labels_among(y, classes)
    if rate > 0 and len(labels.classes) < 2:
        raise ValueError("there is no other class to change a label of y to; name every class in classes")
    return labels.classes[uniform_draw(labels.codes, len(labels.classes), rate, as_generator(rng))]


def class_conditional_noise(y: Any, transition: Any, *, classes: Any = None, rng: Seed = 0) -> NDArray[Any]:
    """Draw each label anew, independently, with probabilities that depend on its class.

    Parameters
    ----------
    y : array-like of shape (rows,)
        Any hashable labels. They are not changed.
    transition : array-like of shape (classes, classes)
        `transition[i][j]` is the probability that class i is labelled j, so each row sums to 1.
    classes : array-like, optional
        The classes in the order of the matrix. By default, those that occur in `y`, sorted.
    rng : int or numpy.random.Generator

    Returns
    -------
    ndarray of shape (rows,)

    Examples
    --------
    >>> import certify
    >>> certify.corrupt.class_conditional_noise(["cat", "dog", "dog"], [[1, 0], [1, 0]]).tolist()
    ['cat', 'cat', 'cat']
    """
    labels = _labels_among(y, classes)
    matrix = as_transition(transition, len(labels.classes), "transition")
    return labels.classes[transition_draw(labels.codes, matrix, as_generator(rng))]


def uniform_draw(codes: Codes, n_classes: int, rate: float, rng: np.random.Generator) -> Codes:
    noisy, changed = codes.copy(), np.flatnonzero(rng.random(len(codes)) < rate)
    noisy[changed] = (codes[changed] + rng.integers(1, n_classes, len(changed))) % n_classes
    return noisy


def transition_draw(codes: Codes, matrix: NDArray[np.float64], rng: np.random.Generator) -> Codes:
    noisy, draws = codes.copy(), rng.random(len(codes))
    for code, ends in enumerate(matrix.cumsum(axis=1)):
        members = codes == code
        noisy[members] = np.searchsorted(ends / ends[-1], draws[members], side="right")
    return noisy


def as_transition(transition: Any, n_classes: int, name: str) -> NDArray[np.float64]:
    try:
        matrix = np.asarray(transition, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a square matrix of probabilities") from None
    if matrix.shape != (n_classes, n_classes):
        raise ValueError(f"{name} has shape {matrix.shape}, but the number of classes is {n_classes}")
    if not (matrix >= 0).all():
        raise ValueError(f"{name} must hold probabilities, but has a negative or missing entry")
    sums = matrix.sum(axis=1)
    if len(wrong := np.flatnonzero(np.abs(sums - 1) > 1e-6)):
        raise ValueError(f"each row of {name} must sum to 1, but row {wrong[0]} sums to {sums[wrong[0]]:.7g}")
    return matrix


def _labels_among(y: Any, classes: Any) -> Labels:
    """Coded in the order of `classes`."""
    if classes is None:
        return as_labels(y, None)
    given = as_labels(classes, None, "classes")
    if len(given.classes) < len(given.codes):
        raise ValueError("classes names a class twice")
    ordered = Labels(given.codes, given.classes[given.codes])
    codes = ordered.codes_of(y, len(y), "y")
    if len(unknown := np.flatnonzero(codes >= len(ordered.classes))):
        raise ValueError(f"the label of y at row {unknown[0]} is not among classes")
    return Labels(codes, ordered.classes)
