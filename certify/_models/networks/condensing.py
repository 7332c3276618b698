"""The few units of a network that matter within one row's region, as a small dense network.

A dead unit gives 0 and an active one gives its input, so both fold into the linear maps between the others.
A bound on what is left costs a fraction of one on the whole network.
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from certify._threat.tensors import InputRegion

from .bound_propagation import LinearRelaxation, functions_per_pass
from .graph import DenseMap, LinearMap, NetworkGraph, ReluNode

_MOST_WEIGHTS = 2**21
_FEW_ACTIVE_UNITS = 64


class Condenser:
    """Condenses one row's network, layer by layer as their bounds become known.

    Each of its nodes takes as its slack all that the rounding of the folded nodes can add up to.
    """

    def __init__(self, whole: NetworkGraph, region: InputRegion, check_time: Callable[[], None]) -> None:
        self._region, self._check_time = region, check_time
        self._network, self._slacks = NetworkGraph(whole.sizes[0], whole.device), dict[int, Tensor]()
        self._kept: dict[int, tuple[int, Tensor]] = {}
        """For each ReLU node that has kept some units, its new number and those units."""
        self._is_kept = torch.zeros(whole.n_units, dtype=torch.bool, device=whole.device)
        self._n_read = 0
        # The planes above maxima have no place in a dense network, and are worth more than its speed.
        self._has_failed = bool(whole.maxima)

    def up_to(self, so_far: LinearRelaxation, node: int) -> NetworkGraph:
        """Condense the layers before this node, whose units must have their final bounds."""
        for index in range(self._n_read + 1, node + 1):
            if isinstance(layer := so_far.network.nodes[index], ReluNode):
                self._add_layer(so_far, index, layer)
        self._n_read = max(self._n_read, node)
        return self._network

    def with_outputs(self, so_far: LinearRelaxation, node: int, places: Tensor) -> LinearRelaxation | None:
        """Return a relaxation that ends in this node's values at these places, unless it is too large."""
        self.up_to(so_far, node)
        if not self._has_room(len(places)):
            return None
        network, slacks = copy.copy(self._network), dict(self._slacks)
        network.nodes, network.sizes, network.depths = (
            dict(network.nodes),
            network.sizes[:],
            network.depths[:],
        )
        self._add_affine(network, slacks, so_far, node, places)
        lower, upper = so_far.lower[..., self._is_kept], so_far.upper[..., self._is_kept]
        return LinearRelaxation(network, self._region, lower, upper, slacks | {0: so_far.slacks[0]})

    def _has_room(self, n_more: int) -> bool:
        n_units = self._network.n_units + n_more
        return not self._has_failed and n_units * (self._network.sizes[0] + n_units // 2) <= _MOST_WEIGHTS

    def _add_layer(self, so_far: LinearRelaxation, index: int, layer: ReluNode) -> None:
        is_alive = ~(so_far.upper[0, 0, layer.units] <= 0)
        is_active = is_alive & (so_far.lower[0, 0, layer.units] >= 0)
        is_unstable = is_alive & ~is_active
        # If the few active units stay too, the next layer needs no weights from any earlier one.
        are_few = is_active.sum() <= max(_FEW_ACTIVE_UNITS, int(is_unstable.sum()))
        places = (is_alive if are_few else is_unstable).nonzero()[:, 0]
        self._has_failed = not self._has_room(len(places))
        if len(places) and not self._has_failed:
            node = self._network.relu(
                self._add_affine(self._network, self._slacks, so_far, layer.source, places)
            )
            self._slacks[node], self._kept[index] = so_far.slacks[index][:, places], (node, places)
            self._is_kept[layer.units][places] = True

    def _add_affine(
        self,
        network: NetworkGraph,
        slacks: dict[int, Tensor],
        so_far: LinearRelaxation,
        node: int,
        places: Tensor,
    ) -> int:
        """Write these values of a node as a linear function of the input and of the kept units' outputs."""
        # A backward pass stops at a unit that is held at 0, and is exact at the stable ones.
        lower, upper = (ends.masked_fill(self._is_kept, 0) for ends in (so_far.lower, so_far.upper))
        stopped, parts = replace(so_far, lower=lower, upper=upper), []
        for some in torch.split(places, functions_per_pass(so_far.network)):
            self._check_time()
            picks = lower.new_zeros(len(some), so_far.network.sizes[node]).scatter_(1, some[:, None], 1)
            found = stopped.backward(node, picks[None])
            blocks = {0: found.slopes[0]} | {
                new: found.weights[old][0][:, units]
                for old, (new, units) in self._kept.items()
                if old in found.weights
            }
            parts.append((blocks, found.offsets[0], found.errors[0]))
        all_blocks, offsets, errors = zip(*parts, strict=True)
        terms = [
            DenseMap(source, torch.cat([each[source] for each in all_blocks]).T) for source in all_blocks[0]
        ]
        needed: list[LinearMap] = [term for term in terms if term.weights.any()]
        added = network.affine(needed or [terms[0]], torch.cat(offsets))
        slacks[added] = torch.cat(errors)[None]
        return added
