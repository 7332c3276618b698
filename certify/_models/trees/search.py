"""The rounds of the search over a tree ensemble."""

import copy
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Indices
from certify._threat import Moves, Parts
from certify_kernels.trees import Outcome, Queries, Searcher

from ..problem import Problem, SearchResult, Unsupported
from ..splitting import ENCLOSED, Answers, search_in_parts
from ..timing import OutOfTime
from .bent import with_bin_numbers
from .boosters import is_lightgbm, read_booster, with_zeros_missing
from .catboost import read_catboost
from .ensemble import Ensemble
from .own import read_own
from .scikit import read_scikit_learn
from .variables import Variables

READERS: list[Callable[[Any], Ensemble | None]] = [read_scikit_learn, read_booster, read_catboost, read_own]

_STEPS_A_TREE = 2**10
_SHORT_CUTS = {0: (1 / 4, 1 / 2), 1: (3 / 4,)}
_STEPS_A_ROUND = 2**32
"""Without a time limit, no round starts that could visit more nodes than this."""
_MOST_CLOSE_CELLS = 1024
_FIRST_PARTS = 32
_FEW_COLUMNS = 12
"""Where no more can change, a few cuts settle each, and the plain search is the faster one."""
_STEPS_BEFORE_DUAL = 2**28
"""Under l-infinity the plain search is mostly enough. The dual one takes seconds to compile, so it starts
once the plain one has used so many steps in vain."""
_DUAL_STEPS = 16
"""Where it runs from the first round, it gets so many times the steps. It ends well within them on most rows,
and each round starts anew."""
_LISTED_CELLS = 2**18


def search_for(problem: Problem) -> "TreeSearch | None":
    if (read := ensemble_of(problem)) is None:
        return None
    return TreeSearch(replace(read[1], cut=problem.cut), read[0])


def ensemble_of(problem: Problem) -> tuple[Problem, Ensemble] | None:
    """Read the estimator's trees for this form of input, and return them with the problem that they fit."""
    if (ensemble := _read(problem.estimator)) is None:
        return None
    is_sparse = issparse(problem.features.feed(problem.rows[:1]))
    if is_sparse and is_lightgbm(problem.estimator):  # LightGBM takes tiny values for 0 only if dense.
        ensemble = replace(ensemble, edges_of=np.asarray)
    if is_sparse and ensemble.skips_absent:
        if problem.features.had_stored_zeros:
            raise Unsupported(
                "X stores zeros, which XGBoost tells apart from those that are left out; call its "
                "eliminate_zeros() first"
            )
        ensemble = with_zeros_missing(ensemble)
    ensemble, features = with_bin_numbers(ensemble, problem.features)
    return replace(problem, features=features), ensemble


def native_categories(estimator: Any, named: list[int]) -> dict[int, list[Any]]:
    """List the features that the estimator itself takes for categories, with the values that it knows.

    `named` are the features that come as categories, and not as numbers.
    """
    try:
        ensemble = _read(estimator)
    except Unsupported:
        return {}
    if ensemble is None:
        return {}
    # A code that no test lists is one more category.
    n_codes: Counter[int] = Counter()
    for tree in ensemble.trees:
        for node, codes in tree.listed.items():
            feature = int(tree.feature[node])
            n_codes[feature] = max(n_codes[feature], int(codes.max(initial=0)) + 2)
    known = {feature: list(range(count)) for feature, count in n_codes.items() if feature not in named}
    if len(named) == len(ensemble.frame_categories):
        known |= zip(named, ensemble.frame_categories, strict=True)
    return known | ensemble.categories


def _read(estimator: Any) -> Ensemble | None:
    if isinstance(estimator, Ensemble):
        return estimator
    return next((ensemble for read in READERS if (ensemble := read(estimator)) is not None), None)


