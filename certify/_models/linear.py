"""Linear classifiers. The worst move against each rival class has a closed form."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Indices
from certify._core.slices import row_slices
from certify._threat import Parts
from certify_kernels.trees import Outcome

from .affine import EPS, STEPS_OF_SCALERS, AffineInputs, coarsest_type
from .leads import Leads, LinearScores
from .problem import Problem, ScoreComparison, SearchResult, Unsupported
from .splitting import ENCLOSED, Answers, search_in_parts
from .supported import is_known, is_scikit_learn

_CHECKED_ROWS = 64
_FIRST_PARTS = 16
_ROUNDS_WITH_PARTS = 3
_RELAXED = "under l1 and l2 the bound allows fractions of a step, and too many changes"
_MIXED = "the bound for a target among several classes is not always exact"
_SCIKIT_LEARN = {
    "linear_model": (
        "LogisticRegression",
        "LogisticRegressionCV",
        "PassiveAggressiveClassifier",
        "Perceptron",
        "RidgeClassifier",
        "RidgeClassifierCV",
        "SGDClassifier",
    ),
    "svm": ("LinearSVC",),
    "discriminant_analysis": ("LinearDiscriminantAnalysis",),
}


def class_scores(coef: Any, intercept: Any) -> tuple[Floats, Floats]:
    """Return weights and an intercept for each class. In scikit-learn's form, two classes share one row."""
    weights = np.array(coef, np.float64, ndmin=2)
    intercepts = np.broadcast_to(np.asarray(intercept, np.float64), len(weights))
    if len(weights) == 1:
        return np.vstack([np.zeros_like(weights), weights]), np.append(0.0, intercepts)
    return weights, intercepts


def scores_of(coef: Any, intercept: Any, affine: AffineInputs, problem: Problem) -> LinearScores:
    """Read the scores from scikit-learn's `coef_` and `intercept_`."""
    coef = coef.toarray() if issparse(coef) else np.asarray(coef)
    weights, intercepts = class_scores(coef, intercept)
    return LinearScores(
        affine=affine,
        weights=weights,
        intercepts=intercepts,
        sizes=np.abs(weights),
        n_terms=weights.shape[1],
        dtype=coarsest_type(coef.dtype, problem),
    )


def rounding_of_sums(scores: LinearScores, problem: Problem) -> float:
    """Bound the error of a score, as a share of the sizes of its terms."""
    # A sum of n terms in any order, each step rounded by a share u, errs by at most n u / (1 - n u) times
    # the sum of their sizes. The second part is for the scalers, and for the sums that are made here.
    n_steps = scores.n_terms + (4 if problem.features.short_type is None else STEPS_OF_SCALERS)
    theirs = n_steps * float(np.finfo(scores.dtype).eps) / 2
    if theirs > 1 / 4:
        raise Unsupported(f"a sum of {scores.n_terms:,} terms in {scores.dtype} has no useful bound")
    return theirs / (1 - theirs) + 4 * (scores.n_terms + len(scores.weights) + STEPS_OF_SCALERS) * EPS


def read_scikit_learn(problem: Problem) -> LinearScores | None:
    model = problem.estimator
    if any(is_scikit_learn(model, module, *names) for module, names in _SCIKIT_LEARN.items()):
        return scores_of(model.coef_, model.intercept_, AffineInputs.of(problem), problem)
    if not is_scikit_learn(model, "svm", "SVC", "NuSVC"):
        return None
    if len(model.classes_) > 2:
        raise Unsupported("an SVC of several classes decides by votes between pairs; LinearSVC does not")
    # It predicts from its support vectors, whose terms may be far larger than their sum.
    scores = scores_of(model.coef_, model.intercept_, AffineInputs.of(problem), problem)
    sizes = abs(model.dual_coef_) @ abs(model.support_vectors_)
    sizes = np.vstack([scores.sizes[0], sizes.toarray() if issparse(sizes) else sizes])
    return replace(scores, sizes=sizes, n_terms=scores.n_terms + 2 * len(model.support_))


def _read_ours(problem: Problem) -> LinearScores | None:
    model, features = problem.estimator, problem.features
    if not is_known(model, "certify._learners.linear", "RobustLinearClassifier"):
        return None
    coding, rows = model._encoding, problem.rows[:_CHECKED_ROWS]
    if coding is None:
        raise Unsupported("the model was not fitted")
    if coding.by_direction:
        raise Unsupported("the model brings each row to length 1, and is not linear in the row")

    def inputs_of(rows: Floats) -> Floats:
        inputs = coding.inputs(model._queries(features.feed(rows)).table.values[:])
        return np.asarray(inputs.toarray() if issparse(inputs) else inputs)

    # Its inputs are the numbers among the columns that it does not ignore, and then indicators.
    table, numbers = model._queries(features.feed(rows)).table, np.flatnonzero(coding.is_number)
    has_all = table.n_columns == len(features.source)
    fed = numbers if has_all else np.array([column.key for column in table.columns])[numbers]
    if fed.dtype.kind != "i" or not np.array_equal(
        table.values[:][:, numbers], features.transform(rows)[:, fed], equal_nan=True
    ):
        raise Unsupported("the model was trained on other columns, or in another order")
    source, slope, shifts = np.full(model.coef_.shape[1], -1), *np.zeros((2, model.coef_.shape[1]))
    source[numbers], slope[numbers] = features.source[fed], features.slope[fed]
    shifts[numbers] = features.shifts[fed]
    affine = AffineInputs(problem, inputs_of, source, slope, shifts)
    return scores_of(model.coef_, model.intercept_, affine, problem)


