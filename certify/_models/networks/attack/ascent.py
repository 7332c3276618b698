"""One run on a batch: projected ascent, hops between local maxima, or a search with no gradient."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..classifier import Classifier
from .balls import Ball
from .losses import Goal, margin_at, mean_slope

STEPS_BETWEEN_GPU_READS = 10
COPIES_PER_HOP = 4

_WORTH_DROPPING = 1 / 16
_GROWTH, _SHRINKAGE = 1.1, 0.7
_STEPS_PER_HOP = 10


class Run(NamedTuple):
    moves: Tensor
    """For each row, the move with the greatest margin."""
    margins: Tensor
    flat: Tensor
    """Unbroken rows whose gradient was zero at some step."""
    overflowed: Tensor
    """Rows whose gradient was not finite at some step."""


def steps_between_reads(device: torch.device) -> int:
    return 1 if device.type == "cpu" else STEPS_BETWEEN_GPU_READS


def ascend(
    classifier: Classifier,
    ball: Ball,
    goal: Goal,
    moves: Tensor,
    *,
    steps: int,
    step_size: float | None,
    stop_early: bool,
    copies: int = 1,
    nearby: bool = False,
) -> Run:
    """Climb from `moves`. With `stop_early`, a row leaves the batch once a wrong class leads, or once a step
    no longer moves it, since every later step would then be the same.

    The batch may be several `copies` of its rows, one after another. The best of a row's copies is returned.

    With no `step_size`, the first step goes to the best point of the loss's tangent plane, which is exact
    for a linear model. Later ones grow while a row's loss rises and shrink when it falls, under a ceiling
    that comes down from the ball's diameter to nothing. A climb that is to stay `nearby` has no such
    first step, and a lower ceiling.
    """
    final, live = _nothing_yet(moves), _nothing_yet(moves)
    rows = torch.arange(len(moves), device=moves.device)
    sizes, last_loss = torch.full_like(live.margins, 2 * ball.radius), live.margins.clone()
    interval = steps_between_reads(moves.device)
    for step in range(steps):
        loss, margin, gradient = mean_slope(classifier, ball.centers + moves, goal)
        # Until the end, `overflowed` is the steepest slope so far.
        steepness = gradient.abs().sum(1)
        live.flat.logical_or_(steepness == 0)
        live.overflowed.clamp_(min=steepness)
        _keep_best(live, moves, margin)
        gradient, before = gradient.nan_to_num(0, 0, 0), moves
        if step_size is not None:
            moves = ball.step(moves, gradient, step_size)
        elif step == 0 and not nearby:
            moves = ball.extreme(gradient)
        else:
            ceiling = ball.radius * (1 + math.cos(math.pi * step / steps)) / (3 if nearby else 1)
            sizes = (sizes * torch.where(loss > last_loss, _GROWTH, _SHRINKAGE)).clamp_(max=ceiling)
            moves = ball.step(moves, gradient, sizes[:, None])
        last_loss = loss
        if stop_early and step % interval == 0:
            moving = (moves - before).abs_().sum(1) > 0
            kept = (moving & _unbroken(live.margins, rows, len(final.moves), copies)).nonzero()[:, 0]
            if len(kept) <= (1 - _WORTH_DROPPING) * len(rows):
                _hand_in(final, rows, live)
                ball, goal = ball.take(kept), goal.take(kept)
                rows, moves, sizes, last_loss, *state = (
                    values.index_select(0, kept) for values in (rows, moves, sizes, last_loss, *live)
                )
                live = Run(*state)
            if len(kept) == 0:
                break
    else:
        _keep_best(live, moves, margin_at(classifier, ball.centers + moves, goal))
        _hand_in(final, rows, live)
    moves, margins, flat, steepest = (torch.unflatten(values, 0, (copies, -1)) for values in final)
    margins, winners = margins.max(0)
    flat = flat.any(0) & (margins <= 0)
    return Run(moves.take_along_dim(winners[None, :, None], 0)[0], margins, flat, ~steepest.isfinite().all(0))


def hop(
    classifier: Classifier, ball: Ball, goal: Goal, moves: Tensor, generator: torch.Generator, *, steps: int
) -> Run:
    """Leave a local maximum: redraw 5% to 50% of each move's values, climb a little, and keep the best.

    Adversarially trained networks have dead units, behind which no gradient shows the way.
    """
    best = _nothing_yet(moves)
    _keep_best(best, moves, margin_at(classifier, ball.centers + moves, goal))
    copies = torch.arange(len(moves), device=moves.device).repeat(COPIES_PER_HOP)
    ball, goal = ball.take(copies), goal.take(copies)
    climb = partial(ascend, classifier, ball, goal, step_size=None, stop_early=False, nearby=True)
    for _ in range(math.ceil(steps / _STEPS_PER_HOP)):
        fresh = ball.extreme(torch.empty_like(ball.centers).normal_(generator=generator))
        shares = 0.05 * 10 ** torch.empty_like(fresh[:, :1]).uniform_(generator=generator)
        redrawn = torch.empty_like(fresh).uniform_(generator=generator) < shares
        start = ball.project(torch.where(redrawn, fresh, best.moves[copies]))
        run = climb(start, steps=_STEPS_PER_HOP, copies=COPIES_PER_HOP)
        _keep_best(best, run.moves, run.margins)
    return best


def search_at_random(
    classifier: Classifier, ball: Ball, goal: Goal, generator: torch.Generator, *, steps: int
) -> Run:
    """For rows with no usable gradient: try extreme points, reversing ever fewer values of the best one."""
    direction = torch.empty_like(ball.centers).normal_(generator=generator)
    best, last_share = _nothing_yet(torch.zeros_like(direction)), min(0.5, 1 / direction.shape[1])
    for step in range(steps):
        opposite = torch.empty_like(direction).normal_(generator=generator).copysign_(-direction)
        chance = torch.empty_like(direction).uniform_(generator=generator)
        tried = torch.where(chance < 0.5 * (2 * last_share) ** math.sqrt(step / steps), opposite, direction)
        moves = ball.extreme(tried)
        margin = margin_at(classifier, ball.centers + moves, goal)
        # Equals are taken too, so that the search wanders across a plateau.
        direction = torch.where((margin >= best.margins)[:, None], tried, direction)
        _keep_best(best, moves, margin)
        if step % STEPS_BETWEEN_GPU_READS == 0 and bool((best.margins > 0).all()):
            break
    return best


def _nothing_yet(moves: Tensor) -> Run:
    zeros = moves.new_zeros(len(moves))
    return Run(moves.clone(), zeros - torch.inf, zeros.bool(), zeros)


def _unbroken(margins: Tensor, rows: Tensor, n_rows: int, copies: int) -> Tensor:
    """For each of the rows that are left, whether neither it nor a copy of it is broken."""
    if copies > 1:
        originals = rows % (n_rows // copies)
        margins = margins.new_zeros(n_rows).scatter_reduce_(0, originals, margins, "amax")[originals]
    return margins <= 0


def _keep_best(run: Run, moves: Tensor, margin: Tensor) -> None:
    better = margin > run.margins  # False for NaN.
    torch.where(better[:, None], moves, run.moves, out=run.moves)
    torch.where(better, margin, run.margins, out=run.margins)


def _hand_in(final: Run, rows: Tensor, live: Run) -> None:
    for whole, part in zip(final, live, strict=True):
        whole.index_copy_(0, rows, part)
