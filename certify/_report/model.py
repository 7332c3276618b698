"""The risk of the caller's own model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption
from certify._core.slices import Codes, Indices, nearest_rows, part_of
from certify._core.statistics import lower_limit, upper_limit
from certify._floor import RiskTradeoff
from certify._inputs import Sample, as_threat, predicted_codes
from certify._models import as_classifier, as_estimator, deadline_after, risk_on_sample

from .parts import Floor, ModelRisk
from .setting import Setting

_MOST_NETWORK_ROWS = 1000
_COLUMNS_KEPT = 20


@dataclass(frozen=True)
class ModelRequest:
    model: Any
    bounds: Any
    classes: Any
    time_limit: float | None


def as_model_request(model: Any, bounds: Any, classes: Any, time_limit: float | None) -> ModelRequest | None:
    deadline_after(time_limit)
    if model is None and not (bounds is None and classes is None and time_limit is None):
        raise ValueError("bounds, classes and time_limit are for the attack on a model, so they need a model")
    return None if model is None else ModelRequest(model, bounds, classes, time_limit)


def model_part(
    setting: Setting, request: ModelRequest, delta: float | None, floor: Floor, tradeoff: RiskTradeoff | None
) -> tuple[ModelRisk, bool]:
    """And whether the model is constant. With no delta there are no limits: it may have seen the probes."""
    sample, scan = setting.sample, setting.scan
    table, labels, probes = sample.table, sample.labels, scan.split.probes
    labelled = as_estimator(request.model, table.values, table.shape, labels, request.classes)
    is_network = labelled is not request.model
    if request.classes is not None and not is_network:
        raise ValueError("classes names a network's outputs, so it needs a model that is a torch.nn.Module")
    model = as_classifier(labelled, table, labels)
    if is_network:
        probes = np.sort(np.random.default_rng(setting.seed).permutation(probes)[:_MOST_NETWORK_ROWS])
    tested = _tested(sample, probes, request.bounds)
    assert tested.test is not None
    row_codes, probe_codes = (predicted_codes(model, rows, labels) for rows in (table, tested.test))

    attacked = _fooled_by_training_rows(setting, probes, row_codes, probe_codes)
    if tested.test_labels is not None:
        attacked |= probe_codes != tested.test_labels.codes
    found = None
    if sample.threat.norm != "cosine":
        deadline, divisors = deadline_after(request.time_limit), scan.geometry.divisors
        found = risk_on_sample(
            model,
            tested,
            setting.execution,
            delta=delta or 0.5,
            seed=setting.seed,
            deadline=deadline,
            divisors=divisors,
        )
        attacked |= found.attacked
    n_rows, n_attacked = len(probes), int(attacked.sum())
    n_unsafe = n_rows if found is None else int(np.sum(attacked | ~found.safe))
    has_labels, is_wrong = tested.test_labels is not None, row_codes != labels.codes
    assumptions = (*scan.floor(0.5).assumptions, Assumption.UNSEEN_TEST_ROWS, Assumption.STEADY_MODEL)
    error = float(is_wrong.mean())
    is_bound = not is_wrong[scan.anchors].any() if floor.train_error is None else error <= floor.train_error
    used = {} if found is None else dict(list(found.columns_used.items())[:_COLUMNS_KEPT])
    part = ModelRisk(
        risk=n_attacked / n_rows,
        lower_bound=None if delta is None else lower_limit(n_attacked, n_rows, delta / 2),
        evidence="proved" if delta is None else "statistical",
        assumptions=()
        if delta is None
        else (
            *dict.fromkeys([*assumptions, *getattr(found, "assumptions", ())]),
            *getattr(labelled, "assumptions", ()),
        ),
        attack="pgd" if is_network else "witnesses" if found is None else "search",
        n_attacked=n_rows,
        fitted_share=float(np.mean(~is_wrong[scan.anchors])) if len(scan.anchors) else 1.0,
        most_risk=n_unsafe / n_rows,
        upper_bound=upper_limit(n_unsafe, n_rows, delta / 2) if delta is not None and has_labels else None,
        train_error=error,
        floor=max(floor.lower_bound if is_bound else 0.0, tradeoff.at(error) if tradeoff else 0.0),
        columns_used={str(name): count for name, count in used.items()},
        obstacle="there is no search under the cosine distance" if found is None else found.obstacle,
    )
    return part, len(labels.classes) > 1 and len(np.unique(np.append(row_codes, probe_codes))) == 1


def _tested(sample: Sample, probes: Indices, bounds: Any) -> Sample:
    """With these probes as its test rows. They are independent, so their groups no longer matter."""
    labels = sample.test_labels and replace(sample.test_labels, codes=sample.test_labels.codes[probes])
    tested = replace(
        sample, test=(sample.test or sample.table).part(probes), test_labels=labels, test_groups=None
    )
    return tested if bounds is None else tested.under(as_threat(sample.threat, bounds=bounds))


def _fooled_by_training_rows(
    setting: Setting, probes: Indices, row_codes: Codes, probe_codes: Codes
) -> NDArray[np.bool_]:
    """Whatever a search misses, a model that fits the anchors loses every probe that the floor counts."""
    geometry, training = setting.scan.geometry, setting.scan.split.training
    queries = part_of(geometry.rows if geometry.test_rows is None else geometry.test_rows, probes)
    rows = part_of(geometry.rows, training)
    found = nearest_rows(rows, row_codes[training], queries, probe_codes, geometry.metric, setting.execution)
    return np.asarray(found.distances[:, 0] <= setting.sample.threat.radius)