READERS: list[Callable[[Problem], LinearScores | None]] = [read_scikit_learn, _read_ours]


def search_for(problem: Problem) -> "LinearSearch | None":
    scores = next((scores for read in READERS if (scores := read(problem)) is not None), None)
    return None if scores is None else LinearSearch(scores, problem)


class LinearSearch:
    """One round decides every row that is not within rounding of a tie, unless a rule must be relaxed.

    The rows that it then leaves open are split into parts, four times as many in each round.
    """

    few_changes = 8

    def __init__(self, scores: LinearScores, problem: Problem) -> None:
        if len(scores.weights) != len(problem.estimator.classes_):
            raise Unsupported("the model does not choose one of several classes")
        self._scores, self._problem = scores, problem
        self._outputs = problem.outputs_of_labels(problem.estimator.classes_)
        self._rounding = rounding_of_sums(scores, problem)
        self.method = (
            "the closed form of the worst move against a linear model, with a margin for the worst rounding "
            f"of {scores.dtype} sums"
        )
        moves, target = problem.moves, problem.output_of_target(problem.estimator.classes_)
        self._target = target if target >= 0 and len(scores.weights) > 2 else None
        self._split, self._slopes = moves.parents, None
        self.obstacle = ENCLOSED if len(moves.parents) else None
        is_relaxed = not moves.norm.is_separable and (moves.whole.any() or moves.max_changes is not None)
        if is_relaxed or self._target is not None:
            self._split, self._slopes = np.flatnonzero(moves.movable), self._steepness()
            self.obstacle = _RELAXED if is_relaxed else self.obstacle or _MIXED
        self.rounds = _ROUNDS_WITH_PARTS if len(self._split) else 1

    def under(self, problem: Problem) -> "LinearSearch":
        return LinearSearch(self._scores, problem)

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        if (self._outputs[indices] < 0).any():
            raise Unsupported("the model answers with labels that are not among its classes")
        examples, found = self._problem.rows[indices], np.zeros(len(indices), bool)
        outcomes = np.full(len(indices), Outcome.OUT_OF_STEPS)
        for part in row_slices(np.broadcast_to(False, (len(indices), max(self._scores.weights.shape)))):
            if time.monotonic() < deadline:
                outcomes[part], examples[part], found[part] = self._search(indices[part], effort, deadline)
        safe, spent = outcomes == Outcome.SAFE, outcomes != Outcome.OUT_OF_STEPS
        return SearchResult(examples=examples, found=found, safe=safe, spent=spent)

    def compare(self, rows: Floats, points: Floats) -> ScoreComparison:
        scores, problem, model = self._scores, self._problem, self._problem.estimator
        inputs, sizes = scores.affine.inputs_at(rows, points)
        has_scores = hasattr(model, "decision_function")
        return ScoreComparison.of_classes(
            inputs @ scores.weights.T + scores.intercepts,
            model.decision_function(problem.features.feed(points)) if has_scores else None,
            self._rounding * (sizes @ scores.sizes.T + np.abs(scores.intercepts)),
            problem.codes_of(model.classes_),
        )

    def _steepness(self) -> Floats:
        """Measure how far a change of 1 in each column can move one class's score against another's."""
        weights, affine = self._scores.weights, self._scores.affine
        slopes = np.ptp(weights @ affine.slopes, axis=0)
        for free in affine.free:
            spread = np.ptp(weights[:, free.inputs] @ (free.values - free.values[0]).T, axis=0).max()
            slopes[free.column] = np.ptp(weights[:, free.inputs] @ free.slopes) or spread / len(free.states)
        return np.asarray(slopes)

    def _search(self, indices: Indices, effort: int, deadline: float) -> Answers:
        problem, rows, own = self._problem, self._problem.rows[indices], self._outputs[indices]
        whole, inputs = Parts.around(problem.moves, rows), self._scores.affine.inputs_of(rows)
        head_start = (
            np.array([problem.cut.low, -problem.cut.high])[own] if problem.cut else np.zeros(len(own))
        )

        def search(parts: Parts) -> Answers:
            leads, at = Leads(self._scores, self._rounding, parts, inputs[parts.owners]), parts.owners
            if self._target is None:
                points, safe = leads.against_any(own[at], head_start[at])
            else:
                points, safe = leads.against_target(own[at], self._target)
            return Answers(np.where(safe, Outcome.SAFE, Outcome.CLEAR), points, ~safe)

        if not len(self._split):
            answers = search(whole)
            return answers._replace(
                points=problem.moves.pulled_in(rows, answers.points, (whole.lower, whole.upper))
            )
        return search_in_parts(whole, self._split, search, _FIRST_PARTS << 2 * effort, deadline, self._slopes)
