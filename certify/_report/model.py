"""The risk of the caller's own model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._bounds import RiskTradeoff
from certify._core.arrays import Codes, Indices
from certify._core.assumptions import Assumption
from certify._core.data_warnings import note
from certify._core.slices import nearest_rows, part_of
from certify._core.statistics import lower_limit, upper_limit
from certify._core.wording import counted
from certify._data import Sample, is_inside, predicted_codes, require_inside
from certify._models import (
    as_classifier,
    as_estimator,
    better_order,
    class_risks,
    deadline_after,
    risk_on_sample,
)
from certify._threat import as_threat

from .parts import Fault, Floor, ModelRisk, as_name
from .setting import Setting

_MOST_NETWORK_ROWS, _NETWORK_ROWS_PER_CLASS = 1000, 250
_COLUMNS_KEPT = 20
_ROWS_EXPECTED = 10
"""A class that should have so many test rows has none by chance once in 22,000 times."""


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
    setting: Setting,
    request: ModelRequest,
    shares: dict[str, float],
    floor: Floor,
    tradeoff: RiskTradeoff | None,
) -> tuple[ModelRisk, list[Fault]]:
    """Attack the model on the probes, and list what would make a low risk meaningless.

    With no share of delta there are no limits, since the model may have been trained on the probes.
    """
    sample, scan, delta = setting.sample, setting.scan, shares.get("model")
    table, labels = sample.table, sample.labels
    labelled = as_estimator(request.model, table.values, table.shape, labels, request.classes)
    is_network = labelled is not request.model
    if request.classes is not None and not is_network:
        raise ValueError("classes names a network's outputs, so it needs a model that is a torch.nn.Module")
    model = as_classifier(labelled, table, labels)
    boxed = _within_bounds(sample, request.bounds)
    row_codes, probes = predicted_codes(model, table, labels), scan.split.probes
    answers = (
        row_codes[probes] if sample.test is None else predicted_codes(model, sample.test, labels, probes)
    )
    if better_order(row_codes, labels.codes, len(labels.classes), is_guessed=False) is not None:
        note("The model fits the labels far better with its classes in another order. Check their coding.")
    # A probe's class is its label or, where it has none, the model's answer.
    own_labels = labels if sample.test is None else sample.test_labels
    classes = answers if own_labels is None else own_labels.codes[probes]
    in_whole = np.ones(len(probes), bool)
    if is_network:
        searched, in_whole = _network_sample(classes, setting.seed)
        probes, answers, classes = probes[searched], answers[searched], classes[searched]

    allowed = is_inside(table, boxed.moves.bounds)
    if n_outside := int(np.sum(~allowed)):
        note(
            f"The bounds leave out {counted(n_outside, 'training row')}. Attacks on the model stay inside "
            "them, but those of the floor do not, so the floor need not hold for this model."
        )
    misclassified, has_labels = answers != classes, sample.test_labels is not None
    attacked = _fooled_by_training_rows(setting, probes, answers, row_codes, allowed)
    safe, found = np.zeros(len(probes), bool), None
    obstacle: str | None = "there is no search under the cosine distance"
    if sample.threat.norm != "cosine":
        found = risk_on_sample(
            model,
            _with_test_rows(boxed, probes),
            setting.execution,
            delta=delta or 0.5,
            seed=setting.seed,
            deadline=deadline_after(request.time_limit),
            divisors=scan.geometry.divisors,
        )
        safe, obstacle = found.safe & ~attacked, found.obstacle
        # A training row may have a free category that the proofs, as they say, do not cover.
        if (found.safe & attacked).any() and Assumption.KNOWN_CATEGORIES not in found.assumptions:
            safe[:], obstacle = (
                False,
                "a training row within the threat fools the model on a row that seemed safe",
            )
        attacked |= found.attacked
    if has_labels:
        attacked |= misclassified

    n_rows, n_attacked, n_unsafe = (int(rows[in_whole].sum()) for rows in (in_whole, attacked, ~safe))
    is_wrong = row_codes != labels.codes
    error = float(is_wrong.mean())
    is_bound = not is_wrong[scan.anchors].any() if floor.train_error is None else error <= floor.train_error
    binding = max(floor.lower_bound if is_bound else 0.0, tradeoff.at(error) if tradeoff else 0.0)
    assumptions = (
        *scan.floor(0.5).assumptions,
        Assumption.UNSEEN_TEST_ROWS,
        Assumption.STEADY_MODEL,
        *getattr(found, "assumptions", ()),
        *getattr(labelled, "assumptions", ()),
    )
    present, codes = np.unique(classes, return_inverse=True)
    used = [] if found is None else list(found.columns_used.items())[:_COLUMNS_KEPT]
    part = ModelRisk(
        risk=n_attacked / n_rows,
        lower_bound=None if delta is None else lower_limit(n_attacked, n_rows, delta / 2),
        evidence="proved" if delta is None else "statistical",
        assumptions=() if delta is None else tuple(dict.fromkeys(assumptions)),
        attack="pgd" if is_network else "witnesses" if found is None else "search",
        n_attacked=n_rows,
        fitted_share=float(np.mean(~is_wrong[scan.anchors])) if len(scan.anchors) else 1.0,
        most_risk=n_unsafe / n_rows,
        upper_bound=upper_limit(n_unsafe, n_rows, delta / 2) if delta is not None and has_labels else None,
        train_error=error,
        floor=0.0 if n_outside else binding,
        columns_used={str(name): count for name, count in used},
        obstacle=obstacle,
        out_of_time=found is not None and found.out_of_time,
        threat=None if found is None or found.threat == sample.threat else found.threat,
        by_class=class_risks(
            [as_name(label) for label in (own_labels or labels).classes[present].tolist()],
            codes.astype(np.int32),
            attacked=attacked | misclassified,
            misclassified=misclassified,
            safe=safe & ~misclassified,
            delta=shares.get("by_class"),
            two_sided=has_labels,
        ),
    )
    faults: list[Fault] = []
    if len(labels.classes) > 1 and len(np.unique(np.append(row_codes, answers))) == 1:
        faults.append("constant_model")
    n_expected = np.bincount(labels.codes) / len(sample) * len(scan.split.probes)
    if has_labels and not np.isin(np.flatnonzero(n_expected >= _ROWS_EXPECTED), present).all():
        faults.append("untested_class")
    return part, faults


def _within_bounds(sample: Sample, bounds: Any) -> Sample:
    """The rows that are attacked must lie inside them. Training rows need not, if there is a test set."""
    if bounds is None:
        return sample
    boxed = sample.under(as_threat(sample.threat, bounds=bounds))
    require_inside(sample.test or sample.table, boxed.moves.bounds, "X" if sample.test is None else "X_test")
    return boxed


def _network_sample(classes: Codes, seed: int) -> tuple[Indices, NDArray[np.bool_]]:
    """Choose the probes to search, and mark those among them that are a fair sample of the whole.

    The others fill up the rare classes. The choice looks at nothing but the classes, so the rows of each
    class are a fair sample of it too.
    """
    order = np.random.default_rng(seed).permutation(len(classes))
    is_fair = np.zeros(len(classes), bool)
    is_fair[order[:_MOST_NETWORK_ROWS]] = True
    present, is_chosen = np.unique(classes), is_fair.copy()
    quota = min(_NETWORK_ROWS_PER_CLASS, -(-_MOST_NETWORK_ROWS // len(present)))
    for code in present:
        is_chosen[order[classes[order] == code][:quota]] = True
    return np.flatnonzero(is_chosen), is_fair[is_chosen]


def _with_test_rows(sample: Sample, probes: Indices) -> Sample:
    """Take these probes as the test rows. They are independent, so their groups no longer matter."""
    labels = sample.test_labels and replace(sample.test_labels, codes=sample.test_labels.codes[probes])
    return replace(
        sample, test=(sample.test or sample.table).part(probes), test_labels=labels, test_groups=None
    )


def _fooled_by_training_rows(
    setting: Setting, probes: Indices, answers: Codes, row_codes: Codes, allowed: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Whatever a search misses, a model that fits the anchors loses every probe that the floor counts."""
    geometry, training = setting.scan.geometry, setting.scan.split.training
    if not len(training := training[allowed[training]]):
        return np.zeros(len(probes), bool)
    queries = part_of(geometry.rows if geometry.test_rows is None else geometry.test_rows, probes)
    rows = part_of(geometry.rows, training)
    found = nearest_rows(rows, row_codes[training], queries, answers, geometry.metric, setting.execution)
    return np.asarray(found.distances[:, 0] <= setting.sample.threat.radius)
