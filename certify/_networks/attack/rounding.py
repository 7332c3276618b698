"""From a move found in low precision to an example that lies in the ball and the box exactly."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from certify._core.rows import to_numpy
from certify_kernels import Norm

from ..arguments import Bounds

_ORDERS: dict[Norm, float] = {"l1": 1, "l2": 2, "linf": np.inf}


def rounded_inwards(
    rows: NDArray[Any],
    moves: NDArray[Any],
    radius: float,
    norm: Norm,
    bounds: Bounds | None,
    dtype: torch.dtype,
) -> NDArray[np.float64]:
    """Points near rows + moves whose changed values the model's `dtype` holds exactly.

    Each value is rounded towards the row's own, so no rounding makes a move longer.
    """
    origin, wanted = torch.tensor(rows.astype(np.float64)), torch.tensor(moves).double()
    if norm == "linf":
        wanted = wanted.clamp(-radius, radius)
    else:
        lengths = torch.linalg.vector_norm(wanted, _ORDERS[norm], dim=1, keepdim=True)
        # The allowance covers a sum of this many terms, taken in any order.
        allowed = radius * (1 - 4 * rows.shape[1] * np.finfo(float).eps)
        wanted = torch.where(lengths > allowed, wanted * (allowed / lengths), wanted)
    target = origin + wanted
    target = torch.where((target - origin).abs() > wanted.abs(), target.nextafter(origin), target)
    if bounds is not None:
        low, high = (torch.tensor(side) for side in bounds)
        target = target.clamp(torch.minimum(low, origin), torch.maximum(high, origin))
    side = wanted.sign()
    near = target.to(dtype)
    inner = near.nextafter(torch.where(side > 0, -torch.inf, torch.inf).to(dtype))
    points = torch.where(side * (near.double() - target) > 0, inner, near).double()
    return to_numpy(torch.where(side * (points - origin) > 0, points, origin))
