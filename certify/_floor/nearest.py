"""The nearest row of another label."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import NormLike, as_execution, as_norm
from certify._core.labels import as_labels
from certify._core.plotting import MEASURED_COLOR
from certify._core.wording import NORM_NAMES, Evidence, counted
from certify_kernels import Norm
from certify_kernels.execution import Device

from .plots import plot_shares
from .tables import ScannedTable, table_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class NearestOtherLabel:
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

    distances: NDArray[np.float64]
    indices: NDArray[np.int64]
    norm: Norm

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of the queries that have a row of another label within each radius."""
        ax = plot_shares(self.distances, self.norm, "Queries", MEASURED_COLOR, ax)
        ax.set_ylabel("Share with another label within the radius")
        return ax

    def __str__(self) -> str:
        found = self.distances[self.indices >= 0]
        if not len(found):
            return "No row carries another label: there is one class only."
        return (
            f"For {len(found):,} of {counted(len(self.indices), 'row')} there is a row of another label. The "
            f"{NORM_NAMES[self.norm]} distance to the nearest one runs from {found.min():g} to "
            f"{found.max():g}, with median {np.median(found):g}."
        )

    def __repr__(self) -> str:
        return f"NearestOtherLabel({counted(len(self.indices), 'row')}, norm={self.norm!r})"


def nearest_other_label(
    X: Any,
    y: Any,
    X_query: Any = None,
    y_query: Any = None,
    *,
    norm: NormLike = "inf",
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> NearestOtherLabel:
    """Find, exactly, each query's nearest row of X with a label other than the query's.

    Parameters
    ----------
    X, y : array-like
        The rows to search, and their labels. X may be memory-mapped or a Dask array.
    X_query, y_query : array-like, optional
        The queries and their labels. By default, X and y themselves.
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
    norm, execution = as_norm(norm), as_execution(device, n_jobs, progress, memory_limit)
    if (X_query is None) != (y_query is None):
        raise ValueError("X_query and y_query go together: give both or neither")
    table = table_type(X, X_query, local=ScannedTable)
    queries = rows = table.checked(X, "X")
    labels = as_labels(y, len(rows))
    query_codes = labels.codes
    if X_query is not None:
        queries = table.checked(X_query, "X_query", like=X)
        query_codes = labels.codes_of(y_query, len(queries), "y_query")
    found = rows.nearest(labels.codes, queries, query_codes, norm, execution)
    return NearestOtherLabel(found.distances[:, 0].copy(), found.indices[:, 0].copy(), norm)