class TreeSearch:
    """Each round gives a row four times the steps of branch and bound that the last one did."""

    method = (
        "branch and bound over the cells of the trees, with a proved margin for the rounding of their sums"
    )

    few_changes = 3

    def __init__(self, ensemble: Ensemble, problem: Problem) -> None:
        if not ensemble.trees or len(ensemble.classes) < 2:
            raise Unsupported("the model has no trees, or one class only")
        self._problem, self._variables = problem, Variables(ensemble, problem)
        self._searcher = Searcher(self._variables.forest, problem.execution)
        self._outputs = problem.outputs_of_labels(ensemble.classes)
        self._target = problem.output_of_target(ensemble.classes)
        self._first_steps = _STEPS_A_TREE * max(len(ensemble.trees), 64)
        self._gave_example = np.zeros(len(problem.rows), np.bool_)
        self._left_open: Counter[int] = Counter()
        self._steps_in_vain = 0
        self._compiled: set[bool] = set()
        self.obstacle = self._variables.looseness or (ENCLOSED if problem.moves.derived else None)
        self.thresholds, self.compare = self._variables.thresholds, self._variables.compare
        self.seconds_compiling = 0.0
        self._compile(is_dual=self._prefers_dual)

    def under(self, problem: Problem) -> Self:
        search = copy.copy(self)
        search._problem, search.seconds_compiling = problem, 0
        search._gave_example, search._left_open = np.zeros_like(self._gave_example), Counter()
        return search

    @property
    def rounds(self) -> int:
        most = _STEPS_A_ROUND // self._dual_steps
        affordable = (
            effort + 1 for effort, rows in self._left_open.items() if rows * self._steps(effort + 1) <= most
        )
        return 1 + max([1, *affordable])

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        if (self._outputs[indices] < 0).any():
            raise Unsupported("the model answers with labels that are not among its classes")
        moves, steps, is_dual = self._problem.moves, self._steps(effort), self._prefers_dual
        deadline += self._compile(is_dual=is_dual)
        outcomes, examples, found = self._search(indices, moves, steps, deadline, is_dual=is_dual)
        self._steps_in_vain += steps * int((outcomes == Outcome.OUT_OF_STEPS).sum())
        # A smaller box reaches far fewer leaves, and where there are very many it often holds an attack too.
        for share in _SHORT_CUTS.get(effort, ()):
            if len(left := np.flatnonzero(outcomes == Outcome.OUT_OF_STEPS)):
                near = moves.with_radius(moves.radius * share)
                nearer, points, hits = self._search(indices[left], near, steps, deadline, is_dual=is_dual)
                outcomes[left[hits]], examples[left[hits]] = nearer[hits], points[hits]
                found[left[hits]] = True
        # Where a few columns matter most, the plain search may be the faster one after all.
        is_left = (outcomes == Outcome.OUT_OF_ROOM) | ((outcomes == Outcome.OUT_OF_STEPS) & (effort > 0))
        if is_dual and len(left := np.flatnonzero(is_left & ~found)):
            deadline += self._compile(is_dual=False)
            plain, examples[left], found[left] = self._search(indices[left], moves, steps, deadline)
            outcomes[left] = np.where(plain == Outcome.OUT_OF_ROOM, outcomes[left], plain)
        spent = (outcomes == Outcome.OUT_OF_ROOM) | (outcomes == Outcome.SAFE)
        spent |= self._gave_example[indices] & (outcomes == Outcome.CLEAR)
        # A row comes back after an example if the sums there are within the margin of a tie.
        for at in np.flatnonzero(self._gave_example[indices] & ~spent)[:, None]:
            if time.monotonic() < deadline and not (is_dual and outcomes[at] == Outcome.OUT_OF_STEPS):
                deadline += self._compile(is_dual=False)
                with suppress(OutOfTime):
                    asked = self._search(indices[at], moves, steps, deadline, asks=True)
                    outcomes[at], spent[at] = asked.outcomes, asked.outcomes != Outcome.OUT_OF_STEPS
                    if spent[at] or asked.found:
                        examples[at], found[at] = asked.points, asked.found
        holds = self._variables.holds_in_each_type(self._problem.rows[indices], moves)
        safe = (outcomes == Outcome.SAFE) & holds
        self._gave_example[indices] |= found
        self._left_open[effort] += int((~(safe | spent | (outcomes == Outcome.CLEAR))).sum())
        return SearchResult(examples=examples, found=found, safe=safe, spent=spent)

    def _steps(self, effort: int) -> int:
        return self._first_steps << 2 * min(effort, 16)

    def _compile(self, *, is_dual: bool) -> float:
        """Load one of the two searches, and return the seconds that this took."""
        if is_dual in self._compiled:
            return 0
        began = time.monotonic()
        self._search(np.zeros(1, np.int64), None, 0, math.inf, is_dual=is_dual)
        self._compiled.add(is_dual)
        self.seconds_compiling += (seconds := time.monotonic() - began)
        return seconds

    @property
    def _prefers_dual(self) -> bool:
        moves = self._problem.moves
        if min(len(self.thresholds), moves.max_changes or math.inf) <= _FEW_COLUMNS:
            return False
        return bool(moves.unit_costs.any()) or self._steps_in_vain >= _STEPS_BEFORE_DUAL

    @property
    def _dual_steps(self) -> int:
        return _DUAL_STEPS if self._prefers_dual and self._problem.moves.unit_costs.any() else 1

    def _search(
        self,
        indices: Indices,
        moves: Moves | None,
        steps: int,
        deadline: float,
        *,
        asks: bool = False,
        is_dual: bool = False,
    ) -> Answers:
        """Search these rows under all the rules of `moves`. Without moves they stay where they are.

        If it `asks`, the model is asked about each cell near a tie, where only it knows the label.
        """
        rows, variables = self._problem.rows[indices], self._variables
        moves = moves or self._problem.moves.locked(np.flatnonzero(self._problem.moves.movable))
        whole, resting, outputs = Parts.around(moves, rows), variables.at_rest(rows), self._outputs[indices]

        def queries(parts: Parts) -> Queries:
            return variables.queries(parts, resting, outputs, self._target)

        def search(parts: Parts) -> Answers:
            if is_dual:
                return self._search_dual(parts, queries(parts), steps * self._dual_steps, deadline)
            outcomes, points, n_points = self._searcher.search(queries(parts), steps, deadline)
            answers = Answers(outcomes, variables.rows_at(parts.rows, points[:, 0]), n_points > 0)
            for at in np.flatnonzero(outcomes == Outcome.CLOSE) if asks else ():
                cells = self._searcher.search(queries(parts[[at]]), steps, deadline, _MOST_CLOSE_CELLS)
                (outcome,), (points,), (count,) = cells
                fooling = self._fooling(indices[parts.owners[at]], points[:count], moves)
                if outcome == Outcome.SAFE and (len(fooling) or variables.looseness is not None):
                    outcome = Outcome.CLOSE
                outcomes[at], answers.found[at] = outcome, len(fooling) > 0 or outcome == Outcome.CLEAR
                answers.points[at] = fooling[0] if len(fooling) else answers.points[at]
            return answers

        if len(moves.parents):
            most_parts = _FIRST_PARTS * steps // self._first_steps
            return search_in_parts(whole, moves.parents, search, most_parts, deadline)
        answers = search(whole)
        if variables.looseness is None and not moves.derived:
            return answers
        return answers._replace(points=moves.pulled_in(rows, answers.points))

    def _search_dual(self, parts: Parts, queries: Queries, steps: int, deadline: float) -> Answers:
        """Search with the Lagrangian bound, and measure the points that lie within rounding of the radius."""
        moves, variables = parts.moves, self._variables
        room = min(_MOST_CLOSE_CELLS, max(2, _LISTED_CELLS // queries.rows.size))
        outcomes, points, n_points = self._searcher.search(queries, steps, deadline, room, is_dual=True)
        last = points[np.arange(len(parts)), np.maximum(n_points - 1, 0)]
        answers = Answers(outcomes, variables.rows_at(parts.rows, last), n_points > 0)
        for at in np.flatnonzero(answers.found & ~np.isin(outcomes, (Outcome.CLEAR, Outcome.CLOSE))):
            rows = np.repeat(parts.rows[[at]], n_points[at], axis=0)
            examples = variables.rows_at(rows, points[at, : n_points[at]])
            if len(near := examples[moves.distances(rows, examples) <= moves.radius]):
                outcomes[at], answers.points[at] = Outcome.CLOSE, near[0]
            elif variables.looseness is None:
                answers.found[at], answers.points[at] = False, parts.rows[at]
            else:
                outcomes[at] = Outcome.CLOSE
        return answers

    def _fooling(self, index: int, points: Floats, moves: Moves) -> Floats:
        """Keep the points that fool the model. Each is the nearest of its cell, and need obey no formula."""
        rows = np.repeat(self._problem.rows[[index]], len(points), axis=0)
        examples = self._variables.rows_at(rows, points)
        is_near = moves.distances(rows, examples) <= moves.radius
        examples = examples[is_near if moves.derived else moves.allows(rows, examples)]
        return examples[self._problem.fools(np.full(len(examples), index), examples)]
