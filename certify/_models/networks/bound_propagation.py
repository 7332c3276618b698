"""Linear bound propagation: lower bounds on linear functions of a network's nodes, over an input region.

Each ReLU is held between two lines, and a backward pass takes the line that is worse for the bound. This is
CROWN (Zhang et al., "Efficient neural network robustness certification with general activation functions"),
with the optimised slopes of Xu et al., "Fast and complete", and the multipliers of Wang et al., "Beta-CROWN".
A unit is unstable if its input may take either sign.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from certify._threat.tensors import PROOF_ROUNDING, InputRegion

from .graph import NetworkGraph, ReluNode

_SLOPE_RATE, _MULTIPLIER_RATE, _RATE_DECAY = 0.3, 0.3, 0.9
_VALUES_PER_PASS = 2**19
"""So many coefficients of one layer, in a backward pass, stay in a processor's cache."""
_MOST_OPTIMISED_UNITS = 64


class DualVariables(NamedTuple):
    """The free parameters of a bound, in shape (rows, functions, units). Every choice gives a true bound."""

    slopes: Tensor
    """The slope of the line below each ReLU, from 0 to 1."""
    multipliers: Tensor | None = None
    """The Lagrange multiplier of each split. Its product with the unit's input is at most 0."""


class LinearBound(NamedTuple):
    """The result of a backward pass. `values` are the lower bounds, in shape (rows, functions)."""

    values: Tensor
    point: Tensor
    """The input at which the relaxed network attains the bound."""
    weights: dict[int, Tensor]
    """For each ReLU node, the coefficients of its outputs."""
    slopes: Tensor
    """The coefficients of the input."""


@dataclass(frozen=True, eq=False)
class LinearRelaxation:
    """A network with bounds, `lower` and `upper`, on the input of each unit, in shape (rows, 1, units)."""

    network: NetworkGraph
    region: InputRegion
    lower: Tensor
    upper: Tensor
    slacks: dict[int, Tensor]
    """How far rounding can move each node, in shape (rows, values)."""

    def take(self, rows: Tensor | slice) -> Self:
        slacks = {node: slack[rows] for node, slack in self.slacks.items()}
        return type(self)(self.network, self.region.take(rows), self.lower[rows], self.upper[rows], slacks)

    def split(self, sides: Tensor) -> Self:
        """Keep each unit's input above 0 where `sides` is 1, and below 0 where it is -1."""
        lower, upper = self.lower.masked_fill(sides > 0, 0), self.upper.masked_fill(sides < 0, 0)
        return replace(self, lower=lower, upper=upper)

    @cached_property
    def chords(self) -> tuple[Tensor, Tensor]:
        """The slope and the intercept of the line above each ReLU."""
        fall, rise = self.lower.clamp(max=0).neg_(), self.upper.clamp(min=0)
        slopes = rise / (rise + fall).clamp_(min=torch.finfo(rise.dtype).tiny)
        return slopes, fall.mul_(slopes)

    @cached_property
    def initial_dual(self) -> DualVariables:
        """CROWN's slopes: 1 where a unit's input reaches further above 0 than below, and else 0."""
        return DualVariables((self.upper > -self.lower).to(self.lower.dtype))

    def bound(self, node: int, coefficients: Tensor, dual: DualVariables | None = None) -> LinearBound:
        """Run a backward pass. `coefficients` has shape (rows, functions, values of the node)."""
        (slopes, multipliers), (chords, intercepts) = dual or self.initial_dual, self.chords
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
            if isinstance(layer, ReluNode):
                units, weights[index] = (..., layer.units), carried
                falling = carried.clamp(max=0)
                total += (falling @ intercepts[units].mT)[..., 0]
                passed = carried.clamp(min=0).mul_(slopes[units]).addcmul_(falling, chords[units])
                parts = [(layer.source, passed if multipliers is None else passed.add_(multipliers[units]))]
            else:
                total += carried @ layer.bias.to(carried.dtype)
                flat = carried.flatten(0, 1)
                parts = [(term.source, term.transposed(flat).view(*shape, -1)) for term in layer.terms]
            for source, part in parts:
                pending[source] = pending[source] + part if source in pending else part
        assert carried is not None  # Every node depends on the input.
        least, point = self.region.minimise_linear(carried)
        return LinearBound(total + least, point, weights, carried)

    def unit_inputs(self, bound: LinearBound, slopes: Tensor) -> Tensor:
        """Compute each unit's input at the bound's point, with each ReLU replaced by its line."""
        (chords, intercepts), shape = self.chords, bound.values.shape
        inputs, values = bound.point.new_zeros(*shape, self.network.n_units), {0: bound.point.flatten(0, 1)}
        for index in range(1, max(bound.weights, default=0) + 1):
            layer = self.network.nodes[index]
            if not isinstance(layer, ReluNode):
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

    def unit_weights(self, bound: LinearBound) -> Tensor:
        weights = bound.point.new_zeros(*bound.values.shape, self.network.n_units)
        for index, layer in self.network.nodes.items():
            if isinstance(layer, ReluNode) and index in bound.weights:
                weights[..., layer.units] = bound.weights[index]
        return weights

    def improved(
        self,
        node: int,
        coefficients: Tensor,
        dual: DualVariables,
        steps: int,
        check_time: Callable[[], None],
        sides: Tensor | None = None,
    ) -> DualVariables:
        """Return the best dual variables that some steps of ascent meet.

        The steps run in float32, since any dual variables give a true bound.
        """
        region = self.region.take(slice(None), torch.float32)
        rough = LinearRelaxation(self.network, region, self.lower.float(), self.upper.float(), {})
        coefficients, shape = coefficients.float(), (*coefficients.shape[:2], self.network.n_units)
        least, most = (rough.lower >= 0).float(), (rough.upper > 0).float()
        slopes = _Ascent(dual.slopes.float().expand(shape), least, most, _SLOPE_RATE)
        multipliers, best = None, coefficients.new_full(shape[:2], -torch.inf)
        for step in range(steps + 1):
            check_time()
            bound = rough.bound(
                node,
                coefficients,
                DualVariables(slopes.now, multipliers.now if multipliers else dual.multipliers),
            )
            if step == 0 and sides is not None and dual.multipliers is not None:
                scale = rough.unit_weights(bound).abs_().mul_(_MULTIPLIER_RATE)
                floor, ceiling = (torch.where(sides == side, -side * torch.inf, 0) for side in (1, -1))
                multipliers = _Ascent(dual.multipliers, floor, ceiling, scale)
            better = (bound.values > best).nonzero(as_tuple=True)
            best[better] = bound.values[better]
            for ascent in filter(None, (slopes, multipliers)):
                ascent.best[better] = ascent.now[better]
            if step < steps:
                inputs = rough.unit_inputs(bound, slopes.now)
                slopes.step(rough.unit_weights(bound).relu_().mul_(inputs))
                if multipliers:
                    multipliers.step(inputs)
        return DualVariables(
            slopes.best.nan_to_num_(0), multipliers.best.nan_to_num_(0, 0, 0) if multipliers else None
        )


