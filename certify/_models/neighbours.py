"""scikit-learn's nearest-neighbour classifier: proofs from bounds on distances, and an attack.

A friend is a training row with the test row's label, and a rival is one with another label. A row is safe if,
wherever it moves, all but `rivals_needed - 1` rivals stay further away than `friends_needed` friends. The
triangle inequality settles that for the rivals far away. Each of the others is compared with each friend.
The attack moves a row towards the rivals that are nearest to getting among its neighbours.
"""

import copy
import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._threat import Parts, norm_of_metric
from certify_kernels import UnderflowError, nearest_other, pairs_within
from certify_kernels.execution import silent

from .affine import EPS, STEPS_OF_SCALERS, AffineInputs, coarsest_type
from .problem import Problem, ScoreComparison, SearchResult, Unsupported
from .supported import is_scikit_learn
from .timing import OutOfTime

_MOST_CELLS = 2**27
_ROWS_A_SCAN = 32
_CELLS_A_COMPARISON = 2**20
_CELLS_A_STEP = 2**21
_STEPS = 5


class TrainingSet:
    """The rows that the classifier remembers, with its metric.

    To change a label, `rivals_needed` rivals must get among the k nearest, which leaves fewer than
    `friends_needed` friends there.
    """

    def __init__(self, problem: Problem) -> None:
        model, metric = problem.estimator, problem.estimator.effective_metric_
        if not isinstance(metric, str) or (norm := norm_of_metric(metric)) is None:
            raise Unsupported(
                f"the neighbours are found by the metric {getattr(metric, '__name__', metric)}, and not by "
                "the plain Euclidean, Manhattan or Chebyshev one"
            )
        if callable(model.weights):
            raise Unsupported("a function weighs the neighbours")
        if issparse(model._fit_X) and np.prod(model._fit_X.shape) > _MOST_CELLS:
            raise Unsupported(f"the model's sparse rows have more than {_MOST_CELLS:,} cells")
        self.problem, self.affine, self.norm = problem, AffineInputs.of(problem), norm
        self.power = 2 if norm.order == 2 else 1
        """Distances are compared at this power, since differences of Euclidean squares are linear."""
        rows = model._fit_X.toarray() if issparse(model._fit_X) else model._fit_X
        self.rows, self.labels = np.ascontiguousarray(rows, np.float64), model._y
        # Weighed by distance, one rival that is near enough outvotes all the others.
        self.rivals_needed: int = 1 if model.weights == "distance" else (model.n_neighbors + 1) // 2
        self._execution = replace(problem.execution, progress=silent)
        self._longest = self.lengths(self.rows).max()
        # scikit-learn expands the squares, so its error is relative to the lengths of the rows themselves.
        theirs = float(np.finfo(coarsest_type(rows.dtype, problem)).eps)
        self._rounding = (rows.shape[1] + STEPS_OF_SCALERS) * (2 * theirs + 32 * EPS)

    @property
    def friends_needed(self) -> int:
        return int(self.problem.estimator.n_neighbors) - self.rivals_needed + 1

    def at_cut(self, least_lead: float) -> "TrainingSet":
        """Return it for a class that keeps its label while its votes lead by at least so many."""
        model, changed = self.problem.estimator, copy.copy(self)
        leads = model.n_neighbors - 2 * np.arange(1 if model.weights == "distance" else model.n_neighbors)
        changed.rivals_needed = int(np.sum(leads >= least_lead))
        return changed

    def against(self, target: int, votes_needed: int) -> Self:
        """Take the target's rows for the only rivals, labelled 1, and all others for friends, labelled 0."""
        model, other = self.problem.estimator, copy.copy(self)
        other.labels = (self.labels == target).astype(self.labels.dtype)
        other.rivals_needed = 1 if model.weights == "distance" else votes_needed
        return other

    def tolerance(self, lengths: Floats) -> Floats:
        """Bound the rounding of a difference of two distances, at `power`, for inputs up to these lengths."""
        sizes = (lengths + self._longest) ** self.power
        return np.asarray(self._rounding * sizes + np.finfo(np.float32).tiny)

    def lengths(self, vectors: Floats) -> Floats:
        return self.norm.lengths(vectors)

    def nearest(self, rows: Floats, count: int) -> Indices:
        """Ask the model for the neighbours of rows in the user's columns. No proof rests on the answer."""
        model, feed = self.problem.estimator, self.problem.features.feed
        return self.problem.timer.call(lambda part: model.kneighbors(feed(part), count, False), rows)

    def nearest_rival(self, points: Floats, own: Indices) -> Indices:
        return nearest_other(
            points, self.rows, self.norm.name, self._execution, query_labels=own, row_labels=self.labels
        )[1]

    def rivals_within(self, points: Floats, own: Indices, radius: float) -> list[Any]:
        pairs = pairs_within(
            points,
            self.rows,
            radius,
            self.norm.name,
            self._execution,
            query_labels=own,
            row_labels=self.labels,
            max_pairs=len(points) * len(self.rows),
        )
        return np.split(pairs.indices, pairs.offsets[1:-1])


