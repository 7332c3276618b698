"""The distances within and between classes, as in Appendix F of Paleka and Sanyal."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, own_stream
from certify._core.arrays import Floats, Indices
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import Evidence, radius_down
from certify._data import as_sample, geometry_of
from certify._threat import Threat, UnderThreat, as_unsized_threat, norm_named, threat_lines
from certify_kernels import Metric, RowSubset, nearest_other, paired_distances

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES = 1000
_PAIRS_IN_ALL, _LEAST_PAIRS_PER_MEAN = 2**19, 16


@dataclass(frozen=True, eq=False, repr=False)
class ClassDistances(UnderThreat, Result):
    """Distances between the rows of each two classes. The diagonals are within a class: NaN for a lone row.

    Attributes
    ----------
    classes : ndarray
        The labels, in the order of the matrices.
    least : ndarray of shape (classes, classes)
        The exact least distance between two different rows; inf if none agree on the fixed columns.
    mean : ndarray of shape (classes, classes)
        The mean distance of the pairs that agree on the fixed columns. Where there are many pairs it comes
        from a random sample, and may err either way.
    """

    evidence: ClassVar[Evidence] = "empirical"
    assumptions: ClassVar[tuple[str, ...]] = ()
    _shown = ("norm",)

    classes: NDArray[Any]
    least: Floats
    mean: Floats
    threat: Threat

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the least and the mean distance within each class, and to the nearest other class."""
        ax, places = axes_or_new(ax), np.arange(len(self.classes))
        for name, matrix, marker in (("Mean", self.mean, "o"), ("Least", self.least, "v")):
            ax.plot(places - 0.1, matrix.diagonal(), marker, color=MEASURED_COLOR, label=f"{name}, within")
            ax.plot(places + 0.1, _to_others(matrix), marker, color=BOUND_COLOR, label=f"{name}, between")
        # A dollar sign would start a formula.
        ax.set_xticks(places, [str(label) for label in self.classes.tolist()], parse_math=False)
        ax.set(xlabel="Class", ylabel=f"Distance ({norm_named(self.norm).word})", ylim=(0, None))
        ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
        return ax

    def _lines(self) -> list[str]:
        between, within = float(_to_others(self.least).min()), np.fmin.reduce(self.least.diagonal())
        inside = "" if np.isnan(within) else f", and {within:.6g} within one"
        return [
            f"The least {norm_named(self.norm).word} distance is {between:.6g} between two classes{inside}.",
            "Theorem 1 needs balls of one class each: among these rows, any of radius below "
            f"{radius_down(Metric(self.norm).halved(between))} will do.",
            *threat_lines(self.threat),
        ]


@takes_settings
def class_distances(
    X: Any,
    y: Any = None,
    *,
    threat: Threat | None = None,
    norm: NormLike = DEFAULT_NORM,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> ClassDistances:
    """Measure the least and the mean distance within each class, and between each two.

    Parameters
    ----------
    X, y : array-like
        Inputs and their labels, of 2 to 1,000 classes, in any form that `risk_floor` takes.
    threat : Threat, optional
        Distances are multiples of its budgets. Its radius plays no part.
    rng : int or numpy.random.Generator
        Draws the pairs for the means: about half a million in all, and at least 16 for each.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    ClassDistances

    Examples
    --------
    >>> import certify
    >>> found = certify.datasets.class_distances([0, 1, 5, 9], ["a", "a", "b", "b"])
    >>> found.least.tolist(), found.mean.tolist()
    ([[1.0, 4.0], [4.0, 4.0]], [[1.0, 6.5], [6.5, 4.0]])
    """
    sample, execution = as_sample(X, y, as_unsized_threat(threat, norm)), as_execution(**settings)
    geometry, labels, generator = geometry_of(sample), sample.labels, own_stream(rng, "class distances")
    rows, metric = geometry.rows, geometry.metric
    n_classes = len(labels.classes)
    if not 2 <= n_classes <= _MOST_CLASSES:
        raise ValueError(f"y must have from 2 to {_MOST_CLASSES:,} classes, not {n_classes:,}")
    members = [np.flatnonzero(labels.codes == code) for code in range(n_classes)]
    least, mean = np.full((2, n_classes, n_classes), np.nan)
    for code, own in enumerate(members):
        later = np.flatnonzero(labels.codes >= code)
        # With its index as its label, a row ignores itself alone.
        nearest = nearest_other(
            RowSubset(rows, later),
            RowSubset(rows, own),
            metric,
            execution,
            query_labels=later,
            row_labels=own,
        )[0]
        np.fmin.at(least[code], labels.codes[later], nearest)
        least[code, code] = least[code, code] if len(own) > 1 else np.nan
    most = max(_LEAST_PAIRS_PER_MEAN, 2 * _PAIRS_IN_ALL // n_classes**2)
    for a, b in combinations_with_replacement(range(n_classes), 2):
        first, second = _pairs(members[a], members[b], most, generator)
        distances = paired_distances(RowSubset(rows, first), RowSubset(rows, second), metric)
        if np.isfinite(distances).any():
            mean[a, b] = distances[np.isfinite(distances)].mean()
    return ClassDistances(labels.classes, np.fmin(least, least.T), np.fmin(mean, mean.T), sample.threat)


def _pairs(first: Indices, second: Indices, most: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """List every pair of two different rows, or `most` of them at random."""
    is_one_class = first is second
    n_partners = len(second) - is_one_class
    total = len(first) * n_partners
    picks = np.arange(total) if total <= most else rng.integers(total, size=most)
    left, right = np.divmod(picks, max(1, n_partners))
    return first[left], second[right + (is_one_class & (right >= left))]


def _to_others(matrix: Floats) -> Floats:
    least: Floats = np.fmin.reduce(np.where(np.eye(len(matrix), dtype=bool), np.inf, matrix), 1)
    return least
