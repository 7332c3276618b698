"""Distances between a few rows and some thousand others, in a few dimensions."""

import numpy as np

from .shapes import Floats, Indices, rows_by_label

N_NEIGHBOURS = 8


def nearest(points: Floats, queries: Indices, known: Indices) -> tuple[Indices, Floats]:
    """For each query, the nearest known rows other than itself, and their mean distance."""
    squared = points[queries] @ (-2 * points[known].T)
    squared += np.square(points[known]).sum(axis=1)
    squared += np.square(points[queries]).sum(axis=1)[:, None]
    squared[queries[:, None] == known] = np.inf
    places = np.argpartition(squared, N_NEIGHBOURS, axis=1)[:, :N_NEIGHBOURS]
    return known[places], np.sqrt(np.maximum(np.take_along_axis(squared, places, axis=1), 0)).mean(axis=1)


def remoteness(points: Floats, queries: Indices, peers: Indices, known: Indices) -> float:
    """How far the queries are from the nearest known rows, as a multiple of how far their peers are."""
    own, usual = (float(np.median(nearest(points, rows, known)[1])) for rows in (queries, peers))
    return own / max(usual, 1e-20)


def misshapenness(points: Floats, source: Floats) -> float:
    """0 if two clouds have one shape, whatever their centres and sizes, less 3 standard errors.

    It is the variance of the eigenvalues of one covariance relative to the other, at a mean of 1. Only the
    directions from the centres count, so that a few far rows do not decide.
    """
    points, source = _centred(points), _centred(source)
    if not source.any():
        return np.inf
    for _ in range(2):
        spreads, axes = np.linalg.eigh(source.T @ source)
        is_used = spreads > 1e-4 * spreads[-1]
        whitening = axes[:, is_used] / np.sqrt(spreads[is_used])
        points, source = _unit(points @ whitening), _unit(source @ whitening)
    n_points, n_axes = points.shape
    overlap = (np.square(points.T @ points).sum() - n_points) / (n_points * (n_points - 1))
    # Centring makes each pair of points a little opposed, and the source's own shape is an estimate too.
    expected = 1 + n_axes / (n_points - 1) ** 2 + (n_axes + 1) / len(source)
    return float(n_axes * overlap - expected - 6 / n_points)


def spans_labels(points: Floats, source: Floats, labels: Indices, most_misshapen: float) -> bool:
    """Whether the points spread over the source's labels as the source does.

    It looks along the axes between labels alone, since columns of pure noise have one shape in any group.
    """
    members = [rows for rows in rows_by_label(labels) if len(rows) >= N_NEIGHBOURS]
    if len(members) < 2:
        return True
    means = np.array([source[rows].mean(axis=0) for rows in members])
    axes = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2][: min(len(means) - 1, 8)].T
    own, whole = ((cloud @ axes).var(axis=0, ddof=1).sum() for cloud in (points, source))
    within = np.mean([(source[rows] @ axes).var(axis=0, ddof=1).sum() for rows in members])
    if source.shape[1] > 2 * axes.shape[1]:  # The other axes tell how much the points have faded.
        own *= (source.var(axis=0, ddof=1).sum() - whole) / max(points.var(axis=0, ddof=1).sum() - own, 1e-20)
    is_narrow = own < min(np.sqrt(whole * within), whole * (1 - 1.5 / np.sqrt(len(points))))
    return not is_narrow and misshapenness(points @ axes, source @ axes) < most_misshapen


def _centred(points: Floats) -> Floats:
    """On nearly their spatial median. A few mislabelled rows would pull the mean out of the cloud."""
    points = points - points.mean(axis=0)
    for _ in range(3):
        lengths = np.linalg.norm(points, axis=1)
        points = points - np.average(points, axis=0, weights=1 / np.maximum(lengths, np.median(lengths) or 1))
    return np.asarray(points)


def _unit(points: Floats) -> Floats:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-20))
