"""Where the attacker can put each of some rows, and the least that a linear function takes there."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify_kernels import NormName

from ..allowance import Allowance
from .network import OWN_ROUNDING

_PRICE_STEPS = 4


@dataclass(frozen=True, eq=False)
class Region:
    """A box around each row, cut by a ball. The first three tensors have shape (rows, 1, columns)."""

    centers: Tensor
    below: Tensor
    above: Tensor
    """How far each value may rise if no other moves."""
    reach: Tensor
    """Per column, the move that uses up the whole ball; 0 for a column that is no part of the ball."""
    norm: NormName

    @classmethod
    def around(cls, rows: NDArray[Any], radius: float, allowance: Allowance, device: torch.device) -> Self:
        centers, (low, high) = rows.astype(np.float64), allowance.ends(rows)
        reach = radius * np.where(allowance.free, 0, allowance.budgets)
        rooms = (
            np.minimum(room, np.where(allowance.free, np.inf, reach))
            for room in (centers - low, high - centers)
        )
        centers_on, below, above = (torch.tensor(part[:, None], device=device) for part in (centers, *rooms))
        return cls(centers_on, below, above, torch.tensor(reach, device=device), allowance.norm)

    def take(self, rows: Tensor | slice, dtype: torch.dtype = torch.float64) -> Self:
        centers, below, above = (part[rows].to(dtype) for part in (self.centers, self.below, self.above))
        return replace(self, centers=centers, below=below, above=above, reach=self.reach.to(dtype))

    def corners(self, count: int) -> Tensor:
        """Return this many corners of each row's box: the highest, the lowest, and then some at random."""
        shape = (len(self.centers), count, self.centers.shape[2])
        is_high = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu") < 0.5
        is_high[:, :1], is_high[:, 1:2] = True, False
        moves = torch.where(is_high.to(self.centers.device), self.above, -self.below)
        return (self.centers + moves).flatten(0, 1)

    def lowest(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """A lower bound on each function, of shape (rows, functions), and a point that about attains it."""
        slopes, room = coefficients.abs(), torch.where(coefficients > 0, self.below, self.above)
        if self.norm == "linf":
            fall = (slopes * room).sum(-1)
        else:
            in_ball = self.reach > 0
            shares = torch.where(in_ball, room / self.reach, 0)
            fall, taken = (_best_in_l1 if self.norm == "l1" else _best_in_l2)(slopes * self.reach, shares)
            fall = fall * (1 + OWN_ROUNDING) + (slopes * room * ~in_ball).sum(-1)
            room = torch.where(in_ball, taken * self.reach, room)
        return (coefficients * self.centers).sum(-1) - fall, self.centers - room.copysign_(coefficients)


# Both give the most of gains @ t for 0 <= t <= shares in the unit ball, and that t. The bound is Lagrange's:
# it holds at any price on the ball, so a price that is a little off costs tightness and never soundness.


def _best_in_l1(gains: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    ranked, order = gains.sort(-1, descending=True)
    offered = shares.gather(-1, order)
    spent = offered.cumsum(-1)
    price = (ranked * (spent >= 1)).amax(-1, keepdim=True)
    taken = torch.empty_like(gains).scatter_(-1, order, (1 - spent + offered).relu_().clamp_(max=offered))
    return price[..., 0] + ((gains - price).relu_() * shares).sum(-1), taken


def _best_in_l2(gains: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    tiny = torch.finfo(gains.dtype).tiny
    full = shares == 0
    for _ in range(_PRICE_STEPS):
        spare = (1 - (shares * full).square_().sum(-1, keepdim=True)).clamp_(min=OWN_ROUNDING)
        price = ((gains * ~full).square_().sum(-1, keepdim=True) / spare).sqrt_().clamp_(min=tiny)
        wanted = gains / price
        full |= wanted > shares
    taken = wanted.clamp_(max=shares)
    return price[..., 0] / 2 + (taken * (gains - price * taken / 2)).sum(-1), taken
