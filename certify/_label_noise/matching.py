"""Theorem 11: uniform noise does half of a poisoner's harm, at twice the radius."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_norm, as_radius
from certify._core.plotting import BOUND_COLOR
from certify._core.rows import as_rows
from certify._core.settings import as_execution
from certify._core.wording import Evidence, confidence, counted, percent_down, with_assumptions, within
from certify_kernels import Norm, RowSubset
from certify_kernels.execution import Device

from .balls import Balls, Sample, own_generator
from .claims import FIXED_SETTINGS, INDEPENDENT_ROWS
from .counts import theorem11_samples
from .frontier import split_in_two
from .greedy import select
from .membership import memberships
from .proxy import IGNORES_LABELS, ProxyRisk, measure_proxy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class PoisonerMatch:
    """Theorem 11: from `required_samples` rows on, uniform noise has a proxy risk of at least `lower_bound`.

    That is at twice `radius`. `poisoner`, the proxy risk of `n_flips` chosen flips, is twice `lower_bound`.
    """

    evidence: ClassVar[Evidence] = "statistical"

    poisoner: ProxyRisk
    required_samples: int
    n_flips: int
    noise_rate: float
    radius: float
    norm: Norm
    delta: float
    assumptions: tuple[str, ...]

    @property
    def lower_bound(self) -> float:
        return self.poisoner.lower_bound / 2

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The poisoner's proxy risk, and half of it at twice the radius."""
        ax = self.poisoner.plot(ax)
        label = f"Uniform noise on {counted(self.required_samples, 'row')}"
        ax.plot(2 * self.radius, self.lower_bound, "s", color=BOUND_COLOR, label=label)
        ax.set_xlim(0, max(2.2 * self.radius, ax.get_xlim()[1]))
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        claim = (
            f"With {confidence(self.delta)} confidence, {counted(self.n_flips, 'chosen flip')} can put at "
            f"least {percent_down(self.poisoner.lower_bound)} of inputs {within(self.radius, self.norm)} of "
            f"a wrong label, and {100 * self.noise_rate:g}% uniform noise on "
            f"{counted(self.required_samples, 'fresh row')} puts at least {percent_down(self.lower_bound)} "
            "within twice that."
        )
        return with_assumptions([claim, IGNORES_LABELS], self.assumptions)

    def __repr__(self) -> str:
        return f"PoisonerMatch(lower_bound={self.lower_bound:.4g}, required_samples={self.required_samples})"


def match_poisoner(
    X: Any,
    radius: float,
    n_flips: int,
    *,
    noise_rate: float,
    norm: NormLike = "inf",
    delta: float = 0.05,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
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
    balls = Balls(as_radius(radius), as_norm(norm), as_execution(device, n_jobs, progress, memory_limit))
    n_flips, rate = as_count(n_flips, "n_flips"), as_fraction(noise_rate, "noise_rate")
    delta, generator = as_fraction(delta, "delta"), own_generator(rng)
    choosing, probes = split_in_two(as_rows(X), generator)
    sample = Sample.of(choosing)
    chosen = select(sample.rows, sample, balls, n_flips, generator).chosen
    flipped = RowSubset(sample.rows, chosen)
    # The theorem needs any two rows of one ball to be within twice the radius, whatever the rounding.
    n_inside = sum(int(run.sum()) for run in memberships(probes, flipped, [np.arange(len(chosen))], balls))
    poisoner = replace(measure_proxy(flipped, probes, balls, delta / 2), n_reached=n_inside)
    if poisoner.lower_bound == 0:
        raise ValueError("no held-out row lies within the radius of a flip; raise the radius or n_flips")
    size = theorem11_samples(len(chosen), poisoner.lower_bound, rate, delta=delta / 2)
    assumptions = (INDEPENDENT_ROWS, "Each fresh row is mislabelled independently.", FIXED_SETTINGS)
    return PoisonerMatch(poisoner, size, len(chosen), rate, balls.radius, balls.norm, delta, assumptions)
