"""Planting triggers in a training set, and measuring whether a model learnt them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._backdoors import as_backdoors, as_trigger
from certify._core.arguments import Seed, as_fraction, as_generator
from certify._core.labels import as_labels
from certify._inputs import Sample, Threat, array_or_frame, as_sample, model_input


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
    is_poison: NDArray[np.bool_]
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
    """Several backdoors at once, each with its own target (Theorem 25 of Manoj and Blum).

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
    """The share of the rows of other classes to which a model gives the target label once they are patched.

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


def _patched(sample: Sample, chosen: NDArray[np.intp], trigger: NDArray[np.float64]) -> NDArray[Any]:
    """The sums, in the rows' own type if that is a float or holds them exactly, and else in float64."""
    rows: NDArray[Any] = sample.table.values[chosen]
    for place in np.flatnonzero((trigger != 0) & ~np.isin(sample.table.kinds, ("number", "boolean"))):
        name = sample.table.columns[place].name
        raise ValueError(f"a trigger is added to numbers, so it must be 0 on the column {name!r}")
    sums = rows + trigger if sample.moves.bounds is None else np.clip(rows + trigger, *sample.moves.bounds)
    with np.errstate(invalid="ignore"):
        narrowed = sums.astype(rows.dtype)
    return np.asarray(narrowed if rows.dtype.kind == "f" or np.array_equal(narrowed, sums) else sums)
