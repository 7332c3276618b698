"""The estimators and options that the proofs cover.

A proof reads a model's fitted values. Those say how it predicts only if the object is just what its library
made, and only under options whose effect is known. Most options act in training alone, and leave all their
effect in the fitted values. The code that reads a kind of model handles the other options listed here.
"""

import inspect
import math
import sys
from collections.abc import Collection
from functools import cache, cached_property
from types import FunctionType
from typing import Any

import numpy as np

from .problem import Unsupported

Options = tuple[str, dict[str, Collection[Any]]]
"""The options that may have any value, and the allowed values of others. The rest keep their defaults."""

_TREES: Options = (
    """bootstrap categorical_features ccp_alpha class_weight criterion early_stopping interaction_cst
    l2_regularization learning_rate max_bins max_depth max_features max_iter max_leaf_nodes max_samples
    min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf monotonic_cst
    n_estimators n_iter_no_change n_jobs oob_score random_state scoring splitter subsample tol
    validation_fraction verbose warm_start""",
    {"init": (None, "zero"), "loss": ("log_loss", "exponential")},
)
_LINEAR: Options = (
    """C Cs alpha alphas average class_weight copy_X covariance_estimator cv dual early_stopping epsilon eta0
    fit_intercept intercept_scaling l1_ratio l1_ratios learning_rate loss max_iter multi_class n_components
    n_iter_no_change n_jobs penalty positive power_t priors random_state refit scoring shrinkage shuffle
    solver store_covariance store_cv_results store_cv_values tol use_legacy_attributes validation_fraction
    verbose warm_start""",
    {},
)
_SUPPORT_VECTORS: Options = (
    """C break_ties cache_size class_weight coef0 decision_function_shape degree gamma max_iter nu probability
    random_state shrinking tol verbose""",
    {"kernel": ("linear",)},
)
_ENCODERS: Options = (
    """categories cv drop dtype encoded_missing_value feature_name_combiner handle_unknown max_categories
    min_frequency random_state shuffle smooth sparse_output target_type unknown_value""",
    {},
)
_SEARCHES: Options = (
    """aggressive_elimination cv error_score estimator factor max_resources min_resources n_candidates n_iter
    n_jobs param_distributions param_grid pre_dispatch random_state refit resource return_train_score scoring
    verbose""",
    {},
)
_SELECTORS: Options = (
    """alpha cv direction estimator importance_getter k max_features min_features_to_select mode
    n_features_to_select n_jobs norm_order param percentile prefit score_func scoring step threshold tol
    verbose""",
    {},
)
_RESPONSES: dict[str, Collection[Any]] = {"response_method": ("auto", "predict_proba", "decision_function")}