@dataclass(frozen=True)
class Regions:
    """Where the rows can go. Each array has an entry for each row."""

    points: Floats
    """The rows as the classifier's inputs."""
    down: Floats
    up: Floats
    """How far down and up each of the user's columns can go."""
    below: Floats
    above: Floats
    """The least and the greatest change of each input."""
    reach: Floats
    """The length of the longest move, by the classifier's metric."""
    tolerance: Floats
    """The most that rounding takes from a lead. Under l2 both are differences of squares."""
    free: list[tuple[Indices, Floats]]
    """For each free column its inputs, and by row their values at each option."""


class NeighbourBounds:
    """Proves rows safe. The bounds are sound, but not exact."""

    def __init__(self, training: TrainingSet) -> None:
        self._training, affine, moves = training, training.affine, training.problem.moves
        self.friends_needed = training.friends_needed
        # No two columns share an input, so their shifts add up as the coordinates of one vector do.
        alone, slopes = np.zeros(moves.n_columns), affine.slopes.tocoo()
        training.norm.combine.at(alone, slopes.col, np.abs(slopes.data) * moves.half_widths[slopes.col])
        self._in_ball = moves.norm.longest_image(alone, training.norm)

    def prove(self, rows: Floats, own: Indices, near: Indices, n_friends: int, deadline: float) -> Mask:
        training, regions, safe = self._training, self._regions(rows), np.zeros(len(rows), bool)
        points, reach, is_friend = regions.points, regions.reach, training.labels[near] == own[:, None]
        distances = np.where(is_friend, training.lengths(training.rows[near] - points[:, None]), np.inf)
        friends_reach = np.sort(distances, axis=1)[:, training.friends_needed - 1] + reach
        limits = reach + (
            np.sqrt(friends_reach**2 + regions.tolerance)
            if training.power == 2
            else friends_reach + regions.tolerance
        )
        hopeful = np.argsort(limits)[: np.isfinite(limits).sum()]
        for scanned in (hopeful[part] for part in row_slices(hopeful[:, None], _ROWS_A_SCAN)):
            listed = training.rivals_within(points[scanned], own[scanned], limits[scanned].max())
            for at, within in zip(scanned, listed, strict=True):
                if time.monotonic() >= deadline:
                    return safe
                rivals = training.rows[within] - points[at]
                lengths = training.lengths(rivals)
                rivals = rivals[np.argsort(lengths)[: np.sum(lengths <= limits[at])]]
                friends = training.rows[near[at, is_friend[at]][:n_friends]] - points[at]
                safe[at] = self._are_kept_out(rivals, friends, regions, at)
        return safe

    def _regions(self, rows: Floats) -> Regions:
        training, affine = self._training, self._training.affine
        points, (down, up) = affine.inputs_of(rows), training.problem.moves.room(rows)
        whole, options = Parts.around(training.problem.moves, rows), []
        ends = -down @ affine.slopes.T, up @ affine.slopes.T
        below, above = np.minimum(*ends), np.maximum(*ends)
        parts = [np.minimum(training.lengths(np.maximum(-below, above)), self._in_ball)]
        for free in (free for free in affine.free if len(free.inputs)):
            given, values = points[:, free.inputs], free.options_in(whole, points).values
            below[:, free.inputs] = np.minimum(values.min(axis=1) - given, 0)
            above[:, free.inputs] = np.maximum(values.max(axis=1) - given, 0)
            longest = np.max([training.lengths(option - given) for option in values.swapaxes(0, 1)], axis=0)
            is_open = np.isinf([whole.lower[:, free.column], whole.upper[:, free.column]]).any(axis=0)
            parts.append(np.where(is_open & free.slopes.any(), np.inf, longest))
            options.append((free.inputs, np.broadcast_to(values, (len(rows), *values.shape[1:]))))
        reach = training.lengths(np.column_stack(parts))
        tolerance = training.tolerance(training.lengths(np.abs(points) + affine.shifts) + reach)
        return Regions(points, down, up, below, above, reach, tolerance, options)

    def _are_kept_out(self, rivals: Floats, friends: Floats, regions: Regions, at: int) -> bool:
        """Tell whether too few rivals can get past the friends. Both are given relative to the row.

        The nearest rivals come first, so that the work on a row that cannot be proved ends soon.
        """
        rivals_needed, n_in, start = self._training.rivals_needed, 0, 0
        while start < len(rivals) and n_in < rivals_needed:
            end = start + max(1, min(4 * start + 8 * rivals_needed, _CELLS_A_COMPARISON // friends.size))
            leads = self._least_leads(rivals[start:end, None], friends, regions, at)
            n_in += int(np.sum((leads > regions.tolerance[at]).sum(axis=1) < self._training.friends_needed))
            start = end
        return n_in < rivals_needed

    def _least_leads(self, rivals: Floats, friends: Floats, regions: Regions, at: int) -> Floats:
        """Bound from below, for each rival and each friend, how much nearer the friend stays."""
        training, below, above = self._training, regions.below[at], regions.above[at]
        if training.power == 2:  # The difference of the squares is linear in the move.
            slopes, leads = 2 * (friends - rivals), (rivals**2).sum(axis=2) - (friends**2).sum(axis=1)
            for inputs, values in regions.free:
                shifts = values[at] - regions.points[at, inputs]
                leads += (slopes[..., inputs] @ shifts.T).min(axis=2, initial=0)
            in_columns = slopes.reshape(leads.size, -1) @ training.affine.slopes
            falls = training.problem.moves.worst_step(in_columns, regions.down[at], regions.up[at])[1]
            return np.asarray(leads - falls.reshape(leads.shape))
        if (
            training.norm.order == 1
        ):  # In each coordinate the lead falls all the way from the friend to the rival.
            worst = np.where(rivals > friends, above, below)
            in_box = (np.abs(rivals - worst) - np.abs(friends - worst)).sum(axis=2)
        else:
            nearest = np.maximum(below - rivals, rivals - above).max(axis=2)
            in_box = nearest - np.maximum(above - friends, friends - below).max(axis=1)
        in_ball = training.lengths(rivals) - training.lengths(friends) - 2 * regions.reach[at]
        return np.asarray(np.maximum(in_box, in_ball))


def search_for(problem: Problem) -> "NeighbourSearch | None":
    is_ours = is_scikit_learn(problem.estimator, "neighbors", "KNeighborsClassifier")
    return (
        (NeighbourSearch if problem.cut is None else CutNeighbourSearch)(TrainingSet(problem))
        if is_ours
        else None
    )


class NeighbourSearch:
    """Each round attacks, and then tries proofs, with more neighbours than the last."""

    rounds = 3
    method = (
        "moves towards rival neighbours, and bounds on which neighbours can come first, with a margin for "
        "the rounding of distances"
    )

    def __init__(self, training: TrainingSet) -> None:
        self._training, self._problem = training, training.problem
        model, moves = self._problem.estimator, self._problem.moves
        self._outputs = self._problem.outputs_of_labels(model.classes_)
        self._bounds = [(NeighbourBounds(training), self._outputs)]
        self._attacked, self._attackers = training, self._outputs
        if (target := self._problem.output_of_target(model.classes_)) >= 0 and len(model.classes_) > 2:
            self._attacked = training.against(target, model.n_neighbors // 2 + 1)
            self._attackers = np.zeros_like(self._outputs)
            # No class wins with less than an even share of the votes.
            even_share = training.against(target, -(-model.n_neighbors // len(model.classes_)))
            self._bounds.append((NeighbourBounds(even_share), self._attackers))
        is_unbounded = any(
            moves.unbounded[free.column] and free.slopes.any() for free in training.affine.free
        )
        self._bounds = [] if is_unbounded else self._bounds
        self.obstacle = (
            "a free number without bounds can take a row away from all its neighbours"
            if is_unbounded
            else "the bounds for nearest neighbours are not exact"
            + (", and allow more than the threat's rules do" if moves.has_rules else "")
        )

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        training, rows = self._training, self._problem.rows[indices]
        examples, found, safe = rows.copy(), np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        n_near = min(
            len(training.rows), (2 * (training.rivals_needed + training.friends_needed) + 8) << effort
        )
        for part in row_slices(rows, max(1, _CELLS_A_STEP // (n_near * training.rows.shape[1]))):
            if time.monotonic() >= deadline:
                break
            try:
                near, at = training.nearest(rows[part], n_near), np.arange(len(rows))[part]
                examples[at], found[at] = self._attack(indices[at], near, effort, deadline)
                for bounds, own in self._bounds:
                    if (is_open := ~(found | safe)[at]).any():
                        at, near = at[is_open], near[is_open]
                        n_friends = bounds.friends_needed + (2 << 2 * effort)
                        safe[at] = bounds.prove(rows[at], own[indices[at]], near, n_friends, deadline)
            except OutOfTime:
                break
            except UnderflowError:
                raise Unsupported("the distances between the rows are too small to measure") from None
        spent = np.full(len(rows), effort + 1 >= self.rounds and time.monotonic() < deadline)
        return SearchResult(examples=examples, found=found, safe=safe, spent=spent)

    def compare(self, rows: Floats, points: Floats) -> ScoreComparison:
        """Compare the distances to the neighbours that the model names, and to the next one."""
        training, problem, model = self._training, self._problem, self._problem.estimator
        k, (inputs, sizes) = model.n_neighbors, training.affine.inputs_at(rows, points)
        own, near = model.kneighbors(problem.features.feed(points), min(k + 1, len(training.rows)))
        read = np.column_stack([training.lengths(training.rows[each] - inputs) for each in near.T])
        power = training.power
        read, tolerance = read**power, training.tolerance(training.lengths(sizes))
        is_clear = (read[:, k:] - read[:, k - 1 : k] > 2 * tolerance[:, None]).all(axis=1)
        votes = (training.labels[near[:, :k], None] == np.arange(len(model.classes_))).sum(axis=1)
        is_known = is_clear & ((model.weights != "distance") | (votes.max(axis=1) == k))
        lead = votes[:, -1] - votes[:, 0]
        leads = (np.where(is_known, lead, -k) * 1.0, np.where(is_known, lead, k) * 1.0)
        is_clear &= votes.max(axis=1) >= training.friends_needed
        labels = np.where(is_clear, problem.codes_of(model.classes_)[votes.argmax(axis=1)], -1)
        return ScoreComparison(
            read=read,
            own=own.astype(np.float64) ** power,
            tolerance=tolerance[:, None],
            labels=labels,
            leads=leads,
        )

    def _attack(self, indices: Indices, near: Indices, effort: int, deadline: float) -> tuple[Floats, Mask]:
        """Take Frank-Wolfe steps, from a first move towards each of a few rivals."""
        training, problem, own = self._attacked, self._problem, self._attackers[indices]
        rows, found = problem.rows[indices], np.zeros(len(indices), bool)
        examples, points = rows.copy(), training.affine.inputs_of(rows)
        nearest = training.nearest_rival(points, own)
        is_rival = training.labels[near] != own[:, None]
        for rank in range(2**effort, 2 ** (effort + 1)):
            has_rank = is_rival & (is_rival.cumsum(axis=1) == rank)
            targets = np.where(has_rank.any(axis=1), near[np.arange(len(near)), has_rank.argmax(axis=1)], -1)
            targets = nearest if rank == 1 else targets
            at = np.flatnonzero(~found & (targets >= 0))
            moved, goals, sources = rows[at], training.rows[targets[at]], points[at]
            for step in range(_STEPS if effort else 2):
                if not len(at) or time.monotonic() >= deadline:
                    break
                if step:
                    goals, sources = self._goals(moved, own[at], targets[at], near.shape[1])
                moved = self._towards(rows[at], moved, goals, sources, 2 / (step + 1) if step else 0)
                found[at] = fooled = problem.fools(indices[at], moved)
                examples[at] = moved
                at, moved = at[~fooled], moved[~fooled]
        return examples, found

    def _goals(self, rows: Floats, own: Indices, targets: Indices, count: int) -> tuple[Floats, Floats]:
        """Find the mean of the rivals that should come first, and of the friends that stand in their way."""
        training, near = self._attacked, self._training.nearest(rows, count)
        is_friend = training.labels[near] == own[:, None]
        n_rivals, n_friends = (~is_friend).cumsum(axis=1), is_friend.cumsum(axis=1)
        wanted = ~is_friend & (n_rivals <= training.rivals_needed)
        lacking = training.rivals_needed - wanted.sum(axis=1, keepdims=True)
        goals = (
            np.einsum("rn,rni->ri", wanted, training.rows[near]) + lacking * training.rows[targets]
        ) / training.rivals_needed
        in_way = is_friend & (n_rivals < training.rivals_needed) & (n_friends >= training.friends_needed)
        in_way |= is_friend & (n_friends == 1) & ~in_way.any(axis=1, keepdims=True)
        counts = np.maximum(in_way.sum(axis=1, keepdims=True), 1)
        return goals, np.einsum("rn,rni->ri", in_way, training.rows[near]) / counts

    def _towards(self, rows: Floats, moved: Floats, goals: Floats, sources: Floats, share: float) -> Floats:
        """Go this share of the way to the move that most favours the goals. With 0, go straight at them."""
        affine, moves = self._training.affine, self._problem.moves
        if share:
            corners = rows + moves.worst_step((sources - goals) @ affine.slopes, *moves.room(rows))[0]
            moved = moved + share * (corners - moved)
        else:
            squares = (affine.slopes**2).sum(axis=0)
            moved = rows + (goals - sources) @ affine.slopes / np.where(squares > 0, squares, 1)
        for free in affine.free:
            wanted = goals[:, free.inputs]
            values = free.values[free.chosen]
            distances = (values**2).sum(axis=1) - 2 * wanted @ values.T
            moved[:, free.column] = free.states[free.chosen][distances.argmin(axis=1)]
            if square := free.slopes @ free.slopes:
                moved[:, free.column] = free.states[0] + (wanted - free.values[0]) @ free.slopes / square
        return moves.pulled_in(rows, moved)


class CutNeighbourSearch(NeighbourSearch):
    """Under a threshold, each of the two classes needs its own number of votes, and so its own search."""

    def __init__(self, training: TrainingSet) -> None:
        super().__init__(training)
        cut = training.problem.cut
        assert cut is not None
        sides = training.at_cut(-cut.low), training.at_cut(cut.high)
        self._searches = {own: NeighbourSearch(side) for own, side in enumerate(sides) if side.rivals_needed}

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        examples, (found, safe) = self._problem.rows[indices], np.zeros((2, len(indices)), bool)
        spent = np.ones(len(indices), bool)
        for own, search in self._searches.items():
            if (at := self._outputs[indices] == own).any():
                part = search.attempt(indices[at], effort, deadline)
                examples[at], found[at], safe[at], spent[at] = (
                    part.examples,
                    part.found,
                    part.safe,
                    part.spent,
                )
        return SearchResult(examples=examples, found=found, safe=safe, spent=spent)
