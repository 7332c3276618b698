"""The perturbations within a ball of each norm: steps, projections, draws, and the worst linear move."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..norms import L1, L2, LInfinity, Norm

PROOF_ROUNDING = 2.0**-28
"""Covers a proof's own float64 arithmetic, as a share of the size of the terms: 2**24 roundings, twice."""

_BISECTIONS = 20
_NEWTON_STEPS = 2
_MULTIPLIER_STEPS = 4
_LEAST_FREE_LENGTH = 0.05

_Ends = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Perturbations(ABC):
    """The perturbations that an attack may try on a batch of rows.

    Unless the threat has rules, no method reads a value back from the device, which would make the host wait
    for a GPU.
    """

    centers: Tensor
    radius: float

    @abstractmethod
    def take(self, rows: Tensor) -> Self:
        """Return the perturbations of the rows at these positions, which may repeat."""

    @abstractmethod
    def step(self, deltas: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """Take one projected step of length `size`, whatever the scale of the gradient."""

    @abstractmethod
    def project(self, deltas: Tensor) -> Tensor:
        """Return the nearest allowed perturbations."""

    @abstractmethod
    def maximise_linear(self, gradient: Tensor) -> Tensor:
        """Return the allowed perturbations that raise a linear function the most."""

    @abstractmethod
    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw uniformly from the ball, and bring the draws into the bounds."""

    def realised(self, deltas: Tensor) -> Tensor:
        """Return the perturbations that the model is to be asked about. Steps go on from the given ones."""
        return deltas

    def chained(self, realised: Tensor, gradient: Tensor) -> Tensor:
        """Add to each column's slope what it does through the columns that follow it."""
        return gradient


@dataclass(frozen=True, eq=False)
class NormPerturbations(Perturbations):
    """A ball of one norm, cut by optional bounds."""

    order: ClassVar[float]

    room: _Ends | None
    """The least and the greatest change of each value, within both the bounds and the radius."""

    @classmethod
    def around(cls, centers: Tensor, radius: float, bounds: _Ends | None) -> Self:
        if bounds is None:
            return cls(centers, radius, None)
        low, high = bounds
        return cls(centers, radius, ((low - centers).clamp_(-radius, 0), (high - centers).clamp_(0, radius)))

    def take(self, rows: Tensor) -> Self:
        room = self.room and (self.room[0].index_select(0, rows), self.room[1].index_select(0, rows))
        return type(self)(self.centers.index_select(0, rows), self.radius, room)

    def step(self, deltas: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """Step along the gradient, by an l2 length of `size`."""
        unit = _unit(gradient)
        if self.room is not None:  # Values that press against the bounds cannot move, and use up no length.
            # Masks are kept as floats, which a CPU handles several times as fast as booleans.
            free = unit.sign().mul_(self.radius).clamp_(*self.room).ne_(deltas)
            size = size / _lengths(free.mul_(unit)).clamp_(min=_LEAST_FREE_LENGTH)
        return self.project(unit.mul_(size).add_(deltas))

    @classmethod
    def shortened(cls, deltas: Tensor, radius: float) -> Tensor:
        """Shrink float64 perturbations so that their length, however it is summed, is within the radius."""
        lengths = torch.linalg.vector_norm(deltas, cls.order, dim=1, keepdim=True)
        allowed = radius * (1 - 4 * deltas.shape[1] * np.finfo(float).eps)
        return torch.where(lengths > allowed, deltas * (allowed / lengths), deltas)

    @classmethod
    @abstractmethod
    def bound_linear(cls, gains: Tensor, room: Tensor, half_widths: Tensor) -> tuple[Tensor, Tensor]:
        """Bound `gains @ step` from above, over the steps of the ball with 0 <= step <= room.

        Returns the bound, and a step that about attains it. `half_widths` are those of the ball, and 0 for
        a column that only its room limits.
        """

    def _room_towards(self, direction: Tensor) -> Tensor:
        if self.room is None:
            return torch.full_like(direction, self.radius)
        return torch.where(direction > 0, self.room[1], -self.room[0])

    def _empty(self) -> Tensor:
        return torch.empty_like(self.centers)

    def _uniform_lengths(self, generator: torch.Generator) -> Tensor:
        shares = torch.empty_like(self.centers[:, :1]).uniform_(generator=generator)
        return self.radius * shares ** (1 / self.centers.shape[1])


class BoxPerturbations(NormPerturbations):
    order = LInfinity.order

    def step(self, deltas: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """Step by `size` in each value, along the sign of the gradient."""
        return self.project(gradient.sign().mul_(size).add_(deltas))

    def project(self, deltas: Tensor) -> Tensor:
        return deltas.clamp(-self.radius, self.radius) if self.room is None else deltas.clamp(*self.room)

    def maximise_linear(self, gradient: Tensor) -> Tensor:
        return self.project(self.radius * gradient.sign())

    def sample(self, generator: torch.Generator) -> Tensor:
        return self.project(self._empty().uniform_(-self.radius, self.radius, generator=generator))

    @classmethod
    def shortened(cls, deltas: Tensor, radius: float) -> Tensor:
        return deltas.clamp(-radius, radius)

    @classmethod
    def bound_linear(cls, gains: Tensor, room: Tensor, half_widths: Tensor) -> tuple[Tensor, Tensor]:
        return (gains * room).sum(-1), room


class _L2Perturbations(NormPerturbations):
    """The worst linear move has two forms. An attack needs an allowed step once in a run, and sorts to find
    the best. A proof needs a bound for each of thousands of functions, where a few iterations cost less."""

    order = L2.order

    def project(self, deltas: Tensor) -> Tensor:
        """With bounds, this may stop a little short of the nearest point, which would need a sort."""
        scale = (self.radius / _lengths(deltas)).clamp_(max=1)
        if self.room is None:
            return deltas * scale
        # The answer is clamp(scale * deltas) for a larger scale. Newton's step on scale**2 never overshoots.
        for _ in range(_NEWTON_STEPS):
            scaled = deltas * scale
            cut = scaled.clamp(*self.room)
            free = _lengths(scaled.eq_(cut).mul_(cut))
            spare = (self.radius**2 - _lengths(cut) ** 2).clamp_(min=0)
            scale = (scale * (1 + spare / free / free).sqrt_()).clamp_(max=1)
        return (deltas * scale).clamp_(*self.room)

    def maximise_linear(self, gradient: Tensor) -> Tensor:
        unit = _unit(gradient)
        if self.room is None:
            return self.radius * unit
        # Values meet the bounds in the order of room / slope. If the first k have, the others may be scaled
        # by the root of `squares[k]`. No k allows more than the true scale, and the true k attains it.
        room, slope = self._room_towards(unit), unit.abs()
        order = (room / slope).nan_to_num_(nan=torch.inf).argsort(dim=1)
        spent = _sums_before(room.gather(1, order) ** 2)
        left = (slope.gather(1, order) ** 2).flip(1).cumsum(1).flip(1)
        squares = ((self.radius**2 - spent) / left).nan_to_num_()
        return unit.sign() * torch.minimum(room, slope * squares.amax(1, keepdim=True).sqrt())

    def sample(self, generator: torch.Generator) -> Tensor:
        directions = _unit(self._empty().normal_(generator=generator))
        return self.project(directions * self._uniform_lengths(generator))

    @classmethod
    def bound_linear(cls, gains: Tensor, room: Tensor, half_widths: Tensor) -> tuple[Tensor, Tensor]:
        return _dual_bound(cls._bound_in_unit_ball, gains, room, half_widths)

    @staticmethod
    def _bound_in_unit_ball(gains: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
        tiny = torch.finfo(gains.dtype).tiny
        full = room == 0
        for _ in range(_MULTIPLIER_STEPS):
            spare = (1 - (room * full).square_().sum(-1, keepdim=True)).clamp_(min=PROOF_ROUNDING)
            multiplier = ((gains * ~full).square_().sum(-1, keepdim=True) / spare).sqrt_().clamp_(min=tiny)
            wanted = gains / multiplier
            full |= wanted > room
        step = wanted.clamp_(max=room)
        return multiplier[..., 0] / 2 + (step * (gains - multiplier * step / 2)).sum(-1), step


class _L1Perturbations(NormPerturbations):
    order = L1.order

    def project(self, deltas: Tensor) -> Tensor:
        """Shrink all of a row's values by one amount, found by bisection from the side that is allowed."""
        sizes, room = deltas.abs(), self._room_towards(deltas)
        shrinkage = width = sizes.amax(1, keepdim=True)
        for _ in range(_BISECTIONS):
            width = width / 2
            kept = (sizes - (shrinkage - width)).relu_().clamp_(max=room)
            shrinkage = shrinkage - width * (kept.sum(1, keepdim=True) <= self.radius)
        return (sizes - shrinkage).relu_().clamp_(max=room).copysign_(deltas)

    def maximise_linear(self, gradient: Tensor) -> Tensor:
        return self._knapsack(gradient.abs(), self._room_towards(gradient), self.radius)[0] * gradient.sign()

    def sample(self, generator: torch.Generator) -> Tensor:
        laplace = self._empty().exponential_(generator=generator)
        laplace -= self._empty().exponential_(generator=generator)
        deltas = laplace * (self._uniform_lengths(generator) / laplace.abs().sum(1, keepdim=True))
        return deltas.nan_to_num_() if self.room is None else deltas.nan_to_num_().clamp_(*self.room)

    @classmethod
    def bound_linear(cls, gains: Tensor, room: Tensor, half_widths: Tensor) -> tuple[Tensor, Tensor]:
        return _dual_bound(cls._bound_in_unit_ball, gains, room, half_widths)

    @classmethod
    def _bound_in_unit_ball(cls, gains: Tensor, room: Tensor) -> tuple[Tensor, Tensor]:
        step, multiplier = cls._knapsack(gains, room, 1)
        return multiplier[..., 0] + ((gains - multiplier).relu_() * room).sum(-1), step

    @staticmethod
    def _knapsack(gains: Tensor, room: Tensor, radius: float) -> tuple[Tensor, Tensor]:
        """Fill the columns in the order of their gains. Return the step, and the gain at which it ends."""
        ranked, order = gains.sort(-1, descending=True)
        offered = room.gather(-1, order)
        left = radius - _sums_before(offered)
        multiplier = (ranked * (offered >= left)).amax(-1, keepdim=True)
        return torch.empty_like(gains).scatter_(-1, order, left.relu_().clamp_(max=offered)), multiplier


_BY_NORM: dict[type[Norm], type[NormPerturbations]] = {
    LInfinity: BoxPerturbations,
    L2: _L2Perturbations,
    L1: _L1Perturbations,
}


def perturbations_in(norm: Norm) -> type[NormPerturbations]:
    """Return the class for a norm. The cosine distance has none."""
    return _BY_NORM[type(norm)]


def _dual_bound(
    in_unit_ball: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    gains: Tensor,
    room: Tensor,
    half_widths: Tensor,
) -> tuple[Tensor, Tensor]:
    """Scale the ball to radius 1, bound the gain there, and add that of the columns outside the ball.

    `in_unit_ball` gives a Lagrangian bound, which holds for any multiplier on the ball's constraint. So a
    multiplier that is a little off makes the bound looser, and never false.
    """
    in_ball = half_widths > 0
    bound, step = in_unit_ball(gains * half_widths, torch.where(in_ball, room / half_widths, 0))
    bound = bound * (1 + PROOF_ROUNDING) + (gains * room * ~in_ball).sum(-1)
    return bound, torch.where(in_ball, step * half_widths, room)


def _lengths(rows: Tensor) -> Tensor:
    """Return the l2 lengths, raised above 0 so that they can divide."""
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return lengths.clamp_(min=torch.finfo(rows.dtype).tiny)


def _unit(rows: Tensor) -> Tensor:
    # Squares of a gradient of 1e-30 or 1e30 would leave the range of float32.
    rows = rows / rows.abs().amax(1, keepdim=True).clamp_(min=torch.finfo(rows.dtype).tiny)
    return rows.div_(_lengths(rows))


def _sums_before(values: Tensor) -> Tensor:
    return torch.nn.functional.pad(values[..., :-1].cumsum(-1), (1, 0))
