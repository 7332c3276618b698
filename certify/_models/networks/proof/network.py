"""A network as a graph of affine nodes and ReLUs, and how far rounding can take it from real arithmetic."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .maps import Map, Scaling

OWN_ROUNDING = 2.0**-28
"""Covers the proof's own float64 arithmetic, as a share of the size of the terms: 2**24 roundings, twice."""
_LEAST_SLACK = 2.0**-100


class Unsupported(Exception):
    """No proof can be tried. The text completes "Nothing is proved, because"."""


@dataclass(frozen=True, eq=False)
class Affine:
    """The sum of its terms and its bias."""

    terms: tuple[Map, ...]
    bias: Tensor
    dtype: torch.dtype | None = None
    """What the model rounds to here; None where it computes exactly."""
    n_roundings: int = 2
    """Those beyond one for each product."""
    bias_size: Tensor | None = None
    """The sum of the sizes of the bias's parts, if the model may add them one by one."""

    def linear(self, values: dict[int, Tensor], *, absolute: bool = False) -> Tensor:
        first, *others = ((t.absolute if absolute else t).apply(values[t.source]) for t in self.terms)
        return sum(others, first)

    def slack(self, magnitudes: dict[int, Tensor]) -> Tensor:
        """The most by which the model's value differs from the exact result for the model's own inputs.

        Summed in any order, n products are off by at most ((1 + u)**n - 1) times the sum of their sizes,
        where u is the unit roundoff, and by n of the least floats where they underflow.
        """
        sizes = self.linear(magnitudes, absolute=True)
        sizes += self.bias.abs() if self.bias_size is None else self.bias_size
        if self.dtype is None:
            return OWN_ROUNDING * sizes
        floats = torch.finfo(self.dtype)
        n_terms = sum(term.n_terms(magnitudes[term.source]) for term in self.terms)
        count = torch.as_tensor(n_terms + self.n_roundings).to(sizes)
        share = torch.expm1(count * floats.eps / 2)
        slack = (share + OWN_ROUNDING) * sizes
        slack += (1 + share) * count * max(floats.tiny * floats.eps, _LEAST_SLACK)
        return slack.masked_fill_(sizes + slack >= floats.max, torch.nan)  # The model may overflow.


@dataclass(frozen=True, eq=False)
class Relu:
    source: int
    units: slice
    """Its place among all the network's ReLU units."""


class Network:
    """Node 0 is the input, each other node reads earlier ones, and the last gives one score per class."""

    def __init__(self, n_inputs: int, device: torch.device) -> None:
        self.device, self.sizes, self.n_units = device, [n_inputs], 0
        self.nodes: dict[int, Affine | Relu] = {}
        self.depths = [0]
        """For each node, the most maps that mix values on a way to it."""

    @property
    def last(self) -> int:
        return len(self.nodes)

    def constant(self, values: Any) -> Tensor:
        return torch.asarray(values, dtype=torch.float64, device=self.device, copy=True, requires_grad=False)

    def affine(self, terms: list[Map], bias: Any = 0.0, **rounding: Any) -> int:
        size = terms[0].apply(self.constant(0.0).expand(1, self.sizes[terms[0].source])).shape[1]
        mixes = len(terms) > 1 or not isinstance(terms[0], Scaling)
        depth = max(self.depths[term.source] for term in terms) + mixes
        return self._add(Affine(tuple(terms), self.constant(bias).expand(size), **rounding), size, depth)

    def scaled(self, source: int, factor: Any = 1.0, bias: Any = 0.0, **rounding: Any) -> int:
        return self.affine([self.times(source, factor)], bias, **rounding)

    def times(self, source: int, factor: Any = 1.0) -> Map:
        return Scaling(source, self.constant(factor))

    def relu(self, source: int) -> int:
        size = self.sizes[source]
        self.n_units += size
        return self._add(Relu(source, slice(self.n_units - size, self.n_units)), size, self.depths[source])

    def maximum(self, first: int, second: int) -> int:
        excess = self.relu(self.affine([self.times(second), self.times(first, -1)]))
        return self.affine([self.times(first), self.times(excess)])

    def squashed(self, source: int, dtype: torch.dtype) -> int:
        """A last softmax or sigmoid keeps the order of its inputs, unless they are so near that it ties."""
        return self.scaled(source, dtype=dtype, n_roundings=64, bias_size=self.constant(1.0))

    def evaluate(self, rows: Tensor, node: int, *, absolute: bool = False) -> Tensor:
        """Return a node's values in the dtype of the rows; with `absolute`, as if no term were negative."""
        values = {0: rows}
        for index in range(1, node + 1):
            if isinstance(layer := self.nodes[index], Relu):
                values[index] = values[layer.source].relu()
            else:
                bias = layer.bias.abs() if absolute else layer.bias
                values[index] = layer.linear(values, absolute=absolute) + bias.to(rows.dtype)
        return values[node]

    def _add(self, node: Affine | Relu, size: int, depth: int) -> int:
        self.nodes[len(self.sizes)] = node
        self.sizes.append(size)
        self.depths.append(depth)
        return self.last
