"""Following the user's columns through a scikit-learn pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .problem import Unsupported
from .stored import StoredModel
from .supported import SCIKIT_LEARN, is_known, is_scikit_learn, require_known_options
from .traces import Bend, BinFlag, ColumnTrace, Scaling

_EPS = float(np.finfo(np.float64).eps)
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
class ArrayColumns:
    """The step by which bagging and AdaBoost hand a member its columns, or all of them, as an array."""

    places: tuple[int, ...] | None = None

    def transform(self, data: Any) -> Any:
        from sklearn.utils import check_array

        array = check_array(data, accept_sparse=["csr", "csc"], dtype=None, ensure_all_finite=False)
        return array if self.places is None else array[:, list(self.places)]


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """Return the steps of preprocessing, and the estimator at their end."""
    if is_scikit_learn(model, "model_selection", "GridSearchCV", "RandomizedSearchCV") or is_scikit_learn(
        model, "model_selection._search_successive_halving", "HalvingGridSearchCV", "HalvingRandomSearchCV"
    ):
        return split_pipeline(getattr(model, "best_estimator_", None))
    if is_scikit_learn(model, "frozen", "FrozenEstimator") or isinstance(model, StoredModel):
        return split_pipeline(model.estimator)
    if (parts := _parts(model)) is None:
        return [], model
    steps, estimator = split_pipeline(parts[-1])
    return [*(step for step in parts[:-1] if step not in (None, "passthrough")), *steps], estimator


def _parts(model: Any) -> list[Any] | None:
    """List the steps that a pipeline predicts with, or return None for any other model."""
    if is_known(model, "imblearn.pipeline", "Pipeline"):
        require_known_options(model, SCIKIT_LEARN["pipeline"][0])
        # Its samplers act in training alone.
        return ["passthrough" if hasattr(step, "fit_resample") else step for _, step in model.steps]
    return [step for _, step in model.steps] if is_scikit_learn(model, "pipeline", "Pipeline") else None


class UnknownStep(Exception):
    """A step cannot be followed, so each of its outputs may depend on each of its inputs."""

    def trace(self, inputs: Sequence[ColumnTrace]) -> ColumnTrace:
        return ColumnTrace(frozenset().union(*(trace.sources for trace in inputs)), opaque_step=str(self))


@dataclass
class ColumnTracer:
    """Follows columns through the steps, and collects the categories that the encoders know."""

    categories: dict[int, list[Any]] = field(default_factory=dict)
    """For each column that reaches an encoder unscaled, the values that the encoder knows."""

    def through(self, steps: Sequence[Any], traces: list[ColumnTrace]) -> list[ColumnTrace]:
        for step in steps:
            traces = self._one_step(step, traces)
        return traces

    def note(self, trace: ColumnTrace, categories: Sequence[Any]) -> None:
        if not trace.opaque_step and not trace.scalings:
            self.categories.setdefault(min(trace.sources), []).extend(categories)

    def _one_step(self, step: Any, traces: list[ColumnTrace]) -> list[ColumnTrace]:
        try:
            return self._known_step(step, traces)
        except Unsupported as error:
            raise UnknownStep(f"{type(step).__name__} ({error})") from None

    def _known_step(self, step: Any, traces: list[ColumnTrace]) -> list[ColumnTrace]:
        name = type(step).__name__
        if step in (None, "passthrough") or is_scikit_learn(step, "preprocessing", "FunctionTransformer"):
            return traces
        if isinstance(step, ArrayColumns):
            return traces if step.places is None else [traces[place] for place in step.places]
        if is_scikit_learn(step, "frozen", "FrozenEstimator"):
            return self._known_step(step.estimator, traces)
        if (parts := _parts(step)) is not None:
            return self.through(parts, traces)
        if is_scikit_learn(step, "compose", "ColumnTransformer"):
            return self._branches(step, traces)
        if is_scikit_learn(step, "impute", "SimpleImputer"):
            return _imputed(step, traces)
        if is_scikit_learn(step, "preprocessing", "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
            for trace, categories in zip(traces, step.categories_, strict=True):
                self.note(trace, categories.tolist())
            n_outputs = len(step.get_feature_names_out()) // len(traces)
            widths = step._n_features_outs if name == "OneHotEncoder" else [n_outputs] * len(traces)
            return [
                replace(trace, opaque_step=name)
                for trace, width in zip(traces, widths, strict=True)
                for _ in range(width)
            ]
        if is_scikit_learn(step, "feature_selection", *_SELECTORS):
            return [traces[kept] for kept in step.get_support(indices=True)]
        if (bends := _bends(step)) is not None:
            return self._after_bends(
                step, [trace.bent(bend) for trace, bend in zip(traces, bends, strict=True)]
            )
        if (scalings := _scalings(step)) is not None:
            return [trace.scaled(*scaling) for trace, scaling in zip(traces, scalings, strict=True)]
        raise UnknownStep(name)

    def _after_bends(self, step: Any, traces: list[ColumnTrace]) -> list[ColumnTrace]:
        if getattr(step, "standardize", False):
            return self._known_step(step._scaler, traces)
        if not getattr(step, "encode", "").startswith("onehot"):
            return traces
        return [
            replace(trace.bent(BinFlag(number, trace.if_missing)), is_sparse=step.encode == "onehot")
            for trace, n_bins in zip(traces, step.n_bins_, strict=True)
            for number in range(n_bins)
        ]

    def _branches(self, step: Any, traces: list[ColumnTrace]) -> list[ColumnTrace]:
        outputs = []
        for name, branch, _ in step.transformers_:
            if not (width := step.output_indices_[name].stop - step.output_indices_[name].start):
                continue
            inputs = [traces[place] for place in step._transformer_to_input_indices[name]]
            try:
                made = self._one_step(branch, inputs)
            except UnknownStep as unknown:
                made = [unknown.trace(inputs)] * width
            if (weight := (step.transformer_weights or {}).get(name)) is None:
                outputs += made
            elif isinstance(weight, Real):
                outputs += [trace.scaled(factor=float(weight)) for trace in made]
            else:
                outputs += [replace(trace, opaque_step="a weight that is not one number") for trace in made]
        return [replace(trace, is_sparse=step.sparse_output_) for trace in outputs]


def _scalings(step: Any) -> list[Scaling] | None:
    """Read a scaler's arithmetic for each column. Return None for any other step."""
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


