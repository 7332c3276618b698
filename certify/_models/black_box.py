"""The attack that needs only `predict`. It proves nothing.

Each row has several walkers, and each of those makes two tries a step. One try is a random point in the ball.
The other starts at a known point that the model gives another label, and creeps towards the ball for as long
as it keeps such a label, or the target if there is one. The nearest point that a row reaches is a start
for all rows in the next round.

With many columns, the gradient is also estimated from the answers around one point. With labels alone that
point must lie on the boundary, as in Chen, Jordan and Wainwright, HopSkipJumpAttack.
"""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._threat import ColumnRanges, RandomMoves
from certify_kernels import nearest_other
from certify_kernels.execution import silent

from .problem import Problem, SearchResult
from .timing import OutOfTime

_CELLS_A_STEP = 2**20
_MOST_WALKERS = 32
_MOST_STARTS = 2**15
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 8
_WORTHWHILE = 0.02
_COLUMNS_FOR_GRADIENT = 6
"""With fewer columns, the random tries soon cover every corner."""
Leads = Callable[[Floats, Codes], Floats]

_MOST_SIGNS = 2**20
_HALVINGS = 9
_STRETCHES = (8.0, 3.0, 1.5)
_PROBE_LENGTH = 0.3


class BlackBox:
    """The search for a model of any kind."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._ranges = problem, ColumnRanges.of(problem.rows, problem.moves)
        self._seed, self._leads = int(problem.rng.integers(2**32)), _leads_of(problem)
        has_slope = problem.moves.radius > 0 and problem.moves.budgeted.sum() >= _COLUMNS_FOR_GRADIENT
        self._gradient = GradientEstimate(problem, self._ranges, self._leads) if has_slope else None
        self._own_codes = problem.predict(problem.rows)
        self._reached, self._reached_codes = problem.rows.copy(), self._own_codes.copy()
        self._effort = -1
        self._tried: Counter[int] = Counter()
        self._found: Counter[int] = Counter()
        seen = "scores" if self._leads else "labels"
        self.method = f"a black-box attack on the model's {seen}, which proves no row safe"

    @property
    def rounds(self) -> int:
        """After the first few rounds, another follows for as long as the last broke enough rows."""
        paid = [effort for effort, count in self._found.items() if count > _WORTHWHILE * self._tried[effort]]
        return int(np.clip(max(paid, default=0) + 2, _FEWEST_ROUNDS, _MOST_ROUNDS))

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        problem, moves = self._problem, self._problem.moves
        rows, found = problem.rows[indices], np.zeros(len(indices), bool)
        examples = rows.copy()
        if moves.can_move:
            self._start_round(effort)
            for part in row_slices(rows, max(1, _CELLS_A_STEP // (self._n_walkers * rows.shape[1]))):
                if time.monotonic() < deadline:
                    with suppress(OutOfTime):  # What the walk has found so far is kept.
                        self._walk(indices[part], examples[part], found[part], deadline)
        self._tried[effort] += len(found)
        self._found[effort] += int(found.sum())
        return SearchResult(
            examples=moves.pulled_in(rows, examples),
            found=found,
            safe=np.zeros_like(found),
            spent=np.full(len(found), not moves.can_move),
        )

    def _start_round(self, effort: int) -> None:
        """Choose the walkers' starts. They change only between rounds, so batches do not affect them."""
        if effort == self._effort:
            return
        rows, self._effort = self._problem.rows, effort
        self._n_walkers = max(2, min(8 << effort // 2, _MOST_WALKERS, _CELLS_A_STEP // rows.shape[1]))
        self._n_steps = (32 << effort) // self._n_walkers
        is_new = self._reached_codes != self._own_codes
        self._known = np.vstack([rows, self._reached[is_new]])
        self._known_codes = np.append(self._own_codes, self._reached_codes[is_new])
        order = np.random.default_rng([self._seed, effort]).permutation(len(self._known))[:_MOST_STARTS]
        self._shares = [
            (share, self._ranges.coordinates(self._known[share], self._problem.moves))
            for share in np.array_split(order, min(self._n_walkers, len(order)))
        ]

    def _walk(self, indices: Indices, examples: Floats, found: Mask, deadline: float) -> None:
        """Run one round on these rows, and write the attacks into `examples` and `found`."""
        problem, at = self._problem, np.arange(len(indices))
        seed, succeeds = [self._seed, self._effort], problem.goal.succeeds
        changes = RandomMoves(problem.rows[indices], problem.moves, self._ranges, self._n_walkers, seed)

        def ask(points: Floats) -> Codes:
            return problem.predict(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])

        neighbours = self._known[self._nearest(indices, succeeding=False)]
        starts = self._nearest(indices, succeeding=True)
        walkers, codes = self._known[starts], self._known_codes[starts]
        far = changes.corners(2 << self._effort % 4)
        if (lacks := ~succeeds(problem.labels[indices, None], codes)).any():
            walkers[lacks], codes[lacks] = far[lacks], problem.predict(far[lacks])
        allowed = changes.inside(walkers)
        excess = np.where(
            succeeds(problem.labels[indices, None], codes), changes.excess(walkers, allowed), np.inf
        )
        best, least = changes.inside(neighbours), np.full(codes.shape, np.inf)
        if self._gradient and self._effort:
            nearest_start = walkers[at, excess.argmin(axis=1)]
            self._gradient.learn(indices, nearest_start, (self._n_steps, self._n_walkers), seed, deadline)
            best[:, ::2] = changes.inside(changes.rows + self._gradient.step(indices)[:, None])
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
                taken = succeeds(labels, answers) & (gaps <= excess)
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
        self,
        step: int,
        changes: RandomMoves,
        walkers: Floats,
        allowed: Floats,
        neighbours: Floats,
        best: Floats,
    ) -> Floats:
        """Propose a point in the ball for each walker. The kinds of proposal take turns."""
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

    def _nearest(self, indices: Indices, *, succeeding: bool) -> Indices:
        """Find for each walker the nearest in its share of the known points, or else the row itself."""
        problem, other_than, known = self._problem, None, self._known_codes
        if succeeding and problem.goal.target is None:
            other_than = problem.labels[indices]
        elif succeeding:
            other_than, known = (
                np.zeros(len(indices), np.int32),
                (known == problem.goal.target).astype(np.int32),
            )
        queries = self._ranges.coordinates(problem.rows[indices], problem.moves)
        execution, nearest = replace(problem.execution, progress=silent), []
        for share, points in self._shares:
            codes = known[share]
            found = nearest_other(
                queries, points, problem.moves.norm.name, execution, query_labels=other_than, row_labels=codes
            )[1]
            nearest.append(np.where(found < 0, indices, share[found]))
        return np.column_stack(nearest)[:, np.arange(self._n_walkers) % len(nearest)]


