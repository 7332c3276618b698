"""How each supported estimator gets its probabilities and its labels from its raw scores.

The raw scores are those that its kind of model reads: sums of leaves, a linear function, logits, or the
share of the neighbours. Where the library's function can be called on a score, it is.
"""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from .expressions import (
    ROUNDING,
    ROUNDING_32,
    TINY,
    Curve,
    Expression,
    Member,
    Score,
    Sum,
    complement,
    logistic,
)
from .problem import Unsupported
from .thresholds import classes_of
from .trees import OWN_TREES, BoosterClassifier, is_instance, is_lightgbm

_FORESTS = ("RandomForestClassifier", "ExtraTreesClassifier", "BaggingClassifier")
_BOOSTINGS = {
    "GradientBoostingClassifier": "decision_function",
    "HistGradientBoostingClassifier": "_raw_predict",
}
"""For each, the method from which its `predict_proba` takes the raw scores."""
_LOGARITHM_OF_ZERO = -900.0
_LARGEST_EXPONENT = 100.0
"""A rival that leads by more leaves a share below `TINY` all the same, and no sum comes near overflow."""


def raw_scores(member: Member) -> list[Expression]:
    if (n_classes := len(classes_of(member.estimator))) < 2:
        raise Unsupported("the model has one class only")
    return [Score(member, place) for place in range(n_classes if n_classes > 2 else 1)]


def decision_values(member: Member) -> list[Expression]:
    """Express the member's `decision_function`. A threshold on float32 values is rounded to that type."""
    rounding = rounding_of(member.estimator)
    return [Sum([(1, score)], rounding=rounding * (rounding > ROUNDING)) for score in raw_scores(member)]


def rounding_of(estimator: Any) -> float:
    """Return the rounding of the least precise type in which the estimator may give its answers."""
    model = estimator.booster if isinstance(estimator, BoosterClassifier) else estimator
    weights = [getattr(model, "coef_", None), *getattr(model, "coefs_", ())]
    is_short = type(model).__module__.startswith("xgboost") or any(
        getattr(each, "dtype", None) == np.float32 for each in weights
    )
    return ROUNDING_32 if is_short else ROUNDING


def with_complement(second: Expression, rounding: float) -> list[Expression]:
    return [complement(second, rounding), second]


def softmax(logits: Sequence[Expression], rounding: float) -> list[Expression]:
    """Write each share as 1 / (1 + the sum of exp(rival - own)), in which no score comes twice in a term."""

    def odds(leads: Floats) -> Floats:
        return np.asarray(np.exp(leads.clip(max=_LARGEST_EXPONENT)))

    shares: list[Expression] = []
    for own in logits:
        rivals = [
            Curve(odds, Sum([(1, rival), (-1, own)], rounding=rounding), rounding, error=TINY)
            for rival in logits
            if rival is not own
        ]
        total = Sum([(1, rival) for rival in rivals], rounding=len(logits) * rounding)
        shares.append(Curve(lambda rest: 1 / (1 + rest.clip(0)), total, rounding, error=TINY))
    return shares


def normalised(
    shares: Sequence[Expression], rounding: float, *, keeps_zeros: bool = False
) -> list[Expression]:
    """Divide shares by their sum. Where all are 0 they come out equal, unless it `keeps_zeros`."""

    def logarithm(values: Floats) -> Floats:
        return np.asarray(np.log(values.clip(0)).clip(_LOGARITHM_OF_ZERO))

    logarithms: list[Expression] = [Curve(logarithm, share, ROUNDING, 0) for share in shares]
    # One more share, far below the least float, takes all where the others are 0.
    spare = Sum([(0, shares[0])], _LOGARITHM_OF_ZERO + 100)
    return softmax(logarithms + [spare] * keeps_zeros, rounding)[: len(shares)]


def boosted_probabilities(values: list[Expression]) -> list[Expression]:
    """Express AdaBoost's probabilities in the values of its decision function."""
    if len(values) == 1:
        return with_complement(logistic(values[0], ROUNDING), ROUNDING)
    return softmax([Sum([(1, value)], divisor=len(values) - 1) for value in values], ROUNDING)


def probabilities(member: Member) -> list[Expression]:
    """Express the member's probability of each class."""
    model, scores, rounding = member.estimator, raw_scores(member), rounding_of(member.estimator)
    if n_votes := _n_votes(model):
        if len(scores) > 1:
            return [Sum([(1, score)], divisor=n_votes) for score in scores]
        return [Sum([(sign, scores[0])], n_votes, 2 * n_votes) for sign in (-1, 1)]
    if is_instance(model, "sklearn.ensemble", "AdaBoostClassifier"):
        return boosted_probabilities(scores)
    if len(scores) == 1:
        return with_complement(_second_probability(model, scores[0], rounding), rounding)
    if is_instance(model, "sklearn.linear_model", "SGDClassifier") and model.loss == "log_loss":
        return normalised([logistic(score, rounding) for score in scores], rounding)
    if _takes_softmax(model):
        return softmax(scores, rounding)
    raise _unknown(model)


