"""Drawing noisy labels as codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels, as_labels
from certify._core.slices import Codes


def uniformly_noisy(labels: Labels, rate: float, rng: np.random.Generator) -> NDArray[Any]:
    if rate > 0 and len(labels.classes) < 2:
        raise ValueError("there is no other class to change a label of y to; name every class in classes")
    return labels.classes[uniform_draw(labels.codes, len(labels.classes), rate, rng)]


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


def labels_among(y: Any, classes: Any) -> Labels:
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