def _bends(step: Any) -> list[Bend] | None:
    """Read such a step's function for each column. Return None for any other step."""
    name = type(step).__name__
    if is_scikit_learn(step, "preprocessing", "QuantileTransformer"):
        # Its interpolation works in float64 whatever the type, and the normal quantile magnifies an error.
        errors = (8, 1e-8) if step.output_distribution == "normal" else (0, 4 * _EPS)
        return [
            Bend(name, partial(step._transform_col, quantiles=quantiles, inverse=False), *errors)
            for quantiles in step.quantiles_.T
        ]
    if is_scikit_learn(step, "preprocessing", "PowerTransformer"):
        return [Bend(name, partial(_power, step, power), 128) for power in step.lambdas_]
    if is_scikit_learn(step, "preprocessing", "KBinsDiscretizer"):
        return [
            Bend(name, partial(np.searchsorted, edges[1:-1], side="right"), n_bins=len(edges) - 1)
            for edges in step.bin_edges_
        ]
    return None


def _power(step: Any, power: float, values: NDArray[Any]) -> Any:
    from scipy import special, stats

    if step.method == "box-cox":  # The library refuses a value that is not positive.
        return special.boxcox(values.clip(np.finfo(values.dtype).tiny), power)
    # Earlier releases of scikit-learn have their own.
    return getattr(step, "_yeo_johnson_transform", stats.yeojohnson)(values, power)


def _imputed(step: Any, traces: list[ColumnTrace]) -> list[ColumnTrace]:
    def filled(trace: ColumnTrace, value: Any) -> ColumnTrace:
        if isinstance(value, str):
            return replace(trace, if_missing=np.inf)  # It is text, so only an encoder can follow.
        return replace(trace, if_missing=float(value)) if np.isnan(trace.if_missing) else trace

    def flag(trace: ColumnTrace) -> ColumnTrace:
        flat = trace if trace.bend is None else replace(trace, scalings=())
        return replace(flat.scaled(factor=0), if_missing=float(np.isnan(trace.if_missing)))

    if step.add_indicator and not is_known(step.indicator_, "sklearn.impute", "MissingIndicator"):
        raise Unsupported("its indicator is not known")
    # A column that was empty in training has no statistic, and is dropped.
    is_kept = [value == value for value in step.statistics_]
    values = step.statistics_[is_kept].astype(getattr(step, "_fill_dtype", step.statistics_.dtype))
    kept = [filled(*pair) for pair in zip(compress(traces, is_kept), values, strict=True)]
    return kept + [flag(traces[place]) for place in (step.indicator_.features_ if step.add_indicator else ())]
