"""The ball that a threat allows, also where columns have budgets or are free."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from certify_kernels import NormName

from ..allowance import Allowance
from .balls import Ball, Box, ball_around

_SIZES_SEARCHED = 1000
"""A free column with no bounds is searched up to this many times the size of its values."""


class _Part(NamedTuple):
    columns: Tensor
    units: Tensor
    ball: Ball
    """Of these columns, in these units."""


@dataclass(frozen=True, eq=False)
class _ProductOfBalls(Ball):
    """Moves are in the columns' own units. A column that is in no part stays as it is."""

    parts: tuple[_Part, ...]

    def take(self, rows: Tensor) -> Self:
        parts = tuple(part._replace(ball=part.ball.take(rows)) for part in self.parts)
        return replace(self, centers=self.centers.index_select(0, rows), parts=parts)

    def step(self, moves: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        return self._joined(
            lambda at, units, ball: ball.step(moves[:, at] / units, gradient[:, at] * units, size)
        )

    def project(self, moves: Tensor) -> Tensor:
        return self._joined(lambda at, units, ball: ball.project(moves[:, at] / units))

    def extreme(self, gradient: Tensor) -> Tensor:
        return self._joined(lambda at, units, ball: ball.extreme(gradient[:, at] * units))

    def sample(self, generator: torch.Generator) -> Tensor:
        return self._joined(lambda at, units, ball: ball.sample(generator))

    def _joined(self, move: Callable[[Tensor, Tensor, Ball], Tensor]) -> Tensor:
        moves = torch.zeros_like(self.centers)
        for part in self.parts:
            moves.index_copy_(1, part.columns, move(*part) * part.units)
        return moves


class Balls:
    """Makes the ball around each batch of rows, from tensors that go to the device once."""

    def __init__(self, allowance: Allowance, like: Tensor) -> None:
        self.allowance, self.is_ball = allowance, allowance.is_ball
        self.box: Box | None = allowance.box and (
            like.new_tensor(allowance.box[0]),
            like.new_tensor(allowance.box[1]),
        )
        self.budgeted, self.free = (
            torch.tensor(np.flatnonzero(mask), device=like.device)
            for mask in (allowance.budgeted, allowance.free)
        )
        self.budgets = like.new_tensor(allowance.budgets[allowance.budgeted])

    def around(self, centers: Tensor, radius: float) -> Ball:
        if self.is_ball:
            return ball_around(centers, radius, self.allowance.norm, self.box)
        scale = radius or 1.0  # Steps are shares of the radius, and free columns move at radius 0 too.
        parts = []
        if radius > 0 and len(self.budgeted):
            parts.append(self._part(centers, self.budgeted, self.budgets, scale, self.allowance.norm))
        if len(self.free):
            spans = _SIZES_SEARCHED * (1 + centers[:, self.free].abs().amax(0))
            if self.box is not None:
                widths = (self.box[1] - self.box[0])[self.free]
                spans = torch.where(widths.isfinite() & (widths > 0), widths, spans)
            parts.append(self._part(centers, self.free, spans / scale, scale, "linf"))
        return _ProductOfBalls(centers, scale, None, tuple(parts))

    def _part(self, centers: Tensor, columns: Tensor, units: Tensor, radius: float, norm: NormName) -> _Part:
        given = centers[:, columns]
        room = self.box and ((self.box[0][columns] - given) / units, (self.box[1][columns] - given) / units)
        return _Part(columns, units, ball_around(torch.zeros_like(given), radius, norm, room))
