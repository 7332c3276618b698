"""The risk of the caller's own model."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.slices import row_slices
from certify._floor import witness_attack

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
    sample, split = setting.sample, setting.scan.split
    result = witness_attack(
        request.model,
        sample.table.original(split.training),
        sample.labels.values[split.training],
        sample.threat
        if not sample.table.frame
        else replace(
            sample.threat, ignore=[*sample.threat.ignore, *([sample.label_name] if sample.label_name else [])]
        ),
        X_test=(sample.test or sample.table).original(split.probes),
        y_test_clean=sample.test_labels and sample.test_labels.values[split.probes],
        delta=delta,
    )
    fitted = result.fitted[np.isin(split.training, setting.scan.anchors)]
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

    sample, scan, model, classes = setting.sample, setting.scan, request.model, request.classes

    def shaped(rows: Any) -> Any:
        return rows.reshape(*rows.shape[:-1], *sample.table.shape)

    def answers(rows: Any) -> Any:
        parts = (shaped(rows[part]) for part in row_slices(rows))
        return np.concatenate(
            [predicted_labels(model, part, sample.labels.values, request.classes) for part in parts]
        )

    fitted = (answers(sample.table.values) == sample.labels.values)[scan.anchors]
    if classes is None:  # The attacked rows may lack a class, so PGD cannot be left to name the outputs.
        with evaluating(model):
            classes = class_names(
                sample.labels, Classifier(model, sample.table.values[:], sample.table.shape, "auto").n_classes
            )
    order = np.random.default_rng(setting.seed).permutation(len(scan.split.probes))
    chosen = np.sort(order[:_MOST_PGD_ROWS])
    probes, witnesses = (
        (sample.test or sample.table).values[scan.split.probes[chosen]],
        scan.witnesses[chosen],
    )
    y_true = (
        answers(probes)
        if sample.test_labels is None
        else sample.test_labels.values[scan.split.probes[chosen]]
    )
    # From the floor's own witnesses, a model that fits the anchors loses every vulnerable probe.
    starts = np.where(witnesses[..., None] < 0, probes[:, None], sample.table.values[witnesses])
    box = as_bounds(request.bounds, probes, sample.table.shape)
    if scan.geometry.divisors is not None:
        model = Rescaled(model, scan.geometry.divisors, sample.table.shape)
        probes, starts = probes / scan.geometry.divisors, starts / scan.geometry.divisors
        box = box and (box[0] / scan.geometry.divisors, box[1] / scan.geometry.divisors)
    result = pgd(
        model,
        shaped(probes),
        y_true,
        radius,
        norm=sample.threat.norm,
        bounds=box and (shaped(box[0]), shaped(box[1])),
        starts=shaped(starts),
        classes=classes,
        delta=delta,
        rng=setting.seed,
    )
    is_guessed = request.classes is None and classes.tolist() != list(range(len(classes)))
    guesses = ["The model's outputs stand for the labels in sorted order."] if is_guessed else []
    return _measured(setting, result, "pgd", fitted, guesses), result.warnings


def _measured(setting: Setting, result: Any, attack: Any, fitted: Any, guesses: list[str]) -> ModelRisk:
    return ModelRisk(
        risk=float(result.risk),
        lower_bound=float(result.lower_bound),
        evidence="empirical",
        assumptions=(*setting.scan.floor(result.delta).assumptions, _UNSEEN, *guesses),
        attack=attack,
        n_attacked=len(result.success),
        fitted_share=float(fitted.mean()) if len(fitted) else 1.0,
    )
