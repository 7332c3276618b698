"""The whole attack: which runs are made on which rows, and the checks that an example must pass.

By default the first run starts at the row and aims at whichever wrong class leads. The next ones start at
random, and aim at one wrong class each. The last third hop from the best points so far, on the rows that came
nearest to breaking. Rows with zero or non-finite gradients then get a random search.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.arguments import as_count
from certify._core.arrays import Floats, Indices, Mask
from certify._core.data_warnings import warn
from certify._core.progress import progress_display
from certify._core.rows import to_numpy
from certify._core.wording import counted
from certify._threat import Moves
from certify._threat.tensors import Perturbations, TensorMoves, rounded_inwards
from certify_kernels.execution import Advance

from .ascent import (
    DRAWS_OF_A_RANDOM_MODEL,
    Objective,
    RunResult,
    ascend,
    basin_hopping,
    gradient_at,
    mean_gradient_at,
    search_at_random,
)
from .classifier import AttackWarning, TorchClassifier
from .inputs import as_step_size, batches

_MOST_RIVALS_RANKED = 100
_RANDOM_TRIES_PER_STEP = 10
_COPIES_PER_HOP = 4
_ROWS_PER_NEAR_MISS, _FEWEST_NEAR_MISSES = 8, 16


class AttackSettings(NamedTuple):
    """The arguments of `pgd` that have these names."""

    steps: int
    step_size: float | None
    restarts: int

    @classmethod
    def of(cls, steps: int, step_size: float | None, restarts: int, prefix: str = "") -> "AttackSettings":
        """Validate the settings. An error names the argument with this `prefix`."""
        steps, restarts = as_count(steps, f"{prefix}steps"), as_count(restarts, f"{prefix}restarts")
        return cls(steps, as_step_size(step_size, f"{prefix}step_size"), restarts)


class AttackRecord:
    """What an attack has found so far.

    Rows are flat, and stay in host memory. `labels` are numbers of the model's outputs, with -1 for a label
    that has none. `starts` are points that the caller suggests, each with one line for each row. Only
    the rows that `attacks` marks may move, and with a `target` only that output is a success for them.
    """

    def __init__(
        self,
        classifier: TorchClassifier,
        rows: NDArray[Any],
        labels: Indices,
        moves: Moves,
        starts: list[NDArray[Any]],
        target: int | None = None,
        attacks: Mask | None = None,
    ) -> None:
        self.classifier, self.rows, self.labels = classifier, rows, labels
        self.moves, self.starts, self.target = moves, starts, target
        self.attacks = np.ones(len(rows), bool) if attacks is None else attacks
        working_type = to_numpy(classifier.tensor(rows[:1])).dtype
        self.examples = rows.astype(
            np.result_type(np.float64 if moves.has_rules else working_type, rows, *starts)
        )
        self.broken_at = np.full(len(rows), np.inf)
        """The least radius at which each row was broken."""
        self.best_deltas, self.best_margins = np.zeros(rows.shape, working_type), np.full(len(rows), -np.inf)
        self.flat, self.overflowed, self.undefined = np.zeros((3, len(rows)), bool)

    def unbroken(self) -> Indices:
        return np.flatnonzero(np.isinf(self.broken_at) & self.attacks)

    def judge_unmoved(self, batch_size: int, *, single_draw: bool) -> None:
        """Count as broken the rows that the model gets wrong with no attack."""
        # A row that a random model gets wrong only now and then is still worth attacking.
        draws = 1 if single_draw or self.classifier.is_deterministic else DRAWS_OF_A_RANDOM_MODEL
        answers, every = np.empty((draws, len(self.rows)), np.int64), np.arange(len(self.rows))
        for batch in batches(every, batch_size):
            answers[:, batch] = [self._answers(batch, self.rows[batch]) for _ in range(draws)]
        wrong = (self.labels < 0) | ((answers >= 0) & (answers != self.labels))
        self.clean_errors: Floats = wrong.mean(0)
        """For each row, the share of the draws on which it is wrong with no attack."""
        succeeds = wrong if self.target is None else np.where(self.attacks, answers == self.target, wrong)
        self.broken_at[succeeds.all(0)] = 0

    def add_run(self, batch: Indices, run: RunResult, moves: Moves) -> None:
        """Keep a run's best perturbations, and offer those at which a wrong class leads."""
        self.flat[batch] |= to_numpy(run.flat)
        self.overflowed[batch] |= to_numpy(run.overflowed.bool())
        deltas, margins = to_numpy(run.deltas), to_numpy(run.margins)
        better = margins > self.best_margins[batch]
        self.best_deltas[batch[better]], self.best_margins[batch[better]] = deltas[better], margins[better]
        if (leading := margins >= 0).any():
            rows, dtype = self.rows[batch[leading]], self.classifier.dtype
            points = rounded_inwards(rows, deltas[leading], moves, dtype)
            self.offer(batch[leading], points.astype(self.examples.dtype), moves)

    def offer(self, batch: Indices, points: NDArray[Any], moves: Moves) -> None:
        """Count the points, as they are stored, that are allowed and misclassified. Nothing else counts."""
        counts = self.allows(batch, points, moves) & self.succeeds(batch, points)
        self.examples[batch[counts]], self.broken_at[batch[counts]] = points[counts], moves.radius

    def allows(self, batch: Indices, points: NDArray[Any], moves: Moves) -> Mask:
        return moves.allows(np.asarray(self.rows[batch], np.float64), np.asarray(points, np.float64))

    def judge_afresh(self, batch_size: int) -> None:
        """Judge each example on one new draw, since some of many tries against a random model are lucky."""
        for batch in batches(np.flatnonzero((self.examples != self.rows).any(1)), batch_size):
            lucky = batch[~self.succeeds(batch, self.examples[batch])]
            self.examples[lucky], self.broken_at[lucky] = self.rows[lucky], np.inf

    def warnings(self) -> tuple[str, ...]:
        """Describe whatever may have weakened the attack."""
        marked = {
            "Gradients vanished at {}, so a random search was added there": self.flat,
            "Gradients were not finite at {}, so a random search was added there": self.overflowed,
            "The model returned NaN at {}, which does not count as a success": self.undefined,
        }
        serious = [
            text.format(counted(int(rows.sum()), "row")) for text, rows in marked.items() if rows.any()
        ]
        if not self.classifier.is_deterministic:
            serious.append(
                "The model's outputs are random, or depend on the other rows of a batch, so gradients were "
                "averaged and each example was judged on one fresh draw"
            )
        texts = [f"{text}. The true risk may be far higher." for text in serious]
        if self.classifier.is_saturated:
            texts.append("Gradients vanish in the final softmax or sigmoid, so the attack used its input.")
        return tuple(texts)

    def succeeds(self, batch: Indices, points: NDArray[Any]) -> Mask:
        answers = self._answers(batch, points)
        is_wrong = (answers >= 0) & (answers != self.labels[batch])
        return np.asarray(is_wrong if self.target is None else answers == self.target)

    def _answers(self, batch: Indices, points: NDArray[Any]) -> Indices:
        predicted = to_numpy(self.classifier.predict(self.classifier.tensor(points)))
        self.undefined[batch] |= predicted < 0
        return predicted


