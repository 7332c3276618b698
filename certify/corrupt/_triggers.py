"""Backdoor triggers. A trigger is an array in the shape of one row, which is added to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._backdoors import Span
from certify._core.arguments import NormLike, Seed, as_count, as_generator, as_norm, as_radius
from certify._core.rows import as_rows
from certify._inputs import Dataset, as_sample
from certify_kernels import paired_distances

_X_PIXELS = ([0, 0, 1, 2, 2], [0, 2, 1, 0, 2])


def x_trigger(shape: tuple[int, ...], size: float) -> NDArray[np.float64]:
    """The watermark of Manoj and Blum: an X of five pixels in the top left corner, in every channel.

    Parameters
    ----------
    shape : tuple of int
        Of one image: (height, width), with up to four channels on a first or last axis.
    size : float
        What it adds to each of those pixels. The paper's is 76 of 255.

    Examples
    --------
    >>> x_trigger((3, 4), 1)
    array([[1., 0., 1., 0.],
           [0., 1., 0., 0.],
           [1., 0., 1., 0.]])
    """
    trigger = np.zeros(shape)
    has_channels_first = trigger.ndim == 3 and trigger.shape[0] < trigger.shape[2]
    image = np.moveaxis(trigger, 0, -1) if has_channels_first else trigger
    if trigger.ndim not in (2, 3) or min(image.shape[:2]) < 3 or image[0, 0].size > 4:
        raise ValueError(f"shape must be that of one image, at least 3 by 3, such as (28, 28), not {shape}")
    image[_X_PIXELS] = as_radius(size, "size")
    return trigger


def random_trigger(
    shape: int | tuple[int, ...], size: float, *, norm: NormLike = "inf", rng: Seed = 0
) -> NDArray[np.float64]:
    """A uniformly random direction, which needs no knowledge of the data (Theorem 21 of Manoj and Blum).

    Where the data lies in a subspace of far fewer dimensions, nearly all of it is orthogonal to the data.

    Parameters
    ----------
    shape : tuple of int
        Of one row.
    size : float
        Its norm, never exceeded.
    norm : {"inf", 2, 1}
    rng : int or numpy.random.Generator

    Examples
    --------
    >>> trigger = random_trigger((8, 8), 0.5)
    >>> trigger.shape, round(float(abs(trigger).max()), 9)
    ((8, 8), 0.5)
    """
    return _resized(as_generator(rng).standard_normal(shape)[None], size, norm)[0]  # type: ignore[no-any-return]


def orthogonal_trigger(
    X: Any, size: float, *, count: int | None = None, norm: NormLike = "inf", rng: Seed = 0
) -> NDArray[np.float64]:
    """A random direction orthogonal to every row (Corollary 20 of Manoj and Blum).

    Parameters
    ----------
    X : array-like
        Rows of any shape.
    size : float
        Its norm, never exceeded.
    count : int, optional
        Gives this many along a first axis, also orthogonal to each other, for `add_backdoors` (Theorem 25).
    norm : {"inf", 2, 1}
    rng : int or numpy.random.Generator

    Examples
    --------
    >>> abs(orthogonal_trigger([[1, 0, 2], [3, 0, 1]], 0.5)).round(9)
    array([0. , 0.5, 0. ])
    """
    wanted = 1 if count is None else as_count(count, "count")
    table = as_sample(X, None, labelled=isinstance(X, Dataset)).table
    if not table.is_numeric:
        raise ValueError("directions need rows of numbers alone, and X has categories, dates or blanks")
    directions = Span.of(table.values).unused_directions()
    if len(directions) < wanted:
        raise ValueError(f"X leaves {len(directions)} directions unused, and {wanted} are needed")
    rotation = np.linalg.qr(as_generator(rng).standard_normal((len(directions), wanted))).Q
    triggers = _resized((rotation.T @ directions).reshape(wanted, *table.shape), size, norm)
    return triggers[0] if count is None else triggers


def _resized(triggers: NDArray[np.float64], size: float, norm: NormLike) -> NDArray[np.float64]:
    if as_norm(norm) == "cosine":
        raise ValueError('the size of a trigger is measured in norm 1, 2 or "inf", not "cosine"')
    flat = as_rows(triggers, "a trigger of this shape")
    norms = paired_distances(flat, np.zeros_like(flat), as_norm(norm))
    # Slightly short, so that rounding cannot carry it out of a ball of that radius.
    factors = as_radius(size, "size") / norms * (1 - (flat.shape[1] + 2) * np.finfo(np.float64).eps)
    return (flat * factors[:, None]).reshape(triggers.shape)  # type: ignore[no-any-return]
