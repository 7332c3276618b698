"""Linear bound propagation: lower bounds on linear functions of a network's nodes, over an input region.

Each ReLU is held between two lines, and a backward pass takes the line that is worse for the bound. This is
CROWN (Zhang et al., "Efficient neural network robustness certification with general activation functions"),
with the optimised slopes of Xu et al., "Fast and complete", and the multipliers of Wang et al., "Beta-CROWN".
Those multipliers here hold each unit's input within its bounds, whether a split or a search has set them.
A unit is unstable if its input may take either sign.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from certify._threat.tensors import PROOF_ROUNDING, InputRegion

from .graph import NetworkGraph, ReluNode

_VALUES_PER_PASS = 2**19
"""So many coefficients of one layer, in a backward pass, stay in a processor's cache."""

_Ends = tuple[Tensor, Tensor]
Tightening = Callable[["LinearRelaxation", int, Tensor, Tensor], None]
"""Takes the relaxation so far, a node, and its lower and upper bounds, which it narrows in place."""


class DualVariables(NamedTuple):
    """The free parameters of a bound, in shape (rows, functions, units). Every choice gives a true bound."""

    slopes: Tensor
    """The slope of the line below each ReLU, from 0 to 1."""
    multipliers: Tensor | None = None
    """The Lagrange multiplier of each unit's upper bound if it is positive, and else of its lower bound."""


class LinearFunctions(NamedTuple):
    """What a backward pass arrives at. Each function is at least `slopes @ input + offsets - errors`."""

    slopes: Tensor
    offsets: Tensor
    errors: Tensor
    """How far rounding can move each function."""
    weights: dict[int, Tensor]
    """For each ReLU node and each maximum, the coefficients of its outputs."""


class LinearBound(NamedTuple):
    """The least values of linear functions, in shape (rows, functions)."""

    values: Tensor
    point: Tensor
    """The input at which the relaxed network attains the bound."""
    weights: dict[int, Tensor]
    slopes: Tensor
    """The coefficients of the input."""


class Plane(NamedTuple):
    """A linear function of two values that is never below the greater, in shape (rows, 1, values)."""

    first: Tensor
    second: Tensor
    offset: Tensor
    is_used: Tensor
    """1 where it serves in place of the chord of the maximum's ReLU, and else 0."""


