"""The plan of an attack: which runs are made, and on which rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.arguments import as_count
from certify._core.data_warnings import warn
from certify._core.progress import progress_display
from certify._core.rows import to_numpy
from certify_kernels.execution import Advance

from ..arguments import as_step_size
from ..classifier import AttackWarning
from .ascent import COPIES_PER_HOP, ascend, hop, search_at_random
from .balls import Ball
from .budgets import Balls
from .findings import Findings, Indices, batches
from .losses import Goal, mean_slope

_MOST_RIVALS_RANKED = 100
_RANDOM_TRIES_PER_STEP = 10
_ROWS_PER_NEAR_MISS, _FEWEST_NEAR_MISSES = 8, 16


class Plan(NamedTuple):
    steps: int
    step_size: float | None
    restarts: int

    @classmethod
    def of(cls, steps: int, step_size: float | None, restarts: int, prefix: str = "") -> "Plan":
        steps, restarts = as_count(steps, f"{prefix}steps"), as_count(restarts, f"{prefix}restarts")
        return cls(steps, as_step_size(step_size, f"{prefix}step_size"), restarts)


def search_and_warn(
    found: Findings,
    plan: Plan,
    radii: NDArray[np.float64],
    batch_size: int,
    generator: torch.Generator,
    progress: bool | None,
) -> None:
    with progress_display(progress)("PGD") as advance:
        Search(found, *plan, generator).run(radii, batch_size, advance)
    for trouble in found.troubles():
        warn(trouble, AttackWarning)


class Stage(NamedTuple):
    work: Callable[[Indices, Ball, Goal], None]
    rows: Indices
    batch_size: int
    n_runs: int = 0
    """Its weight in the progress display."""


class Search:
    """Fills in `found`. Each stage batches afresh the rows that are still unbroken."""

    def __init__(
        self, found: Findings, steps: int, step_size: float | None, restarts: int, generator: torch.Generator
    ) -> None:
        self.found, self.classifier = found, found.classifier
        self.steps, self.step_size, self.restarts, self.generator = steps, step_size, restarts, generator
        self.radius, self.most_rivals_ranked = 0.0, _MOST_RIVALS_RANKED
        self._ascend = partial(ascend, self.classifier, steps=steps, step_size=step_size)
        self.n_climbs = restarts - (restarts // 3 if step_size is None else 0)
        self.rivals = np.zeros((len(found.rows), min(self.n_climbs, self.classifier.n_classes) - 1), np.int64)

    def run(self, radii: NDArray[np.float64], batch_size: int, advance: Advance) -> None:
        """`radii` are distinct and rising, so that a success serves every later radius too."""
        self.found.judge_unmoved(batch_size, single_draw=radii[0] == 0)
        positive = list(filter(self.found.allowance.moves_at, radii.tolist()))
        balls = Balls(self.found.allowance, self.classifier.tensor(self.found.rows[:1]))
        for radius in positive:
            self.radius = radius
            for stage in self._stages(batch_size):
                share = stage.n_runs / self.restarts / len(positive)
                for batch in batches(stage.rows, stage.batch_size):
                    ball = balls.around(self.classifier.tensor(self.found.rows[batch]), radius)
                    stage.work(batch, ball, Goal(self._on_device(self.found.labels[batch, None])))
                    advance(share * len(batch) / len(stage.rows))
                if len(stage.rows) == 0:
                    advance(share)
        if not self.classifier.is_steady:
            self.found.judge_afresh(batch_size)

    def _stages(self, batch_size: int) -> Iterator[Stage]:
        """Each is planned when the one before it has run."""
        found, done = self.found, 0
        for points in found.starts:
            yield Stage(partial(self._offer_start, points), found.unbroken(), batch_size)
        while done < self.n_climbs:
            rows = found.unbroken()
            if done == 1 and self.step_size is None:
                yield Stage(self._rank_rivals, rows, batch_size)
            # A pass over a few rows costs nearly as much as a full one, so their restarts share a batch.
            room = max(1, batch_size // len(rows)) if done and len(rows) else 1
            together = range(done, min(done + room, self.n_climbs))
            yield Stage(partial(self._restart, together), rows, batch_size, len(together))
            done = together.stop
        for points in found.starts:
            yield Stage(partial(self._climb_from_start, points), found.unbroken(), batch_size)
        for _ in range(self.restarts - self.n_climbs):
            rows = found.unbroken()
            count = max(_FEWEST_NEAR_MISSES, len(rows) // _ROWS_PER_NEAR_MISS)
            nearest = np.argsort(-found.best_margins[rows], kind="stable")[:count]
            yield Stage(self._hop, rows[nearest], max(1, batch_size // COPIES_PER_HOP), 1)
        rows = found.unbroken()
        yield Stage(self._search_without_gradient, rows[(found.flat | found.overflowed)[rows]], batch_size)

    def _offer_start(self, points: NDArray[Any], batch: Indices, ball: Ball, goal: Goal) -> None:
        self.found.offer(batch, points[batch], self.radius)

    def _restart(self, restarts: range, batch: Indices, ball: Ball, goal: Goal) -> None:
        copies = self._on_device(np.tile(np.arange(len(batch)), len(restarts)))
        ball, goal = ball.take(copies), goal.take(copies)
        if self.step_size is not None:
            self._climb(batch, ball, replace(goal, cross_entropy=True), ball.sample(self.generator))
        elif restarts.start == 0:
            self._climb(batch, ball, goal, torch.zeros_like(ball.centers))
        else:
            turns = (np.array(restarts) - 1) % self.rivals.shape[1]
            rivals = self._on_device(self.rivals[batch][:, turns].T.reshape(-1, 1))
            self._climb(batch, ball, replace(goal, rivals=rivals), ball.sample(self.generator))

    def _rank_rivals(self, batch: Indices, ball: Ball, goal: Goal) -> None:
        """By score; or, if some get no turn, by how near the tangent plane brings them to the lead."""
        n_turns, n_rivals = self.rivals.shape[1], self.classifier.n_classes - 1
        with torch.no_grad():
            others = self.classifier.logits(ball.centers).nan_to_num().scatter(1, goal.labels, -torch.inf)
        ranked = others.topk(min(n_rivals, max(n_turns, self.most_rivals_ranked))).indices
        if n_turns < ranked.shape[1]:
            leads = []
            for rivals in ranked.T[:, :, None]:
                lead, _, gradient = mean_slope(self.classifier, ball.centers, replace(goal, rivals=rivals))
                gradient = gradient.nan_to_num(0, 0, 0)
                leads.append(lead + (gradient * ball.extreme(gradient)).sum(1))
            order = torch.stack(leads, 1).nan_to_num(-torch.inf).argsort(dim=1, descending=True, stable=True)
            ranked = ranked.gather(1, order)
        self.rivals[batch] = to_numpy(ranked[:, :n_turns])

    def _climb_from_start(self, points: NDArray[Any], batch: Indices, ball: Ball, goal: Goal) -> None:
        moves = ball.project(self.classifier.tensor(points[batch]) - ball.centers)
        inside = self.found.allowance.is_in_ball(self.found.rows[batch], points[batch], self.radius)
        self._climb_to_the_end(inside, batch, ball, goal, moves)

    def _hop(self, batch: Indices, ball: Ball, goal: Goal) -> None:
        """It takes as many passes through the model as one run on all unbroken rows."""
        moves = self._on_device(self.found.best_moves[batch])
        steps = self.steps * _ROWS_PER_NEAR_MISS // COPIES_PER_HOP
        run = hop(self.classifier, ball, goal, moves, self.generator, steps=steps)
        self.found.record(batch, run, self.radius)

    def _search_without_gradient(self, batch: Indices, ball: Ball, goal: Goal) -> None:
        tries = _RANDOM_TRIES_PER_STEP * self.steps
        run = search_at_random(self.classifier, ball, goal, self.generator, steps=tries)
        self.found.record(batch, run, self.radius)

    def _climb(self, batch: Indices, ball: Ball, goal: Goal, moves: Tensor) -> None:
        """The ball, the goal and the moves may hold several copies of the batch."""
        stop_early, copies = self.classifier.is_steady, len(moves) // len(batch)
        run = self._ascend(ball, goal, moves, stop_early=stop_early, copies=copies)
        self.found.record(batch, run, self.radius)
        if stop_early:  # A row that stopped just past the boundary can lose its lead to rounding.
            lost = to_numpy(run.margins > 0) & np.isinf(self.found.broken_at[batch])
            self._climb_to_the_end(lost, batch, ball, replace(goal, rivals=None), run.moves)

    def _climb_to_the_end(
        self, chosen: NDArray[np.bool_], batch: Indices, ball: Ball, goal: Goal, moves: Tensor
    ) -> None:
        if chosen.any():
            rows = self._on_device(np.flatnonzero(chosen))
            run = self._ascend(ball.take(rows), goal.take(rows), moves[rows], stop_early=False)
            self.found.record(batch[chosen], run, self.radius)

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return torch.tensor(values, device=self.classifier.device)
