"""Ascent on the dual variables of a bound. It runs in float32, since any dual variables give a true bound."""

from collections.abc import Callable

import torch
from torch import Tensor

from .bound_propagation import DualVariables, LinearRelaxation

_SLOPE_RATE, _RATE_DECAY = 0.5, 0.85
_GRADIENT_SHARE, _INPUT_SHARE = 0.3, 0.7
"""The weight of the latest step in each running mean."""


def improved_dual(
    relaxation: LinearRelaxation,
    node: int,
    coefficients: Tensor,
    start: DualVariables,
    steps: int,
    check_time: Callable[[], None],
    widths: Tensor | None = None,
    rate: float = 1.0,
) -> DualVariables:
    """Return the best dual variables that some steps meet.

    A slope moves along its mean gradient, divided by the gradient's mean size. A multiplier takes the step of
    an augmented Lagrangian: it stays 0 until its unit's input leaves its bounds. That needs the `widths` of
    the units before any split, with 0 for those that are to have no multiplier.
    """
    rough, coefficients = relaxation.rough(), coefficients.float()
    least, most = (rough.lower >= 0).float(), (rough.upper > 0).float()
    slopes = start.slopes.float().expand(*coefficients.shape[:2], -1).clamp(least, most)
    multipliers = start.multipliers
    best = DualVariables(slopes.clone(), None if multipliers is None else multipliers.clone())
    bound = rough.bound(node, coefficients, best)
    values, weights, inputs = bound.values, rough.unit_weights(bound), rough.unit_inputs(bound, slopes)
    mean_inputs, mean, size = inputs.clone(), torch.zeros_like(slopes), torch.full_like(slopes, 1e-20)
    lengths = None if widths is None else _step_lengths(weights, widths.float()).mul_(rate)
    for step in range(steps):
        check_time()
        if step:
            weights, inputs = rough.unit_weights(bound), rough.unit_inputs(bound, slopes)
        gradient = weights.relu_().mul_(inputs)
        mean.lerp_(gradient, _GRADIENT_SHARE)
        size.lerp_(gradient.abs_(), _GRADIENT_SHARE)
        slopes.addcdiv_(mean, size, value=_SLOPE_RATE * rate * _RATE_DECAY**step).clamp_(least, most)
        if multipliers is not None and lengths is not None:
            multipliers = torch.addcmul(multipliers, lengths, mean_inputs.lerp_(inputs, _INPUT_SHARE))
            multipliers -= multipliers.clamp(lengths * rough.lower, lengths * rough.upper)
            lengths *= _RATE_DECAY
        bound = rough.bound(node, coefficients, now := DualVariables(slopes, multipliers))
        is_better = (bound.values > values).float()[..., None]
        values = torch.fmax(values, bound.values)
        for kept, latest in zip(best, now, strict=True):
            if kept is not None and latest is not None:
                kept.lerp_(latest, is_better)
    best.slopes.nan_to_num_(0).clamp_(0, 1)
    if best.multipliers is not None:
        best.multipliers.nan_to_num_(0, 0, 0)
    return best


def _step_lengths(weights: Tensor, widths: Tensor) -> Tensor:
    """Let an input that is out by its unit's width move the multiplier by about the size of a weight."""
    inverses, sizes = widths.reciprocal().nan_to_num_(0, 0, 0), weights.abs()
    usual = (sizes * widths).sum(-1, keepdim=True) / widths.count_nonzero(-1)[..., None].clamp_(min=1)
    return sizes.addcmul_(usual, inverses).mul_(inverses)
