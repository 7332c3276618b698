"""One run of an attack on a batch: projected gradient ascent, basin hopping, or a random search.

The margin of a point is the greatest logit of a wrong class less that of the true class. A row is broken once
a point with a positive margin is found for it. With a target, the margin is its lead over all other classes.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from certify._threat.tensors import Perturbations

from .classifier import TorchClassifier
from .modules import frozen

DRAWS_OF_A_RANDOM_MODEL = 8
STEPS_BETWEEN_GPU_READS = 10

_WORTH_DROPPING = 1 / 16
_GROWTH, _SHRINKAGE = 1.1, 0.7
_STEPS_PER_HOP = 10


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss that an attack raises on a batch of rows. Both tensors have shape (rows, 1)."""

    labels: Tensor
    rivals: Tensor | None = None
    """The class to aim at. With None, the one that leads at each step."""
    cross_entropy: bool = False
    is_targeted: bool = False
    """Whether `labels` holds the class to reach, and not the one to leave."""

    @classmethod
    def of(cls, labels: Tensor, target: int | None, *, cross_entropy: bool = False) -> "Objective":
        wanted = labels if target is None else torch.full_like(labels, target)
        return cls(wanted[:, None], None, cross_entropy, target is not None)

    @property
    def sign(self) -> int:
        return -1 if self.is_targeted else 1

    def take(self, rows: Tensor) -> "Objective":
        rivals = None if self.rivals is None else self.rivals.index_select(0, rows)
        return Objective(self.labels.index_select(0, rows), rivals, self.cross_entropy, self.is_targeted)

    def leads(self, logits: Tensor) -> Tensor:
        """Return each wrong class's logit less the true one's, and minus infinity for the true class."""
        return (logits - logits.gather(1, self.labels)).scatter_(1, self.labels, -torch.inf)


