"""One run of projected ascent on a batch, and the losses that it climbs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ._balls import Ball
from ._classifier import Classifier

STEPS_BETWEEN_GPU_READS = 10
DRAWS_OF_A_RANDOM_MODEL = 8

_WORTH_DROPPING = 1 / 32
_GROWTH, _SHRINKAGE = 1.5, 0.7


@dataclass(frozen=True, eq=False)
class Goal:
    """What a batch of rows is to be moved away from, and towards."""

    labels: Tensor
    rivals: Tensor | None = None
    """The class to aim at. With None, the one that leads at each step."""
    smooth: bool = False

    def take(self, rows: Tensor) -> "Goal":
        return Goal(self.labels[rows], None if self.rivals is None else self.rivals[rows], self.smooth)

    def measure(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The loss to climb, and the margin by which the best wrong class leads."""
        own = logits.gather(1, self.labels[:, None])[:, 0]
        others = logits.scatter(1, self.labels[:, None], -torch.inf)
        margin = others.max(1).values - own
        if self.rivals is not None:
            return logits.gather(1, self.rivals[:, None])[:, 0] - own, margin
        # Cross-entropy is the softplus of this: the same direction, which here cannot underflow.
        return others.logsumexp(1) - own if self.smooth else margin, margin


class Run(NamedTuple):
    moves: Tensor
    """For each row, the move with the greatest margin."""
    margins: Tensor
    flat: Tensor
    """Rows whose gradient was zero at most steps."""
    overflowed: Tensor
    """Rows whose gradient was not finite at some step."""


def slope(classifier: Classifier, points: Tensor, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the margin and the loss's gradient, which is zero if the model has none."""
    points = points.detach().requires_grad_()
    loss, margin = goal.measure(classifier.logits(points))
    if not loss.requires_grad:
        return loss, margin, torch.zeros_like(points)
    (gradient,) = torch.autograd.grad(loss.sum(), points, materialize_grads=True)
    return loss.detach(), margin.detach(), gradient


def mean_slope(classifier: Classifier, points: Tensor, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
    if classifier.is_steady:
        return slope(classifier, points, goal)
    draws = [slope(classifier, points, goal) for _ in range(DRAWS_OF_A_RANDOM_MODEL)]
    loss, margin, gradient = (torch.stack(values).mean(0) for values in zip(*draws, strict=True))
    return loss, margin, gradient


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
) -> Run:
    """Climb from `moves`. With `stop_early`, a row leaves the batch once a wrong class leads.

    With no `step_size`, the first step goes to the best point of the loss's tangent plane, which is exact
    for a linear model. Later ones grow while a row's loss rises and shrink when it falls, under a ceiling
    that comes down from the ball's diameter to nothing.
    """
    zeros = moves.new_zeros(len(moves))
    final = Run(moves.clone(), zeros - torch.inf, zeros.clone(), zeros.clone())
    live, rows = Run(*(values.clone() for values in final)), torch.arange(len(moves), device=moves.device)
    sizes, last_loss = zeros + 2 * ball.radius, zeros - torch.inf
    for step in range(steps):
        loss, margin, gradient = mean_slope(classifier, ball.centers + moves, goal)
        steepest = gradient.abs().amax(1)
        live.flat.add_(steepest == 0)
        live.overflowed.add_(~steepest.isfinite())
        _keep_best(live, moves, margin)
        gradient = gradient.nan_to_num(0, 0, 0)
        if step_size is not None:
            moves = ball.step(moves, gradient, step_size)
        elif step == 0:
            moves = ball.extreme(gradient)
        else:
            ceiling = ball.radius * (1 + math.cos(math.pi * step / steps))
            sizes = (sizes * torch.where(loss > last_loss, _GROWTH, _SHRINKAGE)).clamp_(max=ceiling)
            moves = ball.step(moves, gradient, sizes[:, None])
        last_loss = loss
        if stop_early and step % steps_between_reads(moves.device) == 0:
            kept = (live.margins <= 0).nonzero()[:, 0]
            if len(kept) <= (1 - _WORTH_DROPPING) * len(rows):
                _hand_in(final, rows, live)
                live, ball, goal = Run(*(values[kept] for values in live)), ball.take(kept), goal.take(kept)
                rows, moves, sizes, last_loss = rows[kept], moves[kept], sizes[kept], last_loss[kept]
            if len(rows) == 0:
                break
    else:
        with torch.no_grad():
            _keep_best(live, moves, goal.measure(classifier.logits(ball.centers + moves))[1])
        _hand_in(final, rows, live)
    return final._replace(flat=final.flat > steps / 2, overflowed=final.overflowed > 0)


def search_at_random(
    classifier: Classifier, ball: Ball, goal: Goal, generator: torch.Generator, *, steps: int
) -> Run:
    """For rows with no usable gradient: try extreme points, redrawing ever fewer values of the best one."""
    zeros = ball.centers.new_zeros(len(ball.centers))
    best = Run(torch.zeros_like(ball.centers), zeros - torch.inf, zeros.bool(), zeros.bool())
    direction = torch.zeros_like(ball.centers)
    least_share = min(0.5, 2 / direction.shape[1])
    for step in range(steps):
        fresh = torch.empty_like(direction).normal_(generator=generator)
        chance = torch.empty_like(direction).uniform_(generator=generator)
        tried = torch.where(chance < least_share ** (step / steps), fresh, direction)
        moves = ball.extreme(tried)
        with torch.no_grad():
            margin = goal.measure(classifier.logits(ball.centers + moves))[1]
        # Equals are taken too, so that the search wanders across a plateau.
        direction = torch.where((margin >= best.margins)[:, None], tried, direction)
        _keep_best(best, moves, margin)
        if step % STEPS_BETWEEN_GPU_READS == 0 and bool((best.margins > 0).all()):
            break
    return best


def _keep_best(run: Run, moves: Tensor, margin: Tensor) -> None:
    better = margin > run.margins  # False for NaN.
    torch.where(better[:, None], moves, run.moves, out=run.moves)
    torch.where(better, margin, run.margins, out=run.margins)


def _hand_in(final: Run, rows: Tensor, live: Run) -> None:
    for whole, part in zip(final, live, strict=True):
        whole[rows] = part
