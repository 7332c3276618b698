"""Bounds on the input of every ReLU, from the first layer to the last."""

from collections.abc import Callable

import torch
from torch import Tensor

from .network import OWN_ROUNDING, Network, Relu
from .region import Region
from .relaxation import Relaxation

VALUES_PER_PASS = 2**19
"""Coefficients of one layer in a backward pass: few enough to stay in a processor's cache."""
_MOST_OPTIMISED_UNITS = 64


def functions_per_pass(network: Network) -> int:
    on_gpu = 64 if network.device.type == "cuda" else 1
    return max(2, on_gpu * VALUES_PER_PASS // max(network.sizes))


def relaxed(
    network: Network, region: Region, n_units: int, steps: int, checkpoint: Callable[[], None]
) -> Relaxation:
    """Intervals bound every node. Backward passes then tighten, in each layer, up to `n_units` of those that
    may take either sign; in a layer with few such, each with `steps` of ascent."""
    low, high = (region.centers - region.below)[:, 0], (region.centers + region.above)[:, 0]
    lower, upper = low.new_zeros(2, len(low), 1, network.n_units)
    middles, halves, magnitudes, slacks = {}, {}, {}, {}

    def note(node: int, low: Tensor, high: Tensor) -> None:
        middles[node], halves[node] = (high + low) / 2, (high - low) / 2
        magnitudes[node] = torch.maximum(-low, high)

    note(0, low, high)
    slacks[0] = OWN_ROUNDING * magnitudes[0]
    for index, layer in network.nodes.items():
        checkpoint()
        if isinstance(layer, Relu):
            source = layer.source
            slacks[index] = OWN_ROUNDING * magnitudes[source]
            half = halves[source] + slacks[index]
            low, high = middles[source] - half, middles[source] + half
            if network.depths[source] > (region.norm == "linf"):  # Else the intervals are exact.
                so_far = Relaxation(network, region, lower, upper, slacks)
                _tighten(so_far, source, low, high, n_units, steps, checkpoint)
            lower[:, 0, layer.units], upper[:, 0, layer.units] = low, high
            note(index, low.relu(), high.relu())
        else:
            slacks[index] = layer.slack(magnitudes)
            middle = layer.linear(middles) + layer.bias
            half = layer.linear(halves, absolute=True) + slacks[index]
            note(index, middle - half, middle + half)
    return Relaxation(network, region, lower, upper, slacks)


def _tighten(
    so_far: Relaxation,
    node: int,
    low: Tensor,
    high: Tensor,
    n_units: int,
    steps: int,
    checkpoint: Callable[[], None],
) -> None:
    for n_steps in [0, steps] if steps and so_far.network.depths[node] > 1 else [0]:
        doubt = torch.minimum(-low, high).nan_to_num_(0)
        counts = (doubt > 0).sum(1).clamp_(max=_MOST_OPTIMISED_UNITS if n_steps else n_units)
        if (most := int(counts.max())) == 0:
            return
        ranked, room = doubt.topk(most).indices, functions_per_pass(so_far.network) // 2
        for rows in torch.split(counts.argsort(), max(1, room // most)):
            part, count = so_far.take(rows), int(counts[rows].max())
            for units in torch.split(ranked[rows, :count], room, 1) if count else ():
                checkpoint()
                picks = low.new_zeros(*units.shape, low.shape[1]).scatter_(2, units[..., None], 1)
                picks = torch.cat([picks, -picks], 1)
                dual = part.improved(node, picks, part.plain_dual, n_steps, checkpoint) if n_steps else None
                least, negated = part.bound(node, picks, dual).values.chunk(2, 1)
                places = rows[:, None], units
                low[places], high[places] = low[places].maximum(least), high[places].minimum(-negated)
