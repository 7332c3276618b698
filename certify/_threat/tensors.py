"""The allowed moves on torch tensors, for the attacks on networks and the proofs about them.

This module imports torch, so the package does not list its names, and only code that has a network loads it.

    Moves --+-- TensorMoves.around --> Perturbations   what an attack searches, in the model's precision
            +-- rounded_inwards                        from a perturbation to a point for `Moves.allows`
            +-- InputRegion.around                     what a proof covers, in float64

All that differs between the norms is in one subclass of `NormPerturbations` for each. Rows are flat. A
perturbation, or delta, is what is added to a row. Nothing here is exact: `Moves.allows` has the last word.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.arrays import Floats
from certify._core.rows import to_numpy

from .moves import Moves
from .norms import L1, L2, LInfinity, Norm

PROOF_ROUNDING = 2.0**-28
"""Covers a proof's own float64 arithmetic, as a share of the size of the terms: 2**24 roundings, twice."""

_BISECTIONS = 20
_NEWTON_STEPS = 2
_MULTIPLIER_STEPS = 4
_LEAST_FREE_LENGTH = 0.05
_SIZES_SEARCHED = 1000
"""A free column with no bounds is searched up to this many times the size of its values."""

_Ends = tuple[Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class Perturbations(ABC):
    """The perturbations that an attack may try on a batch of rows.

    No method reads a value back from the device, so none of them makes the host wait for a GPU.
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


class _LInfinityPerturbations(NormPerturbations):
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
    LInfinity: _LInfinityPerturbations,
    L2: _L2Perturbations,
    L1: _L1Perturbations,
}


def perturbations_in(norm: Norm) -> type[NormPerturbations]:
    """Return the class for a norm. The cosine distance has none."""
    return _BY_NORM[type(norm)]


class _ColumnGroup(NamedTuple):
    columns: Tensor
    units: Tensor
    allowed: Perturbations
    """The perturbations of these columns, in these units."""


@dataclass(frozen=True, eq=False)
class _GroupedPerturbations(Perturbations):
    """One ball for the columns with a budget, and a box for the free ones. The other columns stay."""

    groups: tuple[_ColumnGroup, ...]

    def take(self, rows: Tensor) -> Self:
        groups = tuple(group._replace(allowed=group.allowed.take(rows)) for group in self.groups)
        return replace(self, centers=self.centers.index_select(0, rows), groups=groups)

    def step(self, deltas: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        return self._joined(
            lambda at, units, allowed: allowed.step(deltas[:, at] / units, gradient[:, at] * units, size)
        )

    def project(self, deltas: Tensor) -> Tensor:
        return self._joined(lambda at, units, allowed: allowed.project(deltas[:, at] / units))

    def maximise_linear(self, gradient: Tensor) -> Tensor:
        return self._joined(lambda at, units, allowed: allowed.maximise_linear(gradient[:, at] * units))

    def sample(self, generator: torch.Generator) -> Tensor:
        return self._joined(lambda at, units, allowed: allowed.sample(generator))

    def _joined(self, of_group: Callable[[Tensor, Tensor, Perturbations], Tensor]) -> Tensor:
        deltas = torch.zeros_like(self.centers)
        for group in self.groups:
            deltas.index_copy_(1, group.columns, of_group(*group) * group.units)
        return deltas


class TensorMoves:
    """A `Moves` whose arrays go to the device once, in the dtype of `like`, to serve many batches."""

    def __init__(self, moves: Moves, like: Tensor) -> None:
        self._ball, self._is_one_ball = perturbations_in(moves.norm), _has_unit_budgets(moves)
        self._bounds = moves.bounds and (like.new_tensor(moves.low), like.new_tensor(moves.high))
        self._budgeted = torch.tensor(np.flatnonzero(moves.budgeted), device=like.device)
        self._free = torch.tensor(np.flatnonzero(moves.free), device=like.device)
        self._budgets = like.new_tensor(moves.budgets[moves.budgeted])

    def around(self, centers: Tensor, radius: float) -> Perturbations:
        """Return the perturbations of these rows. Sweeps and training choose the radius for each batch."""
        if self._is_one_ball:
            return self._ball.around(centers, radius, self._bounds)
        scale = radius or 1.0  # Steps are shares of the radius, and free columns move at radius 0 too.
        groups = []
        if radius > 0 and len(self._budgeted):
            groups.append(self._group(self._ball, centers, self._budgeted, self._budgets, scale))
        if len(self._free):
            spans = _SIZES_SEARCHED * (1 + centers[:, self._free].abs().amax(0))
            if self._bounds is not None:
                widths = (self._bounds[1] - self._bounds[0])[self._free]
                spans = torch.where(widths.isfinite() & (widths > 0), widths, spans)
            groups.append(self._group(_LInfinityPerturbations, centers, self._free, spans / scale, scale))
        return _GroupedPerturbations(centers, scale, tuple(groups))

    def _group(
        self, ball: type[NormPerturbations], centers: Tensor, columns: Tensor, units: Tensor, radius: float
    ) -> _ColumnGroup:
        given, bounds = centers[:, columns], self._bounds
        room = bounds and ((bounds[0][columns] - given) / units, (bounds[1][columns] - given) / units)
        return _ColumnGroup(columns, units, ball.around(torch.zeros_like(given), radius, room))


def rounded_inwards(rows: NDArray[Any], deltas: NDArray[Any], moves: Moves, dtype: torch.dtype) -> Floats:
    """Find allowed points near `rows + deltas` whose changed values the model's `dtype` holds exactly.

    Each value is rounded towards the row's own, so that no rounding makes a perturbation longer.
    """
    rows, ball = rows.astype(np.float64), perturbations_in(moves.norm)
    origin, wanted = torch.from_numpy(rows), torch.tensor(deltas).double()
    if _has_unit_budgets(moves):
        wanted = ball.shortened(wanted, moves.radius)
    elif (moving := torch.tensor(moves.budgeted)).any():
        budgets = torch.tensor(moves.budgets)[moving]
        shares = ball.shortened(wanted[:, moving] / budgets, moves.radius)
        changes = shares * budgets
        is_too_long = (changes / budgets).abs() > shares.abs()
        wanted[:, moving] = torch.where(is_too_long, changes.nextafter(0 * changes), changes)
    target = origin + wanted
    target = torch.where((target - origin).abs() > wanted.abs(), target.nextafter(origin), target)
    if moves.bounds is not None:
        target = target.clamp(*map(torch.from_numpy, moves.bounds_around(rows)))
    side = wanted.sign()
    near = target.to(dtype)
    inner = near.nextafter(torch.where(side > 0, -torch.inf, torch.inf).to(dtype))
    points = torch.where(side * (near.double() - target) > 0, inner, near).double()
    return to_numpy(torch.where(side * (points - origin) > 0, points, origin))


@dataclass(frozen=True, eq=False)
class InputRegion:
    """The inputs that a proof must cover: a box around each row, cut by a ball.

    `centers`, `below` and `above` have shape (rows, 1, columns). The box and the ball are right up to the
    rounding of float64, so a proof widens its input by `PROOF_ROUNDING`.
    """

    centers: Tensor
    below: Tensor
    """How far each value may fall if no other moves."""
    above: Tensor
    """How far each value may rise if no other moves."""
    half_widths: Tensor
    """For each column, the change that uses up the whole ball, or 0 if the column is no part of the ball."""
    norm: Norm

    @classmethod
    def around(cls, rows: NDArray[Any], moves: Moves, device: torch.device) -> Self:
        values = rows.astype(np.float64)
        (low, high), limits = moves.bounds_around(values), np.where(moves.free, np.inf, moves.half_widths)
        parts = values, np.minimum(values - low, limits), np.minimum(high - values, limits)
        centers, below, above = (torch.tensor(part[:, None], device=device) for part in parts)
        return cls(centers, below, above, torch.tensor(moves.half_widths, device=device), moves.norm)

    @property
    def is_box(self) -> bool:
        return self.norm.is_separable

    def take(self, rows: Tensor | slice, dtype: torch.dtype = torch.float64) -> Self:
        centers, below, above = (part[rows].to(dtype) for part in (self.centers, self.below, self.above))
        return type(self)(centers, below, above, self.half_widths.to(dtype), self.norm)

    def corners(self, count: int) -> Tensor:
        """Return this many corners of each row's box: the highest, the lowest, and then some at random."""
        shape = (len(self.centers), count, self.centers.shape[2])
        is_high = torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu") < 0.5
        is_high[:, :1], is_high[:, 1:2] = True, False
        deltas = torch.where(is_high.to(self.centers.device), self.above, -self.below)
        return (self.centers + deltas).flatten(0, 1)

    def minimise_linear(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Bound linear functions from below, and give for each a point that about attains its bound.

        `coefficients` has shape (rows, functions, columns).
        """
        room = torch.where(coefficients > 0, self.below, self.above)
        fall, step = perturbations_in(self.norm).bound_linear(coefficients.abs(), room, self.half_widths)
        return (coefficients * self.centers).sum(-1) - fall, self.centers - step.copysign_(coefficients)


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


def _has_unit_budgets(moves: Moves) -> bool:
    return bool((moves.budgets == 1).all())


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
