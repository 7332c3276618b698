"""Eq. 8: the region for which Theorem 2 reaches a target risk with the fewest training rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, Seed, as_count, as_fraction, as_norm, as_radius
from certify._core.plotting import MEASURED_COLOR
from certify._core.rows import as_rows, as_rows_like, row_shape
from certify._core.settings import as_execution
from certify._core.wording import Evidence, counted, percent_down, percent_up, with_assumptions
from certify_kernels import Norm
from certify_kernels.execution import Device

from .balls import Balls, own_generator
from .centers import as_coordinates
from .claims import fresh_set_claim, warn_of_repeats
from .frontier import Frontier, require_within_theorem2, split_in_two, trace_frontier
from .membership import memberships

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Region:
    """A union of balls of half the attack's radius, and what Theorem 2 makes of it.

    Attributes
    ----------
    centers : ndarray
        The balls' centres, shaped like the rows of X. They need not be rows.
    mass : float
        A lower limit on the region's probability, from held-out rows.
    lower_bound : float
        The guaranteed risk, `mass / 4`. It is at least the target.
    required_samples : int
        The size of a fresh training set from which that risk is guaranteed.
    coverage, coverage_upper_bound : float
        The share that the region covers of the rows that chose it, and a limit on what as many balls could
        cover, centred on those rows or on the moved centres.
    frontier : Frontier
        The same figures for every region that was tried.
    """

    evidence: ClassVar[Evidence] = "statistical"

    centers: NDArray[Any]
    mass: float
    required_samples: int
    coverage: float
    coverage_upper_bound: float
    frontier: Frontier
    radius: float
    norm: Norm
    delta: float
    assumptions: tuple[str, ...]
    _template: Any
    """One row in the caller's form, with its column names."""

    @property
    def lower_bound(self) -> float:
        return self.mass / 4

    def contains(
        self,
        X: Any,
        *,
        device: Device = "auto",
        n_jobs: int | None = None,
        progress: bool | None = None,
        memory_limit: int | str | None = None,
    ) -> NDArray[np.bool_]:
        """Which rows of X lie in the region. A row that rounding leaves in doubt is outside."""
        balls = Balls(self.radius / 2, self.norm, as_execution(device, n_jobs, progress, memory_limit))
        rows, centers = as_rows_like(X, "the argument of contains", self._template), as_rows(self.centers)
        return np.concatenate(list(memberships(rows, centers, [np.arange(len(centers))], balls)))[:, 0]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The frontier, with this region marked."""
        ax = self.frontier.plot(ax)
        label = f"Chosen: {counted(len(self.centers), 'ball')}"
        ax.plot(float(self.required_samples), self.lower_bound, "o", color=MEASURED_COLOR, label=label)
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        rate = self.frontier.noise_rate
        lines = [
            fresh_set_claim(
                self.lower_bound, self.required_samples, rate, self.radius, self.norm, self.delta
            ),
            f"The region is {counted(len(self.centers), 'ball')} of half that radius, and holds at least "
            f"{percent_down(self.mass)} of inputs. It covers {percent_down(self.coverage)} of the rows that "
            f"chose it; no other choice among the candidates covers over "
            f"{percent_up(self.coverage_upper_bound)}.",
        ]
        return with_assumptions(lines, self.assumptions)

    def __repr__(self) -> str:
        size = counted(len(self.centers), "ball")
        return f"Region({size}, mass={self.mass:.4g}, required_samples={self.required_samples})"


def choose_region(
    X: Any,
    radius: float,
    *,
    target_risk: float,
    noise_rate: float,
    n_classes: int,
    norm: NormLike = "inf",
    delta: float = 0.05,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> Region:
    """Find the region from which Theorem 2 guarantees `target_risk` with the fewest training rows (Eq. 8).

    A random half of X (at most 131,072 rows) places the balls by greedy maximum coverage, or by an integer
    program if it has at most 100 distinct rows. The other rows bound the regions' masses. It needs no labels.

    Parameters
    ----------
    X : array-like of shape (rows, ...)
        Independent draws of the inputs.
    radius : float
        The attack's radius. The balls have half of it.
    target_risk : float
        At most 0.25, which is all that the theorem can give.
    noise_rate : float
        The probability that a training label is changed. An overestimate makes the claim false.
    n_classes : int
        Counts every true class, seen or not.
    norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`. Under a memory limit below 800 MB fewer candidate centres may be tried.

    Returns
    -------
    Region

    Raises
    ------
    ValueError
        If no region has four times the target as its certified mass. The message gives the best risk.

    Examples
    --------
    >>> import certify
    >>> X = certify.datasets.TwoCubes(n_dimensions=20, side=0.2, share=0.3).sample(4000).X
    >>> region = certify.choose_region(X, 0.2, target_risk=0.05, noise_rate=0.1, n_classes=2)
    >>> len(region.centers), region.required_samples < 2000
    (1, True)
    """
    radius, norm, delta = as_radius(radius), as_norm(norm), as_fraction(delta, "delta")
    target, rate = as_fraction(target_risk, "target_risk"), as_fraction(noise_rate, "noise_rate")
    require_within_theorem2(target)
    generator = own_generator(rng)
    frontier = trace_frontier(
        *split_in_two(as_rows(X), generator),
        radius,
        noise_rate=rate,
        n_classes=as_count(n_classes, "n_classes", least=2),
        norm=norm,
        delta=delta,
        rng=generator,
        execution=as_execution(device, n_jobs, progress, memory_limit),
    )
    best = frontier._cheapest(target)
    warn_of_repeats(frontier.assumptions)
    return Region(
        centers=as_coordinates(frontier._pool[frontier._choices[best]], row_shape(X)),
        mass=float(frontier.masses[best]),
        required_samples=frontier.required_samples[best],
        coverage=float(frontier.coverage[best]),
        coverage_upper_bound=float(frontier.coverage_upper_bounds[best]),
        frontier=frontier,
        radius=radius,
        norm=norm,
        delta=delta,
        assumptions=frontier.assumptions,
        _template=X.head(1).copy() if hasattr(X, "iloc") else np.zeros((1, *row_shape(X)), bool),
    )