def attack_and_warn(
    record: AttackRecord,
    settings: AttackSettings,
    radii: Floats,
    batch_size: int,
    generator: torch.Generator,
    progress: bool | None,
) -> None:
    with progress_display(progress)("PGD") as advance:
        PGDAttack(record, settings, generator).run(radii, batch_size, advance)
    for text in record.warnings():
        warn(text, AttackWarning)


class _Stage(NamedTuple):
    work: Callable[[Indices, Perturbations, Objective], None]
    rows: Indices
    batch_size: int
    n_runs: int = 0
    """The weight of the stage in the progress display."""


class PGDAttack:
    """Fills in a record, stage by stage. Each stage makes new batches of the rows that are still unbroken."""

    def __init__(self, record: AttackRecord, settings: AttackSettings, generator: torch.Generator) -> None:
        steps, step_size, restarts = settings
        self.record, self.classifier = record, record.classifier
        self.steps, self.step_size, self.restarts, self.generator = steps, step_size, restarts, generator
        self.moves = record.moves
        """The moves at the radius in hand."""
        self.most_rivals_ranked = _MOST_RIVALS_RANKED
        self.most_hops_together = 1
        """A pass over a few rows costs nearly as much as a full one, so their hops may share a batch."""
        self._ascend = partial(ascend, self.classifier, steps=steps, step_size=step_size)
        self.n_climbs = restarts - (restarts // 3 if step_size is None else 0)
        self.rivals = np.zeros(
            (len(record.rows), min(self.n_climbs, self.classifier.n_classes) - 1), np.int64
        )

    def run(self, radii: Floats, batch_size: int, advance: Advance) -> None:
        """Attack at each of these distinct and rising radii. An example serves every later radius too."""
        self.record.judge_unmoved(batch_size, single_draw=radii[0] == 0)
        sweep = [moves for moves in map(self.moves.with_radius, radii.tolist()) if moves.can_move]
        on_device = TensorMoves(self.moves, self.classifier.tensor(self.record.rows[:1]))
        for moves in sweep:
            self.moves = moves
            for stage in self._stages(batch_size):
                share = stage.n_runs / self.restarts / len(sweep)
                for batch in batches(stage.rows, stage.batch_size):
                    allowed = on_device.around(self.classifier.tensor(self.record.rows[batch]), moves.radius)
                    objective = Objective.of(self._on_device(self.record.labels[batch]), self.record.target)
                    stage.work(batch, allowed, objective)
                    advance(share * len(batch) / len(stage.rows))
                if len(stage.rows) == 0:
                    advance(share)
        if not self.classifier.is_deterministic:
            self.record.judge_afresh(batch_size)

    def _stages(self, batch_size: int) -> Iterator[_Stage]:
        """Yield the stages. The rows of each are chosen once the stage before it has run."""
        record, done = self.record, 0
        for points in record.starts:
            yield _Stage(partial(self._offer_start, points), record.unbroken(), batch_size)
        while done < self.n_climbs:
            rows = record.unbroken()
            if done == 1 and self.step_size is None and record.target is None:
                yield _Stage(self._rank_rivals, rows, batch_size)
            # A pass over a few rows costs nearly as much as a full one, so their restarts share a batch.
            room = max(1, batch_size // len(rows)) if done and len(rows) else 1
            together = range(done, min(done + room, self.n_climbs))
            yield _Stage(partial(self._restart, together), rows, batch_size, len(together))
            done = together.stop
        for points in record.starts:
            yield _Stage(partial(self._climb_from_start, points), record.unbroken(), batch_size)
        for _ in range(self.restarts - self.n_climbs):
            rows = record.unbroken()
            count = max(_FEWEST_NEAR_MISSES, len(rows) // _ROWS_PER_NEAR_MISS)
            nearest = np.argsort(-record.best_margins[rows], kind="stable")[:count]
            yield _Stage(self._basin_hopping, rows[nearest], max(1, batch_size // _COPIES_PER_HOP), 1)
        rows = record.unbroken()
        yield _Stage(self._search_without_gradient, rows[(record.flat | record.overflowed)[rows]], batch_size)

    def _offer_start(
        self, points: NDArray[Any], batch: Indices, allowed: Perturbations, objective: Objective
    ) -> None:
        self.record.offer(batch, points[batch], self.moves)

    def _restart(self, restarts: range, batch: Indices, allowed: Perturbations, objective: Objective) -> None:
        copies = self._on_device(np.tile(np.arange(len(batch)), len(restarts)))
        allowed, objective = allowed.take(copies), objective.take(copies)
        # A target must pass all other classes at once, so its later runs weigh them all.
        if self.step_size is not None or (objective.is_targeted and restarts.start):
            self._climb(
                batch, allowed, replace(objective, cross_entropy=True), allowed.sample(self.generator)
            )
        elif restarts.start == 0:
            self._climb(batch, allowed, objective, torch.zeros_like(allowed.centers))
        else:
            turns = (np.array(restarts) - 1) % self.rivals.shape[1]
            rivals = self._on_device(self.rivals[batch][:, turns].T.reshape(-1, 1))
            self._climb(batch, allowed, replace(objective, rivals=rivals), allowed.sample(self.generator))

    def _rank_rivals(self, batch: Indices, allowed: Perturbations, objective: Objective) -> None:
        """Choose the class that each restart aims at.

        Classes are ranked by their scores or, if some get no turn, by how near the tangent plane brings them
        to the lead.
        """
        n_turns, n_rivals = self.rivals.shape[1], self.classifier.n_classes - 1
        with torch.no_grad():
            others = (
                self.classifier.logits(allowed.centers).nan_to_num().scatter(1, objective.labels, -torch.inf)
            )
        ranked = others.topk(min(n_rivals, max(n_turns, self.most_rivals_ranked))).indices
        if n_turns < ranked.shape[1]:
            leads = []
            for rivals in ranked.T[:, :, None]:
                lead, _, gradient = mean_gradient_at(
                    self.classifier, allowed.centers, replace(objective, rivals=rivals)
                )
                gradient = allowed.chained(torch.zeros_like(gradient), gradient.nan_to_num(0, 0, 0))
                leads.append(lead + (gradient * allowed.maximise_linear(gradient)).sum(1))
            order = torch.stack(leads, 1).nan_to_num(-torch.inf).argsort(dim=1, descending=True, stable=True)
            ranked = ranked.gather(1, order)
        self.rivals[batch] = to_numpy(ranked[:, :n_turns])

    def _climb_from_start(
        self, points: NDArray[Any], batch: Indices, allowed: Perturbations, objective: Objective
    ) -> None:
        deltas = allowed.project(self.classifier.tensor(points[batch]) - allowed.centers)
        inside = self.record.allows(batch, points[batch], self.moves.with_bounds(None))
        self._climb_to_the_end(inside, batch, allowed, objective, deltas)

    def _basin_hopping(self, batch: Indices, allowed: Perturbations, objective: Objective) -> None:
        """Hop from the best points so far, with as many passes as one run on all unbroken rows takes."""
        deltas = self._on_device(self.record.best_deltas[batch])
        copies = _COPIES_PER_HOP * max(
            1, min(self.most_hops_together, _FEWEST_NEAR_MISSES // 2 // len(batch))
        )
        steps = self.steps * _ROWS_PER_NEAR_MISS // copies
        run = basin_hopping(
            self.classifier, allowed, objective, deltas, self.generator, steps=steps, n_copies=copies
        )
        self.record.add_run(batch, run, self.moves)

    def _search_without_gradient(self, batch: Indices, allowed: Perturbations, objective: Objective) -> None:
        tries = _RANDOM_TRIES_PER_STEP * self.steps
        run = search_at_random(self.classifier, allowed, objective, self.generator, steps=tries)
        self.record.add_run(batch, run, self.moves)

    def _climb(self, batch: Indices, allowed: Perturbations, objective: Objective, deltas: Tensor) -> None:
        """Make one run and record it. The last three arguments may hold several copies of the batch."""
        stop_early, copies = self.classifier.is_deterministic, len(deltas) // len(batch)
        run = self._ascend(allowed, objective, deltas, stop_early=stop_early, copies=copies)
        self.record.add_run(batch, run, self.moves)
        if stop_early:  # A row that stopped just past the boundary can lose its lead to rounding.
            lost = to_numpy(run.margins > 0) & np.isinf(self.record.broken_at[batch])
            self._climb_to_the_end(lost, batch, allowed, replace(objective, rivals=None), run.deltas)

    def _climb_to_the_end(
        self, chosen: Mask, batch: Indices, allowed: Perturbations, objective: Objective, deltas: Tensor
    ) -> None:
        if chosen.any():
            rows = self._on_device(np.flatnonzero(chosen))
            run = self._ascend(allowed.take(rows), objective.take(rows), deltas[rows], stop_early=False)
            self.record.add_run(batch[chosen], run, self.moves)

    def _on_device(self, values: NDArray[Any]) -> Tensor:
        return torch.tensor(values, device=self.classifier.device)


def training_examples(
    classifier: TorchClassifier,
    allowed: Perturbations,
    labels: Tensor,
    settings: AttackSettings,
    generator: torch.Generator,
    target: int | None = None,
) -> Tensor:
    """Find a point of great cross-entropy for each row. No row stops at its first mistake."""
    size = settings.step_size or 2 * allowed.radius / settings.steps
    objective, ends = Objective.of(labels, target, cross_entropy=True), []
    for _ in range(settings.restarts):
        deltas = allowed.sample(generator)
        for _ in range(settings.steps):
            tried = allowed.realised(deltas)
            gradient = gradient_at(classifier, allowed.centers + tried, objective)[2]
            deltas = allowed.step(deltas, allowed.chained(tried, gradient.nan_to_num(0, 0, 0)), size)
        ends.append(allowed.centers + allowed.realised(deltas))
    if len(ends) == 1:
        return ends[0]
    with torch.no_grad():
        losses = torch.stack([objective.leads(classifier.logits(end)).logsumexp(1) for end in ends])
    return torch.stack(ends).take_along_dim((objective.sign * losses).argmax(0)[None, :, None], 0)[0]
