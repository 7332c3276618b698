"""The rounds of the attack.

Each row has several walkers, and each of those makes two tries a step. One is in the ball. The other starts
at a witness, a known point that the model gives another label, and creeps towards the ball for as long as
it keeps such a label. The nearest point that a row reaches is a witness for all rows in the next round.
"""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify_kernels import nearest_other
from certify_kernels.execution import silent

from ..problem import Codes, Findings, Problem
from ..timing import OutOfTime
from .changes import Changes, Ranges
from .slopes import Slopes, leads_of

_CELLS_A_STEP = 2**20
_MOST_WALKERS = 32
_MOST_WITNESSES = 2**15
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 8
_WORTHWHILE = 0.02
_COLUMNS_FOR_SLOPES = 6
"""With fewer, random corners soon try them all."""
_FARTHEST = 1e30


class BlackBox:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._ranges = problem, Ranges.of(problem.rows, problem.moves)
        self._seed, self._leads = int(problem.rng.integers(2**32)), leads_of(problem)
        has_slope = problem.moves.radius > 0 and problem.moves.budgeted.sum() >= _COLUMNS_FOR_SLOPES
        self._slopes = Slopes(problem, self._ranges, self._leads) if has_slope else None
        self._own_codes = problem.predict(problem.rows)
        self._reached, self._reached_codes = problem.rows.copy(), self._own_codes.copy()
        self._effort = -1
        self._tried: Counter[int] = Counter()
        self._found: Counter[int] = Counter()
        seen = "scores" if self._leads else "labels"
        self.method = f"a black-box attack on the model's {seen}, which proves no row safe"

    @property
    def rounds(self) -> int:
        """After the first few, another one follows for as long as the last has paid."""
        paid = [effort for effort, count in self._found.items() if count > _WORTHWHILE * self._tried[effort]]
        return int(np.clip(max(paid, default=0) + 2, _FEWEST_ROUNDS, _MOST_ROUNDS))

    def attempt(self, indices: Indices, effort: int, deadline: float) -> Findings:
        problem, moves = self._problem, self._problem.moves
        rows, found = problem.rows[indices], np.zeros(len(indices), bool)
        can_move = bool(moves.free.any() or (moves.radius > 0 and moves.budgeted.any()))
        examples = rows.copy()
        if can_move:
            self._start_round(effort)
            for part in row_slices(rows, max(1, _CELLS_A_STEP // (self._n_walkers * rows.shape[1]))):
                if time.monotonic() < deadline:
                    with suppress(OutOfTime):  # What the walk has found so far is kept.
                        self._walk(indices[part], examples[part], found[part], deadline)
        self._tried[effort] += len(found)
        self._found[effort] += int(found.sum())
        return Findings(
            examples=moves.pulled_in(rows, examples),
            found=found,
            safe=np.zeros_like(found),
            spent=np.full(len(found), not can_move),
        )

    def _start_round(self, effort: int) -> None:
        """The witnesses change only between rounds, so the result does not depend on the batches."""
        if effort == self._effort:
            return
        rows, self._effort = self._problem.rows, effort
        self._n_walkers = max(2, min(8 << effort // 2, _MOST_WALKERS, _CELLS_A_STEP // rows.shape[1]))
        self._n_steps = (32 << effort) // self._n_walkers
        is_new = self._reached_codes != self._own_codes
        self._known = np.vstack([rows, self._reached[is_new]])
        self._known_codes = np.append(self._own_codes, self._reached_codes[is_new])
        order = np.random.default_rng([self._seed, effort]).permutation(len(self._known))[:_MOST_WITNESSES]
        self._shares = [
            (share, self._placed(self._known[share]))
            for share in np.array_split(order, min(self._n_walkers, len(order)))
        ]

    def _walk(self, indices: Indices, examples: Floats, found: Mask, deadline: float) -> None:
        problem, at = self._problem, np.arange(len(indices))
        seed = [self._seed, self._effort]
        changes = Changes(problem.rows[indices], problem.moves, self._ranges, self._n_walkers, seed)

        def ask(points: Floats) -> Codes:
            return problem.predict(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])

        neighbours = self._known[self._nearest(indices, None)]
        witnesses = self._nearest(indices, problem.labels[indices])
        walkers, codes = self._known[witnesses], self._known_codes[witnesses]
        far = changes.corners(2 << self._effort % 4)
        if (lacks := codes == problem.labels[indices, None]).any():
            walkers[lacks], codes[lacks] = far[lacks], problem.predict(far[lacks])
        allowed = changes.inside(walkers)
        excess = np.where(codes != problem.labels[indices, None], changes.excess(walkers, allowed), np.inf)
        best, least = changes.inside(neighbours), np.full(codes.shape, np.inf)
        if self._slopes and self._effort:
            nearest_witness = walkers[at, excess.argmin(axis=1)]
            self._slopes.learn(indices, nearest_witness, (self._n_steps, self._n_walkers), seed, deadline)
            best[:, ::2] = changes.inside(changes.rows + self._slopes.step(indices)[:, None])
        for step in range(self._n_steps):
            labels = problem.labels[indices[at], None]
            tries = self._tries(step, changes, walkers, allowed, neighbours, best)
            steps = changes.nearer(walkers, allowed)
            tried_codes, step_codes = np.hsplit(ask(np.hstack([tries, steps])), 2)
            if self._leads:
                leads = self._leads(tries, labels)
                best, least = np.where((leads <= least)[..., None], tries, best), np.fmin(leads, least)
            outside = changes.excess(steps, changes.inside(steps)), np.zeros_like(excess)
            for points, answers, gaps in zip((steps, tries), (step_codes, tried_codes), outside, strict=True):
                taken = (answers != labels) & (gaps <= excess)
                walkers[taken], codes[taken], excess[taken] = points[taken], answers[taken], gaps[taken]
            allowed = changes.inside(walkers)
            nearest = np.arange(len(at)), excess.argmin(axis=1)
            self._reached[indices[at]], self._reached_codes[indices[at]] = walkers[nearest], codes[nearest]
            found[at] = done = excess[nearest] == 0
            examples[at[done]] = walkers[nearest][done]
            if done.all() or time.monotonic() >= deadline:
                return
            if done.any():
                changes.keep(~done)
                at, walkers, allowed, neighbours, best, codes, excess, least = (
                    array[~done] for array in (at, walkers, allowed, neighbours, best, codes, excess, least)
                )

    def _tries(
        self, step: int, changes: Changes, walkers: Floats, allowed: Floats, neighbours: Floats, best: Floats
    ) -> Floats:
        if step % 3 == 0:
            return best if step == 0 else changes.inside(changes.redrawn(best))
        match (step - step // 3 - 1) % 8:
            case 0:
                return allowed if step == 1 else changes.inside(changes.crossed(allowed))
            case 1:
                return changes.corners()
            case 2:
                return changes.stretched(walkers)
            case 3 | 5 | 7:
                return changes.inside(changes.jittered(changes.crossed(neighbours)))
            case 4:
                return changes.inside(changes.redrawn(allowed))
        return changes.inside(changes.redrawn(np.broadcast_to(changes.rows, allowed.shape)))

    def _nearest(self, indices: Indices, other_than: Codes | None) -> Indices:
        """For each walker, the nearest in its share of the known points, or else the row itself."""
        problem, queries = self._problem, self._placed(self._problem.rows[indices])
        execution, nearest = replace(problem.execution, progress=silent), []
        for share, points in self._shares:
            codes = self._known_codes[share]
            found = nearest_other(
                queries, points, problem.moves.norm, execution, query_labels=other_than, row_labels=codes
            )[1]
            nearest.append(np.where(found < 0, indices, share[found]))
        return np.column_stack(nearest)[:, np.arange(self._n_walkers) % len(nearest)]

    def _placed(self, rows: Floats) -> Floats:
        """Coordinates that say roughly which rows are near. Rounding them keeps their squares in range."""
        moves = self._problem.moves
        columns = moves.budgeted if moves.budgeted.any() else moves.free
        units = np.where(moves.budgeted, moves.budgets, self._ranges.widths)
        scaled = np.nan_to_num(((rows - self._ranges.low) / units)[:, columns])
        return np.ascontiguousarray(scaled.clip(-_FARTHEST, _FARTHEST).astype(np.float32), np.float64)