@dataclass(frozen=True, eq=False)
class LinearRelaxation:
    """A network with bounds, `lower` and `upper`, on the input of each unit, in shape (rows, 1, units).

    If the region has one row, that row serves all those of `lower` and `upper`.
    """

    network: NetworkGraph
    region: InputRegion
    lower: Tensor
    upper: Tensor
    slacks: dict[int, Tensor]
    """How far rounding can move each node, in shape (rows, values)."""
    planes: dict[int, Plane] = field(default_factory=dict)
    """One for each of the network's maxima."""

    def take(self, rows: Tensor) -> Self:
        part = replace(self, lower=self.lower[rows], upper=self.upper[rows])
        if len(self.region.centers) == 1:
            return part
        slacks = {node: slack[rows] for node, slack in self.slacks.items()}
        planes = {node: Plane(*(each[rows] for each in plane)) for node, plane in self.planes.items()}
        return replace(part, region=self.region.take(rows), slacks=slacks, planes=planes)

    def rough(self) -> Self:
        """Return a copy in float32 that ignores rounding. It may guide a search, and proves nothing."""
        planes = {node: Plane(*(each.float() for each in plane)) for node, plane in self.planes.items()}
        region = self.region.take(slice(None), torch.float32)
        return type(self)(self.network, region, self.lower.float(), self.upper.float(), {}, planes)

    def split(self, sides: Tensor) -> Self:
        """Keep each unit's input above 0 where `sides` is 1, and below 0 where it is -1."""
        lower, upper = self.lower.masked_fill(sides > 0, 0), self.upper.masked_fill(sides < 0, 0)
        planes = {  # A maximum that is split is linear.
            node: plane._replace(is_used=plane.is_used * (sides[..., self.network.units_of(node)] == 0))
            for node, plane in self.planes.items()
        }
        return replace(self, lower=lower, upper=upper, planes=planes)

    @cached_property
    def chords(self) -> tuple[Tensor, Tensor]:
        """The slope and the intercept of the line above each ReLU."""
        return _chords(self.lower, self.upper)

    @cached_property
    def initial_dual(self) -> DualVariables:
        """CROWN's slopes: 1 where a unit's input reaches further above 0 than below, and else 0."""
        return DualVariables((self.upper > -self.lower).to(self.lower.dtype))

    def bound(self, node: int, coefficients: Tensor, dual: DualVariables | None = None) -> LinearBound:
        """Bound linear functions of a node. `coefficients` has shape (rows, functions, values)."""
        found = self.backward(node, coefficients, dual)
        least, point = self.region.minimise_linear(found.slopes)
        return LinearBound(found.offsets - found.errors + least, point, found.weights, found.slopes)

    def backward(self, node: int, coefficients: Tensor, dual: DualVariables | None = None) -> LinearFunctions:
        """Carry the coefficients back to the input."""
        (slopes, multipliers), (chords, intercepts) = dual or self.initial_dual, self.chords
        pending, weights, shape = {node: coefficients}, {}, coefficients.shape[:2]
        offsets, errors = coefficients.new_zeros(2, *shape)
        for index in range(node, -1, -1):
            if (carried := pending.pop(index, None)) is None:
                continue
            if self.slacks:
                errors += _dot(carried.abs(), self.slacks[index][:, None])
            if index == 0:
                break
            layer, parts = self.network.nodes[index], []
            if isinstance(layer, ReluNode):
                units, weights[index] = (..., layer.units), carried
                falling = carried.clamp(max=0)
                offsets += _dot(falling, intercepts[units])
                passed = carried.clamp(min=0).mul_(slopes[units]).addcmul_(falling, chords[units])
                if multipliers is not None:  # What they add is taken off again, at its greatest.
                    added = multipliers[units]
                    offsets -= torch.maximum(added * self.lower[units], added * self.upper[units]).sum(-1)
                    passed += added
                parts.append((layer.source, passed))
            else:
                if (plane := self.planes.get(index)) is not None:
                    weights[index] = falling = carried.clamp(max=0).mul_(plane.is_used)
                    offsets += _dot(falling, plane.offset)
                    first, second = self.network.maxima[index]
                    parts += [(first, falling * plane.first), (second, falling * plane.second)]
                    carried = carried - falling
                offsets += carried @ layer.bias.to(carried.dtype)
                flat = carried.flatten(0, 1)
                parts += [(term.source, term.transposed(flat).view(*shape, -1)) for term in layer.terms]
            for source, part in parts:
                pending[source] = pending[source] + part if source in pending else part
        assert carried is not None  # Every node depends on the input.
        return LinearFunctions(carried, offsets, errors, weights)

    def unit_inputs(self, bound: LinearBound, slopes: Tensor) -> Tensor:
        """Compute each unit's input at the bound's point, with each ReLU replaced by its line."""
        (chords, intercepts), shape = self.chords, bound.values.shape
        inputs, values = bound.point.new_zeros(*shape, self.network.n_units), {0: bound.point.flatten(0, 1)}
        for index in range(1, max(bound.weights, default=0) + 1):
            layer = self.network.nodes[index]
            if not isinstance(layer, ReluNode):
                values[index] = layer.linear(values).add_(layer.bias.to(inputs.dtype))
                if index in bound.weights:
                    plane = self.planes[index]
                    first, second = (values[each].view(*shape, -1) for each in self.network.maxima[index])
                    above = torch.addcmul(plane.offset, first, plane.first).addcmul_(second, plane.second)
                    values[index].lerp_(above.flatten(0, 1), bound.weights[index].flatten(0, 1).sign().neg_())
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
            elif index in bound.weights:  # What a plane carries counts for the maximum's ReLU.
                weights[..., self.network.units_of(index)] += bound.weights[index]
        return weights


