"""Label noise that falls on the atypical rows alone, as in Proposition 6 of Paleka and Sanyal."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, Seed, as_fraction, as_norm
from certify._core.labels import as_labels
from certify._core.rows import as_rows
from certify._core.settings import as_execution
from certify_kernels import Execution, Rows, RowSubset, nearest_other
from certify_kernels.execution import Device

from ._noise import uniform_noise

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
    norm : {"inf", 1, 2}
        Measures isolation.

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
    norm: NormLike = "inf"

    def __post_init__(self) -> None:
        as_norm(self.norm)
        share = as_fraction(self.tail_share, "tail_share", one=True)
        if as_fraction(self.noise_rate, "noise_rate", zero=True, one=True) > share:
            raise ValueError(
                f"noise_rate {self.noise_rate:g} is above tail_share {share:g}: the tail is too small"
            )

    def __call__(
        self,
        X: Any,
        y: Any,
        rng: Seed = 0,
        *,
        classes: Any = None,
        device: Device = "auto",
        n_jobs: int | None = None,
        progress: bool | None = None,
        memory_limit: int | str | None = None,
    ) -> NDArray[Any]:
        """Noisy labels for the rows of X. `classes` is as in `uniform_noise`."""
        rows = as_rows(X)
        clean = as_labels(y, len(rows))
        is_tail, rate = self._tail(rows, as_execution(device, n_jobs, progress, memory_limit))
        return np.where(is_tail, uniform_noise(y, rate, classes=classes, rng=rng), clean.classes[clean.codes])

    def _tail(self, rows: Rows, execution: Execution) -> tuple[NDArray[np.bool_], float]:
        """Which rows are in the tail, and the noise rate among them."""
        # A fixed shuffle makes the tail a function of the rows, and keeps a sorted table from biasing ties.
        order, own = np.random.default_rng(0).permutation(len(rows)), np.arange(len(rows))
        isolation = np.zeros(len(rows))
        for group in np.array_split(order, max(1, min(_GROUPS, len(rows) // 2))):
            others = RowSubset(rows, group)
            isolation += nearest_other(
                rows, others, as_norm(self.norm), execution, query_labels=own, row_labels=group
            )[0]
        size = math.ceil(self.tail_share * len(rows))
        is_tail = np.isin(own, order[np.argsort(-isolation[order], kind="stable")[:size]])
        return is_tail, min(1.0, self.noise_rate * len(rows) / size)
