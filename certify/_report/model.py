"""The risk of the caller's own model."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._floor.attack import witness_attack

from .parts import ModelRisk
from .setting import Setting

_MOST_PGD_ROWS = 1000
_UNLABELLED = (
    "The test rows are independent draws that the model was not trained on. With no trusted labels, a row "
    "counts when the model's answer changes within the radius, since one of the two answers is wrong."
)


def check_model(model: Any, bounds: Any) -> None:
    if model is not None and not (_is_network(model) or hasattr(model, "predict")):
        raise TypeError(
            f"model must be a torch.nn.Module or have a predict method, not {type(model).__name__}"
        )
    if bounds is not None and not _is_network(model):
        raise ValueError("bounds is the box for PGD, so it needs a model that is a torch.nn.Module")


def model_risk(
    setting: Setting, model: Any, bounds: Any, radius: float, shares: dict[str, float]
) -> tuple[ModelRisk, tuple[str, ...]]:
    """With any warnings of the attack. Rows held out from X get no limit: the model may have seen them."""
    delta = shares.get("model", 0.5)
    if _is_network(model):
        result, assumptions, fitted = _by_pgd(setting, model, bounds, radius, delta)
    else:
        result, assumptions, fitted = _by_witnesses(setting, model, radius, delta)
    has_limit = "model" in shares
    risk = ModelRisk(
        risk=float(result.risk),
        lower_bound=float(result.lower_bound) if has_limit else None,
        evidence="empirical",
        assumptions=assumptions if has_limit else (),
        attack="pgd" if _is_network(model) else "witnesses",
        n_attacked=len(result.success),
        fitted_share=float(fitted.mean()) if len(fitted) else 1.0,
    )
    return risk, getattr(result, "warnings", ())


def _is_network(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _by_witnesses(
    setting: Setting, model: Any, radius: float, delta: float
) -> tuple[Any, tuple[str, ...], NDArray[np.bool_]]:
    inputs, unheld = setting.inputs, setting.unheld_indices
    result = witness_attack(
        model,
        inputs.as_given(inputs.rows if len(unheld) == len(inputs.rows) else inputs.rows[unheld]),
        inputs.y[unheld],
        radius,
        X_test=inputs.as_given(setting.unscaled_probes[:]),
        y_test_clean=inputs.y_test_clean,
        scale=setting.scale,
        delta=delta,
        **setting.keywords,
    )
    return result, result.assumptions, result.fitted[np.isin(unheld, setting.scan.anchor_indices)]


def _by_pgd(
    setting: Setting, model: Any, bounds: Any, radius: float, delta: float
) -> tuple[Any, tuple[str, ...], NDArray[np.bool_]]:
    raise NotImplementedError
