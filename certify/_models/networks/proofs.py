"""Proofs that a row's label leads throughout its region, or that a target never does.

They come in rounds of rising cost: bound propagation first, and then branch and bound on the leads. The last
rounds take one row at a time, condense its network, and use branch and bound on the hidden units too.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from certify._threat.tensors import InputRegion

from .bound_propagation import LinearRelaxation, functions_per_pass, propagate_bounds
from .branch_and_bound import MOST_HELD_VALUES, bound_outputs, prove_leads
from .condensing import Condenser
from .dual_ascent import improved_dual
from .envelopes import bound_by_envelopes
from .graph import AffineNode, NetworkGraph

_ALL = 2**31
_MOST_OPTIMISED_UNITS = 64
_PRODUCTS_A_UNIT = 100
"""What a bound does for each ReLU takes about as long as so many products."""
_PRODUCTS_A_SPLIT = 2**17


class ProofSettings(NamedTuple):
    """How much work one round of proofs may do."""

    n_units: int
    """How many units of a layer get a backward pass of their own."""
    steps: int = 0
    """How many steps of ascent the slopes of those passes get."""
    n_splits: int | None = None
    """How many splits each row may use. With None, the slopes of the last pass are not optimised either."""
    n_unit_splits: int = 0
    """How many splits each layer of a small condensed network may use, and its leads too."""


PROOF_ROUNDS = (
    ProofSettings(128),
    ProofSettings(_ALL),
    ProofSettings(_ALL, 0, 16),
    ProofSettings(_ALL, 8, 64),
    *(ProofSettings(_ALL, 8, 4**k, 4 ** (k + 1)) for k in range(4, 9)),
)


class Proofs(NamedTuple):
    """For each row, whether it is proved, the point that came nearest to an attack, and a bound's slopes."""

    proved: Tensor
    tightest: Tensor
    slopes: Tensor


def prove_in_batches(
    network: NetworkGraph,
    region: InputRegion,
    labels: Tensor,
    settings: ProofSettings,
    check_time: Callable[[], None],
    target: int | None = None,
) -> Iterator[tuple[slice, Proofs]]:
    """Yield batches of the rows, with their proofs.

    With a `target`, a row is proved if any one class stays ahead of that. `check_time` is called often, and
    may raise to end the work.
    """
    n_classes, n_values = network.sizes[-1], sum(network.sizes)
    size = min(
        functions_per_pass(network) // n_classes, MOST_HELD_VALUES // n_values // (settings.n_splits or 1)
    )
    size = 1 if settings.n_unit_splits else max(1, size)
    prove = partial(_proved, network, check_time=check_time, target=target)
    for start in range(0, len(labels), size):
        check_time()
        batch = slice(start, start + size)
        part, own = region.take(batch), labels[batch]
        if settings != PROOF_ROUNDS[0]:
            yield batch, prove(part, own, settings)
            continue
        proofs = prove(part, own, ProofSettings(0))  # Intervals cost next to nothing, and often suffice.
        if len(rest := (~proofs.proved).nonzero()[:, 0]):
            for values, later in zip(proofs, prove(part.take(rest), own[rest], settings), strict=True):
                values[rest] = later
        yield batch, proofs


@torch.no_grad()
def _proved(
    network: NetworkGraph,
    region: InputRegion,
    labels: Tensor,
    settings: ProofSettings,
    check_time: Callable[[], None],
    target: int | None,
) -> Proofs:
    relaxation, condenser = relaxed(network, region, settings, check_time)
    classes = torch.eye(network.sizes[-1], dtype=torch.float64, device=network.device)
    if target is not None:
        labels = torch.full_like(labels, target)
    leads = (classes[labels, None] - classes) * (1 if target is None else -1)
    values = []
    for part in torch.split(leads, functions_per_pass(network), 1):
        check_time()
        values.append(relaxation.bound(network.last, part).values)
    least = torch.cat(values, 1).masked_fill_(classes[labels] > 0, torch.inf)
    if target is not None:  # Only the class with the best bound has to lead.
        best = least.nan_to_num(-torch.inf).masked_fill_(classes[labels] > 0, -torch.inf).argmax(1, True)
        best = torch.where(best == target, (target + 1) % len(classes), best)
        least, leads = least.gather(1, best), leads.take_along_dim(best[..., None], 1)
    is_open = ~(least > 0)  # NaN proves nothing.
    nearest = relaxation.bound(network.last, leads.take_along_dim(least.argmin(1)[:, None, None], 1))
    tightest = nearest.point[:, 0]
    if settings.n_splits is None or not network.n_units:
        return Proofs(~is_open.any(1), tightest, nearest.slopes[:, 0])
    rows, rivals = is_open.nonzero(as_tuple=True)
    if len(rows):
        is_open[rows, rivals] = ~(bound_by_envelopes(relaxation, rows, leads[rows, rivals], check_time) > 0)
        rows, rivals = is_open.nonzero(as_tuple=True)
    if len(rows):
        n_splits, every = settings.n_splits, torch.arange(len(classes), device=network.device)
        small = condenser and condenser.with_outputs(relaxation, network.last, every)
        if small and small.network.n_units:
            relaxation, n_splits = small, max(n_splits, _affordable(settings.n_unit_splits, small.network))
        proved, attained, points = prove_leads(relaxation, rows, leads[rows, rivals], n_splits, check_time)
        is_open[rows, rivals] = ~proved
        is_least = (
            attained == attained.new_zeros(len(labels)).scatter_reduce_(0, rows, attained, "amin")[rows]
        )
        tightest[rows[is_least]] = points[is_least]
    return Proofs(~is_open.any(1), tightest, nearest.slopes[:, 0])


