"""The probabilities of a model of two classes, and the threshold at which it predicts the second."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import as_fraction
from certify._core.options import option

from .pipelines import split_pipeline
from .problem import Unsupported
from .supported import require_own_methods
from .trees import is_instance

THRESHOLD_CLASSIFIERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")

_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm", "catboost", "certify")
_DELEGATES = ("final_estimator_", "estimator_")
_DELEGATING = ("StackingClassifier", "SelfTrainingClassifier", "RFE", "RFECV")
_WITHOUT_THRESHOLD = ("DummyClassifier", "Function", "OutputCodeClassifier")
_BY_SCORE = ("SVC", "NuSVC", "OneVsOneClassifier")
"""Their labels need not agree with any probabilities that they give."""


@dataclass(frozen=True)
class Threshold:
    """What a result says about a model's threshold. All is None for a model of more than two classes."""

    value: float | None = None
    label: Any = None
    """The class that is predicted from there up."""
    sentence: str | None = None

    @classmethod
    def chosen(cls, value: float, label: Any, source: str, of: str = "probability") -> Self:
        return cls(value, label, f"It predicts {label!r:.80} from a {of} of {value!r} up, {source}.")

    @classmethod
    def default(cls, label: Any, *, has_probabilities: bool = True) -> Self:
        value, of = (0.5, "probability") if has_probabilities else (0.0, "score")
        return cls(
            value, label, f"It predicts {label!r:.80} above a {of} of {value:g}, which is its default."
        )

    @property
    def fields(self) -> dict[str, Any]:
        """The same, under the names that every result has for them."""
        return {"threshold": self.value, "positive_class": self.label, "decision_rule": self.sentence}


def as_threshold(threshold: Any) -> float | None:
    return None if threshold is None else as_fraction(threshold, _option_name())


def classes_of(model: Any) -> Any:
    """Return the classes of a model, or raise `Unsupported` if it does not list them."""
    if (classes := listed_classes(model)) is None:
        raise Unsupported(f"there is no method of proof for a {type(model).__name__}")
    return classes


def listed_classes(model: Any) -> Any:
    classes = getattr(model, "classes_", None)
    return getattr(model, "classes", None) if classes is None and _is_ours(model) else classes


def _is_ours(model: Any) -> bool:
    return type(model).__module__.startswith("certify.")


def probability_method(model: Any) -> Callable[[Any], Any] | None:
    """Find what gives the model's probabilities. Our adapters keep the name `predict_proba` to themselves."""
    method = getattr(model, "probabilities", None) if _is_ours(model) else None
    return method or getattr(model, "predict_proba", None)


def probabilities_of(model: Any) -> Callable[[Any], NDArray[Any]]:
    """Return the function that gives the two probabilities, in the model's own type of floats."""
    classes, given = listed_classes(model), _option_name()
    if classes is not None and len(classes) != 2:
        raise ValueError(f"{given} is for a model of two classes, and this one has {len(classes):,}")
    if (method := probability_method(model)) is None:
        advice = (
            "; calibrate it, or cut its decision_function with a FixedThresholdClassifier"
            if hasattr(model, "decision_function")
            else ""
        )
        raise ValueError(f"{given} is a probability, and this model gives none{advice}")
    return partial(_checked_probabilities, method, given)


def two_classes(model: Any, labels: NDArray[Any]) -> NDArray[Any]:
    """Return the model's classes. The sorted `labels` stand in if it does not list its own."""
    classes = listed_classes(model)
    if len(classes := np.asarray(labels if classes is None else classes)) != 2:
        raise ValueError(
            f"{_option_name()} needs the model's two classes_, and y has {len(classes):,} labels"
        )
    return classes


def _option_name() -> str:
    return option("threshold", "").removesuffix("=''").split()[0]


def _checked_probabilities(method: Callable[[Any], Any], name: str, inputs: Any) -> NDArray[Any]:
    shares = np.asarray(method(inputs))
    shares = shares.reshape(len(shares), -1)
    shares = np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares
    if shares.shape[1] != 2:
        raise ValueError(f"{name} is for a model of two classes, and this one has {shares.shape[1]:,}")
    is_valid = (np.abs(shares - 0.5) < 0.501).all(axis=1) & (np.abs(shares.sum(axis=1) - 1) < 0.02)
    if not is_valid.all():
        first, second = shares[is_valid.argmin()]
        raise ValueError(
            f"{name} is a probability, and this model gives {first:.3g} and {second:.3g} for its two classes"
        )
    return shares


def own_threshold(model: Any) -> tuple[float, int, str]:
    """Read a threshold classifier: its threshold, the place of the class above it, and the method it cuts."""
    method = model.response_method
    if method == "auto":
        inner = getattr(model, "estimator_", model.estimator)
        method = "predict_proba" if hasattr(inner, "predict_proba") else "decision_function"
    if hasattr(model, "best_threshold_"):
        value, label = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        value, label = model.threshold, model.pos_label
    value = 0.5 * (method == "predict_proba") if isinstance(value, str) else float(value)
    return value, int(label is None or label == model.classes_[1]), method


def threshold_of(model: Any, given: float | None, labels: NDArray[Any]) -> Threshold:
    """Say how the model chooses between two classes. `labels` stand in if it does not list its own."""
    classes = listed_classes(model)
    if len(classes := labels if classes is None else classes) != 2:
        return Threshold()
    names = np.asarray(classes).tolist()
    if given is not None:
        return Threshold.chosen(given, names[1], "as asked")
    last = _deciding_part(model)
    kind = type(last).__name__
    if last is None or kind in _WITHOUT_THRESHOLD or getattr(model, "has_hidden_rule", False) is True:
        advice = f"; {option('threshold', 0.5)} sets one" if probability_method(model) else ""
        return Threshold(sentence=f"Its threshold, if it has one, lies within its own predict{advice}.")
    if kind in THRESHOLD_CLASSIFIERS:
        value, place, method = own_threshold(last)
        of = "probability" if method == "predict_proba" else "score"
        return Threshold.chosen(value, names[place], f"as its {kind} does", of)
    if (
        is_instance(last, "catboost", "CatBoostClassifier")
        and (value := last.get_probability_threshold()) != 0.5
    ):
        return Threshold(
            value, names[1], f"It predicts {names[1]!r:.80} above its own threshold of {value!r}."
        )
    if getattr(last, "voting", None) == "hard":
        return Threshold(0.5, names[1], f"It predicts {names[1]!r:.80} with more than half of its votes.")
    has_probabilities = probability_method(model) is not None and kind not in _BY_SCORE
    if _is_ours(last) and getattr(last, "link", True) is None:  # A file's second output may be raw scores.
        return Threshold.default(names[1], has_probabilities=False)
    if has_probabilities or hasattr(last, "decision_function") or hasattr(last, "_classifier"):
        return Threshold.default(names[1], has_probabilities=has_probabilities)
    return Threshold(sentence="It gives labels alone, and has no threshold.")


def _deciding_part(model: Any) -> Any:
    """Find the estimator whose `predict` gives the labels, or None if it may follow a rule of the user's."""
    try:
        require_own_methods(last := split_pipeline(model)[1])
    except Unsupported:
        return None
    if type(last).__module__.partition(".")[0] not in _LIBRARIES:
        return None
    if type(last).__name__ in _DELEGATING:
        return _deciding_part(next(getattr(last, name) for name in _DELEGATES if hasattr(last, name)))
    return last
