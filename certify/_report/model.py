"""The risk of the caller's own model."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.rows import row_slices
from certify._floor.attack import witness_attack

from .parts import ModelRisk
from .setting import Setting

_MOST_PGD_ROWS = 1000
_UNSEEN = "The model was neither trained nor chosen on the test rows."


@dataclass(frozen=True)
class ModelRequest:
    model: Any
    bounds: Any
    classes: Any


def as_model_request(model: Any, bounds: Any, classes: Any) -> ModelRequest | None:
    if model is not None and not (_is_network(model) or hasattr(model, "predict")):
        raise TypeError(
            f"model must be a torch.nn.Module or have a predict method, not {type(model).__name__}"
        )
    if (bounds is not None or classes is not None) and not _is_network(model):
        raise ValueError("bounds and classes are for PGD, so they need a model that is a torch.nn.Module")
    return None if model is None else ModelRequest(model, bounds, classes)


def model_risk(
    setting: Setting, request: ModelRequest, radius: float, delta: float | None
) -> tuple[ModelRisk, tuple[str, ...]]:
    """With the attack's warnings. With no delta there is no limit: the model may have seen the probes."""
    attack = _by_pgd if _is_network(request.model) else _by_witnesses
    risk, troubles = attack(setting, request, radius, delta or 0.5)
    return replace(risk, lower_bound=None, assumptions=()) if delta is None else risk, troubles


def _is_network(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _by_witnesses(
    setting: Setting, request: ModelRequest, radius: float, delta: float
) -> tuple[ModelRisk, tuple[str, ...]]:
    inputs, unheld = setting.inputs, setting.unheld_indices
    result = witness_attack(
        request.model,
        inputs.as_given(inputs.rows if len(unheld) == len(inputs.rows) else inputs.rows[unheld]),
        inputs.y[unheld],
        radius,
        X_test=inputs.as_given(setting.unscaled_probes[:]),
        y_test_clean=inputs.y_test_clean,
        scale=setting.scale,
        delta=delta,
        **setting.keywords,
    )
    fitted = result.fitted[np.isin(unheld, setting.scan.anchor_indices)]
    return _measured(setting, result, "witnesses", fitted, []), ()


def _by_pgd(
    setting: Setting, request: ModelRequest, radius: float, delta: float
) -> tuple[ModelRisk, tuple[str, ...]]:
    """With no trusted labels, the model's own answers stand in: if one changes, it was wrong or now is."""
    from certify._networks import (
        Classifier,
        Rescaled,
        as_bounds,
        class_names,
        evaluating,
        pgd,
        predicted_labels,
    )

    inputs, scan, model, classes = setting.inputs, setting.scan, request.model, request.classes

    def shaped(rows: Any) -> Any:
        return rows.reshape(*rows.shape[:-1], *inputs.shape)

    def answers(rows: Any) -> Any:
        parts = (shaped(rows[part]) for part in row_slices(rows))
        return np.concatenate([predicted_labels(model, part, inputs.y, request.classes) for part in parts])

    fitted = (answers(inputs.rows) == inputs.y)[scan.anchor_indices]
    if classes is None:  # The attacked rows may lack a class, so PGD cannot be left to name the outputs.
        with evaluating(model):
            classes = class_names(
                inputs.labels, Classifier(model, inputs.rows, inputs.shape, "auto").n_classes
            )
    order = np.random.default_rng(setting.seed).permutation(len(scan.probe_indices))
    chosen = np.sort(order[:_MOST_PGD_ROWS])
    probes, witnesses = setting.unscaled_probes[chosen], scan.witnesses[chosen]
    y_true = answers(probes) if inputs.y_test_clean is None else inputs.y_test_clean[chosen]
    # From the floor's own witnesses, a model that fits the anchors loses every vulnerable probe.
    starts = np.where(witnesses[..., None] < 0, probes[:, None], inputs.rows[witnesses])
    box = as_bounds(request.bounds, probes, inputs.shape)
    if scan.divisors is not None:
        model = Rescaled(model, scan.divisors, inputs.shape)
        probes, starts = probes / scan.divisors, starts / scan.divisors
        box = box and (box[0] / scan.divisors, box[1] / scan.divisors)
    result = pgd(
        model,
        shaped(probes),
        y_true,
        radius,
        norm=setting.norm,
        bounds=box and (shaped(box[0]), shaped(box[1])),
        starts=shaped(starts),
        classes=classes,
        delta=delta,
        rng=setting.seed,
        progress=setting.progress,
    )
    is_guessed = request.classes is None and classes.tolist() != list(range(len(classes)))
    guesses = ["The model's outputs stand for the labels in sorted order."] if is_guessed else []
    return _measured(setting, result, "pgd", fitted, guesses), result.warnings


def _measured(setting: Setting, result: Any, attack: Any, fitted: Any, guesses: list[str]) -> ModelRisk:
    return ModelRisk(
        risk=float(result.risk),
        lower_bound=float(result.lower_bound),
        evidence="empirical",
        assumptions=(*setting.scan.floor(result.radius, result.delta).assumptions, _UNSEEN, *guesses),
        attack=attack,
        n_attacked=len(result.success),
        fitted_share=float(fitted.mean()) if len(fitted) else 1.0,
    )
