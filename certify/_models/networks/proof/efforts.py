"""Proofs that rows are safe, at rising effort."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .network import Network
from .propagation import functions_per_pass, relaxed
from .region import Region
from .splitting import proved_by_cases

_MOST_HELD_VALUES = 2**24


class Effort(NamedTuple):
    n_units: int
    """How many units of a layer get a backward pass of their own."""
    steps: int = 0
    """Steps of ascent for the slopes of those passes."""
    n_splits: int | None = None
    """For each row. With None the slopes of the last pass are not optimised either."""


_ALL = 2**31
EFFORTS = (Effort(128), Effort(_ALL), Effort(_ALL, 0, 16), *(Effort(_ALL, 8, 4**k) for k in range(3, 8)))


def proofs(
    network: Network, region: Region, labels: Tensor, effort: Effort, checkpoint: Callable[[], None]
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Batches of the rows, each with whether a row's label is proved to lead throughout its region,
    and the point of that region at which the bound on the lead was least.

    `checkpoint` is called often, and may raise to end the work.
    """
    n_classes, n_values = network.sizes[-1], sum(network.sizes)
    size = min(
        functions_per_pass(network) // n_classes, _MOST_HELD_VALUES // n_values // (effort.n_splits or 1)
    )
    size = max(1, size)
    for start in range(0, len(labels), size):
        checkpoint()
        batch = slice(start, start + size)
        yield batch, *_proved(network, region.take(batch), labels[batch], effort, checkpoint)


@torch.no_grad()
def _proved(
    network: Network, region: Region, labels: Tensor, effort: Effort, checkpoint: Callable[[], None]
) -> tuple[Tensor, Tensor]:
    relaxation = relaxed(network, region, effort.n_units, effort.steps, checkpoint)
    classes = torch.eye(network.sizes[-1], dtype=torch.float64, device=network.device)
    leads = classes[labels, None] - classes
    values = []
    for part in torch.split(leads, functions_per_pass(network), 1):
        checkpoint()
        values.append(relaxation.bound(network.last, part).values)
    least = torch.cat(values, 1).masked_fill_(classes[labels] > 0, torch.inf)
    is_open = ~(least > 0)  # NaN proves nothing.
    nearest = classes[labels] - classes[least.argmin(1)]
    tightest = relaxation.bound(network.last, nearest[:, None]).point[:, 0]
    if effort.n_splits is None or network.n_units == 0:
        return ~is_open.any(1), tightest
    rows = is_open.nonzero()[:, 0]
    return proved_by_cases(relaxation, rows, leads[is_open], effort.n_splits, checkpoint), tightest