class _Ascent:
    """Takes projected steps of a falling length, along the mean gradient divided by its mean size."""

    def __init__(self, start: Tensor, least: Tensor, most: Tensor, rate: Tensor | float) -> None:
        self.least, self.most, self.rate = least, most, rate
        self.now = start.clamp(least, most)
        self.best, self.mean, self.size = self.now.clone(), 0 * self.now, torch.full_like(self.now, 1e-20)

    def step(self, gradient: Tensor) -> None:
        self.mean.lerp_(gradient, 0.3)
        self.size.lerp_(gradient.abs(), 0.3)
        self.now.add_((self.mean / self.size).mul_(self.rate)).clamp_(self.least, self.most)
        self.rate = self.rate * _RATE_DECAY


def functions_per_pass(network: NetworkGraph) -> int:
    on_gpu = 64 if network.device.type == "cuda" else 1
    return max(2, on_gpu * _VALUES_PER_PASS // max(network.sizes))


def propagate_bounds(
    network: NetworkGraph, region: InputRegion, n_units: int, steps: int, check_time: Callable[[], None]
) -> LinearRelaxation:
    """Bound the input of every ReLU, from the first layer to the last.

    Intervals bound every node. Backward passes then tighten up to `n_units` unstable units in each layer. The
    most unstable ones also get `steps` of ascent on their dual variables.
    """
    low, high = (region.centers - region.below)[:, 0], (region.centers + region.above)[:, 0]
    lower, upper = low.new_zeros(2, len(low), 1, network.n_units)
    middles, halves, magnitudes, slacks = {}, {}, {}, {}

    def note(node: int, low: Tensor, high: Tensor) -> None:
        middles[node], halves[node] = (high + low) / 2, (high - low) / 2
        magnitudes[node] = torch.maximum(-low, high)

    note(0, low, high)
    slacks[0] = PROOF_ROUNDING * magnitudes[0]
    for index, layer in network.nodes.items():
        check_time()
        if isinstance(layer, ReluNode):
            source = layer.source
            slacks[index] = PROOF_ROUNDING * magnitudes[source]
            half = halves[source] + slacks[index]
            low, high = middles[source] - half, middles[source] + half
            if network.depths[source] > region.is_box:  # Else the intervals are exact.
                so_far = LinearRelaxation(network, region, lower, upper, slacks)
                _tighten(so_far, source, low, high, n_units, steps, check_time)
            lower[:, 0, layer.units], upper[:, 0, layer.units] = low, high
            note(index, low.relu(), high.relu())
        else:
            slacks[index] = layer.slack(magnitudes)
            middle, half = network.interval(index, middles, halves)
            half = half + slacks[index]
            note(index, middle - half, middle + half)
    return LinearRelaxation(network, region, lower, upper, slacks)


def _tighten(
    so_far: LinearRelaxation,
    node: int,
    low: Tensor,
    high: Tensor,
    n_units: int,
    steps: int,
    check_time: Callable[[], None],
) -> None:
    """Narrow `low` and `high`, the bounds on a node, in place."""
    for n_steps in [0, steps] if steps and so_far.network.depths[node] > 1 else [0]:
        instability = torch.minimum(-low, high).nan_to_num_(0)
        counts = (instability > 0).sum(1).clamp_(max=_MOST_OPTIMISED_UNITS if n_steps else n_units)
        if (most := int(counts.max())) == 0:
            return
        ranked, room = instability.topk(most).indices, functions_per_pass(so_far.network) // 2
        for rows in torch.split(counts.argsort(), max(1, room // most)):
            part, count = so_far.take(rows), int(counts[rows].max())
            for units in torch.split(ranked[rows, :count], room, 1) if count else ():
                check_time()
                picks = low.new_zeros(*units.shape, low.shape[1]).scatter_(2, units[..., None], 1)
                picks = torch.cat([picks, -picks], 1)
                dual = part.improved(node, picks, part.initial_dual, n_steps, check_time) if n_steps else None
                least, negated = part.bound(node, picks, dual).values.chunk(2, 1)
                places = rows[:, None], units
                low[places], high[places] = low[places].maximum(least), high[places].minimum(-negated)
