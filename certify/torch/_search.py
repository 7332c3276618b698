"""The plan of an attack: which runs are made, and on which rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.rows import to_numpy
from certify_kernels.execution import Advance

from ._ascent import COPIES_PER_HOP, ascend, hop, search_at_random
from ._balls import Ball, ball_around
from ._findings import Findings, Indices, batches
from ._inputs import box_on
from ._losses import Goal, mean_slope

Stage = Callable[[Indices, Ball, Goal], None]

_MOST_RIVALS_RANKED = 100
_RANDOM_TRIES_PER_STEP = 10
_ROWS_PER_NEAR_MISS, _FEWEST_NEAR_MISSES = 8, 16


class Search:
    """Fills in `found`. Each stage batches afresh the rows that are still unbroken."""

    def __init__(
        self, found: Findings, steps: int, step_size: float | None, restarts: int, generator: torch.Generator
    ) -> None:
        self.found, self.classifier = found, found.classifier
        self.steps, self.step_size, self.generator = steps, step_size, generator
        self.n_hops = restarts // 3 if step_size is None else 0
        self.n_climbs = restarts - self.n_hops
        self.rivals = np.zeros((len(found.rows), min(self.n_climbs, self.classifier.n_classes) - 1), np.int64)

    def run(self, radii: NDArray[np.float64], batch_size: int, advance: Advance) -> None:
        """`radii` are distinct and rising, so that a success serves every later radius too."""
        self.found.judge_unmoved(batch_size, single_draw=radii[0] == 0)
        work = list(product(radii[radii > 0].tolist(), self._stages()))
        for radius, stage in work:
            chosen, size = self._rows_for(stage, batch_size)
            for batch in batches(chosen, size):
                centers = self.classifier.tensor(self.found.rows[batch])
                ball = ball_around(centers, radius, self.found.norm, box_on(self.found.bounds, centers))
                stage(batch, ball, Goal(self._on_device(self.found.labels[batch, None])))
                advance(len(batch) / len(chosen) / len(work))
            if len(chosen) == 0:
                advance(1 / len(work))
        if not self.classifier.is_steady:
            self.found.judge_afresh(batch_size)

    def _stages(self) -> Iterator[Stage]:
        yield from (partial(self._offer_start, points) for points in self.found.starts)
        for restart in range(self.n_climbs):
            if restart == 1 and self.step_size is None:
                yield self._rank_rivals
            yield partial(self._restart, restart)
        yield from (partial(self._climb_from_start, points) for points in self.found.starts)
        yield from [self._hop] * self.n_hops
        yield self._search_without_gradient

    def _rows_for(self, stage: Stage, batch_size: int) -> tuple[Indices, int]:
        rows = self.found.unbroken()
        if stage == self._search_without_gradient:
            return rows[(self.found.flat | self.found.overflowed)[rows]], batch_size
        if stage == self._hop:
            count = max(_FEWEST_NEAR_MISSES, len(rows) // _ROWS_PER_NEAR_MISS)
            nearest = np.argsort(-self.found.best_margins[rows], kind="stable")[:count]
            return rows[nearest], max(1, batch_size // COPIES_PER_HOP)
        return rows, batch_size

    def _offer_start(self, points: NDArray[Any], batch: Indices, ball: Ball, goal: Goal) -> None:
        self.found.offer(batch, points[batch], ball.radius)

    def _restart(self, restart: int, batch: Indices, ball: Ball, goal: Goal) -> None:
        if self.step_size is not None:
            self._climb(batch, ball, replace(goal, cross_entropy=True), ball.sample(self.generator))
        elif restart == 0:
            self._climb(batch, ball, goal, torch.zeros_like(ball.centers))
        else:
            rivals = self._on_device(self.rivals[batch, (restart - 1) % self.rivals.shape[1], None])
            self._climb(batch, ball, replace(goal, rivals=rivals), ball.sample(self.generator))

    def _rank_rivals(self, batch: Indices, ball: Ball, goal: Goal) -> None:
        """By score; or, if some get no turn, by how near the tangent plane brings them to the lead."""
        n_turns, n_rivals = self.rivals.shape[1], self.classifier.n_classes - 1
        with torch.no_grad():
            others = self.classifier.logits(ball.centers).nan_to_num().scatter(1, goal.labels, -torch.inf)
        ranked = others.topk(min(n_rivals, max(n_turns, _MOST_RIVALS_RANKED))).indices
        if n_turns < n_rivals:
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
        inside = self.found.is_in_ball(batch, points[batch], ball.radius)
        self._climb_some(inside, batch, ball, goal, moves)

    def _hop(self, batch: Indices, ball: Ball, goal: Goal) -> None:
        """It takes as many passes through the model as one run on all unbroken rows."""
        moves = self._on_device(self.found.best_moves[batch])
        steps = self.steps * _ROWS_PER_NEAR_MISS // COPIES_PER_HOP
        run = hop(self.classifier, ball, goal, moves, self.generator, steps=steps)
        self.found.record(batch, run, ball.radius)

    def _search_without_gradient(self, batch: Indices, ball: Ball, goal: Goal) -> None:
        tries = _RANDOM_TRIES_PER_STEP * self.steps
        run = search_at_random(self.classifier, ball, goal, self.generator, steps=tries)
        self.found.record(batch, run, ball.radius)

    def _climb(
        self, batch: Indices, ball: Ball, goal: Goal, moves: Tensor, *, stop_early: bool = True
    ) -> None:
        stop_early &= self.classifier.is_steady
        run = ascend(
            self.classifier,
            ball,
            goal,
            moves,
            steps=self.steps,
            step_size=self.step_size,
            stop_early=stop_early,
        )
        self.found.record(batch, run, ball.radius)
        if stop_early:  # A row that stopped just past the boundary can lose its lead to rounding.
            lost = to_numpy(run.margins > 0) & np.isinf(self.found.broken_at[batch])
            self._climb_some(lost, batch, ball, goal, run.moves)

    def _climb_some(
        self, chosen: NDArray[np.bool_], batch: Indices, ball: Ball, goal: Goal, moves: Tensor
    ) -> None:
        if chosen.any():
            rows = self._on_device(np.flatnonzero(chosen))
            self._climb(batch[chosen], ball.take(rows), goal.take(rows), moves[rows], stop_early=False)

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return torch.tensor(values, device=self.classifier.device)
