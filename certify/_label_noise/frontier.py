"""Theorem 2 for a run of ever larger regions: the risk that each guarantees, and the rows that it needs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption
from certify._core.plotting import BOUND_COLOR
from certify._core.slices import Indices
from certify._core.statistics import lower_limits
from certify._core.wording import counted, percent_down, percent_up

from .balls import Balls, Distinct
from .centers import place_centers
from .claims import Limit, share_axes
from .counts import required_samples
from .draws import Draws
from .greedy import best_possible, covered_weights
from .integer_programs import MOST_EXACT_ROWS, incidence, most_covering
from .membership import memberships

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MOVED = 1024
_GROWTH = 1.1
_REGIONS_PRINTED = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Frontier(Limit):
    """Regions of rising size. The limits on their masses hold together, so any one may be picked.

    Attributes
    ----------
    n_balls : ndarray
        Each region is a union of this many balls of half the radius.
    masses : ndarray
        Lower limits on the regions' probabilities, from held-out rows. Regions that hold none are left out.
    risks : ndarray
        The guaranteed risks, `masses / 4`.
    required_samples : tuple of int
        The size of a fresh training set from which each risk is guaranteed.
    coverage : ndarray
        The share that each region covers of the rows that chose it. It overstates the mass.
    coverage_upper_bounds : ndarray
        No equally many balls, centred on those rows or on the moved centres, cover a larger share of them.
    """

    _shown = ("radius", "norm")

    n_balls: Indices
    masses: NDArray[np.float64]
    required_samples: tuple[int, ...]
    coverage: NDArray[np.float64]
    coverage_upper_bounds: NDArray[np.float64]
    noise_rate: float
    n_classes: int
    _pool: NDArray[Any]
    _choices: tuple[Indices, ...]
    _floor: float = 0.0
    """A lower limit on the mass of other inputs, which are vulnerable whatever the noise does (Remark 1)."""

    @property
    def risks(self) -> NDArray[np.float64]:
        return self._floor + self.masses / 4

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The guaranteed risk against the size of the training set."""
        ax = share_axes(ax, "Rows in a fresh training set", "Guaranteed adversarial risk")
        sizes = sorted(self.required_samples)
        risks = [self._risk_at(size) for size in sizes]
        ax.step(np.array(sizes, float), risks, where="post", color=BOUND_COLOR, marker=".", label="Theorem 2")
        ax.set(xscale="log", ylim=(0, 0.26))
        return ax

    def _risk_at(self, n_train: int) -> float:
        return float(self.risks[[size <= n_train for size in self.required_samples]].max(initial=self._floor))

    def _cheapest(self, target_risk: float) -> int:
        """Eq. 8, with the real sample count as the objective."""
        if not self._floor:
            require_within_theorem2(target_risk)
        enough = np.flatnonzero(self.risks >= target_risk).tolist()
        if not enough:
            raise ValueError(
                f"target_risk {target_risk:g} is unreachable: it needs a region of mass "
                f"{4 * (target_risk - self._floor):g}, and held-out rows certify "
                f"{percent_down(self.masses.max(initial=0))} at best, for a risk of "
                f"{percent_down(self.risks.max(initial=self._floor))}. Lower the target, raise the radius or "
                "add rows."
            )
        return int(min(enough, key=self.required_samples.__getitem__))

    def _rows_for(self, target_risk: float) -> int:
        return 0 if target_risk <= self._floor else self.required_samples[self._cheapest(target_risk)]

    def _why_zero(self) -> str:
        if not len(self):
            return "No held-out row lies in any ball of half the radius, so no region has a certified mass."
        return f"Theorem 2 needs at least {counted(min(self.required_samples), 'training row')} here."

    def __len__(self) -> int:
        return len(self.n_balls)

    def _finding(self) -> list[str]:
        if not len(self):
            return [self._why_zero()]
        lines = [
            self._fooled(self._fresh_set(None, self.noise_rate), None),
            f"{'rows':>16} {'risk':>7} {'balls':>8}   sample covered (best possible)",
        ]
        lines += [
            f"{self.required_samples[i]:>16,} {percent_down(self.risks[i]):>7} {self.n_balls[i]:>8,}   "
            f"{percent_down(self.coverage[i])} ({percent_up(self.coverage_upper_bounds[i])})"
            for i in np.unique(np.linspace(0, len(self) - 1, _REGIONS_PRINTED).round().astype(int)).tolist()
        ]
        return [*lines, self._classes_line()]

    def _classes_line(self) -> str:
        return f"This allows for at most {self.n_classes:,} true classes."


