"""Label noise that falls on the atypical rows alone, as in Proposition 6 of Paleka and Sanyal."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction, own_stream
from certify._core.settings import Settings, as_execution, takes_settings
from certify._inputs import Sample, Threat, as_sample, as_unsized_threat, geometry_of
from certify_kernels import Execution, RowSubset, nearest_other

from .labels import labels_among, uniformly_noisy

_GROUPS = 8


@dataclass(frozen=True)
class LongTailNoise:
    """Uniform noise on the most isolated rows, and none on the others. Call it, or pass it to `forecast`.

    The rows are dealt into eight groups, and a row's isolation is its mean distance to the nearest other row
    of each. That takes one scan of X against itself.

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
        """Noisy labels for the rows of X. `classes` is as in `uniform_noise`."""
        sample = as_sample(X, y, as_unsized_threat(self.threat, self.norm))
        is_tail, rate = tail_of(self, sample, as_execution(**settings))
        clean = sample.labels.values
        noisy = uniformly_noisy(labels_among(clean, classes), rate, own_stream(rng, "long-tail noise"))
        return np.where(is_tail, noisy, clean)


def tail_of(noise: LongTailNoise, sample: Sample, execution: Execution) -> tuple[NDArray[np.bool_], float]:
    """Which rows are in the tail, and the noise rate among them. Columns that the sample ignores stay out."""
    threat = as_unsized_threat(noise.threat, noise.norm)
    unmeasured = [name for name in (*threat.free, *threat.ignore) if name not in sample.threat.ignore]
    geometry = geometry_of(replace(sample, test=None).under(replace(threat, free=unmeasured, ignore=())))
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
