"""The risk floor that a noise model will give these rows, before the noise is drawn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import counted, percent_down
from certify._inputs import Spelling, Threat, as_sample, as_threat

from .claims import Limit
from .noisy_floors import NoisyFloors, draws_and_rank

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast(Limit):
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
    floors: NDArray[np.float64]
    noise_rate: float
    _fitted: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """A histogram of the floors, with the forecast marked."""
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
            self._fooled(self._fitted, self.lower_bound, ", once this noise falls on these rows"),
            f"Over {counted(len(self.floors), 'draw')}, which changed {self.noise_rate:.1%} of the labels on "
            f"average, the floor ran from {percent_down(self.floors.min())} to "
            f"{percent_down(self.floors.max())}.",
        ]
        if self.lower_bound == 0:
            lines.append(
                "A forecast of 0 is no evidence of robustness. In too many draws, no probe had differing "
                "labels within the radius."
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
        a `corrupt.LongTailNoise`; or `noise(X, y, rng)`, which gets the anchors and their labels as arrays
        (X as a frame if it has categories, dates or blanks), and returns noisy labels drawn with the NumPy
        Generator `rng`. Noise that compares rows with each other, as `LongTailNoise` does, needs `X_test`.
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
    sample = as_sample(X, y_clean, threat, **given, spelling=Spelling(y="y_clean"))
    return forecast_of(NoisyFloors.of(sample, classes, rng, execution), noise, delta, n_draws)


def forecast_of(noisy: NoisyFloors, noise: Any, delta: float, n_draws: int | None = None) -> Forecast:
    n_draws, rank = draws_and_rank(n_draws, delta)
    floors, rates = noisy.floors([noise], [len(noisy.draws.choosing)], n_draws, delta / 2)
    bound = float(np.sort(floors[0, 0])[rank - 1])
    return Forecast(lower_bound=bound, floors=floors[0, 0], noise_rate=float(rates[0]), **noisy.terms(delta))
