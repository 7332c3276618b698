"""The sharp bound: rows of X stand in for the mislabelled rows of a training set that is yet to be drawn.

Take n probes, s stand-ins, m training rows, a noise rate eta <= 1/2, and q = s / (s + eta m). A probe is
*missed* if no training row within the radius has a label other than the probe's true one. Any other probe is
vulnerable. Fix the probes, and let M of them be missed.

1. For a set S of probes, let u be the mass of the union of their balls. A training row in that union has a
   label that is wrong for one of them with probability at least min(eta, 1 - eta) = eta. So all of S is
   missed with probability a(S) <= exp(-eta m u).
2. Let N(S) stand-ins lie in that union. It is binomial, so E[q^-N(S)] = (1 + eta m u / s)^s <= exp(eta m u),
   and E[a(S) / q^N(S)] <= 1.
3. For lambda > 0, with c = e^lambda - 1 and sums over nonempty S, let A = E[e^(lambda M)] - 1, which is
   sum c^|S| a(S), and B = sum c^|S| q^N(S). Jensen's inequality for 1/x, with weights c^|S| a(S) / A, gives
   E[A / B] <= 1. The training set is independent of the stand-ins, so E[(e^(lambda M) - 1) / B] <= 1.
4. B + 1 is E[e^(lambda M')] when each stand-in is marked independently with probability 1 - q, and M' probes
   have no marked one near. Let probe i keep a *window* of w(i) of its stand-ins, which can only raise M'. Let
   its *load* L(i) be at least the number of windows that share any one of those. Finner's generalisation of
   Hoelder's inequality gives B + 1 <= prod (1 + q^w(i) (e^(lambda L(i)) - 1))^(1 / L(i)). That holds for
   every choice of windows, so the best of several is free.
5. By Markov's inequality, M <= ln(1 + 18 B / delta) / lambda for each of nine fixed lambda, except with
   probability delta / 2 in all.
6. Given the training set, the probes are independent draws. So the risk is at least the Clopper-Pearson limit
   for n - M of n, except with probability delta / 2.

`required_samples` reads its size off X, which those steps do not allow for. Let each fixed size fail with
probability at most d, and let T be the least size at which the bound reaches the target. Let F(m) be the
chance that under the target share of inputs is near a wrong label among m fresh rows. More rows only add
wrong labels, so F never rises.

7. The bound rises with m, so it reaches the target at m whenever T <= m. The training set is independent of
   X, so P(T <= m) F(m) <= d.
8. For t in (0, 1), F(T) > t only if T is at most some m with F(m) > t. So P(F(T) > t) <= min(1, d / t).
9. A training set of T rows fails with probability E[F(T)], which is the integral of that over t: at most
   d (1 + ln(1 / d)). So the size is found with the d at which that equals delta.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import lambertw

from certify._bounds import BallSearch
from certify._core.arrays import Floats, Indices
from certify._core.identical import Distinct
from certify._core.statistics import lower_limit
from certify._core.wording import counted, percent_down
from certify_kernels import Pairs, Rows
from certify_kernels.coverage import add_window_loads, raise_to_window_loads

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
        """Group the probes into few kinds. Sizes round down and loads round up, which only weakens step 4."""
        n_probes = len(sizes)
        size_steps, load_steps = (
            _geometric_steps(int(sizes.max()), _WINDOW_GROWTH),
            _geometric_steps(n_probes, _LOAD_GROWTH),
        )
        sizes = size_steps[np.searchsorted(size_steps, sizes, side="right") - 1]
        loads = load_steps[np.searchsorted(load_steps, loads)]
        kinds, counts = np.unique(sizes * (n_probes + 1) + loads, return_counts=True)
        return cls(*np.divmod(kinds, n_probes + 1), counts)

    def log_moments(self, log_unmarked: float) -> Floats:
        """Bound ln E[exp(lambda * probes with no marked stand-in)] for each exponent, as in step 4."""
        # The least chance keeps products clear of subnormal numbers, which are slow.
        missed = np.exp(np.maximum(log_unmarked * self.sizes, -600))
        growth = np.expm1(np.outer(_EXPONENTS, self.loads / self.counts.sum()))
        limits: Floats = np.log1p(missed * growth) @ (self.counts / self.loads)
        return limits


@dataclass(frozen=True, eq=False)
class SharpBound:
    """All that the bound needs for any size of training set, with no further scan."""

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
        return self._limit(n_train, self.delta)

    def _rows_for(self, target_risk: float) -> int:
        # Step 9: a size read off X fails with probability up to d (1 + ln(1 / d)) if each size fails with d.
        delta = -self.delta / float(lambertw(-self.delta / math.e, -1).real) / _ROUNDING
        best = self._limit(_MOST_TRAINING_ROWS, delta)
        if best < target_risk:
            raise ValueError(
                f"target_risk {target_risk:g} is unreachable: {self.n_forced + self.n_reached:,} of "
                f"{counted(self.n_forced + self.n_probes, 'held-out row')} have another row within the "
                f"radius, which certifies {percent_down(best)} at best. Lower the target, raise the radius "
                "or add rows."
            )
        return bisect_left(range(_MOST_TRAINING_ROWS), target_risk, key=lambda size: self._limit(size, delta))

    def _why_zero(self) -> str:
        if self._risk_at(_MOST_TRAINING_ROWS) == 0:
            return (
                f"Of {counted(self.n_probes, 'held-out row')}, {self.n_reached:,} have another row within "
                "the radius, so no size of training set gives a bound. Raise the radius or give more rows."
            )
        least = bisect_left(range(_MOST_TRAINING_ROWS), True, key=lambda size: self._risk_at(size) > 0)
        return f"Too few labels would be wrong: the bound turns positive at {counted(least, 'training row')}."

    def _limit(self, n_train: int, delta: float) -> float:
        """Take steps 5 and 6. The exponents share half of delta, and the probes get the other half."""
        n_vulnerable = self.n_forced + (self._least_hit(n_train, delta) if self.n_probes else 0)
        return lower_limit(n_vulnerable, self.n_forced + self.n_probes, delta / 2)

    def _least_hit(self, n_train: int, delta: float) -> int:
        n_wrong = self.noise_rate * min(n_train, _MOST_TRAINING_ROWS)
        log_unmarked = -math.log1p(n_wrong / self.n_stand_ins)
        moments = np.expm1(np.min([windows.log_moments(log_unmarked) for windows in self.choices], axis=0))
        log_ratios = np.log(moments) - math.log(delta) + math.log(2 * len(_EXPONENTS))
        n_missed = math.floor((np.logaddexp(0, log_ratios) / _EXPONENTS).min() * self.n_probes * _ROUNDING)
        return max(0, self.n_probes - n_missed)


def fit_sharp_bound(
    probes: Rows,
    stand_ins: Rows,
    balls: BallSearch,
    noise_rate: float,
    delta: float,
    rng: np.random.Generator,
) -> SharpBound:
    """Choose the windows. The copies of a stand-in enter one together, so repeated rows add no pairs."""
    if not len(probes):
        return SharpBound((), len(stand_ins), 0, 0, noise_rate, delta)
    distinct = Distinct.of(stand_ins)
    degrees = balls.counts(probes, distinct.rows)
    choices = tuple(map(Windows.of, *_windows(probes, distinct, balls, degrees, rng)))
    return SharpBound(choices, len(stand_ins), len(probes), int(np.count_nonzero(degrees)), noise_rate, delta)


def _windows(
    probes: Rows, stand_ins: Distinct, balls: BallSearch, degrees: Indices, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """For each length and probe, count the window's stand-ins, and the most windows that share one."""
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
        if stand_ins.copies.max() > 1:
            before, stops = np.append(0, stand_ins.copies[graph.indices].cumsum()), starts + sizes[:, part]
            wrapped = before[firsts + np.maximum(stops - ends, 0)] - before[firsts]
            sizes[:, part] = before[np.minimum(stops, ends)] - before[starts] + wrapped
    for part, graph in strips():
        for length, load, top in zip(lengths.tolist(), loads, highest, strict=True):
            raise_to_window_loads(*graph, graph.offsets[:-1] + skips[part], length, load, top[part])
    return sizes, highest


def _geometric_steps(top: int, growth: float) -> Indices:
    """List whole numbers from 0 to `top`, each at most `growth` times the last or else one more."""
    steps = [0]
    while steps[-1] < top:
        steps.append(min(top, max(steps[-1] + 1, int(steps[-1] * growth))))
    return np.array(steps)
