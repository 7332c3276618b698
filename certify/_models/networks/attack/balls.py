"""The moves allowed to a batch of flat rows: a ball, cut by an optional box.

No method reads a value back from the device, so none of them makes the host wait for a GPU.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from certify_kernels import NormName

Box = tuple[Tensor, Tensor]

_BISECTIONS = 20
_NEWTON_STEPS = 2
_LEAST_FREE_LENGTH = 0.05


@dataclass(frozen=True, eq=False)
class Ball(ABC):
    centers: Tensor
    radius: float
    room: Box | None
    """The least and the greatest move of each value, within both the box and the radius."""

    def take(self, rows: Tensor) -> Self:
        room = self.room and (self.room[0].index_select(0, rows), self.room[1].index_select(0, rows))
        return type(self)(self.centers.index_select(0, rows), self.radius, room)

    def step(self, moves: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """One projected step of l2 length `size`, whatever the gradient's scale."""
        unit = _unit(gradient)
        if self.room is not None:  # Values pressed against the box cannot move, so they use up no length.
            # Masks are kept as floats, which a CPU handles several times as fast as booleans.
            free = unit.sign().mul_(self.radius).clamp_(*self.room).ne_(moves)
            size = size / _lengths(free.mul_(unit)).clamp_(min=_LEAST_FREE_LENGTH)
        return self.project(unit.mul_(size).add_(moves))

    @abstractmethod
    def project(self, moves: Tensor) -> Tensor:
        """The nearest allowed moves."""

    @abstractmethod
    def extreme(self, gradient: Tensor) -> Tensor:
        """The allowed moves that gain most on a linear function."""

    @abstractmethod
    def sample(self, generator: torch.Generator) -> Tensor:
        """Uniform draws from the ball, then brought into the box."""

    def _reach(self, direction: Tensor) -> Tensor:
        """How far each value may go in this direction."""
        if self.room is None:
            return torch.full_like(direction, self.radius)
        return torch.where(direction > 0, self.room[1], -self.room[0])

    def _empty(self) -> Tensor:
        return torch.empty_like(self.centers)

    def _uniform_lengths(self, generator: torch.Generator) -> Tensor:
        shares = torch.empty_like(self.centers[:, :1]).uniform_(generator=generator)
        return self.radius * shares ** (1 / self.centers.shape[1])


class LinfBall(Ball):
    def step(self, moves: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        return self.project(gradient.sign().mul_(size).add_(moves))

    def project(self, moves: Tensor) -> Tensor:
        return moves.clamp(-self.radius, self.radius) if self.room is None else moves.clamp(*self.room)

    def extreme(self, gradient: Tensor) -> Tensor:
        return self.project(self.radius * gradient.sign())

    def sample(self, generator: torch.Generator) -> Tensor:
        return self.project(self._empty().uniform_(-self.radius, self.radius, generator=generator))


class L2Ball(Ball):
    def project(self, moves: Tensor) -> Tensor:
        """With a box, a little short of the nearest move at times: an exact answer would need a sort."""
        scale = (self.radius / _lengths(moves)).clamp_(max=1)
        if self.room is None:
            return moves * scale
        # The answer is clamp(scale * moves) for a larger scale. Newton's step on scale**2 never overshoots.
        for _ in range(_NEWTON_STEPS):
            scaled = moves * scale
            cut = scaled.clamp(*self.room)
            free = _lengths(scaled.eq_(cut).mul_(cut))
            spare = (self.radius**2 - _lengths(cut) ** 2).clamp_(min=0)
            scale = (scale * (1 + spare / free / free).sqrt_()).clamp_(max=1)
        return (moves * scale).clamp_(*self.room)

    def extreme(self, gradient: Tensor) -> Tensor:
        unit = _unit(gradient)
        if self.room is None:
            return self.radius * unit
        # Values meet the box in the order of reach / slope. If the first k have, the others may be scaled
        # by the root of `squares[k]`. No k allows more than the true scale, and the true k attains it.
        reach, slope = self._reach(unit), unit.abs()
        order = (reach / slope).nan_to_num_(nan=torch.inf).argsort(dim=1)
        spent = _sums_before(reach.gather(1, order) ** 2)
        left = (slope.gather(1, order) ** 2).flip(1).cumsum(1).flip(1)
        squares = ((self.radius**2 - spent) / left).nan_to_num_()
        return unit.sign() * torch.minimum(reach, slope * squares.amax(1, keepdim=True).sqrt())

    def sample(self, generator: torch.Generator) -> Tensor:
        directions = _unit(self._empty().normal_(generator=generator))
        return self.project(directions * self._uniform_lengths(generator))


class L1Ball(Ball):
    def project(self, moves: Tensor) -> Tensor:
        """Every value shrinks by one amount per row, found by bisection from the side that is allowed."""
        sizes, reach = moves.abs(), self._reach(moves)
        shrinkage = width = sizes.amax(1, keepdim=True)
        for _ in range(_BISECTIONS):
            width = width / 2
            kept = (sizes - (shrinkage - width)).relu_().clamp_(max=reach)
            shrinkage = shrinkage - width * (kept.sum(1, keepdim=True) <= self.radius)
        return (sizes - shrinkage).relu_().clamp_(max=reach).copysign_(moves)

    def extreme(self, gradient: Tensor) -> Tensor:
        order = gradient.abs().argsort(dim=1, descending=True)
        reach = self._reach(gradient).gather(1, order)
        taken = (self.radius - _sums_before(reach)).relu_().clamp_(max=reach)
        return self._empty().scatter_(1, order, taken) * gradient.sign()

    def sample(self, generator: torch.Generator) -> Tensor:
        laplace = self._empty().exponential_(generator=generator)
        laplace -= self._empty().exponential_(generator=generator)
        moves = laplace * (self._uniform_lengths(generator) / laplace.abs().sum(1, keepdim=True))
        return moves.nan_to_num_() if self.room is None else moves.nan_to_num_().clamp_(*self.room)


def ball_around(centers: Tensor, radius: float, norm: NormName, box: Box | None) -> Ball:
    room = box and ((box[0] - centers).clamp_(-radius, 0), (box[1] - centers).clamp_(0, radius))
    kinds: dict[NormName, type[Ball]] = {"linf": LinfBall, "l2": L2Ball, "l1": L1Ball}
    return kinds[norm](centers, radius, room)


def _lengths(rows: Tensor) -> Tensor:
    """Never zero, so that it can divide."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return lengths.clamp_(min=torch.finfo(rows.dtype).tiny)


def _unit(rows: Tensor) -> Tensor:
    # Squares of a gradient of 1e-30 or 1e30 would leave the range of float32.
    rows = rows / rows.abs().amax(1, keepdim=True).clamp_(min=torch.finfo(rows.dtype).tiny)
    return rows.div_(_lengths(rows))


def _sums_before(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values[:, :-1].cumsum(1), (1, 0))
