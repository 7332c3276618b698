"""One operation of a traced model, and the ways to read its operands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .maps import Map, Selection
from .network import Network, Unsupported


@dataclass(frozen=True)
class Traced:
    """A tensor that depends on the input. Its values are those of a node, for one row after another."""

    node: int
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Call:
    """One operation as the model ran it on `n_rows` rows, with its arguments by name, the first one first."""

    network: Network
    n_rows: int
    function: Any
    arguments: dict[str, Any]
    result: Tensor

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def only(self, name: str) -> Traced:
        """That argument, which must be the only one to depend on the input."""
        traced = [key for key, value in self.arguments.items() if isinstance(value, Traced)]
        require(traced == [name], "with weights that depend on the input")
        operand: Traced = self[name]
        return operand

    def batched(self, name: str) -> Traced:
        operand = self.only(name)
        require(operand.shape[:1] == (self.n_rows,), "across the rows of a batch")
        return operand

    def on(self, first: Any) -> Tensor:
        """The same operation on another first argument."""
        result: Tensor = self.function(first, **dict(list(self.arguments.items())[1:]))
        return result

    def per_row(self, constant: Any) -> Tensor:
        """A constant, spread over one row of the result."""
        return self.same_for_all(self.network.constant(constant).expand(self.result.shape))

    def per_channel(self, constant: Tensor | None, default: float) -> Tensor:
        trailing = [1] * (self.result.ndim - 2)
        return self.per_row(default if constant is None else constant.view(-1, *trailing))

    def same_for_all(self, values: Tensor) -> Tensor:
        require(values.numel() % self.n_rows == 0, "across the rows of a batch")
        rows = values.reshape(self.n_rows, -1)
        require(bool((rows == rows[0]).all()), "across the rows of a batch")
        return rows[0].clone()

    def moved(self, operand: Traced, move: Callable[[Tensor], Tensor], factor: Any = 1.0) -> Map:
        """What `move` does to the operand, as seen from what it does to the numbers 1, 2, ..."""
        network, size = self.network, self.network.sizes[operand.node]
        numbers = torch.arange(1, self.n_rows * size + 1, device=network.device).view(operand.shape)
        numbers = move(numbers)
        require(numbers.numel() % self.n_rows == 0, "across the rows of a batch")
        numbers = numbers.reshape(self.n_rows, -1)
        offsets = size * torch.arange(self.n_rows, device=network.device)[:, None]
        numbers = self.same_for_all(torch.where(numbers > 0, numbers - offsets, 0))
        if numbers.equal(torch.arange(1, size + 1, device=network.device)):
            return network.times(operand.node, factor)
        return Selection(operand.node, network.constant(factor) * (numbers > 0), (numbers - 1).relu(), size)

    def spread(self, operand: Traced, factor: Any = 1.0) -> Map:
        return self.moved(operand, lambda numbers: numbers.expand(self.result.shape), factor)

    def rounded(self, terms: list[Map], bias: Any = 0.0, **rounding: Any) -> int:
        return self.network.affine(terms, bias, dtype=self.result.dtype, **rounding)


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)
