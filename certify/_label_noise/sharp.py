"""The sharp bound: rows of X stand in for the mislabelled rows of a training set that is yet to be drawn.

docs/label-noise.md has the proof, and the steps named here are its steps.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincc, lambertw

from certify._certificates.identical import Indices
from certify._core.statistics import lower_limit
from certify._core.wording import counted, percent_down
from certify_kernels import Pairs, Rows, RowSubset
from certify_kernels.coverage import add_window_loads, raise_to_window_loads

from .balls import Balls, random_parts
from .claims import require_rows_to_split

_MOST_PROBES = 2**14
# Step 5's lambda, times the number of probes. exp(512) is still a float.
_EXPONENTS = 2.0 ** np.arange(1, 10)
_FLIP_GROWTH, _WINDOW_GROWTH, _LOAD_GROWTH = 1.04, 1.05, 1.15
_FLIPS_PER_STAND_IN = 64
_MOST_TRAINING_ROWS = 2**52
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class SharpLaw:
    """The bound at any size of training set, from one scan of X."""

    flips: Indices
    """Rising numbers of mislabelled training rows, from 0."""
    moments: NDArray[np.float64]
    """Per exponent and number of flips, step 4's limit on E[exp(lambda * probes missed) - 1]."""
    n_probes: int
    n_reached: int
    """The probes that have a stand-in within the radius."""
    noise_rate: float
    delta: float

    def _risk_at(self, n_train: int) -> float:
        return self._bound(n_train, self.delta)

    def _rows_for(self, target_risk: float) -> int:
        # A size that is read off X fails with probability up to d (1 + ln(1 / d)) if each size fails with d.
        delta = -self.delta / float(lambertw(-self.delta / math.e, -1).real) / _ROUNDING
        best = self._bound(_MOST_TRAINING_ROWS, delta)
        if best < target_risk:
            raise ValueError(
                f"target_risk {target_risk:g} is unreachable: {self.n_reached:,} of "
                f"{counted(self.n_probes, 'held-out row')} have another row within the radius, which certifies "
                f"at most {percent_down(best)} at any size. Lower the target, raise the radius or add rows."
            )
        return bisect_left(range(_MOST_TRAINING_ROWS), target_risk, key=lambda size: self._bound(size, delta))

    def _why_zero(self) -> str:
        if self._risk_at(_MOST_TRAINING_ROWS) == 0:
            return (
                f"Of {counted(self.n_probes, 'held-out row')}, {self.n_reached:,} have another row of X within "
                "the radius, so no size of training set gives a bound. Raise the radius or add rows to X."
            )
        least = bisect_left(range(_MOST_TRAINING_ROWS), True, key=lambda size: self._risk_at(size) > 0)
        return f"Too few labels would be wrong: the bound turns positive at {counted(least, 'training row')}."

    def _bound(self, n_train: int, delta: float) -> float:
        size = min(n_train, _MOST_TRAINING_ROWS)
        fewer = self.flips[1:] - 1
        chance_of_fewer = np.where(
            fewer < size, betaincc(fewer + 1, np.maximum(size - fewer, 1), self.noise_rate), 1.0
        )
        # Summing by parts keeps every term positive, so that far tails keep their precision.
        expected = self.moments[:, -1] - np.diff(self.moments, axis=1) @ chance_of_fewer
        log_ratios = np.log(np.maximum(expected, 1e-80)) - math.log(delta) + math.log(2 * len(_EXPONENTS))
        n_missed = math.floor((np.logaddexp(0, log_ratios) / _EXPONENTS).min() * self.n_probes * _ROUNDING)
        return lower_limit(max(0, self.n_probes - n_missed), self.n_probes, delta / 2)


def sharp_law(
    rows: Rows, balls: Balls, noise_rate: float, delta: float, rng: np.random.Generator
) -> SharpLaw:
    require_rows_to_split(len(rows))
    first, second = random_parts(len(rows), min(len(rows) // 3, _MOST_PROBES), rng)
    probes, stand_ins = RowSubset(rows, first), RowSubset(rows, second)
    degrees = balls.counts(probes, stand_ins)
    lengths = 2 ** np.arange(1, 1 + max(1, int(degrees.max()).bit_length()))
    loads = _highest_loads(probes, stand_ins, balls, degrees, lengths, rng)
    flips = _ladder(_FLIPS_PER_STAND_IN * len(stand_ins), _FLIP_GROWTH)
    log_unflipped = -np.log1p(flips / len(stand_ins))
    by_length = [
        _moments(np.minimum(degrees, length), highest, log_unflipped)
        for length, highest in zip(lengths, loads, strict=True)
    ]
    moments = np.minimum.accumulate(np.min(by_length, axis=0), axis=1)
    return SharpLaw(flips, moments, len(probes), int(np.count_nonzero(degrees)), noise_rate, delta)


def _highest_loads(
    probes: Rows, stand_ins: Rows, balls: Balls, degrees: Indices, lengths: Indices, rng: np.random.Generator
) -> Indices:
    """Each probe keeps a window of its stand-ins. Per length and probe: the most windows that share one."""
    skips = (rng.random(len(probes)) * degrees).astype(np.int64)
    loads = np.zeros((len(lengths), len(stand_ins)), np.int32)
    highest = np.ones((len(lengths), len(probes)), np.int64)
    held = list(balls.strips(probes, stand_ins, degrees)) if degrees.sum() <= balls.most_pairs else None

    def strips() -> Iterable[tuple[slice, Pairs]]:
        return held or balls.strips(probes, stand_ins, degrees)

    for part, graph in strips():
        for length, load in zip(lengths, loads, strict=True):
            add_window_loads(*graph, graph.offsets[:-1] + skips[part], length, load)
    for part, graph in strips():
        for length, load, top in zip(lengths, loads, highest, strict=True):
            raise_to_window_loads(*graph, graph.offsets[:-1] + skips[part], length, load, top[part])
    return highest


def _moments(windows: Indices, loads: Indices, log_unflipped: NDArray[np.float64]) -> NDArray[np.float64]:
    """Step 4. Windows round down and loads round up, which only weakens it, so that few kinds of probe remain."""
    n_probes = len(windows)
    window_steps, load_steps = _ladder(int(windows.max()), _WINDOW_GROWTH), _ladder(n_probes, _LOAD_GROWTH)
    windows = window_steps[np.searchsorted(window_steps, windows, side="right") - 1]
    loads = load_steps[np.searchsorted(load_steps, loads)]
    kinds, counts = np.unique(windows * (n_probes + 1) + loads, return_counts=True)
    windows, loads = np.divmod(kinds, n_probes + 1)
    # The least chance keeps products clear of subnormal numbers, which are slow.
    missed = np.exp(np.maximum(np.outer(log_unflipped, windows), -600))
    logs = [np.log1p(missed * np.expm1(power * loads / n_probes)) @ (counts / loads) for power in _EXPONENTS]
    moments: NDArray[np.float64] = np.expm1(logs)
    return moments


def _ladder(top: int, growth: float) -> Indices:
    """Whole numbers from 0 to `top`, each at most `growth` times the last or else one more."""
    steps = [0]
    while steps[-1] < top:
        steps.append(min(top, max(steps[-1] + 1, int(steps[-1] * growth))))
    return np.array(steps)
