"""Linear classifiers. The worst move against each rival class has a closed form."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Indices, Mask
from certify._core.slices import row_slices

from .affine import EPS, STEPS_OF_SCALERS, AffineInputs, FreeColumn, coarsest_type
from .problem import Problem, ScoreComparison, SearchResult, Unsupported
from .supported import is_known, is_scikit_learn

_CHECKED_ROWS = 64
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


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearScores:
    """The class with the greatest `weights @ inputs + intercepts` wins."""

    affine: AffineInputs
    weights: Floats
    intercepts: Floats
    sizes: Floats
    """For each weight, the sum of the sizes of the terms in which the model computes with it."""
    n_terms: int
    dtype: np.dtype[Any]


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


def _read_scikit_learn(problem: Problem) -> LinearScores | None:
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


READERS: list[Callable[[Problem], LinearScores | None]] = [_read_scikit_learn, _read_ours]


def search_for(problem: Problem) -> "LinearSearch | None":
    scores = next((scores for read in READERS if (scores := read(problem)) is not None), None)
    return None if scores is None else LinearSearch(scores, problem)


class LinearSearch:
    """One round decides every row that is not within rounding of a tie."""

    rounds = 1

    def __init__(self, scores: LinearScores, problem: Problem) -> None:
        if len(scores.weights) != len(problem.estimator.classes_):
            raise Unsupported("the model does not choose one of several classes")
        self._scores, self._problem = scores, problem
        self._outputs = problem.outputs_of_labels(problem.estimator.classes_)
        # A sum of n terms in any order, each step rounded by a share u, errs by at most n u / (1 - n u) times
        # the sum of their sizes. The second part is for the scalers, and for the sums that are made here.
        n_steps = scores.n_terms + (4 if problem.features.short_type is None else STEPS_OF_SCALERS)
        theirs = n_steps * float(np.finfo(scores.dtype).eps) / 2
        if theirs > 1 / 4:
            raise Unsupported(f"a sum of {scores.n_terms:,} terms in {scores.dtype} has no useful bound")
        self._rounding = theirs / (1 - theirs) + 4 * (scores.n_terms + STEPS_OF_SCALERS) * EPS
        self.method = (
            "the closed form of the worst move against a linear model, with a margin for the worst rounding "
            f"of {scores.dtype} sums"
        )

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        if (self._outputs[indices] < 0).any():
            raise Unsupported("the model answers with labels that are not among its classes")
        rows, safe = self._problem.rows[indices], np.zeros(len(indices), bool)
        examples, is_done = rows.copy(), safe.copy()
        for part in row_slices(np.broadcast_to(False, (len(rows), max(self._scores.weights.shape)))):
            if time.monotonic() < deadline:
                examples[part], safe[part] = self._worst(rows[part], self._outputs[indices[part]])
                is_done[part] = True
        examples = self._problem.moves.pulled_in(rows, examples)
        return SearchResult(examples=examples, found=is_done & ~safe, safe=safe, spent=is_done)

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

    def _worst(self, rows: Floats, own: Indices) -> tuple[Floats, Mask]:
        """Find each row's worst allowed point, and tell whether the row is safe."""
        scores, affine, moves = self._scores, self._scores.affine, self._problem.moves
        inputs, room = affine.inputs_of(rows), moves.room(rows)
        inputs, at = inputs.copy(), np.arange(len(rows))
        for free in affine.free:
            inputs[:, free.inputs] = 0
        values = inputs @ scores.weights.T + scores.intercepts
        largest = np.abs(inputs) + affine.shifts + np.maximum(*room) @ abs(affine.slopes).T
        sizes = largest @ scores.sizes.T + np.abs(scores.intercepts)
        slopes = scores.weights @ affine.slopes
        examples, least, safe = rows.copy(), np.full(len(rows), np.inf), np.ones(len(rows), bool)
        for rival in range(len(scores.weights)):
            step, fall = moves.worst_step(slopes[own] - slopes[rival], *room)
            lead, size = values[at, own] - values[:, rival] - fall, sizes[at, own] + sizes[:, rival]
            if (cut := self._problem.cut) is not None:
                lead = lead + np.array([cut.low, -cut.high])[own]
            moved, proved_lead = rows + step, lead - self._rounding * size
            for free in affine.free:
                moved[:, free.column], added, least_added = self._worst_state(free, own, rival)
                lead, proved_lead = lead + added, proved_lead + least_added
            for free in (free for free in affine.free if free.open_ends):
                cells = moved[:, free.column]
                proved_lead[self._exploit_open_ends(free, own, rival, cells, lead, size)] = -np.inf
            safe &= (proved_lead > 0) | (own == rival)
            is_worst = (lead < least) & (own != rival)
            examples[is_worst], least[is_worst] = moved[is_worst], lead[is_worst]
        return examples, safe

    def _worst_state(self, free: FreeColumn, own: Indices, rival: int) -> tuple[Floats, Floats, Floats]:
        """Find a free column's worst state, what it adds to the lead, and the least added after rounding."""
        values = self._scores.weights[:, free.inputs] @ free.values.T
        sizes = self._scores.sizes[:, free.inputs] @ np.abs(free.values.T)
        leads = values - values[rival]
        proved_lead = leads - self._rounding * (sizes + sizes[rival])
        return free.states[leads.argmin(axis=1)][own], leads.min(axis=1)[own], proved_lead.min(axis=1)[own]

    def _exploit_open_ends(
        self, free: FreeColumn, own: Indices, rival: int, cells: Floats, lead: Floats, size: Floats
    ) -> Mask:
        """Mark the rows whose lead an unbounded free number can lower without limit.

        Their `cells` are moved far enough to lose it, and `lead` is updated.
        """
        weights, sizes = self._scores.weights[:, free.inputs], self._scores.sizes[:, free.inputs]
        slopes = ((weights - weights[rival]) @ free.slopes)[own]
        slope_error = self._rounding * ((sizes + sizes[rival]) @ np.abs(free.slopes))[own]
        is_unproved = np.zeros(len(own), bool)
        for direction in free.open_ends:
            is_unproved |= direction * slopes < slope_error
            sent = (direction * slopes < 0) & (lead > -self._rounding * size)
            # The worst state may have been the blank, so the way starts from the number's own end.
            end = int(direction > 0)
            at_end = ((weights - weights[rival]) @ free.values.T)[own[sent]]
            to_lose = lead[sent] + at_end[:, end] - at_end.min(axis=1)
            beyond = np.abs(to_lose) + np.sqrt(self._rounding) * (size[sent] + np.abs(at_end[:, end]) + 1)
            cells[sent], lead[sent] = free.states[end] - (to_lose + beyond) / slopes[sent], -beyond
        return is_unproved