def relaxed(
    network: NetworkGraph, region: InputRegion, settings: ProofSettings, check_time: Callable[[], None]
) -> tuple[LinearRelaxation, Condenser | None]:
    """Bound every unit's input as tightly as the settings allow. Also return any condenser that was used."""
    condenser = Condenser(network, region, check_time) if settings.n_unit_splits else None
    tighten = partial(_tighten, settings, condenser, check_time)
    return propagate_bounds(network, region, tighten, check_time), condenser


def _tighten(
    settings: ProofSettings,
    condenser: Condenser | None,
    check_time: Callable[[], None],
    so_far: LinearRelaxation,
    node: int,
    low: Tensor,
    high: Tensor,
) -> None:
    by_passes = partial(_tighten_by_passes, so_far, node, low, high, check_time=check_time)
    by_passes(n_units=settings.n_units, steps=0)
    if so_far.network.depths[node] <= 1 or not settings.steps:
        return
    is_unstable = (low[0] < 0) & (high[0] > 0)
    if condenser is not None and is_unstable.any():
        importances = so_far.network.path_weights(node)
        costs = (torch.minimum(-low[0], high[0]) * importances).where(is_unstable, -1)
        most = max(_MOST_OPTIMISED_UNITS, _affordable(settings.n_unit_splits, condenser.up_to(so_far, node)))
        places = costs.topk(min(most, int(is_unstable.sum()))).indices
        if (small := condenser.with_outputs(so_far, node, places)) is not None and small.network.n_units:
            n_splits = _affordable(settings.n_unit_splits, small.network)
            lower, upper = bound_outputs(small, importances[places], n_splits, check_time)
            low[0, places], high[0, places] = low[0, places].maximum(lower), high[0, places].minimum(upper)
            return
    by_passes(n_units=_MOST_OPTIMISED_UNITS, steps=settings.steps)


def _tighten_by_passes(
    so_far: LinearRelaxation,
    node: int,
    low: Tensor,
    high: Tensor,
    *,
    n_units: int,
    steps: int,
    check_time: Callable[[], None],
) -> None:
    """Give up to `n_units` unstable units a backward pass each, with `steps` of ascent on its slopes."""
    instability = torch.minimum(-low, high).nan_to_num_(0)
    counts = (instability > 0).sum(1).clamp_(max=n_units)
    if (most := int(counts.max())) == 0:
        return
    ranked, room = instability.topk(most).indices, functions_per_pass(so_far.network) // 2
    for rows in torch.split(counts.argsort(), max(1, room // most)):
        part, count = so_far.take(rows), int(counts[rows].max())
        for units in torch.split(ranked[rows, :count], room, 1) if count else ():
            check_time()
            picks = low.new_zeros(*units.shape, low.shape[1]).scatter_(2, units[..., None], 1)
            picks = torch.cat([picks, -picks], 1)
            dual = improved_dual(part, node, picks, part.initial_dual, steps, check_time) if steps else None
            least, negated = part.bound(node, picks, dual).values.chunk(2, 1)
            places = rows[:, None], units
            low[places], high[places] = low[places].maximum(least), high[places].minimum(-negated)


def _affordable(n_splits: int, network: NetworkGraph) -> int:
    """Give a larger network fewer splits, so that they take about as long."""
    terms = [term for node in network.nodes.values() if isinstance(node, AffineNode) for term in node.terms]
    n_products = sum(term.weights.numel() for term in terms) + _PRODUCTS_A_UNIT * network.n_units
    return n_splits * _PRODUCTS_A_SPLIT // max(_PRODUCTS_A_SPLIT, n_products)
