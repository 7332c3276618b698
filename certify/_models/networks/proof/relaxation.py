"""A network with each ReLU held between two lines, and lower bounds on linear functions of its nodes.

The bound is CROWN (Zhang et al., "Efficient neural network robustness certification with general activation
functions"), with the slopes of Xu et al., "Fast and complete", and the prices of Wang et al., "Beta-CROWN".
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .network import Network, Relu
from .region import Region

_SLOPE_RATE, _PRICE_RATE, _RATE_DECAY = 0.3, 0.3, 0.9


class Dual(NamedTuple):
    """What a bound is free to choose, by row, function and unit. Every choice gives a true bound."""

    slopes: Tensor
    """From 0 to 1: a ReLU is never under its input times this."""
    prices: Tensor | None = None
    """Times the unit's input, which a split keeps on one side of 0, each is at most 0."""


class Bound(NamedTuple):
    values: Tensor
    point: Tensor
    """The input at which the relaxed network attains it."""
    weights: dict[int, Tensor]
    """For each ReLU node, the coefficients of its outputs."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    """`lower` and `upper` bound the input of each unit, in shape (rows, 1, units)."""

    network: Network
    region: Region
    lower: Tensor
    upper: Tensor
    slacks: dict[int, Tensor]
    """How far rounding can move each node, in shape (rows, values)."""

    def take(self, rows: Tensor | slice) -> Self:
        slacks = {node: slack[rows] for node, slack in self.slacks.items()}
        return type(self)(self.network, self.region.take(rows), self.lower[rows], self.upper[rows], slacks)

    def split(self, sides: Tensor) -> Self:
        """With each unit's input kept above 0 where `sides` is 1, and below where it is -1."""
        lower, upper = self.lower.masked_fill(sides > 0, 0), self.upper.masked_fill(sides < 0, 0)
        return replace(self, lower=lower, upper=upper)

    @cached_property
    def chords(self) -> tuple[Tensor, Tensor]:
        """The slope and the intercept of the line above each ReLU."""
        fall, rise = self.lower.clamp(max=0).neg_(), self.upper.clamp(min=0)
        slopes = rise / (rise + fall).clamp_(min=torch.finfo(rise.dtype).tiny)
        return slopes, fall.mul_(slopes)

    @cached_property
    def plain_dual(self) -> Dual:
        return Dual((self.upper > -self.lower).to(self.lower.dtype))

    def bound(self, node: int, coefficients: Tensor, dual: Dual | None = None) -> Bound:
        """`coefficients` has shape (rows, functions, values of the node)."""
        (slopes, prices), (chords, intercepts) = dual or self.plain_dual, self.chords
        pending, weights, shape = {node: coefficients}, {}, coefficients.shape[:2]
        total = coefficients.new_zeros(shape)
        for index in range(node, -1, -1):
            if (carried := pending.pop(index, None)) is None:
                continue
            if self.slacks:
                total -= (carried.abs() @ self.slacks[index][..., None])[..., 0]
            if index == 0:
                break
            layer = self.network.nodes[index]
            if isinstance(layer, Relu):
                units, weights[index] = (..., layer.units), carried
                falling = carried.clamp(max=0)
                total += (falling @ intercepts[units].mT)[..., 0]
                passed = carried.clamp(min=0).mul_(slopes[units]).addcmul_(falling, chords[units])
                parts = [(layer.source, passed if prices is None else passed.add_(prices[units]))]
            else:
                total += carried @ layer.bias.to(carried.dtype)
                flat = carried.flatten(0, 1)
                parts = [(term.source, term.transposed(flat).view(*shape, -1)) for term in layer.terms]
            for source, part in parts:
                pending[source] = pending[source] + part if source in pending else part
        assert carried is not None  # Every node depends on the input.
        least, point = self.region.lowest(carried)
        return Bound(total + least, point, weights)

    def unit_inputs(self, bound: Bound, slopes: Tensor) -> Tensor:
        """At the bound's point, with each ReLU replaced by the line that the bound took for it."""
        (chords, intercepts), shape = self.chords, bound.values.shape
        inputs, values = bound.point.new_zeros(*shape, self.network.n_units), {0: bound.point.flatten(0, 1)}
        for index in range(1, max(bound.weights, default=0) + 1):
            layer = self.network.nodes[index]
            if not isinstance(layer, Relu):
                values[index] = layer.linear(values).add_(layer.bias.to(inputs.dtype))
            elif index in bound.weights:
                units = (..., layer.units)
                given = inputs[units] = values[layer.source].view(*shape, -1)
                above = torch.addcmul(intercepts[units], given, chords[units])
                takes_chord = bound.weights[index].sign().clamp_(max=0).neg_()
                values[index] = (given * slopes[units]).lerp_(above, takes_chord).flatten(0, 1)
            else:
                values[index] = values[layer.source]  # The bound does not depend on it.
        return inputs

    def unit_weights(self, bound: Bound) -> Tensor:
        weights = bound.point.new_zeros(*bound.values.shape, self.network.n_units)
        for index, layer in self.network.nodes.items():
            if isinstance(layer, Relu) and index in bound.weights:
                weights[..., layer.units] = bound.weights[index]
        return weights

    def improved(
        self,
        node: int,
        coefficients: Tensor,
        dual: Dual,
        steps: int,
        checkpoint: Callable[[], None],
        sides: Tensor | None = None,
    ) -> Dual:
        """The best dual that some steps of ascent meet. Since any dual is valid, they run in float32."""
        region = self.region.take(slice(None), torch.float32)
        rough = Relaxation(self.network, region, self.lower.float(), self.upper.float(), {})
        coefficients, shape = coefficients.float(), (*coefficients.shape[:2], self.network.n_units)
        least, most = (rough.lower >= 0).float(), (rough.upper > 0).float()
        slopes = _Ascent(dual.slopes.float().expand(shape), least, most, _SLOPE_RATE)
        prices, best = None, coefficients.new_full(shape[:2], -torch.inf)
        for step in range(steps + 1):
            checkpoint()
            bound = rough.bound(node, coefficients, Dual(slopes.now, prices.now if prices else dual.prices))
            if step == 0 and sides is not None and dual.prices is not None:
                scale = rough.unit_weights(bound).abs_().mul_(_PRICE_RATE)
                floor, ceiling = (torch.where(sides == side, -side * torch.inf, 0) for side in (1, -1))
                prices = _Ascent(dual.prices, floor, ceiling, scale)
            better = (bound.values > best).nonzero(as_tuple=True)
            best[better] = bound.values[better]
            for ascent in filter(None, (slopes, prices)):
                ascent.best[better] = ascent.now[better]
            if step < steps:
                inputs = rough.unit_inputs(bound, slopes.now)
                slopes.step(rough.unit_weights(bound).relu_().mul_(inputs))
                if prices:
                    prices.step(inputs)
        return Dual(slopes.best.nan_to_num_(0), prices.best.nan_to_num_(0, 0, 0) if prices else None)


class _Ascent:
    """Projected steps of a falling length, along the mean gradient over its mean size."""

    def __init__(self, start: Tensor, least: Tensor, most: Tensor, rate: Tensor | float) -> None:
        self.least, self.most, self.rate = least, most, rate
        self.now = start.clamp(least, most)
        self.best, self.mean, self.size = self.now.clone(), 0 * self.now, torch.full_like(self.now, 1e-20)

    def step(self, gradient: Tensor) -> None:
        self.mean.lerp_(gradient, 0.3)
        self.size.lerp_(gradient.abs(), 0.3)
        self.now.add_((self.mean / self.size).mul_(self.rate)).clamp_(self.least, self.most)
        self.rate = self.rate * _RATE_DECAY
