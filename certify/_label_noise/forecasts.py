"""The risk floor that a noise model will give these rows, before the noise is drawn.

The noise is drawn R times, and each draw gets a floor at delta / 2. The real noise is one more draw, so its
floor is below the floor((R + 1) delta / 2)-th smallest with probability at most delta / 2.
"""

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._bounds import MOST_PAIRS, BallSearch
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.arrays import Codes, Floats, Indices
from certify._core.assumptions import Assumption, applying
from certify._core.identical import first_identical
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import part_of
from certify._core.statistics import lower_limits
from certify._core.wording import counted, percent_down
from certify._data import (
    Geometry,
    Sample,
    Spelling,
    Split,
    array_or_frame,
    as_sample,
    as_seed,
    column_divisors,
    fittable,
    geometry_of,
    split_of,
)
from certify._noise_models import (
    LongTailNoise,
    as_transition,
    labels_among,
    tail_of,
    transition_draw,
    uniform_draw,
)
from certify._threat import Threat, as_threat
from certify_kernels import Execution, Pairs, Rows
from certify_kernels.coverage import count_disagreeing

from .inputs import bound_fields, fitted_rows, random_stream, require_rows_to_split, warn_of_copies
from .results import DistributionBound, share_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Sampler = Callable[[np.random.Generator], Codes]

