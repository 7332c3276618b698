"""The sharp bound: rows of X stand in for the mislabelled rows of a training set that is yet to be drawn.

docs/label-noise.md has the proof, and the steps named here are its steps.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import lambertw

from certify._core.slices import Indices
from certify._core.statistics import lower_limit
from certify._core.wording import counted, percent_down
from certify_kernels import Pairs, Rows
from certify_kernels.coverage import add_window_loads, raise_to_window_loads

from .balls import Balls, Distinct

HIGHEST_SHARP_RATE = 0.5
MOST_PROBES = 2**14
# The proof's lambda, times the number of probes. exp(512) is still a float.
_EXPONENTS = 2.0 ** np.arange(1, 10)
_WINDOW_GROWTH, _LOAD_GROWTH = 1.05, 1.15
_MOST_TRAINING_ROWS = 2**52
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Windows:
    """A choice of stand-ins near each probe: `counts[k]` probes have `sizes[k]`, at load `loads[k]`."""

    sizes: Indices
    loads: Indices
    counts: Indices

    @classmethod
    def of(cls, sizes: Indices, loads: Indices) -> "Windows":
        """Sizes round down and loads round up, which only weakens step 4, to leave few kinds of probe."""
        n_probes = len(sizes)
        size_steps, load_steps = _ladder(int(sizes.max()), _WINDOW_GROWTH), _ladder(n_probes, _LOAD_GROWTH)
        sizes = size_steps[np.searchsorted(size_steps, sizes, side="right") - 1]
        loads = load_steps[np.searchsorted(load_steps, loads)]
        kinds, counts = np.unique(sizes * (n_probes + 1) + loads, return_counts=True)
        return cls(*np.divmod(kinds, n_probes + 1), counts)

    def log_moments(self, log_unmarked: float) -> NDArray[np.float64]:
        """Step 4: per exponent, a limit on ln E[exp(lambda * probes with no marked stand-in)]."""
        # The least chance keeps products clear of subnormal numbers, which are slow.
        missed = np.exp(np.maximum(log_unmarked * self.sizes, -600))
        growth = np.expm1(np.outer(_EXPONENTS, self.loads / self.counts.sum()))
        limits: NDArray[np.float64] = np.log1p(missed * growth) @ (self.counts / self.loads)
        return limits


@dataclass(frozen=True, eq=False)
class SharpLaw:
    """The bound at any size of training set, with no further scan."""

    choices: tuple[Windows, ...]
    n_stand_ins: int
    n_probes: int
    n_reached: int
    """The probes that have a stand-in within the radius."""
    noise_rate: float
    delta: float
    n_forced: int = 0
    """Further probes, which other rows make vulnerable whatever the noise does."""

    def _risk_at(self, n_train: int) -> float:
        return self._bound(n_train, self.delta)

    def _rows_for(self, target_risk: float) -> int:
        # A size that is read off X fails with probability up to d (1 + ln(1 / d)) if each size fails with d.
        delta = -self.delta / float(lambertw(-self.delta / math.e, -1).real) / _ROUNDING
        best = self._bound(_MOST_TRAINING_ROWS, delta)
        if best < target_risk:
            raise ValueError(
                f"target_risk {target_risk:g} is unreachable: {self.n_forced + self.n_reached:,} of "
                f"{counted(self.n_forced + self.n_probes, 'held-out row')} have another row within the "
                f"radius, which certifies {percent_down(best)} at best. Lower the target, raise the radius "
                "or add rows."
            )
        return bisect_left(range(_MOST_TRAINING_ROWS), target_risk, key=lambda size: self._bound(size, delta))

    def _why_zero(self) -> str:
        if self._risk_at(_MOST_TRAINING_ROWS) == 0:
            return (
                f"Of {counted(self.n_probes, 'held-out row')}, {self.n_reached:,} have another row within "
                "the radius, so no size of training set gives a bound. Raise the radius or give more rows."
            )
        least = bisect_left(range(_MOST_TRAINING_ROWS), True, key=lambda size: self._risk_at(size) > 0)
        return f"Too few labels would be wrong: the bound turns positive at {counted(least, 'training row')}."

    def _bound(self, n_train: int, delta: float) -> float:
        """Steps 5 and 6. The exponents share half of delta, and the probes get the other half."""
        n_vulnerable = self.n_forced + (self._least_hit(n_train, delta) if self.n_probes else 0)
        return lower_limit(n_vulnerable, self.n_forced + self.n_probes, delta / 2)

    def _least_hit(self, n_train: int, delta: float) -> int:
        n_wrong = self.noise_rate * min(n_train, _MOST_TRAINING_ROWS)
        log_unmarked = -math.log1p(n_wrong / self.n_stand_ins)
        moments = np.expm1(np.min([windows.log_moments(log_unmarked) for windows in self.choices], axis=0))
        log_ratios = np.log(moments) - math.log(delta) + math.log(2 * len(_EXPONENTS))
        n_missed = math.floor((np.logaddexp(0, log_ratios) / _EXPONENTS).min() * self.n_probes * _ROUNDING)
        return max(0, self.n_probes - n_missed)


def sharp_law(
    probes: Rows, stand_ins: Rows, balls: Balls, noise_rate: float, delta: float, rng: np.random.Generator
) -> SharpLaw:
    """The copies of a stand-in enter a window together, so that repeated rows add no pairs."""
    if not len(probes):
        return SharpLaw((), len(stand_ins), 0, 0, noise_rate, delta)
    distinct = Distinct.of(stand_ins)
    degrees = balls.counts(probes, distinct.rows)
    choices = tuple(map(Windows.of, *_windows(probes, distinct, balls, degrees, rng)))
    return SharpLaw(choices, len(stand_ins), len(probes), int(np.count_nonzero(degrees)), noise_rate, delta)


def _windows(
    probes: Rows, stand_ins: Distinct, balls: Balls, degrees: Indices, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Per length of window and probe: the stand-ins in it, and the most windows that share one of them."""
    lengths: Indices = 2 ** np.arange(1 + max(1, int(degrees.max()).bit_length()))
    skips = (rng.random(len(probes)) * degrees).astype(np.int64)
    sizes = np.minimum(degrees, lengths[:, None])
    loads, highest = np.zeros((len(lengths), len(stand_ins.rows)), np.int32), np.ones_like(sizes)
    fits = degrees.sum() <= balls.pairs_per_strip
    held = list(balls.strips(probes, stand_ins.rows, degrees)) if fits else None

    def strips() -> Iterable[tuple[slice, Pairs]]:
        return held or balls.strips(probes, stand_ins.rows, degrees)

    for part, graph in strips():
        firsts, ends = graph.offsets[:-1], graph.offsets[1:]
        starts = firsts + skips[part]
        for length, load in zip(lengths.tolist(), loads, strict=True):
            add_window_loads(*graph, starts, length, load)
        if stand_ins.weights.max() > 1:
            before, stops = np.append(0, stand_ins.weights[graph.indices].cumsum()), starts + sizes[:, part]
            wrapped = before[firsts + np.maximum(stops - ends, 0)] - before[firsts]
            sizes[:, part] = before[np.minimum(stops, ends)] - before[starts] + wrapped
    for part, graph in strips():
        for length, load, top in zip(lengths.tolist(), loads, highest, strict=True):
            raise_to_window_loads(*graph, graph.offsets[:-1] + skips[part], length, load, top[part])
    return sizes, highest


def _ladder(top: int, growth: float) -> Indices:
    """Whole numbers from 0 to `top`, each at most `growth` times the last or else one more."""
    steps = [0]
    while steps[-1] < top:
        steps.append(min(top, max(steps[-1] + 1, int(steps[-1] * growth))))
    return np.array(steps)