def _n_votes(model: Any) -> int:
    """Count the shares whose mean is the probability, or return 0 if it is not such a mean."""
    if any(is_instance(model, "sklearn.ensemble", name) for name in _FORESTS):
        return len(model.estimators_)
    if is_instance(model, "sklearn.neighbors", "KNeighborsClassifier"):
        return int(model.n_neighbors)
    return int(is_instance(model, "sklearn.tree", "DecisionTreeClassifier"))


def _second_probability(model: Any, lead: Expression, rounding: float) -> Expression:
    package = type(
        getattr(model, "booster", None) if isinstance(model, BoosterClassifier) else model
    ).__module__
    if package.startswith("certify.") and (link := getattr(model, "link", None)) is not None:
        expression: Expression = link(lead)
        return expression
    for name, method in _BOOSTINGS.items():
        if is_instance(model, "sklearn.ensemble", name):
            return Curve(_own_function(model, method), lead, rounding, error=TINY)
    if package.startswith(("sklearn.linear_model", "sklearn.discriminant_analysis")):
        return Curve(_own_function(model, "decision_function"), lead, rounding, error=TINY)
    if package.startswith(("xgboost", "sklearn.neural_network")) or _is_own(model):
        return logistic(lead, rounding)
    if is_lightgbm(model):
        return _lightgbm_probability(
            model.booster if isinstance(model, BoosterClassifier) else model.booster_, lead
        )
    if is_instance(model, "catboost", "CatBoostClassifier"):
        return _catboost_probability(model, lead)
    raise _unknown(model)


def _lightgbm_probability(booster: Any, lead: Expression) -> Expression:
    header = booster.model_to_string(1).partition("\nTree=")[0]
    slope = float(found[1]) if (found := re.search(r"\nobjective=.*sigmoid:(\S+)", header)) else 1.0
    # The text has six digits of the slope, and a booster that was never saved has all.
    rounding = ROUNDING if slope == float(booster.params.get("sigmoid", 1)) else 1e-5
    n_rounds = booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    divisor = n_rounds if "\naverage_output" in header else 1
    return logistic(Sum([(slope, lead)], divisor=divisor, rounding=rounding), ROUNDING)


def _catboost_probability(model: Any, lead: Expression) -> Expression:
    loss = model.get_all_params().get("loss_function", "Logloss")
    if loss == "MultiClassOneVsAll":
        raise _unknown(model)
    # The lead is read as the distance from the model's own threshold.
    own = 0.5 if loss == "MultiClass" else model.get_probability_threshold()
    return logistic(Sum([(1, lead)], np.log(own / (1 - own)), rounding=ROUNDING), 1e-9)


def _takes_softmax(model: Any) -> bool:
    if is_instance(model, "sklearn.linear_model", "LogisticRegression"):
        return model.solver != "liblinear" and getattr(model, "multi_class", None) != "ovr"
    if is_lightgbm(model):
        text = model.booster_.model_to_string(1).partition("\nTree=")[0]
        return "\nobjective=multiclass " in text and "\naverage_output" not in text
    if is_instance(model, "catboost", "CatBoostClassifier"):
        return bool(model.get_all_params().get("loss_function") == "MultiClass")
    return (
        any(is_instance(model, "sklearn.ensemble", name) for name in _BOOSTINGS)
        or is_instance(model, "sklearn.discriminant_analysis", "LinearDiscriminantAnalysis")
        or is_instance(model, "xgboost", "XGBClassifier")
        or _is_own(model)
    )


def _is_own(model: Any) -> bool:
    return is_instance(model, *OWN_TREES) or is_instance(
        model, "certify._learners.linear", "RobustLinearClassifier"
    )


def _own_function(model: Any, method: str) -> Callable[[Floats], Floats]:
    """Return the model's own `predict_proba` of its second class, as a function of the raw score."""
    stand_in = copy.copy(model)
    setattr(stand_in, method, lambda scores: scores[:, 0].copy())
    return lambda scores: np.asarray(stand_in.predict_proba(scores[:, None])[:, 1])


def _unknown(model: Any) -> Unsupported:
    return Unsupported(f"the proofs do not know how this {type(model).__name__} gets its probabilities")
