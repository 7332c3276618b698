"""The rounds of the search over a tree ensemble."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify_kernels.trees import Outcome, Searcher

from ..moves import Indices
from ..problem import Findings, Problem, Unsupported
from .boosters import read_booster
from .catboost import read_catboost
from .ensemble import Ensemble
from .scikit import read_scikit_learn
from .variables import Variables
from .zeros import with_zeros_missing

READERS: list[Callable[[Any], Ensemble | None]] = [read_scikit_learn, read_booster, read_catboost]

_FIRST_STEPS = 2**17
_STEPS_A_ROUND = 2**32
"""Without a time limit, no round starts that could visit more nodes than this."""
_MOST_CLOSE_CELLS = 1024
_CHECKED_ROWS = 64


def search_for(problem: Problem) -> "TreeSearch | None":
    for read in READERS:
        if (ensemble := read(problem.estimator)) is not None:
            if ensemble.skips_absent and issparse(problem.features.feed(problem.rows[:1])):
                ensemble = with_zeros_missing(ensemble)
            return TreeSearch(ensemble, problem)
    return None


class TreeSearch:
    method = "branch and bound over the cells of the trees, with a proved margin for the rounding of their sums"

    def __init__(self, ensemble: Ensemble, problem: Problem) -> None:
        if not ensemble.trees or len(ensemble.classes) < 2:
            raise Unsupported("the model has no trees, or one class only")
        self._problem, self._variables = problem, Variables(ensemble, problem)
        self._searcher = Searcher(self._variables.forest, problem.execution)
        self._outputs = problem.outputs_of_labels(ensemble.classes)
        self._gave_example = np.zeros(len(problem.rows), np.bool_)
        self._left_open: Counter[int] = Counter()
        self._is_checked = False

    @property
    def rounds(self) -> int:
        affordable = (effort for effort, rows in self._left_open.items() if rows * _steps(effort + 1) <= _STEPS_A_ROUND)
        return 2 + max(affordable, default=1)

    def attempt(self, indices: Indices, effort: int, deadline: float) -> Findings:
        if not self._is_checked:
            self._check_reading(indices[:_CHECKED_ROWS])
        rows, steps = self._problem.rows[indices], _steps(effort)
        outcomes, points, n_points = self._searcher.search(
            self._variables.queries(rows, self._outputs[indices]), steps, deadline
        )
        findings = Findings(
            examples=self._variables.rows_at(rows, points[:, 0]),
            found=n_points > 0,
            safe=outcomes == Outcome.SAFE,
            spent=outcomes == Outcome.OUT_OF_ROOM,
        )
        # A row that comes back after an example has one whose sum is within the margin.
        for at in np.flatnonzero(self._gave_example[indices]):
            self._ask_about_close_cells(indices[at], steps, deadline, findings, at)
        self._gave_example[indices] |= findings.found
        self._left_open[effort] += int((~(findings.safe | findings.spent | (outcomes == Outcome.CLEAR))).sum())
        return findings

    def _ask_about_close_cells(self, index: int, steps: int, deadline: float, findings: Findings, at: Any) -> None:
        """Near a tie only the model knows the label, which is the same throughout a cell."""
        problem, row = self._problem, self._problem.rows[[index]]
        queries = self._variables.queries(row, self._outputs[[index]])
        (outcome,), (points,), (count,) = self._searcher.search(queries, steps, deadline, _MOST_CLOSE_CELLS)
        rows = np.repeat(row, count, axis=0)
        examples = self._variables.rows_at(rows, points[:count])
        examples = examples[problem.moves.allows(rows, examples)]
        fooling = examples[problem.predict(examples) != problem.labels[index]] if len(examples) else examples
        findings.found[at], findings.examples[at] = len(fooling) > 0, fooling[0] if len(fooling) else row[0]
        findings.safe[at] = outcome == Outcome.SAFE and not len(fooling) and self._variables.is_exact
        findings.spent[at] = outcome != Outcome.OUT_OF_STEPS

    def _check_reading(self, indices: Indices) -> None:
        """The model gets these rows right, so the trees must, or a library has changed its rules."""
        queries = self._variables.queries(self._problem.rows[indices], self._outputs[indices], may_move=False)
        if (queries.labels < 0).any() or Outcome.CLEAR in self._searcher.search(queries, 1, math.inf)[0]:
            raise Unsupported("the trees, as they were read, do not give the model's own predictions")
        self._is_checked = True


def _steps(effort: int) -> int:
    return _FIRST_STEPS << 2 * min(effort, 20)
