"""Branch and bound: where the lines are too loose, a ReLU's two sides are bounded one by one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .propagation import functions_per_pass
from .relaxation import Dual, Relaxation

_FIRST_STEPS, _LATER_STEPS = 20, 8


class Cases(NamedTuple):
    """Each is a row, the lead of its label over one rival, and the side of 0 that some units keep to."""

    rows: Tensor
    leads: Tensor
    sides: Tensor
    slopes: Tensor
    prices: Tensor

    def take(self, chosen: Tensor | slice) -> "Cases":
        return Cases(*(values[chosen] for values in self))


def proved_by_cases(
    relaxation: Relaxation, rows: Tensor, leads: Tensor, n_cases: int, checkpoint: Callable[[], None]
) -> Tensor:
    """For each row, whether all its `leads` are shown to be above 0 within `n_cases` splits.

    `rows` gives the row of each lead.
    """
    slopes = relaxation.plain_dual.slopes[rows].float()
    cases = Cases(rows, leads[:, None], torch.zeros_like(slopes, dtype=torch.int8), slopes, 0 * slopes)
    n_rows, steps, size = len(relaxation.lower), _FIRST_STEPS, functions_per_pass(relaxation.network) // 2
    spent = rows.new_zeros(n_rows)
    while len(cases.rows):
        parts = []
        for start in range(0, len(cases.rows), size):
            parts.append(_open_cases(relaxation, cases.take(slice(start, start + size)), steps, checkpoint))
        *columns, units = map(torch.cat, zip(*parts, strict=True))
        cases, steps = Cases(*columns), _LATER_STEPS
        spent += cases.rows.bincount(minlength=n_rows)
        spent[cases.rows[units < 0]] = n_cases + 1
        kept = (spent[cases.rows] <= n_cases).nonzero()[:, 0]
        cases = cases.take(kept.repeat(2))
        sides = cases.sides.new_tensor([1, -1]).repeat_interleave(len(kept))
        cases.sides.scatter_(2, units[kept].repeat(2)[:, None, None], sides[:, None, None])
    return spent <= n_cases


def _open_cases(
    relaxation: Relaxation, cases: Cases, steps: int, checkpoint: Callable[[], None]
) -> tuple[Tensor, ...]:
    """Those that the bound leaves open, with better duals, and then the unit to split in each, or -1."""
    part, last = relaxation.take(cases.rows).split(cases.sides), relaxation.network.last
    slopes, prices = part.improved(
        last, cases.leads, Dual(cases.slopes, cases.prices), steps, checkpoint, cases.sides
    )
    assert prices is not None
    bound = part.bound(last, cases.leads, Dual(slopes, prices))
    weights, gaps = part.unit_weights(bound), part.chords[1]
    # The chord's intercept is what the bound pays for a unit. One with a positive weight costs far less.
    costs, units = (torch.maximum(-weights, weights / 10) * gaps).nan_to_num_(0)[:, 0].max(1)
    is_open = ~(bound.values[:, 0] > 0)
    units = units.masked_fill_(costs <= 0, -1)
    return *cases._replace(slopes=slopes, prices=prices).take(is_open), units[is_open]
