"""Interval bounds on a module's scores, as functions of its weights, so that it can be trained on them.

The module is traced once. Each update then builds its graph again from the present weights, by the rules that
proofs use, and with no allowance for rounding. Nothing here is a proof.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..problem import Unsupported
from .classifier import TorchClassifier
from .graph import AffineNode, NetworkGraph, PoolingMap, ReluNode
from .operations import RULES, TracedTensor
from .tracing import ConstantStep, traced
from .value_reads import tensors_in

_MOST_GROWTH = 2.0
"""A ReLU about halves an interval, so with this sum of absolute weights a layer keeps its width."""


@torch.no_grad()
def shrink_for_intervals(model: nn.Module) -> None:
    """Scale down all layers but the last, so that intervals do not widen from one to the next.

    This is the scale of Shi et al., "Fast certified robust training with short warmup". From PyTorch's own,
    training on intervals tends to switch every ReLU off.
    """
    kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    for layer in [module for module in model.modules() if isinstance(module, kinds)][:-1]:
        if layer.weight.requires_grad:
            layer.weight *= (_MOST_GROWTH / layer.weight.abs().flatten(1).sum(1).mean()).clamp(max=1)


class _TrainableGraph(NetworkGraph):
    """Its constants keep their gradients, and the model's precision."""

    def __init__(self, classifier: TorchClassifier) -> None:
        super().__init__(classifier.n_values, classifier.device)
        self._dtype = classifier.working_dtype

    def constant(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=self._dtype, device=self.device)


class IntervalBounds:
    """Build it with the model in evaluation mode. It raises `ValueError` for one that proofs cannot read."""

    def __init__(self, classifier: TorchClassifier, rows: Tensor) -> None:
        try:
            self._trace = traced(classifier, rows, lambda: None)
        except Unsupported as reason:
            raise ValueError(f"the model cannot be trained on bounds, because {reason}") from None

    def worst_logits(self, low: Tensor, high: Tensor, labels: Tensor) -> Tensor:
        """Bound from above, over each row's box, each class's logit less that of the row's label."""
        network, last = self._graph()
        weights, biases = self._last_layers(network, last)
        middles, halves = {0: (high + low) / 2}, {0: (high - low) / 2}
        for index in range(1, max(weights) + 1):
            if isinstance(layer := network.nodes[index], ReluNode):
                middle, half = middles[layer.source], halves[layer.source]
                top = (middle + half).relu_()
                halves[index] = (top - (middle - half).relu_()) / 2
                middles[index] = top - halves[index]
            else:
                middles[index], halves[index] = network.interval(index, middles, halves)
        logits = sum((middles[node] @ each.T for node, each in weights.items()), biases)
        worst = logits - logits.gather(1, labels[:, None])
        for node, each in weights.items():
            worst = worst + ((each - each[labels, None]).abs() @ halves[node][..., None])[..., 0]
        return worst

    def _last_layers(self, network: NetworkGraph, last: int) -> tuple[dict[int, Tensor], Tensor]:
        """Write the logits as a linear function of earlier nodes, so that their differences lose nothing."""
        trace, size = self._trace, network.sizes[last]
        weights = {last: network.constant(torch.eye(size) if size > 1 else [[0], [1]])}
        biases = network.constant(
            [0] * size if size > 1 else [0 if trace.squash else trace.classifier.threshold, 0]
        )
        for index in range(last, 0, -1):
            layer = network.nodes[index]
            if index not in weights or index in network.maxima or not isinstance(layer, AffineNode):
                continue
            if not any(
                isinstance(term, PoolingMap) for term in layer.terms
            ):  # Its transpose has no gradient.
                carried = weights.pop(index)
                biases = biases + carried @ layer.bias
                for term in layer.terms:
                    weights[term.source] = weights.get(term.source, 0) + term.transposed(carried)
        return weights, biases

    def _graph(self) -> tuple[NetworkGraph, int]:
        """Replay the trace on the present weights. Return the graph, and the node of the logits."""
        network, nodes = _TrainableGraph(self._trace.classifier), {1: 0}  # Node 1 only rounds the input.
        tensors: dict[int, Tensor] = {}

        def present(value: Any) -> Any:
            if isinstance(value, TracedTensor):
                return replace(value, node=nodes[value.node])
            if isinstance(value, dict):
                return {name: present(item) for name, item in value.items()}
            return (
                [*map(present, value)] if isinstance(value, list | tuple) else tensors.get(id(value), value)
            )

        for step in self._trace.steps:
            if isinstance(step, ConstantStep):
                result = step.function(*present(step.args), **present(step.kwargs))
                tensors |= zip(map(id, tensors_in(step.result)), tensors_in(result), strict=True)
                continue
            call = replace(step.call, network=network, arguments=present(step.call.arguments))
            try:
                nodes[step.node] = RULES[step.name](call)
            except Unsupported:  # All that has changed is the weights, and NaN equals nothing.
                raise FloatingPointError(
                    "the weights are NaN; scale X, or lower the optimizer's rate"
                ) from None
        return network, nodes[self._trace.node]
