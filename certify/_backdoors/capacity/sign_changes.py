"""Example 29 of Manoj and Blum: classifiers on [0, 1] with more sign changes than the truth needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_count
from certify._core.assumptions import Assumption
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.wording import Evidence, counted

from .span import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class SignChangeCapacity(Result):
    """Limits on the memorization capacity of the classifiers with at most `max_changes` sign changes.

    Attributes
    ----------
    lower_bound : int
        Half of the spare changes, since a point of the other sign costs two.
    upper_bound : int
        The VC dimension (Lemma 23).
    changes : array
        Where the true classifier changes sign.
    """

    _shown = ("lower_bound", "upper_bound", "changes", "max_changes")

    lower_bound: int
    upper_bound: int
    changes: Floats
    max_changes: int
    evidence: Evidence = "proved"
    assumptions: tuple[str, ...] = (Assumption.UNIFORM_LINE,)

    def witness(self, points: Any, signs: Any) -> Callable[[Any], NDArray[np.int64]]:
        """A classifier in the class that gives these points these signs (1 or -1), and is true elsewhere."""
        places, wanted = _as_points(points, "points"), np.asarray(signs)
        if wanted.shape != places.shape or not np.isin(wanted, (-1, 1)).all():
            raise ValueError("signs must hold 1 or -1 for each point")
        if len(places) > self.lower_bound:
            raise ValueError(
                f"points has {len(places)} values, and the capacity is proved for {self.lower_bound}"
            )
        flipped = places[wanted != self._true_signs(places)]
        return lambda x: self._true_signs(x) * np.where(np.isin(x, flipped), -1, 1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The true classifier, and as many points of the other sign as the class is proved to afford."""
        ax, edges = axes_or_new(ax), np.concatenate([[0], self.changes, [1]])
        points = (np.arange(self.lower_bound) + 0.5) / max(1, self.lower_bound)
        ax.stairs(
            self._true_signs(edges[:-1]), edges, baseline=None, color=MUTED_COLOR, label="True classifier"
        )
        ax.plot(points, -self._true_signs(points), "o", color=BOUND_COLOR, label="Memorised points")
        ax.set(xlabel="x", ylabel="Sign", yticks=(-1, 1), ylim=(-1.2, 1.6))
        ax.legend(loc="upper center", ncols=2, frameon=False)
        return ax

    def _lines(self) -> list[str]:
        return [
            f"Where the truth has {counted(len(self.changes), 'sign change')}, classifiers with up to "
            f"{self.max_changes:,} can memorise at least {counted(self.lower_bound, 'set')} of measure zero, "
            f"and at most {self.upper_bound:,} (proved)."
        ]

    def _true_signs(self, x: Any) -> NDArray[np.int64]:
        return np.asarray(1 - 2 * (np.searchsorted(self.changes, x, side="right") % 2))


def sign_change_capacity(changes: Any, max_changes: int) -> SignChangeCapacity:
    """The capacity that spare sign changes give a classifier on [0, 1]: Example 29 of Manoj and Blum.

    Parameters
    ----------
    changes : sequence of floats
        The points where the true classifier changes sign. It starts at 1, and has the new sign at each.
    max_changes : int
        The most sign changes that a classifier in the class may have.

    Examples
    --------
    >>> capacity = sign_change_capacity([0.5], max_changes=5)
    >>> capacity.lower_bound, capacity.witness([0.2, 0.7], [-1, 1])([0.2, 0.21, 0.7, 0.71])
    (2, array([-1,  1,  1, -1]))
    """
    points = np.sort(_as_points(changes, "changes"))
    most = as_count(max_changes, "max_changes", least=len(points))
    return SignChangeCapacity((most - len(points)) // 2, most + 1, points, most)


def _as_points(values: Any, name: str) -> Floats:
    points = np.array(values, np.float64)
    if points.ndim != 1 or not np.all((points > 0) & (points < 1)) or len(np.unique(points)) < len(points):
        raise ValueError(f"{name} must be a list of different numbers between 0 and 1")
    return points
