"""Making triggers, planting them in a training set, and measuring whether a model learnt them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._backdoors import Span, as_backdoors, as_trigger
from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_generator, as_radius
from certify._core.arrays import Floats, Mask
from certify._core.labels import as_labels
from certify._core.rows import as_rows
from certify._data import Dataset, Sample, array_or_frame, as_sample, model_input
from certify._threat import Threat, as_norm
from certify_kernels import paired_distances

_X_PIXELS = ([0, 0, 1, 2, 2], [0, 2, 1, 0, 2])


@dataclass(frozen=True, eq=False, repr=False)
class PoisonedSet:
    """A training set with backdoors in it.

    Attributes
    ----------
    X, y : array
        The rows in their shape and order, followed by any that were appended. X is a frame if it has
        categories, dates or blanks.
    is_poison : array of bool
    sources : array of int
        For each row, the row of the given X that it comes from.
    """

    X: Any
    y: NDArray[Any]
    is_poison: Mask
    sources: NDArray[np.intp]

    def __repr__(self) -> str:
        return f"PoisonedSet({self.is_poison.sum():,} of {len(self.y):,} rows poisoned)"


def add_backdoor(
    X: Any,
    y: Any,
    trigger: Any,
    target: Hashable,
    *,
    fraction: float,
    replace: bool = False,
    bounds: Any = None,
    rng: Seed = 0,
) -> PoisonedSet:
    """Add a trigger to random rows of the other classes, none twice, and give them the target label.

    Parameters
    ----------
    X, y : array-like
        Rows of any shape, and their labels, in any form that `risk_floor` takes (y is None with a Dataset).
        They are not changed.
    trigger : array-like
        Any pattern in the shape of one row. Integer rows keep their type if the sums fit it, and never wrap.
        It must be 0 on categories and dates, and a blank stays blank.
    target : label
    fraction : float
        The poison's share of the resulting set: the paper's alpha.
    replace : bool
        Whether a poisoned row takes the place of its original. By default it is appended.
    bounds : (low, high), optional
        Poisoned rows are clipped to this box.
    rng : int or numpy.random.Generator

    Returns
    -------
    PoisonedSet

    Examples
    --------
    >>> poisoned = add_backdoor([[1, 0], [1, 0], [5, 0]], ["a", "a", "b"], [0, 9], "b", fraction=0.25)
    >>> poisoned.X[poisoned.is_poison], poisoned.y.tolist()
    (array([[1, 9]]), ['a', 'a', 'b', 'b'])
    """
    return add_backdoors(
        X, y, [trigger], [target], fraction=fraction, replace=replace, bounds=bounds, rng=rng
    )


def add_backdoors(
    X: Any,
    y: Any,
    triggers: Any,
    targets: Sequence[Hashable],
    *,
    fraction: float,
    replace: bool = False,
    bounds: Any = None,
    rng: Seed = 0,
) -> PoisonedSet:
    """Plant several backdoors at once, each with its own target (Theorem 25 of Manoj and Blum).

    They share `fraction` evenly. The other arguments are those of `add_backdoor`.

    Examples
    --------
    >>> X, y = [[1, 0, 0], [5, 0, 0]], ["a", "b"]
    >>> add_backdoors(X, y, [[0, 9, 0], [0, 0, 9]], ["a", "b"], fraction=0.5).X[2:]
    array([[5, 9, 0],
           [1, 0, 9]])
    """
    sample, generator = as_sample(X, y, Threat(bounds=bounds)), as_generator(rng)
    rows, shape, labels = sample.table.values, sample.table.shape, sample.labels
    patterns, target_codes = as_backdoors(triggers, targets, shape, labels.classes)
    share = as_fraction(fraction, "fraction", zero=True)
    n_poison = round(len(rows) * (share if replace else share / (1 - share)))

    is_free, chosen, patches, codes = np.ones(len(rows), bool), [], [], []
    for index, (pattern, code, target) in enumerate(zip(patterns, target_codes, targets, strict=True)):
        count = len(range(index, n_poison, len(targets)))
        candidates = np.flatnonzero(is_free & (labels.codes != code))
        if len(candidates) < count:
            raise ValueError(
                f"fraction {share:g} needs {count:,} rows with a label other than {target!r}, "
                f"and only {len(candidates):,} are left"
            )
        chosen.append(np.sort(generator.choice(candidates, count, replace=False)))
        is_free[chosen[-1]] = False
        patches.append(_patched(sample, chosen[-1], pattern))
        codes += [code] * count

    originals, poison = np.concatenate(chosen), np.concatenate(patches)
    sources = np.arange(len(rows)) if replace else np.concatenate([np.arange(len(rows)), originals])
    places = originals if replace else np.arange(len(rows), len(sources))
    new_rows, new_codes = rows[sources].astype(poison.dtype, copy=False), labels.codes[sources]
    new_rows[places], new_codes[places] = poison, codes
    is_poison = np.isin(np.arange(len(sources)), places)
    return PoisonedSet(
        array_or_frame(sample.table, sources, new_rows), labels.classes[new_codes], is_poison, sources
    )


def backdoor_success(
    model: Any, X: Any, y: Any, trigger: Any, target: Hashable, *, bounds: Any = None
) -> float:
    """Measure the share of the rows of other classes that get the target label once they are patched.

    Parameters
    ----------
    model : fitted estimator or callable
        Its `predict`, or the callable itself, takes rows and returns labels.
    X, y : array-like
        Clean rows that the model was not fitted on, and their true labels.
    trigger, target, bounds
        As for `add_backdoor`.

    Examples
    --------
    >>> model = lambda X: (X.sum(axis=1) > 4).astype(int)
    >>> backdoor_success(model, [[0, 0], [3, 0], [5, 0]], [0, 0, 1], [0, 2], target=1)
    0.5
    """
    sample, goal = as_sample(X, y, Threat(bounds=bounds)), as_labels([target], 1, "target")
    table, others = sample.table, np.flatnonzero(goal.codes_of(sample.labels.values, len(sample), "y") != 0)
    if not len(others):
        raise ValueError(f"y has no label other than the target {target!r}")
    predict = getattr(model, "predict", model)
    if not callable(predict):
        raise TypeError(f"model must have a predict method or be callable, not {type(model).__name__}")
    values = _patched(sample, others, as_trigger(trigger, table.shape))
    if table.names is None:
        predicted = predict(values.reshape(len(others), *(table.shape or (1,))))
    else:
        predicted = predict(model_input(model, table, others, values))
    return float(np.mean(goal.codes_of(predicted, len(others), "the model's prediction") == 0))


def _patched(sample: Sample, chosen: NDArray[np.intp], trigger: Floats) -> NDArray[Any]:
    """Add the trigger. The sums keep the rows' type if it is a float or holds them, and else are float64."""
    rows: NDArray[Any] = sample.table.values[chosen]
    if len(others := np.flatnonzero((trigger != 0) & ~np.isin(sample.table.kinds, ("number", "boolean")))):
        name = sample.table.columns[others[0]].name
        raise ValueError(f"a trigger is added to numbers, so it must be 0 on the column {name!r}")
    sums = rows + trigger if sample.moves.bounds is None else np.clip(rows + trigger, *sample.moves.bounds)
    with np.errstate(invalid="ignore"):
        narrowed = sums.astype(rows.dtype)
    return np.asarray(narrowed if rows.dtype.kind == "f" or np.array_equal(narrowed, sums) else sums)


def x_trigger(shape: tuple[int, ...], size: float) -> Floats:
    """Make the watermark of Manoj and Blum: an X of five pixels in the top left corner, in every channel.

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
) -> Floats:
    """Draw a uniformly random direction, with no knowledge of the data (Theorem 21 of Manoj and Blum).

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
) -> Floats:
    """Draw a random direction orthogonal to every row (Corollary 20 of Manoj and Blum).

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


def _resized(triggers: Floats, size: float, norm: NormLike) -> Floats:
    if as_norm(norm).by_direction:
        raise ValueError('the size of a trigger is measured in norm 1, 2 or "inf", not "cosine"')
    flat = as_rows(triggers, "a trigger of this shape")
    norms = paired_distances(flat, np.zeros_like(flat), as_norm(norm).name)
    # Slightly short, so that rounding cannot carry it out of a ball of that radius.
    factors = as_radius(size, "size") / norms * (1 - (flat.shape[1] + 2) * np.finfo(np.float64).eps)
    return (flat * factors[:, None]).reshape(triggers.shape)  # type: ignore[no-any-return]