def _leads_of(problem: Problem) -> Leads | None:
    """Return a function for how far each point's label leads the next, if the model gives scores.

    With a target, it is how far that trails the best other class. Scores only guide the attack.
    """
    model = problem.model
    scores_of = getattr(model, "decision_function", None) or getattr(model, "predict_proba", None)
    if scores_of is None or not hasattr(model, "classes_"):
        return None
    classes, target = problem.codes_of(model.classes_), problem.goal.target

    def scores_at(rows: Floats) -> Floats:
        return np.asarray(scores_of(problem.restore(rows)), np.float64)

    def leads(points: Floats, labels: Codes) -> Floats:
        scores = problem.timer.call(scores_at, points.reshape(-1, points.shape[2]))
        scores = np.nan_to_num(scores.reshape(*points.shape[:2], -1)).clip(-1e100, 1e100)
        scores = np.dstack([-scores, scores]) if scores.shape[2] == 1 else scores
        is_own = (labels == classes)[:, None] if target is None else classes == target
        lead = (scores * is_own).sum(axis=2) - np.where(is_own, -np.inf, scores).max(axis=2)
        return np.asarray(lead if target is None else -lead)

    try:
        leads(problem.rows[:1, None].copy(), problem.labels[:1, None])
    except Exception:  # It has no scores after all, or not one for each class.
        return None
    return leads


