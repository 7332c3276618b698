"""Theorem 11: uniform noise does half of a poisoner's harm, at twice the radius."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_count, as_fraction
from certify._core.assumptions import Assumption
from certify._core.plotting import BOUND_COLOR
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import confidence, counted, percent_down
from certify._inputs import Threat, as_seed, as_threat, within
from certify_kernels import Metric

from .balls import Distinct
from .claims import Limit
from .counts import theorem11_samples
from .draws import Draws, as_inputs
from .greedy import select
from .membership import memberships
from .proxy import IGNORES_LABELS, ProxyRisk, measure_proxy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoisonerMatch(Limit):
    """Theorem 11: from `required_samples` rows on, uniform noise has a proxy risk of at least `lower_bound`.

    That is at twice `radius` or, for the cosine, at twice its angle. `poisoner`, the proxy risk of `n_flips`
    chosen flips, is twice `lower_bound`.
    """

    _shown = ("lower_bound", "required_samples")

    poisoner: ProxyRisk
    required_samples: int
    n_flips: int
    noise_rate: float

    @property
    def lower_bound(self) -> float:
        return self.poisoner.lower_bound / 2

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The poisoner's proxy risk, and half of it at twice the radius."""
        ax, doubled = self.poisoner.plot(ax), Metric(self.norm).doubled(self.radius)
        label = f"Uniform noise on {counted(self.required_samples, 'row')}"
        ax.plot(doubled, self.lower_bound, "s", color=BOUND_COLOR, label=label)
        ax.set_xlim(0, max(1.1 * doubled, ax.get_xlim()[1]))
        ax.legend(frameon=False)
        return ax

    def _finding(self) -> list[str]:
        fresh = counted(self.required_samples, "fresh group" if self.grouped else "fresh row")
        claim = (
            f"With {confidence(self.delta)} confidence, {counted(self.n_flips, 'chosen flip')} can put at "
            f"least {percent_down(self.poisoner.lower_bound)} of inputs {within(self.threat)} of "
            f"a wrong label, and {100 * self.noise_rate:g}% uniform noise on "
            f"{fresh} puts at least {percent_down(self.lower_bound)} "
            f"within twice that{' angle' if self.norm == 'cosine' else ''}."
        )
        return [claim, IGNORES_LABELS]


@takes_settings
def match_poisoner(
    X: Any,
    radius: float | Threat,
    n_flips: int,
    *,
    noise_rate: float,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> PoisonerMatch:
    """Count the rows from which uniform noise does half a poisoner's harm at twice the radius (Theorem 11).

    Half of X chooses the flips greedily and the other half bounds their proxy risk, with half of delta. The
    arguments are those of `worst_poisoning` and `noise_bound`. Raises ValueError if the flips reach no
    held-out row.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((2000, 2))
    >>> match = certify.match_poisoner(X, 0.1, 10, noise_rate=0.1)
    >>> match.lower_bound > 0.15, match.required_samples < 4000
    (True, True)
    """
    threat, execution, delta = as_threat(radius, norm), as_execution(**settings), as_fraction(delta, "delta")
    n_flips, rate = as_count(n_flips, "n_flips"), as_fraction(noise_rate, "noise_rate")
    draws = Draws.of(as_inputs(X, threat, groups=groups), as_seed(rng), execution, choose=True)
    distinct = Distinct.of(draws.choosing_rows)
    flipped = distinct.rows[select(distinct.rows, distinct, draws.balls, n_flips, draws.generator()).chosen]
    # The theorem needs any two rows of one ball to be within twice the radius, whatever the rounding.
    runs = memberships(draws.counted_rows, flipped, [np.arange(len(flipped))], draws.balls)
    poisoner = replace(
        measure_proxy(flipped, draws, delta / 2), n_reached=sum(int(run.sum()) for run in runs)
    )
    if poisoner.lower_bound == 0:
        raise ValueError("no held-out row lies within the radius of a flip; raise the radius or n_flips")
    draws.warn()
    return PoisonerMatch(
        poisoner=poisoner,
        required_samples=theorem11_samples(len(flipped), poisoner.lower_bound, rate, delta=delta / 2),
        n_flips=len(flipped),
        noise_rate=rate,
        **draws.terms(delta, Assumption.FRESH_TRAINING_SET, Assumption.UNIFORM_NOISE),
    )
