"""From a move found in low precision to an example that lies in the ball and the box exactly."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from certify._core.rows import to_numpy
from certify_kernels import NormName

from ..allowance import Allowance

_ORDERS: dict[NormName, float] = {"l1": 1, "l2": 2}


def rounded_inwards(
    rows: NDArray[Any],
    moves: NDArray[Any],
    radius: float,
    allowance: Allowance,
    dtype: torch.dtype,
) -> NDArray[np.float64]:
    """Points near rows + moves whose changed values the model's `dtype` holds exactly.

    Each value is rounded towards the row's own, so no rounding makes a move longer.
    """
    origin, wanted = torch.tensor(rows.astype(np.float64)), torch.tensor(moves).double()
    if allowance.is_ball:
        wanted = _shortened(wanted, radius, allowance.norm)
    elif (moving := torch.tensor(allowance.budgeted)).any():
        budgets = torch.tensor(allowance.budgets)[moving]
        shares = _shortened(wanted[:, moving] / budgets, radius, allowance.norm)
        changes = shares * budgets
        wanted[:, moving] = torch.where(
            (changes / budgets).abs() > shares.abs(), changes.nextafter(0 * changes), changes
        )
    target = origin + wanted
    target = torch.where((target - origin).abs() > wanted.abs(), target.nextafter(origin), target)
    if allowance.box is not None:
        target = target.clamp(*map(torch.tensor, allowance.ends(rows)))
    side = wanted.sign()
    near = target.to(dtype)
    inner = near.nextafter(torch.where(side > 0, -torch.inf, torch.inf).to(dtype))
    points = torch.where(side * (near.double() - target) > 0, inner, near).double()
    return to_numpy(torch.where(side * (points - origin) > 0, points, origin))


def _shortened(moves: torch.Tensor, radius: float, norm: NormName) -> torch.Tensor:
    if norm == "linf":
        return moves.clamp(-radius, radius)
    lengths = torch.linalg.vector_norm(moves, _ORDERS[norm], dim=1, keepdim=True)
    # The margin covers a sum of this many terms, taken in any order.
    allowed = radius * (1 - 4 * moves.shape[1] * np.finfo(float).eps)
    return torch.where(lengths > allowed, moves * (allowed / lengths), moves)
