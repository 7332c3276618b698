"""Reading thresholds, calibration and ensembles of models as expressions in their members' raw scores.

A decision is a list of expressions: a score for each class, of which the first that is greatest wins. With
two classes it is one margin, and the second class wins where that is above 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from . import links
from .expressions import (
    ROUNDING,
    ROUNDING_32,
    TINY,
    Curve,
    Expression,
    Member,
    Sum,
    above_zero,
    complement,
    scores_in,
)
from .pipelines import ArrayColumns, split_pipeline
from .problem import Unsupported
from .stored import UnreadGraph
from .supported import is_known, is_scikit_learn
from .thresholds import THRESHOLD_CLASSIFIERS, classes_of, own_threshold, probabilities_of
from .trees import holds_only_trees

Steps = tuple[Any, ...]
PROBABILITIES, SCORES = "predict_proba", "decision_function"


@dataclass(frozen=True, eq=False)
class Answer:
    """Values that a library gives, and the expressions that must hold them."""

    steps: Steps
    own: Callable[[Any], Any]
    """Maps what comes out of the steps to those values."""
    expressions: Sequence[Expression]


@dataclass(frozen=True, eq=False)
class Decision:
    """How a whole model chooses among its classes."""

    scores: Sequence[Expression]
    classes: Any
    answers: Sequence[Answer]
    """What the choice is made from, for the cross-check."""

    @property
    def members(self) -> list[Member]:
        return list(dict.fromkeys(score.member for score in scores_in(self.scores)))


def read_decision(model: Any, threshold: float | None) -> Decision | None:
    """Read the model, cut at any threshold. Return None if one estimator decides by its own rule."""
    reader, (_, estimator) = _Reader(), split_pipeline(model)
    if isinstance(estimator, UnreadGraph):
        raise Unsupported(estimator.reason)
    if threshold is not None:
        shares = reader.response(model, PROBABILITIES, ())
        reader.answers.append(Answer((), probabilities_of(model), shares))
        scores = [_at_least(shares[1], threshold)]
    elif _wrapper_of(estimator) is not None:
        scores = reader.decision(model, ())
    else:
        return None
    return Decision(scores, classes_of(estimator), reader.answers)


@dataclass
class _Reader:
    answers: list[Answer] = field(default_factory=list)

    def decision(self, model: Any, steps: Steps) -> list[Expression]:
        more, model = split_pipeline(model)
        if (wrapper := _wrapper_of(model)) is None:
            return links.raw_scores(Member((*steps, *more), model))
        return wrapper(self, model, (*steps, *more)).decision()

    def response(self, model: Any, method: str, steps: Steps) -> list[Expression]:
        """Express what this method returns, column by column."""
        more, model = split_pipeline(model)
        if (wrapper := _wrapper_of(model)) is None:
            member = Member((*steps, *more), model)
            return links.probabilities(member) if method == PROBABILITIES else links.decision_values(member)
        read = wrapper(self, model, (*steps, *more))
        return read.probabilities() if method == PROBABILITIES else read.decision_values()

    def noted(self, model: Any, method: str, steps: Steps) -> list[Expression]:
        """Express a response, and keep it for the cross-check."""
        expressions = self.response(model, method, steps)
        self.answers.append(Answer(steps, getattr(model, method), expressions))
        return expressions

    def votes(self, model: Any, steps: Steps) -> list[Expression]:
        """Express for each class the 1 or 0 that says whether the model predicts it."""
        scores = self.decision(model, steps)
        if len(scores) == 1:
            return [complement(second := above_zero(scores[0]), 0), second]
        beats = {
            (later, earlier): above_zero(Sum([(1, scores[later]), (-1, scores[earlier])]))
            for later in range(len(scores))
            for earlier in range(later)
        }
        return [
            above_zero(
                Sum([(1 if pair[0] == own else -1, beats[pair]) for pair in beats if own in pair], 0.5 - own)
            )
            for own in range(len(scores))
        ]


@dataclass
class _Wrapper:
    """One wrapper, with an expression for each of its methods."""

    reader: _Reader
    model: Any
    steps: Steps

    def decision(self) -> list[Expression]:
        shares = self.reader.noted(self.model, PROBABILITIES, self.steps)
        return shares if len(shares) > 2 else [Sum([(1, shares[1])], -0.5, error=self.error_of_total(shares))]

    def probabilities(self) -> list[Expression]:
        raise NotImplementedError

    def decision_values(self) -> list[Expression]:
        raise Unsupported(f"a {type(self.model).__name__} has no decision_function")

    def error_of_total(self, shares: list[Expression]) -> float:
        """Bound how far two probabilities may be from adding up to 1."""
        return _rounding(shares) * (1 + len(list(scores_in(shares))))

    def require_all_classes(self, members: Sequence[Any]) -> None:
        if any(len(classes_of(split_pipeline(each)[1])) != len(self.model.classes_) for each in members):
            raise Unsupported(f"a model within the {type(self.model).__name__} has not seen every class")


class _Thresholded(_Wrapper):
    @property
    def inner(self) -> Any:
        return getattr(self.model, "estimator_", self.model.estimator)

    def decision(self) -> list[Expression]:
        value, place, method = own_threshold(self.model)
        response = self.reader.noted(self.inner, method, self.steps)
        if place:
            return [_at_least(response[-1], value)]
        # For the first class, scikit-learn turns the sign of a decision function.
        return [Sum([(-1 if method == PROBABILITIES else 1, response[0])], value)]

    def probabilities(self) -> list[Expression]:
        return self.reader.response(self.inner, PROBABILITIES, self.steps)

    def decision_values(self) -> list[Expression]:
        return self.reader.response(self.inner, SCORES, self.steps)


class _Calibrated(_Wrapper):
    def probabilities(self) -> list[Expression]:
        folds = self.model.calibrated_classifiers_
        self.require_all_classes([fold.estimator for fold in folds])
        return _mean([self._of_fold(fold) for fold in folds])

    def error_of_total(self, shares: list[Expression]) -> float:
        first, *others = self.model.calibrated_classifiers_
        return super().error_of_total(shares) if others or first.method == "temperature" else 0

    def _of_fold(self, fold: Any) -> list[Expression]:
        if not is_known(fold, "sklearn.calibration", "_CalibratedClassifier"):
            raise Unsupported(f"the calibration holds a {type(fold).__name__}")
        method = SCORES if hasattr(fold.estimator, SCORES) else PROBABILITIES
        inputs = self.reader.response(fold.estimator, method, self.steps)
        rounding, is_binary = _rounding(inputs), len(self.model.classes_) == 2
        if fold.method == "temperature":
            return _tempered(fold.calibrators[0], inputs, method, rounding)
        shares = [
            _calibrated(calibrator, term, rounding)
            for calibrator, term in zip(fold.calibrators, inputs[-1:] if is_binary else inputs, strict=True)
        ]
        return links.with_complement(shares[0], ROUNDING) if is_binary else links.normalised(shares, ROUNDING)


def _calibrated(calibrator: Any, term: Expression, rounding: float) -> Curve:
    if is_known(calibrator, "sklearn.calibration", "_SigmoidCalibration"):
        shift = abs(calibrator.b_ / calibrator.a_) if calibrator.a_ else 0
        return Curve(calibrator.predict, term, rounding, shift, TINY)
    if not is_scikit_learn(calibrator, "isotonic", "IsotonicRegression"):
        raise Unsupported(f"the calibration holds a {type(calibrator).__name__}")

    def function(values: Floats) -> Any:
        return calibrator.predict(values.clip(calibrator.X_min_, calibrator.X_max_)).clip(max=1)

    if (knots := calibrator.X_thresholds_).dtype != np.float64:
        return Curve(function, term, ROUNDING_32, 0, TINY)
    # Its flat parts are exact, and thresholds are often tuned to one. A slope may end a rounding too high.
    return Curve(function, term, exceptions=np.union1d(knots, np.nextafter(knots, -np.inf)))


def _tempered(calibrator: Any, inputs: list[Expression], method: str, rounding: float) -> list[Expression]:
    if not is_known(calibrator, "sklearn.calibration", "_TemperatureScaling"):
        raise Unsupported(f"the calibration holds a {type(calibrator).__name__}")
    beta = float(calibrator.beta_)
    if len(inputs) > 2:
        if method == PROBABILITIES:
            inputs = [
                Curve(lambda p: np.log(p.clip(0) + 1e-12), share, rounding, 0, rounding) for share in inputs
            ]
        return links.softmax([Sum([(beta, term)], rounding=rounding) for term in inputs], rounding)

    def function(values: Floats) -> Any:
        shares = values.clip(0, 1)
        given = values.clip(-1e200, 1e200) if method == SCORES else np.column_stack([1 - shares, shares])
        return calibrator.predict(given)[:, 1]

    # The logarithm of a probability is at most 28 in size, and its rounding is multiplied by beta.
    rounding *= 1 + (8 * beta if method == PROBABILITIES else 0)
    return links.with_complement(Curve(function, inputs[-1], rounding, 0, TINY), rounding)


class _Voting(_Wrapper):
    @property
    def weights(self) -> list[float]:
        given = self.model._weights_not_none
        weights = [1.0] * len(self.model.estimators_) if given is None else [*map(float, given)]
        if min(weights) < 0 or not sum(weights):
            raise Unsupported("the VotingClassifier has weights that are negative, or all 0")
        return weights

    def decision(self) -> list[Expression]:
        if self.model.voting == "soft":
            return super().decision()
        self.require_all_classes(self.model.estimators_)
        votes = [self.reader.votes(each, self.steps) for each in self.model.estimators_]
        # Such weights add up with no error, so a tie is a real one.
        is_exact = all(weight < 2**20 and (weight * 2**20).is_integer() for weight in self.weights)
        rounding = 0 if is_exact else len(votes) * ROUNDING
        if len(votes[0]) == 2:
            terms = [(weight, each[1]) for weight, each in zip(self.weights, votes, strict=True)]
            return [Sum(terms, -sum(self.weights) / 2, rounding=rounding)]
        return [
            Sum(list(zip(self.weights, terms, strict=True)), rounding=rounding)
            for terms in zip(*votes, strict=True)
        ]

    def probabilities(self) -> list[Expression]:
        self.require_all_classes(members := self.model.estimators_)
        return _mean(
            [self.reader.response(each, PROBABILITIES, self.steps) for each in members], self.weights
        )


class _Bagging(_Wrapper):
    @property
    def members(self) -> list[tuple[Any, Steps]]:
        self.require_all_classes(self.model.estimators_)
        return [
            (member, (*self.steps, ArrayColumns(tuple(columns.tolist()))))
            for member, columns in zip(self.model.estimators_, self.model.estimators_features_, strict=True)
        ]

    @property
    def counts_votes(self) -> bool:
        return not hasattr(self.model.estimators_[0], PROBABILITIES)

    def probabilities(self) -> list[Expression]:
        if not self.counts_votes:
            return _mean([self.reader.response(each, PROBABILITIES, steps) for each, steps in self.members])
        votes = [self.reader.votes(*member) for member in self.members]
        return [Sum([(1, vote) for vote in terms], divisor=len(votes)) for terms in zip(*votes, strict=True)]

    def decision_values(self) -> list[Expression]:
        return _mean([self.reader.response(each, SCORES, steps) for each, steps in self.members])

    def error_of_total(self, shares: list[Expression]) -> float:
        return 0 if self.counts_votes else super().error_of_total(shares)


class _AdaBoost(_Wrapper):
    def decision(self) -> list[Expression]:
        return self.reader.noted(self.model, SCORES, self.steps)

    def probabilities(self) -> list[Expression]:
        return links.boosted_probabilities(self.decision_values())

    def decision_values(self) -> list[Expression]:
        self.require_all_classes(members := self.model.estimators_)
        weights = self.model.estimator_weights_[: len(members)] / self.model.estimator_weights_.sum()
        votes = [self.reader.votes(each, (*self.steps, ArrayColumns())) for each in members]
        n_others, rounding = len(votes[0]) - 1, len(votes) * ROUNDING
        # A vote counts 1 for its class, and as much against all the others together.
        gain, start = (4.0, -2.0) if n_others == 1 else (1 + 1 / n_others, -1 / n_others)
        values: list[Expression] = [
            Sum(list(zip(gain * weights, terms, strict=True)), start * weights.sum(), rounding=rounding)
            for terms in zip(*votes, strict=True)
        ]
        return values[1:] if n_others == 1 else values


class _OneAgainstRest(_Wrapper):
    def decision(self) -> list[Expression]:
        methods = [SCORES if hasattr(each, SCORES) else PROBABILITIES for each in self.model.estimators_]
        scores = [
            self.reader.noted(each, method, self.steps)[-1]
            for each, method in zip(self.model.estimators_, methods, strict=True)
        ]
        if len(scores) == 1:
            return [Sum([(1, scores[0])], -0.5 * (methods[0] == PROBABILITIES))]
        # Releases of scikit-learn differ in who wins a tie.
        return [Sum([(1, score)], rounding=ROUNDING, error=TINY) for score in scores]

    def probabilities(self) -> list[Expression]:
        shares = [self.reader.response(each, PROBABILITIES, self.steps)[1] for each in self.model.estimators_]
        if len(shares) > 1:
            return links.normalised(shares, _rounding(shares), keeps_zeros=True)
        # It divides by p + (1 - p), which rounds to 1.
        return links.with_complement(shares[0], _rounding(shares))

    def decision_values(self) -> list[Expression]:
        return [self.reader.response(each, SCORES, self.steps)[0] for each in self.model.estimators_]


def _wrapper_of(model: Any) -> type[_Wrapper] | None:
    if is_scikit_learn(model, "model_selection", *THRESHOLD_CLASSIFIERS):
        return _Thresholded
    if is_scikit_learn(model, "calibration", "CalibratedClassifierCV"):
        return _Calibrated
    if is_scikit_learn(model, "ensemble", "VotingClassifier"):
        return _Voting
    if is_scikit_learn(model, "multiclass", "OneVsRestClassifier"):
        if model.multilabel_:
            raise Unsupported("the OneVsRestClassifier gives several labels to a row")
        return _OneAgainstRest
    for name, wrapper in [("BaggingClassifier", _Bagging), ("AdaBoostClassifier", _AdaBoost)]:
        if is_scikit_learn(model, "ensemble", name) and not holds_only_trees(model):
            return wrapper
    return None


def _at_least(term: Expression, value: float) -> Expression:
    """Return a margin that is above 0 just where the term is at least this value."""
    return Sum([(1, term)], -float(np.nextafter(value, -np.inf)))


def _rounding(expressions: Sequence[Expression]) -> float:
    return max(links.rounding_of(score.member.estimator) for score in scores_in(expressions))


def _mean(responses: list[list[Expression]], weights: Sequence[float] | None = None) -> list[Expression]:
    if len(responses) == 1 and weights is None:
        return responses[0]
    weights, rounding = weights or [1.0] * len(responses), _rounding([each[0] for each in responses])
    return [
        Sum(list(zip(weights, terms, strict=True)), divisor=sum(weights), rounding=len(terms) * rounding)
        for terms in zip(*responses, strict=True)
    ]
