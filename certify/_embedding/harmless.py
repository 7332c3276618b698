"""How far harmless changes move the features. It sees training rows only, and no label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify_kernels import NormName

from .changes import USUAL, Change
from .encoder import Encoder, Features
from .images import picture_of
from .items import Items, Kind, as_items

_ROWS_CHANGED = {"text": 200, "image": 64}
_ROWS_AT_ONCE = {"text": 200, "image": 8}
_ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}
_ROUNDING = 1e-4
"""Features this close in l2 differ only by the encoder's last bits."""


@dataclass(frozen=True)
class HarmlessChange:
    name: str
    n_rows: int
    median: float
    high: float
    """Nine in ten rows move no farther."""


def as_changes(harmless: Any, kind: Kind) -> dict[str, Change]:
    """The caller's functions take the place of the usual changes."""
    if harmless is None:
        return USUAL[kind]
    name = getattr(harmless, "__name__", "")
    named = {name if name.isidentifier() else "your change": harmless} if callable(harmless) else harmless
    if not isinstance(named, Mapping) or not named or not all(map(callable, named.values())):
        raise TypeError(
            f"harmless must be a function that returns a changed {kind}, or a dict of those by name, not "
            f"{harmless!r:.40}"
        )
    return {str(name): _unseeded(function) for name, function in named.items()}


def measured_changes(
    changes: dict[str, Change],
    encoder: Encoder,
    items: Items,
    features: Features,
    rows: Indices,
    norm: NormName,
) -> tuple[HarmlessChange, ...]:
    """Content decides which of the rows change and how, so that a second audit finds them in the cache."""
    by_key = {items.keys[row]: row for row in rows.tolist() if items.keys[row] not in encoder.unread}
    chosen, step = (
        [by_key[key] for key in sorted(by_key)[: _ROWS_CHANGED[items.kind]]],
        _ROWS_AT_ONCE[items.kind],
    )
    moved: dict[str, list[float]] = {name: [] for name in changes}
    with encoder.execution.progress("Trying harmless changes") as advance:
        for start in range(0, len(chosen), step):
            part = chosen[start : start + step]
            for name, change in changes.items():
                made = [_changed(items, row, change) for row in part]
                changed = as_items(made, f"what {name!r} returned", items.kind)
                moved[name] += _distances(
                    features[part], encoder.features(changed, quietly=True), norm
                ).tolist()
                advance(len(part) / len(chosen) / len(changes))
    return tuple(
        HarmlessChange(name, len(chosen), *(float(f"{at:.2g}") for at in np.quantile(distances, [0.5, 0.9])))
        for name, distances in moved.items()
        if distances
    )


def _unseeded(function: Any) -> Change:
    return lambda item, _: function(item)


def _changed(items: Items, row: int, change: Change) -> Any:
    item = items.values[row] if items.kind == "text" else picture_of(items.values[row])
    return change(item, np.random.default_rng(list(items.keys[row])))


def _distances(before: Features, after: Features, norm: NormName) -> NDArray[np.float64]:
    steps = after.astype(np.float64) - before
    lengths = np.linalg.norm(steps, axis=1)
    distances = lengths**2 / 2 if norm == "cosine" else np.linalg.norm(steps, _ORDERS[norm], axis=1)
    return np.where(lengths < _ROUNDING, 0, distances)
