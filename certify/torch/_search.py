"""The whole attack on a set of rows: which runs are made, on which rows, and what counts as a success."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.rows import to_numpy
from certify_kernels import Norm
from certify_kernels.execution import Advance

from ._ascent import Run, ascend, search_at_random
from ._balls import Ball, ball_around
from ._checking import is_allowed, rounded_inwards
from ._classifier import Classifier
from ._inputs import Bounds, box_on
from ._losses import DRAWS_OF_A_RANDOM_MODEL, Goal, mean_slope

Indices = NDArray[np.intp]
Stage = Callable[[Indices, float], None]

_MOST_RIVALS_RANKED = 100
_RANDOM_TRIES_PER_STEP = 10


@dataclass(eq=False)
class Search:
    """Rows are flat and stay in host memory. Each run batches afresh the rows that are still unbroken."""

    classifier: Classifier
    rows: NDArray[Any]
    labels: NDArray[np.int64]
    """The model's output for each row's label, or -1 if it has none."""
    norm: Norm
    bounds: Bounds | None
    steps: int
    step_size: float | None
    restarts: int
    batch_size: int
    generator: torch.Generator
    starts: list[NDArray[Any]]
    """Further points to try and to climb from: each array holds one for every row."""
    examples: NDArray[Any] = field(init=False)
    broken_at: NDArray[np.float64] = field(init=False)
    """The least radius at which each row was broken, or infinity."""

    def __post_init__(self) -> None:
        model_type = to_numpy(torch.zeros((), dtype=self.classifier.working_dtype)).dtype
        self.examples = self.rows.astype(np.result_type(model_type, self.rows, *self.starts))
        self.broken_at = np.full(len(self.rows), np.inf)
        self.flat, self.overflowed, self.undefined = np.zeros((3, len(self.rows)), bool)
        self._rivals = np.zeros((len(self.rows), min(self.restarts, self.classifier.n_classes) - 1), np.int64)

    def run(self, radii: NDArray[np.float64], advance: Advance) -> None:
        """`radii` are distinct and rising, so that a success serves every later radius too."""
        # A row that a random model gets wrong only now and then is still worth attacking.
        draws = 1 if self.classifier.is_steady or radii[0] == 0 else DRAWS_OF_A_RANDOM_MODEL
        wrong = np.array([self._wrong_unmoved() for _ in range(draws)]) | (self.labels < 0)
        self.clean_error, self.broken_at[wrong.all(0)] = float(wrong.mean()), 0
        stages = list(self._stages())
        for radius in radii[radii > 0].tolist():
            for stage in stages:
                self._over_unbroken(stage, radius, lambda done: advance(done / len(stages) / len(radii)))
        if not self.classifier.is_steady:
            self._judge_afresh()

    def _stages(self) -> Iterator[Stage]:
        for points in self.starts:
            yield partial(self._check_start, points)
        for restart in range(self.restarts):
            if restart == 1 and self.step_size is None:
                yield self._rank_rivals
            yield partial(self._restart, restart)
        for points in self.starts:
            yield partial(self._climb_from_start, points)
        yield self._search_without_gradient

    def _over_unbroken(self, stage: Stage, radius: float, advance: Advance) -> None:
        unbroken = np.flatnonzero(np.isinf(self.broken_at))
        advance(1 - len(unbroken) / len(self.rows))
        for batch in self._batches(unbroken):
            stage(batch, radius)
            advance(len(batch) / len(self.rows))

    def _batches(self, indices: Indices) -> list[Indices]:
        return np.array_split(indices, -(-len(indices) // self.batch_size)) if len(indices) else []

    def _wrong_unmoved(self) -> NDArray[np.bool_]:
        batches = self._batches(np.arange(len(self.rows)))
        return np.concatenate([self._is_wrong(batch, self.rows[batch]) for batch in batches])

    def _check_start(self, points: NDArray[Any], batch: Indices, radius: float) -> None:
        self._accept(batch, points[batch], radius)

    def _restart(self, restart: int, batch: Indices, radius: float) -> None:
        ball, labels = self._ball(batch, radius), self._on_device(self.labels[batch, None])
        if self.step_size is not None:
            self._climb(batch, ball, Goal(labels, cross_entropy=True), ball.sample(self.generator))
        elif restart == 0:
            self._climb(batch, ball, Goal(labels), torch.zeros_like(ball.centers))
        else:
            rivals = self._on_device(self._rivals[batch, (restart - 1) % self._rivals.shape[1], None])
            self._climb(batch, ball, Goal(labels, rivals), ball.sample(self.generator))

    def _climb_from_start(self, points: NDArray[Any], batch: Indices, radius: float) -> None:
        if len(batch := batch[is_allowed(self.rows[batch], points[batch], radius, self.norm, None)]):
            ball, goal = self._ball(batch, radius), Goal(self._on_device(self.labels[batch, None]))
            self._climb(batch, ball, goal, ball.project(self.classifier.tensor(points[batch]) - ball.centers))

    def _search_without_gradient(self, batch: Indices, radius: float) -> None:
        if len(batch := batch[(self.flat | self.overflowed)[batch]]):
            ball, goal = self._ball(batch, radius), Goal(self._on_device(self.labels[batch, None]))
            tries = _RANDOM_TRIES_PER_STEP * self.steps
            self._settle(
                batch, search_at_random(self.classifier, ball, goal, self.generator, steps=tries), radius
            )

    def _rank_rivals(self, batch: Indices, radius: float) -> None:
        """By score; or, if some get no turn, by how near the tangent plane brings them to the lead."""
        ball, labels = self._ball(batch, radius), self._on_device(self.labels[batch, None])
        n_turns, n_rivals = self._rivals.shape[1], self.classifier.n_classes - 1
        with torch.no_grad():
            others = self.classifier.logits(ball.centers).nan_to_num().scatter(1, labels, -torch.inf)
        ranked = others.topk(min(n_rivals, max(n_turns, _MOST_RIVALS_RANKED))).indices
        if n_turns < n_rivals:
            leads = []
            for rivals in ranked.split(1, dim=1):
                lead, _, gradient = mean_slope(self.classifier, ball.centers, Goal(labels, rivals))
                gradient = gradient.nan_to_num(0, 0, 0)
                leads.append(lead + (gradient * ball.extreme(gradient)).sum(1))
            ranked = ranked.gather(1, torch.stack(leads, 1).argsort(dim=1, descending=True, stable=True))
        self._rivals[batch] = to_numpy(ranked[:, :n_turns])

    def _climb(self, batch: Indices, ball: Ball, goal: Goal, moves: Tensor) -> None:
        climb = partial(ascend, self.classifier, steps=self.steps, step_size=self.step_size)
        run = climb(ball, goal, moves, stop_early=self.classifier.is_steady)
        self._settle(batch, run, ball.radius)
        # A row that stopped just past the boundary can lose its lead to rounding; let it climb on.
        lost = to_numpy(run.margins > 0) & np.isinf(self.broken_at[batch])
        if lost.any() and self.classifier.is_steady:
            again = self._on_device(np.flatnonzero(lost))
            run = climb(ball.take(again), goal.take(again), run.moves[again], stop_early=False)
            self._settle(batch[lost], run, ball.radius)

    def _settle(self, batch: Indices, run: Run, radius: float) -> None:
        self.flat[batch] |= to_numpy(run.flat)
        self.overflowed[batch] |= to_numpy(run.overflowed)
        leading = run.margins >= 0
        if len(batch := batch[to_numpy(leading)]):
            points = rounded_inwards(
                self.rows[batch], run.moves[leading], radius, self.norm, self.bounds, self.classifier.dtype
            )
            self._accept(batch, points.astype(self.examples.dtype), radius)

    def _accept(self, batch: Indices, points: NDArray[Any], radius: float) -> None:
        """The only way for a moved row to count."""
        proven = is_allowed(self.rows[batch], points, radius, self.norm, self.bounds)
        proven &= self._is_wrong(batch, points)
        self.examples[batch[proven]], self.broken_at[batch[proven]] = points[proven], radius

    def _judge_afresh(self) -> None:
        """Of many moves against a random model some succeed by luck, so one new draw decides."""
        for batch in self._batches(np.flatnonzero(np.isfinite(self.broken_at) & (self.broken_at > 0))):
            lucky = batch[~self._is_wrong(batch, self.examples[batch])]
            self.examples[lucky], self.broken_at[lucky] = self.rows[lucky], np.inf

    def _is_wrong(self, batch: Indices, points: NDArray[Any]) -> NDArray[np.bool_]:
        predicted = to_numpy(self.classifier.predict(self.classifier.tensor(points)))
        self.undefined[batch] |= predicted < 0
        wrong: NDArray[np.bool_] = (predicted >= 0) & (predicted != self.labels[batch])
        return wrong

    def _ball(self, batch: Indices, radius: float) -> Ball:
        centers = self.classifier.tensor(self.rows[batch])
        return ball_around(centers, radius, self.norm, box_on(self.bounds, centers))

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return torch.tensor(values, device=self.classifier.device)
