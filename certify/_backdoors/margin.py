"""Theorem 22 of Manoj and Blum: a trigger smaller than the margin leaves no separator with that margin."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_radius
from certify._core.assumptions import Assumption
from certify._core.results import Result
from certify._core.rows import EXACT_IN_FLOAT64
from certify._core.wording import Evidence, radius_down, radius_up
from certify._data import as_sample

from .capacity import numbers_of
from .plots import Bars, plot_against_limit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SUM_WEIGHT = 1e4


@dataclass(frozen=True, eq=False, repr=False)
class MarginTest(Result):
    """Whether hyperplanes still separate the classes with the margin that clean rows have.

    Attributes
    ----------
    verdict : {"reject", "inconclusive"}
        "reject" if `upper_bound` is below `margin`. A margin that holds does not show the rows clean.
    evidence : "proved" or None
    lower_bound, upper_bound : float
        They bracket the largest margin: half of the least l2 distance between two classes' convex hulls.
    rows : array of int
        Rows that alone already allow no more than `upper_bound`.
    """

    _shown = ("verdict", "evidence", "margin", "lower_bound", "upper_bound")

    verdict: Literal["reject", "inconclusive"]
    evidence: Evidence | None
    margin: float
    lower_bound: float
    upper_bound: float
    rows: NDArray[np.intp]
    assumptions: tuple[str, ...] = (Assumption.KNOWN_MARGIN,)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show the rows' margin beside the one that was asked for."""
        bars: Bars = {"At least": (self.lower_bound, radius_down), "At most": (self.upper_bound, radius_up)}
        ax = plot_against_limit(ax, bars, self.margin, "margin")
        ax.set(xlabel="The rows' largest margin")
        return ax

    def _lines(self) -> list[str]:
        low, high = radius_down(self.lower_bound), radius_up(self.upper_bound)
        if self.verdict == "reject":
            lines = [
                f"Reject (proved): no hyperplanes separate these classes with a margin above {high}, short "
                f"of {self.margin:g}.",
                "A trigger smaller than the margin causes that, and so does a wrong label.",
            ]
        else:
            lines = [
                f"Inconclusive: the largest margin is from {low} to {high} (proved), beside {self.margin:g}.",
                "A larger trigger can keep the margin. So can a small one whose originals are gone, if the "
                "rows are few for their dimension.",
            ]
        return lines


class _Gap(NamedTuple):
    least: float
    most: float
    rows: NDArray[np.intp]


def margin_test(X: Any, y: Any = None, margin: float | None = None) -> MarginTest:
    """Test whether a training set still has the margin that clean data has: Theorem 22 of Manoj and Blum.

    A backdoor whose trigger is smaller than the margin puts rows of the target label too near the other
    class for any hyperplane to keep that margin. The rows' margin is proved from below by a hyperplane, and
    from above by a point in each class's convex hull. The test never accepts: the theorem needs enough rows,
    and does not say how many.

    Parameters
    ----------
    X, y
        As for `conflict_bound`, with numbers only. With more than two classes, each two are tested.
    margin : float
        The l2 distance from the separating hyperplane that every clean row is known to keep.

    Returns
    -------
    MarginTest

    Examples
    --------
    >>> X, y = [[-2, 0], [-2, 1], [2, 0], [2, 1]], [0, 0, 1, 1]
    >>> margin_test(X, y, 1.5).verdict, margin_test([*X, [-2, 1.5]], [*y, 1], 1.5).verdict
    ('inconclusive', 'reject')
    """
    margin, sample = as_radius(margin, "margin"), as_sample(X, y)
    rows, labels = numbers_of(sample.table, "margin_test"), sample.labels
    if len(labels.classes) < 2:
        raise ValueError("y must have at least two different labels")
    if rows.dtype.kind in "iu" and max(-int(rows.min()), int(rows.max())) > EXACT_IN_FLOAT64:
        raise ValueError("X has integers beyond 2**53, which a float cannot hold; subtract an offset first")
    members = [np.flatnonzero(labels.codes == code) for code in range(len(labels.classes))]
    gaps = [_gap(rows, first, second) for first, second in combinations(members, 2)]
    narrowest = min(gaps, key=lambda gap: gap.most)
    lower, upper = min(gap.least for gap in gaps) / 2, narrowest.most / 2
    if upper < margin:
        return MarginTest("reject", "proved", margin, lower, upper, narrowest.rows)
    return MarginTest("inconclusive", None, margin, lower, upper, narrowest.rows)


def _gap(rows: NDArray[Any], first: NDArray[np.intp], second: NDArray[np.intp]) -> _Gap:
    """Bracket the distance between two convex hulls. The limits hold however well the solver did."""
    from scipy.optimize import nnls

    both = np.concatenate([first, second])
    is_first = np.arange(len(both)) < len(first)
    points = rows[both].astype(np.float64)
    points -= points.mean(axis=0)
    scale = np.hypot.reduce(points, axis=1, initial=0).max()
    points /= scale or 1
    signed = np.where(is_first[:, None], points, -points)
    # Two more equations ask that the classes' shares be equal and sum to 1. Missing the second only scales
    # the solution, so only the first needs a great weight.
    system = np.vstack([signed.T, _SUM_WEIGHT * np.where(is_first, 1, -1), np.ones(len(both))])
    shares = nnls(system, np.append(np.zeros(len(system) - 1), 1), maxiter=100 * max(system.shape))[0]
    shares /= np.where(is_first, shares[is_first].sum(), shares[~is_first].sum())
    between = shares @ signed
    length = float(np.linalg.norm(between))
    heights = points @ between / (length or 1)
    # Every point has length at most 1, so each of these sums errs by less than its terms times eps.
    rounding = 4 * (sum(points.shape) + 4) * np.finfo(np.float64).eps
    width = heights[is_first].min() - heights[~is_first].max()
    return _Gap(
        float(max(0, width - rounding) * scale), float((length + rounding) * scale), np.sort(both[shares > 0])
    )
