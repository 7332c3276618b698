"""The nearest row of another label."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike
from certify._core.arrays import Floats, Indices
from certify._core.plotting import MEASURED_COLOR
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.wording import Evidence, counted
from certify._data import Dataset, Spelling, as_sample, geometry_of
from certify._threat import Threat, as_unsized_threat, norm_named, threat_lines
from certify_kernels import NormName

from .balls import BallSearch
from .plots import plot_shares

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class NearestOtherLabel(Result):
    """For each query, the nearest row of X that carries another label.

    Attributes
    ----------
    distances : ndarray
        Exact, and inf where X has no row of another label.
    indices : ndarray
        That row of X (the first, among equally near ones), or -1.
    """

    evidence: ClassVar[Evidence] = "proved"
    assumptions: ClassVar[tuple[str, ...]] = ()

    distances: Floats
    indices: Indices
    threat: Threat

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of the queries that have a row of another label within each radius."""
        ax = plot_shares(self.distances, self.norm, "Queries", MEASURED_COLOR, ax)
        ax.set_ylabel("Share with another label within the radius")
        return ax

    @property
    def norm(self) -> NormName:
        return self.threat._norm

    def _lines(self) -> list[str]:
        found = self.distances[self.indices >= 0]
        if not len(found):
            among = " among the rows that agree on all fixed columns" if self.threat._has_budgets else ""
            return [f"No row carries another label: there is one class only{among}."]
        return [
            f"For {len(found):,} of {counted(len(self.indices), 'row')} there is a row of another label. The "
            f"{norm_named(self.norm).word} distance to the nearest one runs from {found.min():g} to "
            f"{found.max():g}, with median {np.median(found):g}.",
            *threat_lines(self.threat),
        ]

    def __repr__(self) -> str:
        return f"NearestOtherLabel({counted(len(self.indices), 'row')}, norm={self.norm!r})"


@takes_settings
def nearest_other_label(
    X: Any,
    y: Any = None,
    X_query: Any = None,
    y_query: Any = None,
    *,
    threat: Threat | None = None,
    norm: NormLike = DEFAULT_NORM,
    **settings: Unpack[Settings],
) -> NearestOtherLabel:
    """Find, exactly, each query's nearest row of X with a label other than the query's.

    Parameters
    ----------
    X, y : array-like
        The rows to search, and their labels. X may be memory-mapped or a Dask array.
    X_query, y_query : array-like, optional
        The queries and their labels. By default, X and y themselves.
    threat : Threat, optional
        Distances are then in units of its budgets, to rows that its rules let the query become.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    NearestOtherLabel

    Examples
    --------
    >>> import certify
    >>> nearest = certify.nearest_other_label([[0], [1], [5]], ["cat", "cat", "dog"])
    >>> nearest.distances, nearest.indices
    (array([5., 4., 4.]), array([2, 2, 1]))
    """
    threat, execution = as_unsized_threat(threat, norm), as_execution(**settings)
    if (X_query is None) != (y_query is None):
        raise ValueError("X_query and y_query go together: give both or neither")
    if threat._has_goal:
        raise ValueError("every query gets its nearest row, so the threat can have no sources and no target")
    X = replace(X, X_test=None, y_test_clean=None) if isinstance(X, Dataset) else X
    sample = as_sample(
        X, y, threat, X_test=X_query, stays="anywhere", spelling=Spelling(X_test="X_query"), rules="kept"
    )
    geometry, labels = geometry_of(sample), sample.labels
    queries, query_codes = geometry.rows, labels.codes
    if geometry.test_rows is not None:
        queries, query_codes = (
            geometry.test_rows,
            labels.codes_of(y_query, len(geometry.test_rows), "y_query"),
        )
    found = BallSearch(geometry.ball, execution).nearest(
        geometry.rows, labels.codes, queries, query_codes, np.inf
    )
    return NearestOtherLabel(found.distances[:, 0].copy(), found.indices[:, 0].copy(), sample.threat)
