"""Models that combine the scores of several tree ensembles and linear models, such as a calibration's folds.

A rival class leads by an expression in those scores. First each linear part of it is bounded by its member's
own search, as if the attacker could move once for each. Where that is not enough, the expression is bounded
by one weighted sum of all the scores, which the searches take together. Where even that is not enough, the
span of a curve is split, and each half is bounded by itself.
"""

import copy
import time
from contextlib import suppress
from dataclasses import replace
from typing import Self

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices
from certify._threat import Parts
from certify_kernels.trees import Outcome

from .additive import AdditiveRegions, AdditiveScores
from .crosscheck import through_wrappers
from .expressions import ROUNDING, Curve, Expression, Member, Score, Sum, enclosed, in_order
from .leads import LinearScores
from .linear import read_scikit_learn
from .links import raw_scores
from .problem import Problem, ScoreComparison, SearchResult, Unsupported, Wrapped
from .relaxation import Spans, UpperLine, linear_parts, narrowed
from .splitting import Answers, search_in_parts
from .timing import OutOfTime
from .trees import WeightedTrees, ensemble_of

_STEPS_A_TREE = 2**10
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 1024, 2**19
_SHARES = (1 / 8, 1 / 4, 1 / 4, 0, 1 / 2, 1 / 4, 0, 1 / 2)
"""How far to put each level from the best sum that is reached towards the least that is proved."""
_MOST_CASES, _MOST_TURNS = 4096, 6
_FIRST_PARTS = 4


def search_for(problem: Problem) -> "MemberSearch | None":
    if problem.wrapped is not None and problem.cut is None:
        return MemberSearch(problem, problem.wrapped)
    if problem.features.is_straight or _linear_scores(problem) is None:
        return None
    # The closed form of one linear model needs straight columns.
    member = Member((), problem.estimator)
    classes = problem.codes_of(problem.estimator.classes_)
    return MemberSearch(
        problem, problem.wrapped or Wrapped(raw_scores(member), classes, [], {member: problem.features})
    )


def _linear_scores(problem: Problem) -> LinearScores | None:
    return read_scikit_learn(
        replace(problem, features=replace(problem.features, bent={}, varies_by_type=False))
    )


