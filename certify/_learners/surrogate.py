"""The convex robust surrogate of a linear classifier, and its minimiser."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack
from scipy.special import softmax

from certify._core.slices import row_slices
from certify_kernels import NormName

Floats = NDArray[np.float64]

_SMOOTHINGS = (1e-1, 1e-2, 1e-3, 1e-4)
"""The dual norms have corners, which stall L-BFGS. Each stage rounds them less than the one before."""
_HEAD_START = 3.0
"""Given to each rival class. It brings the loss nearer to a hinge, which outliers sway less."""


def minimize_surrogate(
    rows: NDArray[Any],
    levels: Any,
    codes: NDArray[np.int32],
    reaches: Floats,
    norm: NormName,
    alpha: float,
    max_iter: int,
) -> tuple[Floats, Floats, int]:
    """Weights and an intercept for each class, and the iterations that it took.

    `reaches` says how far each column moves if it moves alone. The sparse indicators in `levels` stay.
    """
    centre = rows.mean(axis=0, dtype=np.float64)
    # One more column, of ones, carries the intercepts.
    table = np.ones((len(rows), rows.shape[1] + 1))
    columns = np.subtract(rows, centre, out=table[:, :-1])
    scales = np.hypot(np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(rows)), reaches)
    # The rounding of a constant column's mean must not pass for a signal.
    scales[(rows.min(axis=0) == rows.max(axis=0)) | (scales == 0)] = np.inf
    columns /= scales
    if n_levels := levels.shape[1]:
        table = hstack([csr_array(columns), levels, csr_array(table[:, -1:])], format="csr")
        centre, reaches = np.pad(centre, (0, n_levels)), np.pad(reaches, (0, n_levels))
        scales = np.pad(scales, (0, n_levels), constant_values=1)

    parameters, n_iterations = np.zeros((codes.max() + 1) * table.shape[1]), 0
    for stage, smoothing in enumerate(_SMOOTHINGS):
        allowed = (max_iter - n_iterations) // (len(_SMOOTHINGS) - stage)
        if allowed:
            solution = minimize(
                _surrogate,
                parameters,
                args=(table, codes, reaches / scales, norm, alpha, smoothing),
                jac=True,
                method="L-BFGS-B",
                options={"maxiter": allowed, "ftol": 1e-10, "gtol": 1e-8},
            )
            parameters, n_iterations = solution.x, n_iterations + solution.nit
    by_class = parameters.reshape(-1, table.shape[1])
    weights = by_class[:, :-1] / scales
    return weights, by_class[:, -1] - weights @ centre, n_iterations


def _surrogate(
    parameters: Floats,
    table: Floats,
    codes: NDArray[np.int32],
    reaches: Floats,
    norm: NormName,
    alpha: float,
    smoothing: float,
) -> tuple[float, Floats]:
    """Cross-entropy with each rival's score raised by all that the ball allows, and its gradient."""
    by_class = parameters.reshape(-1, table.shape[1])
    weights = by_class[:, :-1]
    scaled, n_classes = weights * reaches, len(weights)
    raises = np.array([_smooth_dual_norms(mine - scaled, norm, smoothing)[0] for mine in scaled])
    raises += _HEAD_START * (1 - np.eye(n_classes))
    loss, gradient = alpha / 2 * np.vdot(weights, weights), np.zeros_like(by_class)
    rival_shares = np.zeros_like(raises)
    for part in row_slices(np.broadcast_to(False, (len(codes), n_classes))):
        block, own = table[part], (np.arange(len(codes[part])), codes[part])
        scores = block @ by_class.T + raises[own[1]]
        scores -= scores.max(axis=1, keepdims=True)
        shares = np.exp(scores)
        totals = shares.sum(axis=1)
        loss += np.sum(np.log(totals) - scores[own]) / len(codes)
        shares /= len(codes) * totals[:, None]
        shares[own] -= 1 / len(codes)
        gradient += shares.T @ block
        rival_shares += np.array([np.bincount(own[1], column, n_classes) for column in shares.T]).T

    gradient[:, :-1] += alpha * weights
    for code, mine in enumerate(scaled):
        pulls = rival_shares[code, :, None] * _smooth_dual_norms(mine - scaled, norm, smoothing)[1] * reaches
        gradient[code, :-1] += pulls.sum(axis=0)
        gradient[:, :-1] -= pulls
    return float(loss), gradient.ravel()


def _smooth_dual_norms(vectors: Floats, norm: NormName, smoothing: float) -> tuple[Floats, Floats]:
    """For each row, a smooth convex function near its dual norm, with its gradient. Both are 0 at 0."""
    if norm == "linf":
        sizes = np.sqrt(vectors**2 + smoothing**2)
        return (sizes - smoothing).sum(axis=1), vectors / sizes
    if norm == "l2":
        sizes = np.sqrt((vectors**2).sum(axis=1) + smoothing**2)
        return sizes - smoothing, vectors / sizes[:, None]
    signed = np.hstack([vectors, -vectors]) / smoothing
    shares = softmax(signed, axis=1)
    up, down = np.hsplit(shares, 2)
    return smoothing * (signed.max(axis=1) - np.log(shares.max(axis=1) * signed.shape[1])), up - down
