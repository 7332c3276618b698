"""The rounds of the search, and the attack."""

import time

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify_kernels import UnderflowError

from ..affine import rooms, steepest
from ..known import is_scikit_learn
from ..problem import Comparison, Findings, Problem, Unsupported
from ..timing import OutOfTime
from .bounds import Bounds
from .memory import Memory

_CELLS_A_STEP = 2**21
_STEPS = 5


def search_for(problem: Problem) -> "NeighbourSearch | None":
    is_ours = is_scikit_learn(problem.estimator, "neighbors", "KNeighborsClassifier")
    return NeighbourSearch(Memory(problem)) if is_ours else None


class NeighbourSearch:
    rounds = 3
    method = (
        "moves towards rival neighbours, and bounds on which neighbours can come first, with a margin for "
        "the rounding of distances"
    )

    def __init__(self, memory: Memory) -> None:
        self._memory, self._problem = memory, memory.problem
        self._outputs = self._problem.outputs_of_labels(self._problem.estimator.classes_)
        is_endless = any(free.endless and free.slopes.any() for free in memory.affine.free)
        self._bounds = None if is_endless else Bounds(memory)
        self.obstacle = (
            "a free number without bounds can take a row away from all its neighbours"
            if is_endless
            else "the bounds for nearest neighbours are not exact"
        )

    def attempt(self, indices: Indices, effort: int, deadline: float) -> Findings:
        memory, rows, own = self._memory, self._problem.rows[indices], self._outputs[indices]
        examples, found, safe = rows.copy(), np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        n_near = min(len(memory.rows), (2 * (memory.needed + memory.guards) + 8) << effort)
        for part in row_slices(rows, max(1, _CELLS_A_STEP // (n_near * memory.rows.shape[1]))):
            if time.monotonic() >= deadline:
                break
            try:
                near, at = memory.nearest(rows[part], n_near), np.arange(len(rows))[part]
                examples[at], found[at] = self._attack(indices[at], near, effort, deadline)
                at, near = at[~found[at]], near[~found[at]]
                if self._bounds and len(at):
                    n_friends = memory.guards + (2 << 2 * effort)
                    safe[at] = self._bounds.prove(rows[at], own[at], near, n_friends, deadline)
            except OutOfTime:
                break
            except UnderflowError:
                raise Unsupported("the distances between the rows are too small to measure") from None
        spent = np.full(len(rows), effort + 1 >= self.rounds and time.monotonic() < deadline)
        return Findings(examples=examples, found=found, safe=safe, spent=spent)

    def compare(self, rows: Floats, points: Floats) -> Comparison:
        """The raw scores are the distances to the neighbours that the model names, and to the next one."""
        memory, problem, model = self._memory, self._problem, self._problem.estimator
        k, (inputs, sizes) = model.n_neighbors, memory.affine.inputs_at(rows, points)
        own, near = model.kneighbors(problem.features.feed(points), min(k + 1, len(memory.rows)))
        read = np.column_stack([memory.lengths(memory.rows[each] - inputs) for each in near.T])
        power = 2 if memory.norm == "l2" else 1
        read, doubt = read**power, memory.doubt(memory.lengths(sizes))
        is_clear = (read[:, k:] - read[:, k - 1 : k] > 2 * doubt[:, None]).all(axis=1)
        votes = (memory.labels[near[:, :k], None] == np.arange(len(model.classes_))).sum(axis=1)
        is_clear &= votes.max(axis=1) >= memory.guards
        labels = np.where(is_clear, problem.codes_of(model.classes_)[votes.argmax(axis=1)], -1)
        return Comparison(
            read=read, own=own.astype(np.float64) ** power, tolerance=doubt[:, None], labels=labels
        )

    def _attack(self, indices: Indices, near: Indices, effort: int, deadline: float) -> tuple[Floats, Mask]:
        """Frank-Wolfe steps, from a start towards each of a few rivals."""
        memory, problem, own = self._memory, self._problem, self._outputs[indices]
        rows, found = problem.rows[indices], np.zeros(len(indices), bool)
        examples, points = rows.copy(), memory.affine.inputs_of(rows)
        nearest = memory.nearest_rival(points, own)
        is_rival = memory.labels[near] != own[:, None]
        for rank in range(2**effort, 2 ** (effort + 1)):
            has_rank = is_rival & (is_rival.cumsum(axis=1) == rank)
            targets = np.where(has_rank.any(axis=1), near[np.arange(len(near)), has_rank.argmax(axis=1)], -1)
            targets = nearest if rank == 1 else targets
            at = np.flatnonzero(~found & (targets >= 0))
            moved, goals, sources = rows[at], memory.rows[targets[at]], points[at]
            for step in range(_STEPS if effort else 2):
                if not len(at) or time.monotonic() >= deadline:
                    break
                if step:
                    goals, sources = self._goals(moved, own[at], targets[at], near.shape[1])
                moved = self._towards(rows[at], moved, goals, sources, 2 / (step + 1) if step else 0)
                found[at] = fooled = problem.predict(moved) != problem.labels[indices[at]]
                examples[at] = moved
                at, moved = at[~fooled], moved[~fooled]
        return examples, found

    def _goals(self, rows: Floats, own: Indices, targets: Indices, count: int) -> tuple[Floats, Floats]:
        """The middle of the rivals that should come first, and of the friends that stand in their way."""
        memory, near = self._memory, self._memory.nearest(rows, count)
        is_friend = memory.labels[near] == own[:, None]
        n_rivals, n_friends = (~is_friend).cumsum(axis=1), is_friend.cumsum(axis=1)
        wanted = ~is_friend & (n_rivals <= memory.needed)
        lacking = memory.needed - wanted.sum(axis=1, keepdims=True)
        goals = (
            np.einsum("rn,rni->ri", wanted, memory.rows[near]) + lacking * memory.rows[targets]
        ) / memory.needed
        in_way = is_friend & (n_rivals < memory.needed) & (n_friends >= memory.guards)
        in_way |= is_friend & (n_friends == 1) & ~in_way.any(axis=1, keepdims=True)
        counts = np.maximum(in_way.sum(axis=1, keepdims=True), 1)
        return goals, np.einsum("rn,rni->ri", in_way, memory.rows[near]) / counts

    def _towards(self, rows: Floats, moved: Floats, goals: Floats, sources: Floats, share: float) -> Floats:
        """This share of the way to the move that most favours the goals; with 0, straight at them."""
        affine, moves = self._memory.affine, self._problem.moves
        if share:
            corners = rows + steepest((sources - goals) @ affine.slopes, *rooms(rows, moves), moves)[0]
            moved = moved + share * (corners - moved)
        else:
            squares = (affine.slopes**2).sum(axis=0)
            moved = rows + (goals - sources) @ affine.slopes / np.where(squares > 0, squares, 1)
        for free in affine.free:
            wanted = goals[:, free.inputs]
            distances = (free.values**2).sum(axis=1) - 2 * wanted @ free.values.T
            moved[:, free.column] = free.states[distances.argmin(axis=1)]
            if square := free.slopes @ free.slopes:
                moved[:, free.column] = free.states[0] + (wanted - free.values[0]) @ free.slopes / square
        return moves.pulled_in(rows, moved)
