"""Ways for labels to go wrong, which `corrupt` applies once and a forecast many times."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction, own_stream
from certify._core.arrays import Codes, Floats, Mask
from certify._core.labels import Labels, as_labels
from certify._core.settings import Settings, as_execution, takes_settings
from certify._data import Sample, as_sample, geometry_of
from certify._threat import Threat, as_unsized_threat
from certify_kernels import Execution, RowSubset, nearest_other

__all__ = [
    "LongTailNoise",
    "as_transition",
    "labels_among",
    "tail_of",
    "transition_draw",
    "uniform_draw",
    "uniformly_noisy",
]

_GROUPS = 8


def uniformly_noisy(labels: Labels, rate: float, rng: np.random.Generator) -> NDArray[Any]:
    if rate > 0 and len(labels.classes) < 2:
        raise ValueError("there is no other class to change a label of y to; name every class in classes")
    return labels.classes[uniform_draw(labels.codes, len(labels.classes), rate, rng)]


def uniform_draw(codes: Codes, n_classes: int, rate: float, rng: np.random.Generator) -> Codes:
    noisy, changed = codes.copy(), np.flatnonzero(rng.random(len(codes)) < rate)
    noisy[changed] = (codes[changed] + rng.integers(1, n_classes, len(changed))) % n_classes
    return noisy


def transition_draw(codes: Codes, matrix: Floats, rng: np.random.Generator) -> Codes:
    noisy, draws = codes.copy(), rng.random(len(codes))
    for code, ends in enumerate(matrix.cumsum(axis=1)):
        members = codes == code
        noisy[members] = np.searchsorted(ends / ends[-1], draws[members], side="right")
    return noisy


def as_transition(transition: Any, n_classes: int, name: str) -> Floats:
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
    """Code the labels in the order of `classes`."""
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


@dataclass(frozen=True)
class LongTailNoise:
    """Uniform noise on the most isolated rows, and none on the others. Call it, or pass it to `forecast`.

    This is the noise of Proposition 6 of Paleka and Sanyal. The rows are dealt into eight groups, and a row's
    isolation is its mean distance to the nearest other row of each. That takes one scan of X against itself.

    Parameters
    ----------
    noise_rate : float
        The expected share of all labels that change. At most `tail_share`.
    tail_share : float
        The share of the rows that make up the tail.
    norm : {"inf", 1, 2, "cosine"}
        Measures isolation.
    threat : Threat, optional
        Measures it in the units of its budgets, among the rows that agree on its fixed columns.

    Examples
    --------
    >>> import certify
    >>> noise = certify.corrupt.LongTailNoise(0.25, tail_share=0.25)
    >>> noise([0, 1, 2, 50], ["a", "a", "b", "b"]).tolist()
    ['a', 'a', 'b', 'a']
    """

    noise_rate: float
    _: KW_ONLY
    tail_share: float = 0.5
    norm: NormLike = DEFAULT_NORM
    threat: Threat | None = None

    def __post_init__(self) -> None:
        as_unsized_threat(self.threat, self.norm)
        share = as_fraction(self.tail_share, "tail_share", one=True)
        if as_fraction(self.noise_rate, "noise_rate", zero=True, one=True) > share:
            raise ValueError(
                f"noise_rate {self.noise_rate:g} is above tail_share {share:g}: the tail is too small"
            )

    @takes_settings
    def __call__(
        self, X: Any, y: Any = None, rng: Seed = 0, *, classes: Any = None, **settings: Unpack[Settings]
    ) -> NDArray[Any]:
        """Draw noisy labels for the rows of X. `classes` is as in `uniform_noise`."""
        sample = as_sample(X, y, as_unsized_threat(self.threat, self.norm))
        is_tail, rate = tail_of(self, sample, as_execution(**settings))
        clean = sample.labels.values
        noisy = uniformly_noisy(labels_among(clean, classes), rate, own_stream(rng, "long-tail noise"))
        return np.where(is_tail, noisy, clean)


def tail_of(noise: LongTailNoise, sample: Sample, execution: Execution) -> tuple[Mask, float]:
    """Find the rows of the tail, and the noise rate among them. Columns that the sample ignores stay out."""
    threat = as_unsized_threat(noise.threat, noise.norm)
    unmeasured = [name for name in (*threat.free, *threat.ignore) if name not in sample.threat.ignore]
    sample = replace(sample, test=None).under(replace(threat, free=unmeasured, ignore=()))
    geometry = geometry_of(sample.widened("Long-tail noise"))
    # A fixed shuffle makes the tail a function of the rows, and keeps a sorted table from biasing ties.
    rows, order = geometry.rows, np.random.default_rng(0).permutation(len(sample))
    own, isolation = np.arange(len(rows)), np.zeros(len(rows))
    for group in np.array_split(order, max(1, min(_GROUPS, len(rows) // 2))):
        others = RowSubset(rows, group)
        isolation += nearest_other(
            rows, others, geometry.metric, execution, query_labels=own, row_labels=group
        )[0]
    size = math.ceil(noise.tail_share * len(rows))
    is_tail = np.isin(own, order[np.argsort(-isolation[order], kind="stable")[:size]])
    return is_tail, min(1.0, noise.noise_rate * len(rows) / size)