_USUAL_DRAWS, _MOST_UNASKED_DRAWS = 199, 100_000
_LEAST_NEIGHBORS_KEPT = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast(DistributionBound):
    """A lower bound on the adversarial risk of every classifier that fits these rows once they are noisy.

    Attributes
    ----------
    lower_bound : float
        A low quantile of `floors`. It holds with probability at least `1 - delta`, under `assumptions`.
    floors : ndarray
        The risk floor, at half of delta, under each draw of the noise.
    noise_rate : float
        The mean share of the labels that a draw changed.
    """

    _shown = ("lower_bound", "radius", "norm")

    lower_bound: float
    floors: Floats
    noise_rate: float
    _fitted: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot a histogram of the floors, with the forecast marked."""
        from matplotlib.ticker import PercentFormatter

        ax = axes_or_new(ax)
        span = self.floors.min() - 1e-3, self.floors.max() + 1e-3
        ax.hist(self.floors, bins=25, range=span, color=MUTED_COLOR)
        ax.axvline(self.lower_bound, color=BOUND_COLOR, label=f"Forecast: {percent_down(self.lower_bound)}")
        ax.set(xlabel="Risk floor", ylabel="Draws of the noise")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        lines = [
            self._claim(self._fitted, self.lower_bound, ", once this noise falls on these rows"),
            f"Over {counted(len(self.floors), 'draw')}, which changed {self.noise_rate:.1%} of the labels on "
            f"average, the floor ran from {percent_down(self.floors.min())} to "
            f"{percent_down(self.floors.max())}.",
        ]
        if self.lower_bound == 0:
            lines.append(
                "A forecast of 0 is no evidence of robustness. In too many draws, no test or held-out row "
                "had differing labels within the radius."
            )
        return lines


@takes_settings
def forecast(
    X: Any,
    y_clean: Any = None,
    radius: float | Threat | None = None,
    *,
    noise: Any,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    classes: Any = None,
    n_draws: int | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Forecast:
    """Bound the adversarial risk that a noise model will force on classifiers that fit these rows.

    The noise is drawn many times, and each draw gets the floor of `risk_floor`. The real noise is one more
    such draw, so it is unlikely to fall below nearly all of them.

    Parameters
    ----------
    X, y_clean : array-like
        The training inputs and their labels before the noise, in any form that `risk_floor` takes.
    radius : float or Threat
        The attack's radius, in the units of X.
    noise : float, matrix, LongTailNoise or callable
        A rate, as in `corrupt.uniform_noise`; a transition matrix, as in `corrupt.class_conditional_noise`;
        a `corrupt.LongTailNoise`; or `noise(X, y, rng)`, which gets the rows that are not held out and
        their labels as arrays (X as a frame if it has categories, dates or blanks), and returns noisy labels
        drawn with the NumPy Generator `rng`. Noise that compares rows with each other, as `LongTailNoise`
        does, needs `X_test`.
    X_test, y_test_clean, groups : array-like, optional
        As in `risk_floor`.
    classes : array-like, optional
        All classes, in the order of the matrix. By default, those of `y_clean`, sorted.
    n_draws : int, optional
        By default 199, or the `2 / delta - 1` that a smaller delta needs.
    norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`. Neighbour lists too long to hold are thinned, which can only lower the forecast.

    Returns
    -------
    Forecast

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> certify.forecast(X, X[:, 0] > 0.5, 0.05, noise=0.1).lower_bound > 0.9
    True
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    given = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
    sample = as_sample(X, y_clean, threat, **given, spelling=Spelling(y="y_clean"), rules="narrowed")
    return forecast_of(NoisyFloors.of(sample, classes, rng, execution), noise, delta, n_draws)


def forecast_of(noisy: "NoisyFloors", noise: Any, delta: float, n_draws: int | None = None) -> Forecast:
    n_draws, rank = _draws_and_rank(n_draws, delta)
    floors, rates = noisy.floors([noise], [len(noisy.split.training)], n_draws, delta / 2)
    bound = float(np.sort(floors[0, 0])[rank - 1])
    return Forecast(lower_bound=bound, floors=floors[0, 0], noise_rate=float(rates[0]), **noisy.terms(delta))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForecastSweep(DistributionBound):
    """A table of forecasts. Each holds by itself with probability `1 - delta`; they do not hold together.

    Attributes
    ----------
    lower_bounds : ndarray of shape (noises, train_sizes)
    noise_rates : ndarray
        The mean share of the labels that each noise changed.
    train_sizes : ndarray
        Each forecast speaks of this many of the training rows, chosen at random.
    """

    _shown = ("radius", "norm")

    lower_bounds: Floats
    noise_rates: Floats
    train_sizes: Indices
    _fitted: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the forecast against the noise rate, for each size. With one noise, plot it by size."""
        from matplotlib.ticker import PercentFormatter

        if len(self.noise_rates) == 1:
            ax, order = share_axes(ax, "Training rows", "Forecast risk"), self.train_sizes.argsort()
            ax.semilogx(self.train_sizes[order], self.lower_bounds[0, order], "o-")
        else:
            ax, order = share_axes(ax, "Labels changed", "Forecast risk"), self.noise_rates.argsort()
            for size, bounds in zip(self.train_sizes, self.lower_bounds[order].T, strict=True):
                ax.plot(self.noise_rates[order], bounds, "o-", label=f"{size:,} rows")
            ax.xaxis.set_major_formatter(PercentFormatter(1))
            ax.legend(frameon=False)
        ax.set_ylim(0, 1.02)
        return ax

    def _finding(self) -> list[str]:
        lines = [
            self._claim(f"so many, chosen at random, of {self._fitted}", None, " for each entry by itself"),
            "noise" + "".join(f"{size:>11,}" for size in self.train_sizes),
        ]
        for rate, bounds in zip(self.noise_rates, self.lower_bounds, strict=True):
            lines.append(f"{rate:>5.1%}" + "".join(f"{percent_down(bound):>11}" for bound in bounds))
        return lines


@takes_settings
def forecast_sweep(
    X: Any,
    y_clean: Any = None,
    radius: float | Threat | None = None,
    *,
    noises: Iterable[Any],
    train_sizes: Iterable[int] | None = None,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    classes: Any = None,
    n_draws: int | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> ForecastSweep:
    """Run `forecast` for each noise model and each size of training set. The other arguments are its own.

    Parameters
    ----------
    noises : iterable
        Rates, or anything else that `forecast` takes as `noise`.
    train_sizes : iterable of int, optional
        At most the number of training rows, which is the default: all of X with `X_test`, and else four
        fifths. For more rows than you have, use `noise_bound`.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((2000, 2))
    >>> sweep = certify.forecast_sweep(X, X[:, 0] > 0.5, 0.05, noises=[0, 0.2], train_sizes=[100, 1600])
    >>> (sweep.lower_bounds > 0.5).tolist()
    [[False, False], [False, True]]
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    n_draws, rank = _draws_and_rank(n_draws, delta)
    given = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
    sample = as_sample(X, y_clean, threat, **given, spelling=Spelling(y="y_clean"), rules="narrowed")
    noisy = NoisyFloors.of(sample, classes, rng, execution)
    n_anchors = len(noisy.split.training)
    sizes = [n_anchors] if train_sizes is None else _as_list(train_sizes, "train_sizes")
    sizes = [as_count(size, "each of train_sizes") for size in sizes]
    if max(sizes) > n_anchors:
        raise ValueError(
            f"train_sizes has {max(sizes):,}, but only {n_anchors:,} rows of X are not held out; for more "
            "rows than you have, use noise_bound"
        )
    floors, rates = noisy.floors(_as_list(noises, "noises"), sizes, n_draws, delta / 2)
    bounds = np.sort(floors, axis=2)[:, :, rank - 1]
    return ForecastSweep(
        lower_bounds=bounds, noise_rates=rates, train_sizes=np.array(sizes), **noisy.terms(delta)
    )


def _as_list(values: Any, name: str) -> list[Any]:
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, not {values!r}")
    if not (listed := list(values)):
        raise ValueError(f"{name} is empty")
    return listed


@dataclass(frozen=True, eq=False)
class NoisyFloors:
    """The floors of one split under many draws of the noise. The sample's labels are the clean ones."""

    split: Split
    geometry: Geometry
    execution: Execution

    @classmethod
    def of(cls, sample: Sample, classes: Any, rng: Seed, execution: Execution) -> "NoisyFloors":
        """Use the split and the scale that `risk_floor` would have for the clean labels."""
        if classes is not None:
            labels, tested = labels_among(sample.labels.values, classes), sample.test_labels
            tested = tested and labels.continued(tested.values, len(tested.codes), "y_test_clean")
            sample = replace(sample, labels=labels, test_labels=tested)
        if sample.test is None:
            require_rows_to_split(sample, len(sample) if sample.groups is None else sample.groups.max() + 1)
        split = split_of(sample, as_seed(rng))
        divisors = sample.threat.scale and column_divisors(
            sample, fittable(sample, split.training)[0], split.training
        )
        geometry = geometry_of(sample, divisors)
        warn_of_copies(split, geometry, execution)
        return cls(split, geometry, execution)

    @cached_property
    def _copies(self) -> Indices:
        """For each row of X, the first that no model can tell from it."""
        return first_identical(self.split.sample.table.comparable)

    def terms(self, delta: float) -> dict[str, Any]:
        """Gather the fields of a forecast, with the words for the rows that a classifier must fit."""
        sample, held_out = self.split.sample, self.split.held_out
        has_repeats = bool((self._copies != np.arange(len(sample))).any())
        assumed: dict[str, bool] = {
            Assumption.ROWWISE_NOISE: held_out,
            Assumption.NOISE_BLIND_TO_TEST_ROWS: not held_out,
            Assumption.TRUE_TEST_LABELS: sample.test_labels is not None,
            Assumption.FITS_EVERY_LABEL: not has_repeats,
            Assumption.FITS_AGREED_LABELS: has_repeats and not held_out,
            Assumption.FITS_REPEATED_ANCHORS: has_repeats and held_out,
        }
        fields = bound_fields(self.split, self.geometry, delta, *applying(assumed))
        return fields | {"_fitted": fitted_rows(self.split)}

    def sampler(self, noise: Any) -> _Sampler:
        """Check a noise model, and return a function that draws the training labels under it."""
        sample, anchors = self.split.sample, self.split.training
        codes, n_classes = sample.labels.codes[anchors], len(sample.labels.classes)
        if isinstance(noise, numbers.Real | LongTailNoise):
            if n_classes < 2:
                raise ValueError("y_clean has one class, so no label can change; name every class in classes")
            if isinstance(noise, LongTailNoise):
                if sample.test is None:
                    raise ValueError(
                        "LongTailNoise finds its tail by looking at every row of X, so none of them can "
                        "be held out; pass separate rows as X_test"
                    )
                is_open, rate = tail_of(noise, sample, self.execution)
            else:
                is_open, rate = np.ones(len(codes), bool), as_fraction(noise, "noise", zero=True, one=True)
            return lambda rng: np.where(is_open, uniform_draw(codes, n_classes, rate, rng), codes)
        if callable(noise):
            inputs, name = array_or_frame(sample.table, anchors), "the result of noise"
            if isinstance(inputs, np.ndarray):
                inputs.flags.writeable = False
            # A class that only the test rows have must keep its code if the noise brings it into the anchors.
            known = sample.test_labels or sample.labels
            return lambda rng: known.codes_of(
                noise(inputs, sample.labels.classes[codes], rng), len(codes), name
            )
        if noise is None or isinstance(noise, str):
            raise TypeError(f"noise must be a rate, a transition matrix or a callable, not {noise!r}")
        matrix = as_transition(noise, n_classes, "noise")
        return lambda rng: transition_draw(codes, matrix, rng)

    def floors(
        self, noises: Sequence[Any], sizes: Sequence[int], n_draws: int, delta: float
    ) -> tuple[Floats, Floats]:
        """Return floors at `delta`, of shape (noises, sizes, draws), and the share each noise changed."""
        split, samplers = self.split, [self.sampler(noise) for noise in noises]
        clean, rng = split.sample.labels.codes[split.training], random_stream(split)
        truth = np.full(len(split.probes), -1, np.int32) if split.probe_codes is None else split.probe_codes
        origins, groups = np.unique(self._copies[split.training], return_inverse=True)
        graph = self._neighbors(part_of(self.geometry.rows, origins))
        counts, changed = np.empty((len(noises), len(sizes), n_draws), np.int64), np.zeros(len(noises))
        with self.execution.progress("Redrawing the noise") as advance:
            for i, draw in np.ndindex(len(noises), n_draws):
                codes = samplers[i](rng)
                changed[i] += (codes != clean).mean() / n_draws
                order = rng.permutation(len(codes)) if min(sizes) < len(codes) else slice(None)
                places, drawn = groups[order], codes[order]
                for j, size in enumerate(sizes):
                    labels = _agreed_labels(places[:size], drawn[:size], len(origins))
                    counts[i, j, draw] = count_disagreeing(*graph, truth, labels)
                advance(1 / (len(noises) * n_draws))
        return lower_limits(counts, len(truth), delta), changed

    def _neighbors(self, distinct: Rows) -> Pairs:
        """List the rows near each probe, once for all draws. Thinning long lists can only lower a floor."""
        balls, probes = BallSearch(self.geometry.ball, self.execution), self.split.probe_rows(self.geometry)
        counts = balls.counts(probes, distinct)
        if counts.sum() <= MOST_PAIRS:
            return balls.pairs(probes, distinct, MOST_PAIRS)
        most = max(_LEAST_NEIGHBORS_KEPT, MOST_PAIRS // len(counts))
        kept = [
            near[:: max(1, math.ceil(len(near) / most))].copy()
            for near in balls.members(probes, distinct, counts)
        ]
        return Pairs(np.cumsum([0, *map(len, kept)]), np.concatenate(kept))


def _draws_and_rank(n_draws: int | None, delta: float) -> tuple[int, int]:
    """Choose the number of draws, and a rank that a further draw undercuts with probability delta / 2."""
    share = Fraction(str(delta)) / 2
    least = math.ceil(1 / share) - 1
    if n_draws is None and least > _MOST_UNASKED_DRAWS:
        raise ValueError(
            f"delta {delta:g} needs {least:,} draws of the noise; raise delta, or pass that n_draws"
        )
    count = max(_USUAL_DRAWS, least) if n_draws is None else as_count(n_draws, "n_draws")
    if count < least:
        raise ValueError(f"n_draws must be at least {least:,} for delta {delta:g}, not {count:,}")
    return count, math.floor(share * (count + 1))


def _agreed_labels(groups: Indices, codes: Codes, n_groups: int) -> Codes:
    """Give each group of identical rows its label, or -1 if it has none or several."""
    labels = np.full(n_groups, -1, np.int32)
    labels[groups] = codes
    labels[groups[labels[groups] != codes]] = -1
    return labels
