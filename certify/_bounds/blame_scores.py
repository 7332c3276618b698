"""Ranking the training rows by the vulnerability that they cause."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from certify._core.arguments import DEFAULT_NORM, NormLike
from certify._core.arrays import Codes, Floats, Indices
from certify._core.identical import Distinct, first_identical
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import part_of
from certify._data import Geometry, as_sample, geometry_of
from certify._threat import Threat, as_threat
from certify_kernels import Execution, RowSubset, count_within

from .near_pairs import NearPairs

# A count of 8 bytes, a block's copy of it, and as much again left for the scan.
_BYTES_PER_COUNT = 32
_FEW_LABELS = 16


@takes_settings
def blame(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    norm: NormLike = DEFAULT_NORM,
    **settings: Unpack[Settings],
) -> Floats:
    """Score each row by the vulnerability that its label causes. Re-check the highest first.

    In the ball around each row, the rows outside the majority label share one unit. Where labels tie for
    the majority there is none, and all rows of the ball share the unit. So a score is about the number of
    rows that a label makes vulnerable. This is advice (empirical evidence) and certifies nothing. After
    relabelling by blame, a floor needs a separate test set.

    No pairs of rows are stored, so a large radius costs no memory.

    Parameters
    ----------
    X, y : array-like
        The training inputs and their labels.
    radius : float or Threat
        The attack's radius, in the units of X. A threat with rules gives way to the ball around it.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    ndarray of shape (rows,)

    Examples
    --------
    >>> import certify
    >>> certify.blame([[0], [1], [2], [3], [4]], ["a", "a", "b", "a", "a"], radius=2)
    array([0., 0., 5., 0., 0.])
    """
    sample, execution = as_sample(X, y, as_threat(radius, norm)), as_execution(**settings)
    return blame_scores(geometry_of(sample), sample.labels.codes, sample.threat.radius, execution)


def blame_scores(
    geometry: Geometry, codes: Codes, radius: float, execution: Execution, near: NearPairs | None = None
) -> Floats:
    """Compute `blame`. Identical rows are scanned as one centre, and as one weighted row for each label.

    `near` has the pairs of the enclosing geometry, if they are listed.
    """
    rows, metric = geometry.enclosing.rows, geometry.enclosing.metric

    def scanned(centers: Indices, members: Indices, **options: Any) -> Indices:
        table = part_of(rows, members)
        is_self_join = "query_labels" not in options and np.array_equal(centers, members)
        queries = table if is_self_join else RowSubset(rows, centers)
        return count_within(queries, table, radius, metric, execution, **options)

    count: Callable[..., Indices] = scanned if near is None else near.counts
    groups = first_identical(rows)
    examples, n_balls = Distinct.of(rows, codes, groups), np.bincount(groups)
    centers = np.flatnonzero(n_balls)
    majorities, n_sharing = _majorities(count, centers, examples, execution.memory_limit)

    # Shares are fixed-point integers, whose sums do not depend on their order. No sum exceeds n units.
    unit = 2 ** (62 - len(rows).bit_length())
    mixed = np.flatnonzero(n_sharing)
    totals = count(
        examples.firsts,
        centers[mixed],
        query_labels=examples.codes,
        row_labels=majorities[mixed],
        weights=n_balls[centers[mixed]] * unit // n_sharing[mixed],
    )
    return totals[examples.places] / float(unit)


def _majorities(
    count: Callable[..., Indices], centers: Indices, examples: Distinct, memory_limit: int
) -> tuple[Indices, Indices]:
    """Find each ball's majority label (in a tie, one that no row has) and the number of other rows."""
    n_labels = int(examples.codes.max()) + 1
    majorities, n_outside = np.empty((2, len(centers)), np.int64)
    step = max(1, memory_limit // (_BYTES_PER_COUNT * n_labels))
    for start in range(0, len(centers), step):
        part = slice(start, start + step)
        counts = count(
            centers[part],
            examples.firsts,
            row_labels=examples.codes,
            weights=examples.copies,
            n_labels=n_labels,
        )
        if n_labels < _FEW_LABELS:  # NumPy is slow along a short axis that lies together in memory.
            counts = np.asfortranarray(counts)
        most = counts.max(axis=1)
        is_tie = (counts == most[:, None]).sum(axis=1) > 1
        majorities[part] = np.where(is_tie, n_labels, counts.argmax(axis=1))
        n_outside[part] = counts.sum(axis=1) - np.where(is_tie, 0, most)
    return majorities, n_outside
