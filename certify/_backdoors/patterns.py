"""Validation of the triggers and targets that a caller gives."""

import math
from collections.abc import Hashable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats
from certify._core.rows import as_rows, to_numpy


def as_trigger(trigger: Any, shape: tuple[int, ...]) -> Floats:
    """Flatten a pattern that is flat already or has the rows' shape, with or without axes of length 1."""
    pattern = to_numpy(trigger)
    axes, expected = pattern.squeeze().shape, tuple(length for length in shape if length > 1)
    if pattern.size != math.prod(shape) or (min(len(axes), len(expected)) > 1 and axes != expected):
        raise ValueError(f"trigger has shape {pattern.shape}, but a row has shape {shape}")
    return as_rows(pattern.reshape(1, -1), "trigger")[0].astype(np.float64)  # type: ignore[no-any-return]


def as_backdoors(
    triggers: Any, targets: Sequence[Hashable], shape: tuple[int, ...], classes: NDArray[Any]
) -> tuple[Floats, list[int]]:
    """Return the flat patterns, and their targets' positions among the classes."""
    if isinstance(targets, str) or not isinstance(targets, Sized) or not len(triggers) == len(targets) > 0:
        raise ValueError("triggers and targets must be lists of the same length, and not empty")
    known: list[Any] = classes.tolist()
    if unknown := [target for target in targets if target not in known]:
        raise ValueError(f"target must be one of the labels, such as {known[0]!r}, not {unknown[0]!r}")
    return np.array([as_trigger(trigger, shape) for trigger in triggers]), [*map(known.index, targets)]
