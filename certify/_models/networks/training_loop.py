"""The training loop. It reads a value back from the device once an epoch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from certify_kernels.execution import Advance

from .allowance import Allowance
from .attack.balls import Ball
from .attack.budgets import Balls
from .attack.losses import Goal, slope
from .attack.search import Plan
from .classifier import Classifier

_PEAK_RATE = 0.003


@dataclass(frozen=True, eq=False)
class Recipe:
    """The checked settings of `AdversarialTrainer`."""

    radius: float
    allowance: Allowance
    epochs: int
    batch_size: int
    optimizer: Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer] | None
    warmup: float
    attack: Plan


def train(
    classifier: Classifier,
    rows: NDArray[Any],
    labels: NDArray[np.int64],
    recipe: Recipe,
    generator: torch.Generator,
    advance: Advance,
) -> list[float]:
    """Trains the model in place, leaves it in evaluation mode, and returns each epoch's mean loss."""
    model, n_batches = classifier.model, math.ceil(len(rows) / recipe.batch_size)
    n_updates = recipe.epochs * n_batches
    optimizer, schedule = _optimizer(model, recipe, n_updates)
    balls, attacks = (
        Balls(recipe.allowance, classifier.tensor(rows[:1])),
        recipe.allowance.moves_at(recipe.radius),
    )
    losses = []
    for epoch in range(recipe.epochs):
        total = torch.zeros((), device=classifier.device)
        # Batches of nearly one size, since batch normalisation cannot train on a last batch of one row.
        for position, batch in enumerate(np.array_split(torch.randperm(len(rows)).numpy(), n_batches)):
            points = classifier.tensor(rows[batch])
            targets = torch.from_numpy(labels[batch]).to(classifier.device)
            if attacks:
                done = (epoch * n_batches + position + 1) / n_updates
                radius = recipe.radius * (done / recipe.warmup if done < recipe.warmup else 1)
                model.eval()  # The attack's passes must not feed the statistics of batch normalisation.
                ball = balls.around(points, radius)
                points = _attacked(
                    classifier, ball, Goal(targets[:, None], cross_entropy=True), recipe.attack, generator
                )
            model.train()
            loss = nn.functional.cross_entropy(classifier.logits(points), targets)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if schedule is not None:
                schedule.step()
            total += loss.detach() * len(batch)
            advance(1 / n_updates)
        losses.append(float(total) / len(rows))
        if not math.isfinite(losses[-1]):
            raise FloatingPointError(
                f"the loss is {losses[-1]} in epoch {epoch + 1}; scale X, or lower the optimizer's rate"
            )
    optimizer.zero_grad()
    model.eval()
    return losses


def _optimizer(
    model: nn.Module, recipe: Recipe, n_updates: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler | None]:
    if recipe.optimizer is not None:
        return recipe.optimizer(model.parameters()), None
    adam = torch.optim.Adam(model.parameters(), fused=True)
    return adam, torch.optim.lr_scheduler.OneCycleLR(adam, _PEAK_RATE, total_steps=n_updates)


def _attacked(
    classifier: Classifier, ball: Ball, goal: Goal, plan: Plan, generator: torch.Generator
) -> Tensor:
    """Training wants the greatest loss, not the first mistake, so no row stops early."""
    size = plan.step_size or 2 * ball.radius / plan.steps
    ends = []
    for _ in range(plan.restarts):
        moves = ball.sample(generator)
        for _ in range(plan.steps):
            gradient = slope(classifier, ball.centers + moves, goal)[2]
            moves = ball.step(moves, gradient.nan_to_num(0, 0, 0), size)
        ends.append(ball.centers + moves)
    if len(ends) == 1:
        return ends[0]
    with torch.no_grad():
        losses = torch.stack([goal.leads(classifier.logits(end)).logsumexp(1) for end in ends])
    return torch.stack(ends).take_along_dim(losses.argmax(0)[None, :, None], 0)[0]
