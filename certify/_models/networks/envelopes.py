"""Bounds that hold each ReLU of the first layer below its concave envelope over the input box.

A chord knows only the range of a unit's input. The envelope knows each term of that sum, and is exact at
every corner of the box (Anderson et al., "Strong mixed-integer programming formulations for trained neural
networks"). It gains most where a unit has few inputs, as in a convolution, whose units are too many to split.

Let a unit's input be at most m + sum(w * x), for x between -1 and 1. For any shares s between 0 and 1, it
is at most sum(s * (w * x + |w|)) + (m + sum(|w|) - 2 * sum(s * |w|)). The first part is never negative, so
the ReLU is at most that part plus the ReLU of the second, a constant. The best shares give the envelope.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .bound_propagation import DualVariables, LinearRelaxation, functions_per_pass
from .dual_ascent import improved_dual
from .graph import AffineNode, NetworkGraph, ReluNode

_MOST_INPUTS = 32
"""With more inputs to a unit, its envelope is little tighter than its chord."""
_MOST_PROBED_VALUES, _VALUES_AT_ONCE = 2**27, 2**20
_SLOPE_STEPS, _SHARE_STEPS = 10, 30


class _FirstLayer(NamedTuple):
    """A network's first ReLUs. Each unit has a line of the columns that it reads, and of their weights."""

    node: int
    layer: ReluNode
    columns: Tensor
    weights: Tensor


_FIRST_LAYERS: WeakKeyDictionary[NetworkGraph, _FirstLayer | None] = WeakKeyDictionary()


