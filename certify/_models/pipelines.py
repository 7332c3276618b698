"""Following the user's columns through a scikit-learn pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from .problem import Unsupported
from .stored import StoredModel
from .supported import is_known, is_scikit_learn

Scaling = tuple[float, float, float, float]
"""(x - a) / b * c + d. Each scaler leaves out some of these steps, and none takes them in another order."""

_SELECTORS = (
    "GenericUnivariateSelect",
    "RFE",
    "RFECV",
    "SelectFdr",
    "SelectFpr",
    "SelectFromModel",
    "SelectFwe",
    "SelectKBest",
    "SelectPercentile",
    "SequentialFeatureSelector",
    "VarianceThreshold",
)


@dataclass(frozen=True)
class Track:
    """One column of the data between two steps."""

    sources: frozenset[int]
    """The user's columns that it depends on."""
    scalings: tuple[Scaling, ...] = ()
    if_missing: float = np.nan
    obscured_by: str | None = None
    """The step from which it is more than its one source, scaled."""
    is_sparse: bool = False

    def __call__(self, values: Floats) -> Floats:
        for centre, divisor, factor, shift in self.scalings:
            values = (values - centre) / divisor * factor + shift
        return values

    @property
    def shift(self) -> float:
        """Its value at 0, if no two terms cancelled."""
        size = 0.0
        for centre, divisor, factor, shift in self.scalings:
            size = (size + abs(centre)) * abs(factor / divisor) + abs(shift)
        return size

    def scaled(self, centre: float = 0, divisor: float = 1, factor: float = 1, shift: float = 0) -> "Track":
        if self.is_sparse:  # scikit-learn multiplies a sparse column by the reciprocal.
            divisor, factor = 1, factor / divisor
        scalings = (*self.scalings, (centre, divisor, factor, shift))
        return replace(
            self, scalings=scalings, if_missing=(self.if_missing - centre) / divisor * factor + shift
        )


def taken_apart(model: Any) -> tuple[list[Any], Any]:
    """The steps of preprocessing, and the estimator at their end."""
    if is_scikit_learn(model, "model_selection", "GridSearchCV", "RandomizedSearchCV"):
        return taken_apart(getattr(model, "best_estimator_", None))
    if is_scikit_learn(model, "frozen", "FrozenEstimator") or isinstance(model, StoredModel):
        return taken_apart(model.estimator)
    if not is_scikit_learn(model, "pipeline", "Pipeline"):
        return [], model
    steps, estimator = taken_apart(model[-1])
    return [*(step for _, step in model.steps[:-1] if step not in (None, "passthrough")), *steps], estimator


class UnknownStep(Exception):
    """Each of its outputs may depend on each of its inputs."""

    def track(self, inputs: Sequence[Track]) -> Track:
        return Track(frozenset().union(*(track.sources for track in inputs)), obscured_by=str(self))


@dataclass
class Tracker:
    categories: dict[int, list[Any]] = field(default_factory=dict)
    """For each column that reaches an encoder unscaled, the values that the encoder knows."""

    def through(self, steps: Sequence[Any], tracks: list[Track]) -> list[Track]:
        for step in steps:
            tracks = self._one_step(step, tracks)
        return tracks

    def note(self, track: Track, categories: Sequence[Any]) -> None:
        if not track.obscured_by and not track.scalings:
            self.categories.setdefault(min(track.sources), []).extend(categories)

    def _one_step(self, step: Any, tracks: list[Track]) -> list[Track]:
        try:
            return self._known_step(step, tracks)
        except Unsupported as error:
            raise UnknownStep(f"{type(step).__name__} ({error})") from None

    def _known_step(self, step: Any, tracks: list[Track]) -> list[Track]:
        name = type(step).__name__
        if step in (None, "passthrough") or is_scikit_learn(step, "preprocessing", "FunctionTransformer"):
            return tracks
        if is_scikit_learn(step, "pipeline", "Pipeline"):
            return self.through([inner for _, inner in step.steps], tracks)
        if is_scikit_learn(step, "compose", "ColumnTransformer"):
            return self._branches(step, tracks)
        if is_scikit_learn(step, "impute", "SimpleImputer"):
            return _imputed(step, tracks)
        if is_scikit_learn(step, "preprocessing", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
            for track, categories in zip(tracks, step.categories_, strict=True):
                self.note(track, categories.tolist())
            n_outputs = len(step.get_feature_names_out()) // len(tracks)
            widths = step._n_features_outs if name == "OneHotEncoder" else [n_outputs] * len(tracks)
            return [
                replace(track, obscured_by=name)
                for track, width in zip(tracks, widths, strict=True)
                for _ in range(width)
            ]
        if is_scikit_learn(step, "feature_selection", *_SELECTORS):
            return [tracks[kept] for kept in step.get_support(indices=True)]
        if (scalings := _scalings(step)) is not None:
            return [track.scaled(*scaling) for track, scaling in zip(tracks, scalings, strict=True)]
        raise UnknownStep(name)

    def _branches(self, step: Any, tracks: list[Track]) -> list[Track]:
        outputs = []
        for name, branch, _ in step.transformers_:
            if not (width := step.output_indices_[name].stop - step.output_indices_[name].start):
                continue
            inputs = [tracks[place] for place in step._transformer_to_input_indices[name]]
            try:
                made = self._one_step(branch, inputs)
            except UnknownStep as unknown:
                made = [unknown.track(inputs)] * width
            if (weight := (step.transformer_weights or {}).get(name)) is None:
                outputs += made
            elif isinstance(weight, Real):
                outputs += [track.scaled(factor=float(weight)) for track in made]
            else:
                outputs += [replace(track, obscured_by="a weight that is not one number") for track in made]
        return [replace(track, is_sparse=step.sparse_output_) for track in outputs]


def _scalings(step: Any) -> list[Scaling] | None:
    parts: tuple[Any, ...]
    if is_scikit_learn(step, "preprocessing", "StandardScaler"):
        parts = step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1, 1, 0
    elif is_scikit_learn(step, "preprocessing", "RobustScaler"):
        parts = step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1, 1, 0
    elif is_scikit_learn(step, "preprocessing", "MaxAbsScaler"):
        parts = 0, step.scale_, 1, 0
    elif is_scikit_learn(step, "preprocessing", "MinMaxScaler"):
        parts = 0, 1, step.scale_, step.min_
    else:
        return None
    return list(
        zip(*(np.full(step.n_features_in_, part, np.float64).tolist() for part in parts), strict=True)
    )


def _imputed(step: Any, tracks: list[Track]) -> list[Track]:
    def filled(track: Track, value: Any) -> Track:
        if isinstance(value, str):
            return replace(track, if_missing=np.inf)  # No number, and so only an encoder can follow.
        return replace(track, if_missing=float(value)) if np.isnan(track.if_missing) else track

    def flag(track: Track) -> Track:
        return replace(track.scaled(factor=0), if_missing=float(np.isnan(track.if_missing)))

    if step.add_indicator and not is_known(step.indicator_, "sklearn.impute", "MissingIndicator"):
        raise Unsupported("its indicator is not known")
    # A column that was empty in training has no statistic, and is dropped.
    is_kept = [value == value for value in step.statistics_]
    values = step.statistics_[is_kept].astype(getattr(step, "_fill_dtype", step.statistics_.dtype))
    kept = [filled(*pair) for pair in zip(compress(tracks, is_kept), values, strict=True)]
    return kept + [flag(tracks[place]) for place in (step.indicator_.features_ if step.add_indicator else ())]