def gradient_at(
    classifier: TorchClassifier, points: Tensor, objective: Objective
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the lead of the class aimed at, the margin, and the direction in which the loss rises."""
    if not classifier.needs_whole_backward:
        try:
            return _gradient_at(classifier, points, objective)
        except RuntimeError as error:
            if "checkpoint" not in str(error).lower():
                raise
            classifier.needs_whole_backward = True
    with frozen(classifier.model):
        return _gradient_at(classifier, points, objective)


def _gradient_at(
    classifier: TorchClassifier, points: Tensor, objective: Objective
) -> tuple[Tensor, Tensor, Tensor]:
    """The derivative by the logits is written out, since autograd's would cost more than a small model."""
    points = points.detach().requires_grad_()
    logits = classifier.logits(points)
    leads = objective.leads(logits.detach())
    if objective.cross_entropy:
        # Its derivative over the probability of a mistake: the same direction, but it cannot underflow.
        lead = margin = leads.amax(1)
        weights = leads.softmax(1)
    elif objective.rivals is None:
        best, leaders = leads.max(1, keepdim=True)
        lead = margin = best[:, 0]
        weights = torch.zeros_like(leads).scatter_(1, leaders, 1)
    else:
        lead, margin = leads.gather(1, objective.rivals)[:, 0], leads.amax(1)
        weights = torch.zeros_like(leads).scatter_(1, objective.rivals, 1)
    if objective.is_targeted:
        lead, margin, logits = -lead, -margin, -logits
    if not logits.requires_grad:
        return lead, margin, torch.zeros_like(points)
    loss = (logits * weights.scatter_(1, objective.labels, -1)).sum()
    if classifier.needs_whole_backward:
        torch.autograd.backward(loss)
        return lead, margin, torch.zeros_like(points) if points.grad is None else points.grad
    return lead, margin, torch.autograd.grad(loss, points, materialize_grads=True)[0]


def mean_gradient_at(
    classifier: TorchClassifier, points: Tensor, objective: Objective
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `gradient_at` does, averaged over several draws if the model is random."""
    if classifier.is_deterministic:
        return gradient_at(classifier, points, objective)
    draws = [gradient_at(classifier, points, objective) for _ in range(DRAWS_OF_A_RANDOM_MODEL)]
    lead, margin, gradient = (torch.stack(values).mean(0) for values in zip(*draws, strict=True))
    return lead, margin, gradient


@torch.no_grad()
def margin_at(classifier: TorchClassifier, points: Tensor, objective: Objective) -> Tensor:
    return objective.sign * objective.leads(classifier.logits(points)).amax(1)


class RunResult(NamedTuple):
    """The best that one run has found, with one entry for each row."""

    deltas: Tensor
    """For each row, the perturbation with the greatest margin."""
    margins: Tensor
    flat: Tensor
    """Marks the unbroken rows whose gradient was zero at some step."""
    overflowed: Tensor
    """Marks the rows whose gradient was not finite at some step."""


def steps_between_reads(device: torch.device) -> int:
    return 1 if device.type == "cpu" else STEPS_BETWEEN_GPU_READS


def ascend(
    classifier: TorchClassifier,
    allowed: Perturbations,
    objective: Objective,
    deltas: Tensor,
    *,
    steps: int,
    step_size: float | None,
    stop_early: bool,
    copies: int = 1,
    nearby: bool = False,
) -> RunResult:
    """Run projected gradient ascent from `deltas`.

    With `stop_early`, a row leaves the batch once a wrong class leads, or once a step no longer moves it,
    since every later step would then be the same.

    The batch may be several `copies` of its rows, one after another. The best of a row's copies is returned.

    With no `step_size`, the first step goes to the best point of the loss's tangent plane, which is exact for
    a linear model. Later ones grow while a row's loss rises and shrink when it falls, under a ceiling that
    comes down from the ball's diameter to nothing. A run that is to stay `nearby` has no such first step, and
    a lower ceiling.
    """
    final, live = _empty_result(deltas), _empty_result(deltas)
    rows = torch.arange(len(deltas), device=deltas.device)
    sizes, last_loss = torch.full_like(live.margins, 2 * allowed.radius), live.margins.clone()
    interval = steps_between_reads(deltas.device)
    for step in range(steps):
        tried = allowed.realised(deltas)
        loss, margin, gradient = mean_gradient_at(classifier, allowed.centers + tried, objective)
        # Until the end, `overflowed` is the steepest slope so far.
        steepness = gradient.abs().sum(1)
        live.flat.logical_or_(steepness == 0)
        live.overflowed.clamp_(min=steepness)
        _keep_best(live, tried, margin)
        gradient, before = allowed.chained(tried, gradient.nan_to_num(0, 0, 0)), deltas
        if step_size is not None:
            deltas = allowed.step(deltas, gradient, step_size)
        elif step == 0 and not nearby:
            deltas = allowed.maximise_linear(gradient)
        else:
            ceiling = allowed.radius * (1 + math.cos(math.pi * step / steps)) / (3 if nearby else 1)
            sizes = (sizes * torch.where(loss > last_loss, _GROWTH, _SHRINKAGE)).clamp_(max=ceiling)
            deltas = allowed.step(deltas, gradient, sizes[:, None])
        last_loss = loss
        if stop_early and step % interval == 0:
            moving = (deltas - before).abs_().sum(1) > 0
            kept = (moving & _unbroken(live.margins, rows, len(final.deltas), copies)).nonzero()[:, 0]
            if len(kept) <= (1 - _WORTH_DROPPING) * len(rows):
                _store(final, rows, live)
                allowed, objective = allowed.take(kept), objective.take(kept)
                rows, deltas, sizes, last_loss, *state = (
                    values.index_select(0, kept) for values in (rows, deltas, sizes, last_loss, *live)
                )
                live = RunResult(*state)
            if len(kept) == 0:
                break
    else:
        tried = allowed.realised(deltas)
        _keep_best(live, tried, margin_at(classifier, allowed.centers + tried, objective))
        _store(final, rows, live)
    deltas, margins, flat, steepest = (torch.unflatten(values, 0, (copies, -1)) for values in final)
    margins, winners = margins.max(0)
    flat = flat.any(0) & (margins <= 0)
    return RunResult(
        deltas.take_along_dim(winners[None, :, None], 0)[0], margins, flat, ~steepest.isfinite().all(0)
    )


def basin_hopping(
    classifier: TorchClassifier,
    allowed: Perturbations,
    objective: Objective,
    deltas: Tensor,
    generator: torch.Generator,
    *,
    steps: int,
    n_copies: int,
) -> RunResult:
    """Leave a local maximum: redraw 5% to 50% of a perturbation's values, climb a little, keep the best.

    Adversarially trained networks have dead units, behind which no gradient shows the way.
    """
    best = _empty_result(deltas)
    _keep_best(best, deltas, margin_at(classifier, allowed.centers + deltas, objective))
    copies = torch.arange(len(deltas), device=deltas.device).repeat(n_copies)
    allowed, objective = allowed.take(copies), objective.take(copies)
    climb = partial(ascend, classifier, allowed, objective, step_size=None, stop_early=False, nearby=True)
    for _ in range(math.ceil(steps / _STEPS_PER_HOP)):
        fresh = allowed.maximise_linear(torch.empty_like(allowed.centers).normal_(generator=generator))
        shares = 0.05 * 10 ** torch.empty_like(fresh[:, :1]).uniform_(generator=generator)
        redrawn = torch.empty_like(fresh).uniform_(generator=generator) < shares
        start = allowed.project(torch.where(redrawn, fresh, best.deltas[copies]))
        run = climb(start, steps=_STEPS_PER_HOP, copies=n_copies)
        _keep_best(best, run.deltas, run.margins)
    return best


def search_at_random(
    classifier: TorchClassifier,
    allowed: Perturbations,
    objective: Objective,
    generator: torch.Generator,
    *,
    steps: int,
) -> RunResult:
    """Search with no gradient: try extreme points, reversing ever fewer values of the best one so far."""
    direction = torch.empty_like(allowed.centers).normal_(generator=generator)
    best, last_share = _empty_result(torch.zeros_like(direction)), min(0.5, 1 / direction.shape[1])
    for step in range(steps):
        opposite = torch.empty_like(direction).normal_(generator=generator).copysign_(-direction)
        chance = torch.empty_like(direction).uniform_(generator=generator)
        tried = torch.where(chance < 0.5 * (2 * last_share) ** math.sqrt(step / steps), opposite, direction)
        deltas = allowed.realised(allowed.maximise_linear(tried))
        margin = margin_at(classifier, allowed.centers + deltas, objective)
        # Equals are taken too, so that the search wanders across a plateau.
        direction = torch.where((margin >= best.margins)[:, None], tried, direction)
        _keep_best(best, deltas, margin)
        if step % STEPS_BETWEEN_GPU_READS == 0 and bool((best.margins > 0).all()):
            break
    return best


def _empty_result(deltas: Tensor) -> RunResult:
    zeros = deltas.new_zeros(len(deltas))
    return RunResult(deltas.clone(), zeros - torch.inf, zeros.bool(), zeros)


def _unbroken(margins: Tensor, rows: Tensor, n_rows: int, copies: int) -> Tensor:
    """Tell for each of the rows that are left whether neither it nor a copy of it is broken."""
    if copies > 1:
        originals = rows % (n_rows // copies)
        margins = margins.new_zeros(n_rows).scatter_reduce_(0, originals, margins, "amax")[originals]
    return margins <= 0


def _keep_best(run: RunResult, deltas: Tensor, margin: Tensor) -> None:
    better = margin > run.margins  # False for NaN.
    torch.where(better[:, None], deltas, run.deltas, out=run.deltas)
    torch.where(better, margin, run.margins, out=run.margins)


def _store(final: RunResult, rows: Tensor, live: RunResult) -> None:
    for whole, part in zip(final, live, strict=True):
        whole.index_copy_(0, rows, part)
