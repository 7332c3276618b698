"""Ranking the training rows by the vulnerability that they cause."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._certificates.identical import Indices, first_identical
from certify._core.arguments import NormLike, as_execution, as_norm, as_radius
from certify._core.labels import as_labels
from certify_kernels import Execution, Norm, Rows, RowSubset, count_within
from certify_kernels.execution import Device

from .tables import LocalTable

# A count of 8 bytes, a block's copy of it, and as much again left for the scan.
_BYTES_PER_COUNT = 32


def blame(
    X: Any,
    y: Any,
    radius: float,
    *,
    norm: NormLike = "inf",
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> NDArray[np.float64]:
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
    radius : float
        The attack's radius, in the units of X.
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
    radius, norm = as_radius(radius), as_norm(norm)
    execution = as_execution(device, n_jobs, progress, memory_limit)
    rows = LocalTable.checked(X, "X").rows
    return blame_scores(rows, as_labels(y, len(rows)).codes, radius, norm, execution)


def blame_scores(
    rows: Rows, codes: NDArray[np.int32], radius: float, norm: Norm, execution: Execution
) -> NDArray[np.float64]:
    """Identical rows are scanned once: as one centre, and as one weighted example for each label."""
    groups = first_identical(rows)
    centers, n_balls = np.unique(groups, return_counts=True)
    _, firsts, example_of_row, n_copies = np.unique(
        groups << 32 | codes, return_index=True, return_inverse=True, return_counts=True
    )
    examples = rows if len(centers) == len(rows) else RowSubset(rows, firsts)
    center_rows = examples if len(centers) == len(firsts) else RowSubset(rows, centers)
    majorities, n_sharing = _majorities(
        center_rows, examples, codes[firsts], n_copies, radius, norm, execution
    )

    # Shares are fixed-point integers, whose sums do not depend on their order. No sum exceeds n units.
    unit = 2 ** (62 - len(rows).bit_length())
    mixed = np.flatnonzero(n_sharing)
    totals = count_within(
        examples,
        RowSubset(center_rows, mixed),
        radius,
        norm,
        execution,
        query_labels=codes[firsts],
        row_labels=majorities[mixed],
        weights=n_balls[mixed] * unit // n_sharing[mixed],
    )
    return totals[example_of_row] / float(unit)


def _majorities(
    centers: Rows,
    examples: Rows,
    codes: NDArray[np.int32],
    n_copies: Indices,
    radius: float,
    norm: Norm,
    execution: Execution,
) -> tuple[Indices, Indices]:
    """Per ball, the majority label (one that no row has, in a tie) and the number of rows outside it."""
    n_labels = int(codes.max()) + 1
    majorities, n_outside = np.empty((2, len(centers)), np.int64)
    step = max(1, execution.memory_limit // (_BYTES_PER_COUNT * n_labels))
    for start in range(0, len(centers), step):
        part = np.arange(start, min(start + step, len(centers)))
        strip = centers if len(part) == len(centers) else RowSubset(centers, part)
        counts = count_within(
            strip, examples, radius, norm, execution, row_labels=codes, weights=n_copies, n_labels=n_labels
        )
        most = counts.max(axis=1)
        is_tie = (counts == most[:, None]).sum(axis=1) > 1
        majorities[part] = np.where(is_tie, n_labels, counts.argmax(axis=1))
        n_outside[part] = counts.sum(axis=1) - np.where(is_tie, 0, most)
    return majorities, n_outside