def _dot(coefficients: Tensor, values: Tensor) -> Tensor:
    """Multiply shapes (rows, functions, n) and (rows or 1, 1, n), and sum over the last axis."""
    if len(values) == 1:
        return coefficients @ values[0, 0]
    return (
        (coefficients * values).sum(-1) if coefficients.shape[1] == 1 else (coefficients @ values.mT)[..., 0]
    )


def _chords(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    fall, rise = lower.clamp(max=0).neg_(), upper.clamp(min=0)
    slopes = rise / (rise + fall).clamp_(min=torch.finfo(rise.dtype).tiny)
    return slopes, fall.mul_(slopes)


def _plane_above(first: _Ends, second: _Ends, difference: _Ends) -> Plane:
    """Bound the maximum of two values, given their ends and those of the second less the first.

    For any t, max(a, b) <= t + relu(a - t) + relu(b - t), and each ReLU lies below its chord. With t at the
    lesser upper end, the plane never passes the greater one (Xiao et al., "Towards general robustness
    verification of MaxPool-based convolutional neural networks via tightening linear approximation").
    """
    level = torch.minimum(first[1], second[1])
    (a, over_a), (b, over_b) = (_chords(low - level, high - level) for low, high in (first, second))
    offset = level * (1 - a - b) + over_a + over_b
    # The chord of the difference is the better where the two move together. An attack drives both up.
    x, y = (torch.lerp(*ends, 0.75) for ends in (first, second))
    slope, intercept = _chords(*difference)
    is_used = (intercept > 0) & (a * x + b * y + offset < x + slope * (y - x) + intercept)
    return Plane(*(each[:, None] for each in (a, b, offset, is_used.to(a.dtype))))


def functions_per_pass(network: NetworkGraph) -> int:
    on_gpu = 64 if network.device.type == "cuda" else 1
    return max(2, on_gpu * _VALUES_PER_PASS // max(network.sizes))


def propagate_bounds(
    network: NetworkGraph, region: InputRegion, tighten: Tightening, check_time: Callable[[], None]
) -> LinearRelaxation:
    """Bound the input of every ReLU, layer by layer: first by intervals, and then by `tighten`."""
    low, high = (region.centers - region.below)[:, 0], (region.centers + region.above)[:, 0]
    lower, upper = low.new_zeros(2, len(low), 1, network.n_units)
    middles, halves, magnitudes, slacks = {}, {}, {}, {}
    planes: dict[int, Plane] = {}

    def note(node: int, low: Tensor, high: Tensor) -> None:
        middles[node], halves[node] = (high + low) / 2, (high - low) / 2
        magnitudes[node] = torch.maximum(-low, high)

    def ends(node: int) -> _Ends:
        half = halves[node] + PROOF_ROUNDING * magnitudes[node]
        return middles[node] - half, middles[node] + half

    note(0, low, high)
    slacks[0] = PROOF_ROUNDING * magnitudes[0]
    for index, layer in network.nodes.items():
        check_time()
        if isinstance(layer, ReluNode):
            source = layer.source
            slacks[index] = PROOF_ROUNDING * magnitudes[source]
            low, high = ends(source)
            if network.depths[source] > region.is_box:  # Else the intervals are exact.
                tighten(LinearRelaxation(network, region, lower, upper, slacks, planes), source, low, high)
            lower[:, 0, layer.units], upper[:, 0, layer.units] = low, high
            note(index, low.relu(), high.relu())
        else:
            slacks[index] = layer.slack(magnitudes)
            middle, half = network.interval(index, middles, halves)
            half = half + slacks[index]
            note(index, middle - half, middle + half)
            if index in network.maxima:
                (first, second), units = network.maxima[index], network.units_of(index)
                planes[index] = _plane_above(
                    ends(first), ends(second), (lower[:, 0, units], upper[:, 0, units])
                )
    return LinearRelaxation(network, region, lower, upper, slacks, planes)
