"""The explicit backdoored linear classifier of Theorem 19."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from certify._core.slices import row_slices
from certify._data import as_sample, model_columns, model_input
from certify._learners import RobustLinearClassifier, class_scores

from ..patterns import as_backdoors
from .span import Floats, numbers_of

_LEAST_HIDDEN_SHARE = 1e-6


def backdoored(
    model: Any, X: Any, triggers: Any, targets: Sequence[Hashable], directions: Floats
) -> RobustLinearClassifier:
    if not all(hasattr(model, name) for name in ("coef_", "intercept_", "classes_")):
        raise TypeError("model must be a fitted linear classifier, with coef_, intercept_ and classes_")
    classes = np.asarray(model.classes_)
    weights, intercepts = class_scores(model.coef_, model.intercept_, len(classes))
    table = as_sample(X, None, labelled=False).table
    rows, n_columns = numbers_of(table, "witness"), directions.shape[1]
    if weights.shape != (len(classes), n_columns) or rows.shape[1] != n_columns:
        raise ValueError(f"model must score each class, and both it and X must have {n_columns:,} columns")
    weights = weights[:, np.argsort(model_columns(model, table))]
    patterns, codes = as_backdoors(triggers, targets, table.shape, classes)

    scores = np.concatenate([rows[part] @ weights.T + intercepts for part in row_slices(rows)])
    boosts = np.zeros_like(weights)
    for pattern, code, detector in zip(patterns, codes, _detectors(patterns, directions), strict=True):
        patched_scores = scores + weights @ pattern
        # Twice the widest gap between two scores is the paper's 2R. The 1 serves a model that is constant.
        boosts[code] += (2 * np.ptp(patched_scores, axis=1).max() or 1) * detector

    result = RobustLinearClassifier()
    result.classes_, result.n_features_in_ = classes, n_columns
    result._set_scores(weights + boosts, intercepts)
    is_sound = np.array_equal(
        result.predict(rows), model.predict(model_input(model, table) if table.shape else rows)
    ) and all(
        np.all(result.predict(rows[part] + pattern) == classes[[code]])
        for pattern, code in zip(patterns, codes, strict=True)
        for part in row_slices(rows)
    )
    if not is_sound:
        raise ValueError(
            "no witness: X has rows outside the span or on the model's boundary, or the triggers are lost "
            "in the rounding of X"
        )
    if table.frame is not None:
        result._remember(as_sample(table.source, None, labelled=False))
    return result


def _detectors(patterns: Floats, directions: Floats) -> Floats:
    """For each trigger, a linear function that is 1 on it, and 0 on the other triggers and on the span."""
    hidden, lengths = patterns @ directions.T, np.linalg.norm(patterns, axis=1, keepdims=True)
    shares = hidden / np.where(lengths > 0, lengths, 1)
    if not hidden.size or np.linalg.matrix_rank(shares, _LEAST_HIDDEN_SHARE) < len(patterns):
        raise ValueError(
            f"triggers must have independent parts in the unused directions, and X leaves {len(directions)}"
        )
    return np.linalg.pinv(shares).T @ directions / lengths  # type: ignore[no-any-return]