SCIKIT_LEARN: dict[str, Options] = {
    "tree": _TREES,
    "ensemble": _TREES,
    "linear_model": _LINEAR,
    "discriminant_analysis": _LINEAR,
    "LinearSVC": _LINEAR,
    "svm": _SUPPORT_VECTORS,
    "neighbors": ("algorithm leaf_size metric metric_params n_jobs n_neighbors p weights", {}),
    "model_selection": _SEARCHES,
    "model_selection._search_successive_halving": _SEARCHES,
    "FixedThresholdClassifier": ("estimator pos_label threshold", _RESPONSES),
    "TunedThresholdClassifierCV": (
        "cv estimator n_jobs random_state refit scoring store_cv_results thresholds",
        _RESPONSES,
    ),
    "calibration": ("cv ensemble estimator n_jobs", {"method": ("sigmoid", "isotonic", "temperature")}),
    "isotonic": ("", {"out_of_bounds": ("clip",)}),
    "VotingClassifier": ("estimators flatten_transform n_jobs verbose weights", {"voting": ("hard", "soft")}),
    "BaggingClassifier": (
        """bootstrap bootstrap_features estimator max_features max_samples n_estimators n_jobs oob_score
        random_state verbose warm_start""",
        {},
    ),
    "AdaBoostClassifier": (
        "estimator learning_rate n_estimators random_state",
        {"algorithm": ("SAMME", "deprecated")},
    ),
    "multiclass": ("estimator n_jobs verbose", {}),
    "frozen": ("estimator", {}),
    "pipeline": ("memory steps transform_input verbose", {}),
    "compose": (
        """force_int_remainder_cols n_jobs remainder sparse_threshold transformer_weights transformers verbose
        verbose_feature_names_out""",
        {},
    ),
    "impute": ("add_indicator copy fill_value keep_empty_features strategy", {"missing_values": (math.nan,)}),
    "feature_selection": _SELECTORS,
    "FunctionTransformer": (
        "accept_sparse check_inverse feature_names_out inv_kw_args inverse_func validate",
        {},
    ),
    "StandardScaler": ("copy with_mean with_std", {}),
    "RobustScaler": ("copy quantile_range unit_variance with_centering with_scaling", {}),
    "MinMaxScaler": ("copy feature_range", {}),
    "MaxAbsScaler": ("copy", {}),
    "QuantileTransformer": (
        "copy ignore_implicit_zeros n_quantiles random_state subsample",
        {"output_distribution": ("uniform", "normal")},
    ),
    "PowerTransformer": ("copy standardize", {"method": ("yeo-johnson", "box-cox")}),
    "KBinsDiscretizer": (
        "n_bins quantile_method random_state strategy subsample",
        {"encode": ("onehot", "onehot-dense", "ordinal"), "dtype": (None, np.float64)},
    ),
    "OneHotEncoder": _ENCODERS,
    "OrdinalEncoder": _ENCODERS,
    "TargetEncoder": _ENCODERS,
}
"""The key is a class or, for all its other classes, a module."""

XGBOOST: Options = (
    """base_score callbacks colsample_bylevel colsample_bynode colsample_bytree device early_stopping_rounds
    enable_categorical eval_metric feature_types feature_weights gamma grow_policy importance_type
    interaction_constraints learning_rate max_bin max_cat_threshold max_cat_to_onehot max_delta_step max_depth
    max_leaves min_child_weight monotone_constraints multi_strategy n_estimators n_jobs num_parallel_tree
    objective random_state reg_alpha reg_lambda sampling_method scale_pos_weight subsample tree_method
    validate_parameters verbosity""",
    {"booster": (None, "gbtree", "dart"), "missing": (math.nan,)},
)
"""The objective is checked where the booster keeps it."""

LIGHTGBM = """
    alpha auc_mu_weights bagging_by_query bagging_fraction bagging_freq bagging_seed
    bin_construct_sample_cnt boost_from_average boosting cat_l2 cat_smooth categorical_feature
    cegb_penalty_feature_coupled cegb_penalty_feature_lazy cegb_penalty_split cegb_tradeoff class_weight
    data_random_seed data_sample_strategy deterministic device_type drop_rate drop_seed
    early_stopping_min_delta early_stopping_round enable_bundle eval_at extra_seed extra_trees fair_c
    feature_contri feature_fraction feature_fraction_bynode feature_fraction_seed feature_pre_filter
    first_metric_only force_col_wise force_row_wise forcedbins_filename forcedsplits_filename gpu_device_id
    gpu_device_id_list gpu_platform_id gpu_use_dp histogram_pool_size importance_type
    interaction_constraints is_enable_sparse is_provide_training_metric is_unbalance label_gain lambda_l1
    lambda_l2 learning_rate linear_lambda linear_tree local_listen_port machine_list_filename machines
    max_bin max_bin_by_feature max_cat_threshold max_cat_to_onehot max_delta_step max_depth max_drop metric
    metric_freq min_data_in_bin min_data_in_leaf min_data_per_group min_gain_to_split
    min_sum_hessian_in_leaf monotone_constraints monotone_constraints_method monotone_penalty
    multi_error_top_k neg_bagging_fraction num_class num_gpu num_grad_quant_bins num_iterations num_leaves
    num_machines num_threads objective objective_seed other_rate path_smooth poisson_max_delta_step
    pos_bagging_fraction pre_partition precise_float_parser predict_disable_shape_check
    quant_train_renew_leaf refit_decay_rate save_binary saved_feature_importance_type scale_pos_weight seed
    sigmoid silent skip_drop snapshot_freq stochastic_rounding time_out top_k top_rate tree_learner
    tweedie_variance_power two_round uniform_drop use_missing use_quantized_grad verbosity
    xgboost_dart_mode zero_as_missing
"""
"""Harmless options, by their main names. LightGBM's classifier hands them all to `predict`. The objective,
linear leaves and the rule for zeros are checked in the trees, which may come from an earlier training."""