class MemberSearch:
    """Each round bounds the parts more finely, and splits a row into four times as many cases."""

    def __init__(self, problem: Problem, wrapped: Wrapped) -> None:
        self.problem, self.wrapped = replace(problem, codes_of=lambda _: wrapped.classes), wrapped
        forests, linear, in_trees, in_linear = [], [], [], []
        for member, features in wrapped.features.items():
            own = replace(problem, estimator=member.estimator, features=features, cut=None, wrapped=None)
            if (read := ensemble_of(own)) is not None:
                forests.append(read)
                in_trees += raw_scores(member)
            elif (scores := _linear_scores(own)) is not None:
                linear.append((own, scores))
                in_linear += raw_scores(member)
            else:
                kind = type(member.estimator).__name__
                raise Unsupported(
                    f"the proofs combine the scores of trees and linear models, and not those of a {kind}"
                )
        self.trees = WeightedTrees(forests, has_ramps=bool(linear)) if forests else None
        self.linear = AdditiveScores(linear) if linear else None
        self.scores, self.n_in_trees = [*in_trees, *in_linear], len(in_trees)
        """Those of the trees come first."""
        self._outputs = self.problem.outputs_of_labels(wrapped.classes)
        self._target = self.problem.output_of_target(wrapped.classes)
        self._leads: dict[tuple[int, int], Expression] = {}
        self.rounds, self.seconds_compiling = 4, 0.0
        self.method = (
            "bounds on the scores of the models within it, each alone and in weighted sums, with a margin "
            "for rounding"
        )
        self.obstacle = "the bounds for a model that combines scores, or bends its columns, are not exact"
        if self.trees is not None:
            self.thresholds, began = self.trees.variables.thresholds, time.monotonic()
            self.obstacle = self.trees.variables.looseness or self.obstacle
            first, resting = (
                Parts.around(problem.moves, problem.rows[:1]),
                self.trees.variables.at_rest(problem.rows[:1]),
            )
            self.trees.search(first, resting, np.zeros(self.n_in_trees), np.zeros(1), 0, np.inf)
            self.seconds_compiling = time.monotonic() - began

    def under(self, problem: Problem) -> Self:
        search = copy.copy(self)
        search.problem, search.seconds_compiling = replace(self.problem, moves=problem.moves), 0
        return search

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        if (self._outputs[indices] < 0).any():
            raise Unsupported("the model answers with labels that are not among its classes")
        examples, (found, safe) = self.problem.rows[indices], np.zeros((2, len(indices)), bool)
        width = (
            len(self.linear.features.source) * (1 + 8 * bool(len(self.linear.tabled))) if self.linear else 1
        )
        for part in row_slices(examples, int(np.clip(_CELLS_AT_ONCE // width, 8, _ROWS_AT_ONCE))):
            if time.monotonic() < deadline:
                outcomes, examples[part], found[part] = self._search(indices[part], effort, deadline)
                safe[part] = outcomes == Outcome.SAFE
        if self.trees is not None:
            safe &= self.trees.variables.holds_in_each_type(self.problem.rows[indices], self.problem.moves)
        return SearchResult(
            examples=examples, found=found, safe=safe, spent=np.full(len(indices), effort >= 8)
        )

    def compare(self, rows: Floats, points: Floats) -> ScoreComparison:
        read, tolerance, own = [], [], []
        if self.trees is not None:
            variables = self.trees.variables
            resting = variables.at_rest(rows if variables.looseness is None else points).values
            read += [
                self.trees.sums_at(weights, resting, points)[:, None] for weights in np.eye(self.n_in_trees)
            ]
            tolerance.append(np.tile(self.trees.errors, (len(points), 1)))
            for problem, ensemble in self.trees.members:
                assert ensemble.raw_scores is not None
                own.append(ensemble.raw_scores(problem.features.feed(points)))
        if self.linear is not None:
            values, errors = self.linear.read(rows, points, self.linear.inputs_of(rows)[0])
            read, tolerance = [*read, values], [*tolerance, errors]
            own += [
                each.estimator.decision_function(each.features.feed(points))
                for each, _ in self.linear.members
            ]
        parts = (np.asarray(part, np.float64).reshape(len(points), -1) for part in own)
        given = np.hstack([np.diff(part) if part.shape[1] == 2 else part for part in parts])
        values, errors = np.hstack(read), np.hstack(tolerance)
        if given.shape != values.shape:
            raise Unsupported("the model does not give one score for each class")
        known: Spans = dict(
            zip(self.scores, zip((values - errors).T, (values + errors).T, strict=True), strict=True)
        )
        # A forest's own sums are recovered from its shares, with a rounding.
        errors = errors + ROUNDING * (
            np.abs(given)
            + np.append(self.trees.sizes if self.trees else [], np.zeros(values.shape[1] - self.n_in_trees))
        )
        members = ScoreComparison(read=values, own=given, tolerance=errors, labels=np.empty(0, np.int32))
        return through_wrappers(self.wrapped, known, points, members)

    def _search(self, indices: Indices, effort: int, deadline: float) -> Answers:
        moves = self.problem.moves
        whole = Parts.around(moves, self.problem.rows[indices])

        def search(parts: Parts) -> Answers:
            batch, safe = (
                _Batch(self, indices[parts.owners], parts, effort, deadline),
                np.zeros(len(parts), bool),
            )
            with suppress(OutOfTime):
                safe = self._decide(batch)
            outcomes = np.where(
                safe, Outcome.SAFE, np.where(batch.found, Outcome.CLEAR, Outcome.OUT_OF_STEPS)
            )
            # A part that is not proved may be split, for as long as its formulas have more than one value.
            is_loose = ~safe & parts.is_open[:, moves.parents].any(axis=1)
            return Answers(outcomes, batch.examples, batch.found | is_loose)

        if not len(moves.parents):
            return search(whole)
        return search_in_parts(whole, moves.parents, search, _FIRST_PARTS << 2 * effort, deadline)

    def _decide(self, batch: "_Batch") -> Mask:
        outputs, safe = self._outputs[batch.indices], np.ones(len(batch.rows), bool)
        rivals = range(len(self.wrapped.classes)) if self._target < 0 else [self._target]
        for own in np.unique(outputs).tolist():
            for rival in (rival for rival in rivals if rival != own):
                if len(at := np.flatnonzero((outputs == own) & ~batch.found)):
                    safe[at] &= batch.holds_off(self._lead(rival, own), at, wins_ties=rival < own)
        return safe & ~batch.found

    def _lead(self, rival: int, own: int) -> Expression:
        scores = self.wrapped.scores
        terms = [(rival - own, scores[0])] if len(scores) == 1 else [(1, scores[rival]), (-1, scores[own])]
        return self._leads.setdefault((rival, own), Sum(terms))


class _Batch:
    """One round's work on some rows: what is known of each score, and the attacks that were found."""

    def __init__(
        self, search: MemberSearch, indices: Indices, parts: Parts, effort: int, deadline: float
    ) -> None:
        self.indices, self.rows, self._parts = (
            indices,
            parts.rows,
            replace(parts, owners=np.arange(len(parts))),
        )
        self.examples, self.found = self.rows.copy(), np.zeros(len(indices), bool)
        self._search, self._effort, self._deadline = search, effort, deadline
        self._trees, self._n_in_trees = search.trees, search.n_in_trees
        self._linear = (
            None if search.linear is None else AdditiveRegions(search.linear, parts, 16 << min(effort, 3))
        )
        self._candidates: list[tuple[Indices, Floats]] = []
        self._known: dict[Expression, Floats] = {}
        """For each linear part, its least and its greatest value in each row's region."""
        self._brackets: dict[tuple[Expression, int], Floats] = {}
        """For a part and a direction, what its trees are known to reach, and what they cannot pass."""
        ones = np.ones(len(indices))
        if self._trees is not None:
            self._resting = self._trees.variables.at_rest(self.rows)
            self._steps = _STEPS_A_TREE * max(self._trees.n_trees, 64) << 2 * effort
            room = self._trees.sizes + self._trees.errors
            for score, base, size in zip(search.scores, self._trees.base, room, strict=False):
                self._known[score] = np.outer([base - size, base + size], ones)
        for place, score in enumerate(search.scores[self._n_in_trees :]):
            assert self._linear is not None
            weights = np.outer(ones, np.arange(len(search.scores) - self._n_in_trees) == place)
            ends = [sign * self._linear.greatest(np.arange(len(ones)), sign * weights)[0] for sign in (-1, 1)]
            self._known[score] = np.array(ends)

    def holds_off(self, lead: Expression, rows: Indices, *, wins_ties: bool) -> Mask:
        """Try to prove for these rows that a rival's lead stays below 0, or at 0 unless it `wins_ties`."""

        def still_open(at: Indices) -> Indices:
            self._try_candidates()
            most = self._spans(lead, at)[lead][1]
            return np.asarray(at[((most >= 0) if wins_ties else (most > 0)) & ~self.found[at]])

        parts, at = linear_parts(lead), still_open(rows)
        if any(isinstance(part, Curve) for part in in_order([lead])):
            for step in range(min(5 + 3 * self._effort, 20) if self._trees else 1):
                for part, signs in parts.items():
                    for sign in signs if len(at) else ():
                        self._tighten(part, sign, at, step)
                at = still_open(at) if len(at) else at
        proved = ~np.isin(rows, at)
        if len(at):
            proved[~proved] = self._by_cases(lead, parts, at, wins_ties)
        return proved & ~self.found[rows]

    def _spans(self, lead: Expression, at: Indices) -> Spans:
        return enclosed([lead], {part: (low[at], high[at]) for part, (low, high) in self._known.items()})

    def _weights(self, line: UpperLine) -> Floats:
        zeros = np.zeros(len(line.constant))
        return np.column_stack([line.weights.get(score, zeros) for score in self._search.scores])

    def _greatest_linear(self, at: Indices, weights: Floats) -> tuple[Floats, Floats | None]:
        if self._linear is None or not weights[:, self._n_in_trees :].any():
            return np.zeros(len(at)), None
        return self._linear.greatest(at, weights[:, self._n_in_trees :])

    def _tighten(self, part: Expression, sign: int, at: Indices, step: int) -> None:
        """Take one step of a bisection for the greatest value of a linear part, or with -1 for the least."""
        self._check_time()
        line = UpperLine.of({part: np.full(len(at), float(sign))}, self._spans(part, at))
        weights = self._weights(line)
        in_trees = weights[0, : self._n_in_trees]
        if not in_trees.any() and (step or isinstance(part, Score)):
            return
        most = line.constant + self._greatest_linear(at, weights)[0]
        if self._trees is not None and in_trees.any():
            ends = in_trees @ self._trees.base + np.array([-1, 1]) * (np.abs(in_trees) @ self._trees.sizes)
            reached, proved = self._brackets.setdefault((part, sign), np.outer(ends, np.ones(len(self.rows))))
            share = _SHARES[(step - 1) % len(_SHARES)] if step else 0
            levels = self._trees.rounded_up(in_trees, reached[at] + share * (proved[at] - reached[at]))
            due, levels = at[levels < proved[at]], levels[levels < proved[at]]
            if len(due):
                stays, passes, points = self._trees.search(
                    self._parts[due], self._resting, in_trees, levels, self._steps, self._deadline
                )
                proved[due[stays]], reached[due[~stays]] = levels[stays], levels[~stays]
                if passes.any():
                    resting, points = self._resting.values[due[passes]], points[passes]
                    reached[due[passes]] = np.maximum(
                        levels[passes], self._trees.sums_at(in_trees, resting, points)
                    )
                    self._candidates.append((due[passes], points))
            most = most + proved[at] + self._trees.error_of(in_trees)
        known = self._known.setdefault(part, np.outer([-np.inf, np.inf], np.ones(len(self.rows))))
        known[int(sign > 0), at] = sign * np.fmin(sign * known[int(sign > 0), at], most)

    def _by_cases(
        self, lead: Expression, parts: dict[Expression, set[int]], rows: Indices, wins_ties: bool
    ) -> Mask:
        """Tell for which rows every case is refuted in which the rival wins."""
        owners, spans = rows, self._spans(lead, rows)
        n_cases = np.zeros(len(self.rows), np.int64)
        is_given_up = np.zeros(len(self.rows), bool)
        while len(owners):
            n_cases += np.bincount(owners, minlength=len(n_cases))
            spans, is_refuted = narrowed(lead, enclosed([lead], spans), wins_ties=wins_ties)
            line = UpperLine.of({lead: np.ones(len(owners))}, spans)
            self._refute(owners, line, is_refuted)
            if len(parts) > 1 and line.losses:
                self._refute_demands(list(parts), owners, spans, is_refuted)
            curves, left = list(line.losses), np.flatnonzero(~is_refuted & ~self.found[owners])
            counts = n_cases + 2 * np.bincount(owners[left], minlength=len(n_cases))
            is_given_up[owners[left]] |= (counts[owners[left]] > 4**self._effort) | (not curves)
            is_given_up[owners[left[_MOST_CASES:]]] = True
            if not len(left := left[~is_given_up[owners[left]]]):
                break
            worst = np.argmax([line.losses[curve][left] for curve in curves], axis=0)
            owners = np.tile(owners[left], 2)
            spans = {
                part: (np.tile(low[left], 2), np.tile(high[left], 2)) for part, (low, high) in spans.items()
            }
            for place, curve in enumerate(curves):
                (low, high), chosen = spans[curve], np.flatnonzero(worst == place)
                middle = low[chosen] / 2 + high[chosen] / 2
                halves = (np.floor(middle), np.ceil(middle)) if curve.is_step else (middle, middle)
                high[chosen], low[len(left) + chosen] = halves
        return np.asarray(~is_given_up[rows] & ~self.found[rows])

    def _refute_demands(
        self, parts: list[Expression], owners: Indices, spans: Spans, is_refuted: Mask
    ) -> None:
        """Mark the further cases whose linear parts cannot all lie in their spans at one point.

        If they could, any weighted sum of how far each is inside would be 0 or more there. The weights start
        at the demands that the row does not meet, and grow for those that the last best point does not.
        """
        points, factors = self.rows[owners], {part: np.zeros(len(owners)) for part in parts}
        for turn in range(min(2 * self._effort, _MOST_TURNS)):
            if (is_refuted | self.found[owners]).all():
                return
            values, constant = self._values_at(parts, owners, points), np.zeros(len(owners))
            for part in parts:
                (low, high), value = spans[part], values[part][0]
                missing = value.clip(low, high) - value
                factors[part] += np.sign(missing) * 0.7**turn / (high - low + np.abs(missing) / 16 + 1e-100)
                constant += ROUNDING * len(parts) * np.abs(factors[part]) * np.maximum(-low, high)
                constant -= factors[part] * np.where(factors[part] > 0, low, high)
            line = UpperLine.of(factors, spans)
            points = self._refute(owners, replace(line, constant=line.constant + constant), is_refuted)

    def _values_at(self, parts: list[Expression], owners: Indices, points: Floats) -> Spans:
        values = []
        if self._trees is not None:
            resting = self._resting.values[owners]
            values += [self._trees.sums_at(weights, resting, points) for weights in np.eye(self._n_in_trees)]
        if self._linear is not None:
            values += list(self._linear.values_at(owners, points).T)
        return enclosed(parts, dict(zip(self._search.scores, zip(values, values, strict=True), strict=True)))

    def _refute(self, owners: Indices, line: UpperLine, is_refuted: Mask) -> Floats:
        """Mark the further cases in which this line stays below 0, and return a high point for each other."""
        weights, points = self._weights(line), self.rows[owners]
        is_usable = np.isfinite(weights).all(axis=1) & np.isfinite(line.constant) & weights.any(axis=1)
        is_refuted |= ~weights.any(axis=1) & (line.constant < 0)
        cases = np.flatnonzero(is_usable & ~is_refuted & ~self.found[owners])
        if not len(cases):
            return points
        self._check_time()
        at, weights, constants = owners[cases], weights[cases], line.constant[cases]
        most, moved = self._greatest_linear(at, weights)
        levels = _room_below_zero(constants, most)
        stays = levels > 0
        if self._trees is not None:
            stays, points[cases] = self._stay_below(at, weights[:, : self._n_in_trees], levels)
            self._candidates.append((at[~stays], points[cases[~stays]]))
        if moved is not None:
            points[cases] = moved
            self._candidates.append((at[~stays], moved[~stays]))
            if (
                self._trees is not None
                and len(self._trees.ramp_columns)
                and len(left := np.flatnonzero(~stays))
            ):
                stays[left], points[cases[left]] = self._stay_below_together(
                    at[left], weights[left], constants[left]
                )
                self._candidates.append((at[~stays], points[cases[~stays]]))
        is_refuted[cases[stays]] = True
        self._try_candidates()
        return points

    def _stay_below(self, at: Indices, weights: Floats, levels: Floats) -> tuple[Mask, Floats]:
        """Tell in which parts the weighted sum of the trees' scores cannot pass its level, and else where."""
        assert self._trees is not None
        stays, points = np.zeros(len(at), bool), self.rows[at]
        distinct, which = np.unique(weights, axis=0, return_inverse=True)
        for place, own in enumerate(distinct):
            self._check_time()
            some = np.flatnonzero(which.ravel() == place)
            given = self._parts[at[some]], self._resting, own, levels[some] - self._trees.error_of(own)
            stays[some], _, points[some] = self._trees.search(*given, self._steps, self._deadline)
        return stays, points

    def _stay_below_together(self, at: Indices, weights: Floats, constants: Floats) -> tuple[Mask, Floats]:
        """Tell where a line stays below 0, now that one move must serve the trees and the linear models."""
        assert self._trees is not None
        assert self._linear is not None
        (in_trees, in_linear), columns = np.hsplit(weights, [self._n_in_trees]), self._trees.ramp_columns
        rest, moved = self._linear.greatest(at, in_linear, without=columns)
        levels, is_ramp = _room_below_zero(constants, rest), np.isin(np.arange(self.rows.shape[1]), columns)
        stays, points = np.zeros(len(at), bool), self.rows[at]
        for case, slopes in enumerate(self._linear.slopes(in_linear) * is_ramp):
            self._check_time()
            own, level = in_trees[case], levels[[case]] - self._trees.error_of(in_trees[case])
            given = self._parts[at[[case]]], self._resting, own, level, self._steps, self._deadline
            stays[[case]], _, points[[case]] = self._trees.search(*given, slopes)
        # The linear models get the other columns, as far as the trees leave them alone.
        return stays, np.where(~is_ramp & (points == self.rows[at]), moved, points)

    def _try_candidates(self) -> None:
        entries, self._candidates, problem = self._candidates, [], self._search.problem
        if not entries:
            return
        at, points = map(np.concatenate, zip(*entries, strict=True))
        at, points = at[~self.found[at]], points[~self.found[at]]
        if len(at):
            points = problem.moves.pulled_in(self.rows[at], points)
            fooled = problem.fools(self.indices[at], points)
            # A row that is not fooled keeps its last point, at which the cross-check tests a proof.
            self.examples[at] = points
            self.examples[at[fooled]], self.found[at[fooled]] = points[fooled], True

    def _check_time(self) -> None:
        if time.monotonic() >= self._deadline:
            raise OutOfTime


def _room_below_zero(first: Floats, second: Floats) -> Floats:
    """Find how much may be added to the sum of the two before it reaches 0, less any rounding."""
    return np.asarray(-(first + second) - ROUNDING * (np.abs(first) + np.abs(second)) - 1e-300)
