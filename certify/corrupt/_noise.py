"""Label noise that ignores the inputs."""

from typing import Any

from numpy.typing import NDArray

from certify._core.arguments import Seed, as_fraction, as_generator, own_stream
from certify._noise_models import as_transition, labels_among, transition_draw, uniformly_noisy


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
    return uniformly_noisy(labels_among(y, classes), rate, as_generator(rng))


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
    labels = labels_among(y, classes)
    matrix = as_transition(transition, len(labels.classes), "transition")
    return labels.classes[transition_draw(labels.codes, matrix, own_stream(rng, "class-conditional noise"))]