CATBOOST_LOSSES = ("CrossEntropy", "Focal", "Logloss", "MultiClass", "MultiClassOneVsAll")
"""CatBoost predicts from its saved model alone, so only what that holds is checked."""
_PREDICTING = ("predict", "predict_proba", "decision_function", "transform")


def is_known(value: Any, module: str, *names: str) -> bool:
    """Tell whether the value is of one of these classes. If their module is not loaded, it is not.

    Raises `Unsupported` for a subclass, which may do anything, and where a method was replaced.
    """
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    classes = [known for known in found if isinstance(known, type) and isinstance(value, known)]
    if not classes:
        return False
    # A library that speeds up another may put its own classes under the other's names.
    if type(value) not in classes or _package(type(value).__module__) != _package(module):
        raise Unsupported(
            f"{type(value).__name__} is a subclass of {classes[0].__name__}, and may work in its own way"
        )
    require_own_methods(value)
    return True


def is_scikit_learn(value: Any, module: str, *names: str) -> bool:
    """Do what `is_known` does for a module of scikit-learn, and also refuse an option that is not known."""
    if not is_known(value, f"sklearn.{module}", *names):
        return False
    harmless, allowed = SCIKIT_LEARN.get(type(value).__name__) or SCIKIT_LEARN[module]
    require_known_options(value, harmless, **allowed)
    return True


def require_own_methods(*values: Any) -> None:
    """Require that no method was replaced, on these objects or on their classes."""
    kinds: set[type] = {type(value) for value in values}
    replaced = [(name, kind) for kind in kinds for name in _replaced_in_class(kind)]
    for value in values:
        kind: type = type(value)
        replaced += [(name, kind) for name in _methods(kind).intersection(getattr(value, "__dict__", ()))]
    if replaced:
        name, kind = min(replaced, key=str)
        raise Unsupported(f"the method {name} of the {kind.__name__} was replaced")


def require_known_options(estimator: Any, harmless: str, **allowed: Collection[Any]) -> None:
    """Require that each option of an estimator is `harmless` at any value, or has an `allowed` value.

    An option that a later release adds passes at its default, which keeps the earlier behaviour.
    """
    parameters, names = inspect.signature(type(estimator).__init__).parameters, harmless.split()
    for name, value in estimator.get_params(deep=False).items():
        default = parameters[name].default if name in parameters else None
        if name not in names and not any(_is_same(value, known) for known in allowed.get(name, [default])):
            shown = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
            raise Unsupported(
                f"the proofs do not cover {type(estimator).__name__} with {name} set to {shown}"
            )


def _is_same(value: Any, known: Any) -> bool:
    if not (isinstance(value, str | int | float) and isinstance(known, str | int | float)):
        return value is known
    return value == known or (value != value and known != known)


def _package(module: str) -> str:
    return module.partition(".")[0]


@cache
def _methods(kind: type) -> frozenset[str]:
    """List a class's methods, and always those that predict, since a wrapper may forward them."""
    members = [member for base in kind.__mro__ for member in vars(base).items()]
    return frozenset(_PREDICTING).union(
        name
        for name, member in members
        if inspect.isroutine(member) and not isinstance(member, cached_property)
    )


def _replaced_in_class(kind: type) -> list[str]:
    """List the methods that another package has put on a class.

    They are told by where they were written, since a wrapper copies the name and module of what it wraps.
    """
    packages = {_package(base.__module__) for base in kind.__mro__} | {"typing_extensions"}

    def is_foreign(name: str, member: Any) -> bool:
        if isinstance(member, FunctionType):
            home = _package(member.__globals__.get("__name__", ""))
            return home not in packages and home not in sys.stdlib_module_names
        return name in _PREDICTING and _package(type(member).__module__) not in packages

    return [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if not name.startswith("__") and is_foreign(name, member)
    ]