class GradientEstimate:
    """For each row, a running estimate of how its label's lead changes over each column's range."""

    def __init__(self, problem: Problem, ranges: ColumnRanges, leads: Leads | None) -> None:
        self._problem, self._ranges, self._leads = problem, ranges, leads
        self._reach = problem.moves.half_widths
        self._units = np.where(self._reach > 0, self._reach, 1)
        self._sums = np.zeros(problem.rows.shape, np.float32)

    def step(self, indices: Indices) -> Floats:
        """Return the allowed step that would be best, if the estimate were true."""
        moves = self._problem.moves
        slopes = self._sums[indices] / self._units
        return moves.worst_step(slopes, *moves.room(self._problem.rows[indices]))[0]

    def learn(
        self, indices: Indices, starts: Floats, shape: tuple[int, int], seed: list[int], deadline: float
    ) -> None:
        """Refine the estimate. `shape` is the number of batches of queries, and of queries in each."""
        problem, rng = self._problem, np.random.default_rng(seed)
        rows, labels = problem.rows[indices], problem.labels[indices, None]
        lower, upper = problem.moves.box(rows)
        box = np.fmin(lower, self._ranges.low), np.fmax(upper, self._ranges.high)
        step = self.step(indices)
        centres = rows + step if self._leads else self._boundary(rows, labels[:, 0], step, starts, box)
        offsets = np.linalg.norm(np.nan_to_num(centres - rows) / self._units, axis=1)[:, None, None]
        sizes = (
            _PROBE_LENGTH * np.maximum(offsets, 0.1) * self._reach / np.sqrt(np.count_nonzero(self._reach))
        )
        n_pairs = min(shape[0] * shape[1] // 2, max(shape[1], _MOST_SIGNS // rows.shape[1]))
        signs, changes = rng.choice([-1.0, 1.0], (n_pairs, rows.shape[1])) * (self._reach > 0), []
        for part in row_slices(signs, shape[1] // 2):
            if time.monotonic() >= deadline:
                return
            probes = centres[:, None] + sizes * np.vstack([signs[part], -signs[part]])
            ahead, behind = np.hsplit(self._values(probes.clip(box[0][:, None], box[1][:, None]), labels), 2)
            changes.append(ahead - behind)
        # Labels are a noisy measure, so the directions that the probes hardly span are left out.
        slopes = np.linalg.lstsq(signs, np.hstack(changes).T, 0.01 if self._leads else 0.2)[0].T
        self._sums[indices] += n_pairs * slopes / np.maximum(np.linalg.norm(slopes, axis=1)[:, None], 1e-300)

    def _values(self, probes: Floats, labels: Codes) -> Floats:
        if self._leads:
            return self._leads(probes, labels)
        answers = self._problem.predict(probes.reshape(-1, probes.shape[2]))
        return np.asarray(~self._problem.goal.succeeds(labels, answers.reshape(len(probes), -1)), np.float64)

    def _boundary(
        self, rows: Floats, labels: Codes, step: Floats, starts: Floats, box: tuple[Floats, Floats]
    ) -> Floats:
        """Find the decision boundary by bisection.

        The line follows the best step so far if that reaches another label, and else leads to the start.
        """
        succeeds, predict = self._problem.goal.succeeds, self._problem.predict
        outer = np.where((self._reach > 0) & ~np.isnan(starts - rows), starts, rows)
        for times in _STRETCHES:
            further = np.clip(rows + times * step, *box)
            outer = np.where(succeeds(labels, predict(further))[:, None], further, outer)
        inner = rows
        for _ in range(_HALVINGS):
            middle = inner + (outer - inner) / 2
            is_other = succeeds(labels, predict(middle))[:, None]
            inner, outer = np.where(is_other, inner, middle), np.where(is_other, middle, outer)
        return outer