def require_within_theorem2(target_risk: float) -> None:
    if target_risk > 0.25:
        raise ValueError(
            f"target_risk {target_risk:g} is unreachable: Theorem 2 guarantees a quarter of a region's "
            "mass, so at most 0.25. The sharp bound of noise_bound has no such limit."
        )


def trace_frontier(
    draws: Draws, noise_rate: float, n_classes: int, delta: float, n_outside: int = 0
) -> Frontier:
    """Half of delta goes to the theorem, and the other half is shared among the regions' masses.

    `n_outside` further counted rows lie in a set that is cut out of every region.
    """
    balls, choosing, validating = draws.balls.halved(), draws.choosing_rows, draws.counted_rows
    pool, choices, covered, limits = _regions(Distinct.of(choosing), balls, draws.generator())
    runs = memberships(validating, pool, choices, balls) if len(validating) else ()
    inside = sum((run.sum(axis=0) for run in runs), np.zeros(len(choices), np.int64))
    masses = lower_limits(inside, len(validating) + n_outside, delta / 2 / len(choices))
    kept = np.flatnonzero(inside)
    return Frontier(
        n_balls=np.array([len(choices[i]) for i in kept], np.int64),
        masses=masses[kept],
        required_samples=tuple(
            required_samples(len(choices[i]), masses[i], noise_rate, n_classes=n_classes, delta=delta / 2)
            for i in kept
        ),
        coverage=covered[kept] / len(choosing),
        coverage_upper_bounds=limits[kept] / len(choosing),
        noise_rate=noise_rate,
        n_classes=n_classes,
        **draws.fresh_set_terms(delta, Assumption.EVERY_CLASS_COUNTED),
        _pool=pool,
        _choices=tuple(choices[i] for i in kept),
    )


def _regions(
    distinct: Distinct, balls: Balls, rng: np.random.Generator
) -> tuple[NDArray[Any], list[Indices], Indices, Indices]:
    """Centres; each region's choice among them; the weight that it covers; a limit on that weight."""
    # The mean rank of a row's first ball is the area above the curve of coverage against balls.
    placed, moved = place_centers(
        distinct, balls, lambda p: float(distinct.weights @ p.owners), _MOST_MOVED, rng
    )
    ranks = np.arange(len(placed.centers))
    sizes = np.unique(
        np.append(_GROWTH ** np.arange(np.log(len(ranks)) / np.log(_GROWTH)), len(ranks)).astype(int)
    )
    choices, covered = [ranks[:size] for size in sizes], covered_weights(placed.owners, distinct, sizes)
    limits = best_possible([distinct.rows, moved], distinct, balls, placed.owners, sizes)
    if len(distinct.rows) > MOST_EXACT_ROWS:
        return placed.centers, choices, covered, limits
    pool = np.concatenate([placed.centers, moved, distinct.rows[:]])
    inside = incidence(pool, distinct.rows, balls)
    for i in np.flatnonzero(covered < limits):
        choices[i], limit = most_covering(inside, distinct.weights, choices[i], sizes[i])
        limits[i] = min(limits[i], limit)
        covered[i] = distinct.weights @ inside[choices[i]].any(axis=0)
    return pool, choices, covered, limits