def bound_by_envelopes(
    relaxation: LinearRelaxation, rows: Tensor, leads: Tensor, check_time: Callable[[], None]
) -> Tensor:
    """Bound linear functions of the scores from below, or give minus infinity. `rows` has the row of each."""
    network, values = relaxation.network, leads.new_full(rows.shape, -torch.inf)
    if not relaxation.region.is_box:
        return values
    if network not in _FIRST_LAYERS:
        _FIRST_LAYERS[network] = _first_layer(network, check_time)
    if (first := _FIRST_LAYERS[network]) is not None:
        size = max(1, min(functions_per_pass(network), _VALUES_AT_ONCE // first.weights.numel()))
        for start in range(0, len(rows), size):
            some = slice(start, start + size)
            values[some] = _bound(relaxation.take(rows[some]), first, leads[some, None], check_time)
    return values


def _first_layer(network: NetworkGraph, check_time: Callable[[], None]) -> _FirstLayer | None:
    """Find the weights by changing one column at a time. Return None if there are too many."""
    node, layer = next((node, layer) for node, layer in network.nodes.items() if isinstance(layer, ReluNode))
    n_columns, n_units, width = network.sizes[0], network.sizes[node], max(network.sizes[:node])
    if n_columns * width > _MOST_PROBED_VALUES:
        return None
    weights = network.constant(0.0).new_zeros(n_units, _MOST_INPUTS)
    columns, counts = weights.long(), weights[:, 0].long()
    for probed in torch.split(
        torch.arange(n_columns, device=network.device), max(1, _VALUES_AT_ONCE // width)
    ):
        check_time()
        values = {0: weights.new_zeros(len(probed), n_columns).scatter_(1, probed[:, None], 1)}
        for index, affine in _affine_nodes(network, layer.source):
            values[index] = affine.linear(values)
        changes = values[layer.source].T
        units, places = changes.nonzero().T.contiguous()
        slots = (
            counts[units] + torch.arange(len(units), device=units.device) - torch.searchsorted(units, units)
        )
        counts += units.bincount(minlength=n_units)
        if counts.max() > _MOST_INPUTS:
            return None
        columns[units, slots], weights[units, slots] = probed[places], changes[units, places]
    most = max(1, int(counts.max()))
    return _FirstLayer(node, layer, columns[:, :most], weights[:, :most])


def _affine_nodes(network: NetworkGraph, last: int) -> list[tuple[int, AffineNode]]:
    return [(at, node) for at, node in network.nodes.items() if at <= last and isinstance(node, AffineNode)]


class _Units(NamedTuple):
    """The function `slopes @ x + sum(coefficients * relu(inputs))`, with x between -1 and 1, for each row.

    An input is within `errors` of `middles + sum(weights * x[columns])`.
    """

    slopes: Tensor
    coefficients: Tensor
    middles: Tensor
    errors: Tensor
    weights: Tensor
    columns: Tensor

    def slopes_for(self, shares: Tensor) -> Tensor:
        terms = self.coefficients[..., None] * shares * self.weights
        return self.slopes.scatter_add(1, self.columns.flatten(1), terms.flatten(1))

    def least(self, shares: Tensor) -> Tensor:
        """Bound the function from below. Under a positive coefficient, the first share is the slope."""
        is_rising, sizes = self.coefficients > 0, self.weights.abs()
        shares = torch.where(is_rising[..., None], shares[..., :1], shares).nan_to_num(0).clamp(0, 1)
        taken = (shares * sizes).sum(2)
        above = taken + (self.middles + self.errors + sizes.sum(2) - 2 * taken).relu()
        offsets = torch.where(is_rising, shares[..., 0] * (self.middles - self.errors), above)
        return (self.coefficients * offsets).sum(1) - self.slopes_for(shares).abs().sum(1)

    def good_shares(self, check_time: Callable[[], None]) -> Tensor:
        """Descend on the relaxed function, and average the shares that are tightest at the points passed."""
        sizes, point = self.weights.abs(), torch.zeros_like(self.slopes)
        tops, is_rising = (self.middles + sizes.sum(2))[..., None] / 2, self.coefficients[..., None] > 0
        mean, steepness = torch.zeros_like(sizes), torch.full_like(point, 1e-30)
        for step in range(_SHARE_STEPS):
            check_time()
            values = point.gather(1, self.columns.flatten(1)).view_as(sizes)
            # The terms that lie nearest their least fill the unit's upper bound first.
            order = (values * self.weights.sign()).argsort(2)
            ranked = sizes.gather(2, order)
            filled = ((tops - ranked.cumsum(2)) / ranked + 1).nan_to_num_(0).clamp_(0, 1)
            is_on = self.middles + (values * self.weights).sum(2) > 0
            shares = torch.where(
                is_rising, is_on[..., None], torch.empty_like(sizes).scatter_(2, order, filled)
            )
            mean.lerp_(shares, 4 / (step + 4))
            slopes = self.slopes_for(shares)
            steepness.lerp_(slopes.abs(), max(0.2, 1 / (step + 1))).clamp_(min=1e-30)
            point.addcdiv_(slopes, steepness, value=(step / _SHARE_STEPS - 1) / 2).clamp_(-1, 1)
        return mean


def _bound(
    part: LinearRelaxation, first: _FirstLayer, leads: Tensor, check_time: Callable[[], None]
) -> Tensor:
    """Bound one lead for each row. The later layers keep the lines that suit the first one's chords."""
    network, own, n_rows = part.network, (slice(None), 0, first.layer.units), len(leads)
    dual = part.initial_dual
    if network.n_units > len(first.weights):
        dual = improved_dual(part, network.last, leads, dual, _SLOPE_STEPS, check_time)
    is_unstable = (part.lower[own] < 0) & (part.upper[own] > 0)
    units = is_unstable.float().topk(int(is_unstable.sum(1).max())).indices
    lower, upper, slopes = part.lower.clone(), part.upper.clone(), dual.slopes.clone()
    for values in (lower, upper, slopes):  # A backward pass stops at a unit that is held at 0.
        values[own].scatter_(1, units, 0)
    found = replace(part, lower=lower, upper=upper).backward(network.last, leads, DualVariables(slopes))
    if first.node not in found.weights:
        return leads.new_full((n_rows,), -torch.inf)
    middles, halves = (values[:, 0].expand(n_rows, -1) for values in part.region.box)
    errors = {0: part.slacks[0]}
    for index, affine in _affine_nodes(network, first.layer.source):
        errors[index] = affine.linear(errors, absolute=True) + part.slacks[index]
    columns = first.columns[units]
    function = _Units(
        found.slopes[:, 0] * halves,
        found.weights[first.node][:, 0].gather(1, units),
        network.evaluate(middles, first.layer.source).gather(1, units),
        errors[first.layer.source].expand(n_rows, -1).gather(1, units),
        first.weights[units] * halves.gather(1, columns.flatten(1)).view_as(columns),
        columns,
    )
    rough = _Units(*(values.float() if values.is_floating_point() else values for values in function))
    rest = (found.offsets - found.errors)[:, 0] + (found.slopes[:, 0] * middles).sum(1)
    return rest + function.least(rough.good_shares(check_time).double())
