"""Forecasts over several noise models and sizes of training set, from one scan."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import Indices
from certify._core.wording import percent_down
from certify._inputs import Spelling, Threat, as_sample, as_threat

from .claims import Limit, share_axes
from .noisy_floors import NoisyFloors, draws_and_rank

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForecastSweep(Limit):
    """A table of forecasts. Each holds by itself with probability `1 - delta`; they do not hold together.

    Attributes
    ----------
    lower_bounds : ndarray of shape (noises, train_sizes)
    noise_rates : ndarray
        The mean share of the labels that each noise changed.
    train_sizes : ndarray
        Each forecast speaks of this many of the anchors, chosen at random.
    """

    _shown = ("radius", "norm")

    lower_bounds: NDArray[np.float64]
    noise_rates: NDArray[np.float64]
    train_sizes: Indices
    _fitted: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The forecast against the noise rate, a line for each size; for a single noise, against the size."""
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
            self._fooled(f"so many, chosen at random, of {self._fitted}", None, " for each entry by itself"),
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
        At most the number of anchors, which is the default: all of X with `X_test`, and else four fifths.
        For more rows than you have, use `noise_bound`.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((2000, 2))
    >>> sweep = certify.forecast_sweep(X, X[:, 0] > 0.5, 0.05, noises=[0, 0.2], train_sizes=[100, 1600])
    >>> (sweep.lower_bounds > 0.5).tolist()
    [[False, False], [False, True]]
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    n_draws, rank = draws_and_rank(n_draws, delta)
    given = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
    sample = as_sample(X, y_clean, threat, **given, spelling=Spelling(y="y_clean"))
    noisy = NoisyFloors.of(sample, classes, rng, execution)
    n_anchors = len(noisy.draws.choosing)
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
