"""The convex robust surrogate of a linear classifier, and its minimiser."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from certify_kernels import Norm

Floats = NDArray[np.float64]

_SMOOTHINGS = (1e-1, 1e-2, 1e-3, 1e-4)
"""The dual norms have corners, which stall L-BFGS. Each stage rounds them less than the one before."""
_HEAD_START = 3.0
"""Given to each rival class. It brings the loss nearer to a hinge, which outliers sway less."""


def minimize_surrogate(
    rows: NDArray[Any], codes: NDArray[np.int32], radius: float, norm: Norm, alpha: float, max_iter: int
) -> tuple[Floats, Floats, int]:
    """Weights and an intercept for each class, and the iterations that it took."""
    centre = rows.mean(axis=0, dtype=np.float64)
    # One more column, of ones, carries the intercepts.
    table = np.ones((len(rows), rows.shape[1] + 1))
    columns = np.subtract(rows, centre, out=table[:, :-1])
    scales = np.hypot(np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(rows)), radius)
    # The rounding of a constant column's mean must not pass for a signal.
    scales[(rows.min(axis=0) == rows.max(axis=0)) | (scales == 0)] = np.inf
    columns /= scales

    parameters, n_iterations = np.zeros((codes.max() + 1) * table.shape[1]), 0
    for stage, smoothing in enumerate(_SMOOTHINGS):
        allowed = (max_iter - n_iterations) // (len(_SMOOTHINGS) - stage)
        if allowed:
            solution = minimize(
                _surrogate,
                parameters,
                args=(table, codes, radius / scales, norm, alpha, smoothing),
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
    norm: Norm,
    alpha: float,
    smoothing: float,
) -> tuple[float, Floats]:
    """Cross-entropy with each rival's score raised by all that the ball allows, and its gradient."""
    by_class = parameters.reshape(-1, table.shape[1])
    weights = by_class[:, :-1]
    scaled, own = weights * reaches, (np.arange(len(codes)), codes)
    raises = np.array([_smooth_dual_norms(mine - scaled, norm, smoothing)[0] for mine in scaled])
    scores = table @ by_class.T + (raises + _HEAD_START * (1 - np.eye(len(raises))))[codes]
    scores -= scores.max(axis=1, keepdims=True)
    shares = np.exp(scores)
    totals = shares.sum(axis=1)
    loss = np.mean(np.log(totals) - scores[own]) + alpha / 2 * np.vdot(weights, weights)

    shares /= len(codes) * totals[:, None]
    shares[own] -= 1 / len(codes)
    gradient = shares.T @ table
    gradient[:, :-1] += alpha * weights
    rival_shares = np.array([np.bincount(codes, column, len(weights)) for column in shares.T]).T
    for code, mine in enumerate(scaled):
        pulls = rival_shares[code, :, None] * _smooth_dual_norms(mine - scaled, norm, smoothing)[1] * reaches
        gradient[code, :-1] += pulls.sum(axis=0)
        gradient[:, :-1] -= pulls
    return float(loss), gradient.ravel()


def _smooth_dual_norms(vectors: Floats, norm: Norm, smoothing: float) -> tuple[Floats, Floats]:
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
