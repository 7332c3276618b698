"""Training a model on the training rows of a split, and auditing it on the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Decimal
from typing import Any, NamedTuple, Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from certify._bounds import scan_probes
from certify._core.arrays import Floats, Indices
from certify._core.assumptions import Assumption
from certify._core.data_warnings import collected_warnings, note
from certify._data import (
    Dataset,
    Sample,
    Split,
    as_sample,
    model_input,
    split_of,
    split_rows,
    within_image_range,
)
from certify._models import ModelRisk, deadline_after, risk_on_sample
from certify._threat import Threat
from certify_kernels import Execution

from .checks import warn_about
from .context import AuditContext, share_out
from .report import Report, measured
from .searched import SearchedRows
from .sections.faults import FAULTS
from .sections.model import ModelRequest
from .sections.training import ModelFile, TrainingSummary, tallies, unavoidable_losses
from .slow_sections import measure_slow_sections

_NEAREST_END, _FLOAT32_SLACK = 1e-9, 2**-21
_CELLS_FOR_THREADS = 2**21


@dataclass(frozen=True)
class FalsePositives:
    """The rows that may not move and that no model was trained on, and the share of them to get wrong."""

    rows: Indices
    share: float
    is_second_class: bool

    def threshold(self, probabilities: Floats) -> float:
        """Choose the probability from which to answer the second class, given that of each of `rows`.

        A new row is as likely to take any rank among them, so it is wrong with a chance of at most `share`.
        """
        rank = math.floor(Decimal(str(self.share)) * (len(probabilities) + 1))
        value = float(np.sort(probabilities)[rank - 1 if self.is_second_class else -rank])
        # It is cut to a few digits, towards fewer errors, and past the rounding of a float32 probability.
        step = Decimal(1).scaleb(Decimal(max(min(value, 1 - value), _NEAREST_END)).adjusted() - 3)
        if self.is_second_class:
            rounded = Decimal(value * (1 - _FLOAT32_SLACK)).quantize(step, ROUND_FLOOR)
        else:
            rounded = Decimal(value * (1 + _FLOAT32_SLACK)).quantize(step, ROUND_FLOOR) + step
        return float(min(max(rounded, step), 1 - step))


@dataclass(frozen=True)
class TrainingTask:
    """What a kind of model may learn from. It must read no label but those of these rows."""

    data: Dataset
    sample: Sample
    """All of the data, for its columns and its threat."""
    rows: Indices
    threshold: float | None
    false_positives: FalsePositives | None
    seed: int
    execution: Execution

    def part(self, rows: Indices) -> Dataset:
        X, y = self.sample.table.original(rows), self.sample.labels.values[rows]
        return Dataset(X, y, columns=self.data.columns, ignored=self.data.ignored)


class Trained(NamedTuple):
    model: Any
    """What to judge: the file as it was read back, where that can be done."""
    threshold: float | None
    file: ModelFile


class ModelKind(Protocol):
    def fitter(self, task: TrainingTask) -> Callable[[Execution], Any]:
        """Check the task, and return a call that fits a model. That may run on another thread."""

    def finished(self, model: Any, task: TrainingTask) -> Trained:
        """Choose the fitted model's threshold, and write its file."""


def audit_training(
    kind: ModelKind,
    data: Dataset,
    threat: Threat,
    *,
    trusted_labels: bool,
    execution: Execution,
    threshold: float | None = None,
    false_positives: float | None = None,
    time_limit: float | None = None,
    delta: float = 0.05,
    seed: int = 0,
) -> Report:
    """Train a model of this kind and an ordinary one, and judge both on the test rows or a held-out fifth.

    Any test rows need labels. Unless those are `trusted_labels`, every claim is against labels as noisy.
    """
    from certify._learners import ORDINARY  # An audit needs no scikit-learn.

    with collected_warnings() as warnings:
        sample = as_sample(data, None, threat, rules="kept")
        split = split_of(sample, seed)
        split.attackers()  # It refuses a split with no row that attacks.
        task = _task(data, split, threshold, false_positives, execution)
        warn_about(sample, radius_given=True)
        fit, ordinary = kind.fitter(task), _OrdinaryModel(task)
        scan = scan_probes(split, execution, max_radius=np.inf)
        shares = share_out(delta, ["model", "floor", "curve", "tradeoff", "by_class"])
        context = AuditContext(split, scan, shares, seed, True, None)
        # Threads of its own would spin on the cores of the other parts.
        slow = measure_slow_sections(context, [fit, ordinary.fit] if ordinary.n_threads == 1 else [fit])
        trained = kind.finished(slow.beside[0], task)
        if ordinary.n_threads > 1:
            ordinary.fit(execution)
        request = ModelRequest(
            trained.model, None, None, time_limit, trained.threshold, False, split.held_out
        )
        report = measured(context, delta, None, None, None, request, slow)
        for fault in report.faults:
            note(FAULTS[fault])
        searched = report._searched_rows()
        training = TrainingSummary(
            file=trained.file,
            n_trained_on=len(task.rows),
            n_choosing=len(task.false_positives.rows) if task.false_positives else 0,
            false_positives=false_positives,
            ordinary=ORDINARY if threshold is None else f"{ORDINARY} It has the same threshold.",
            by_class=tallies(searched, ordinary.risk(context, searched, time_limit)),
            n_unavoidable=unavoidable_losses(context, searched),
            trusted_labels=trusted_labels and not split.held_out,
        )
    report = replace(report, training=training, warnings=tuple(warnings))
    return report if trusted_labels else _against_given_labels(report)


def _task(
    data: Dataset, split: Split, threshold: float | None, false_positives: float | None, execution: Execution
) -> TrainingTask:
    sample, rows, choosing = split.sample, split.training, None
    present = np.unique(sample.labels.codes[rows])
    if len(present) < 2:
        raise ValueError("all the training rows have the same label, so there is nothing to learn")
    if len(present) > 2 and (threshold, false_positives) != (None, None):
        raise ValueError(f"a threshold is for two classes, and the labels have {len(present):,}")
    if false_positives is not None:
        if (attacks := sample.goal.attacks(present)).all():
            raise ValueError("--false-positives needs --source, the label of the rows that attack")
        rows, apart = _kept_apart(sample, rows, split.seed)
        if len(apart) < (needed := math.ceil(1 / Decimal(str(false_positives))) - 1):
            raise ValueError(
                f"--false-positives {100 * false_positives:.6g}% needs {needed:,} rows that do not attack to "
                f"choose the threshold on, and a fifth of the training rows has {len(apart):,}; "
                "allow more, or give --threshold"
            )
        choosing = FalsePositives(apart, false_positives, is_second_class=bool(attacks[0]))
    return TrainingTask(data, sample, rows, threshold, choosing, split.seed, execution)


def _kept_apart(sample: Sample, rows: Indices, seed: int) -> tuple[Indices, Indices]:
    """Part these rows into those to train on, and a fifth of those that do not attack, by groups if any."""
    stays = ~sample.goal.attacks(sample.labels.codes[rows])
    groups = rows if sample.groups is None else sample.groups[rows]
    candidates = np.unique(groups[stays])
    # With the split's own seed, the draw would reuse its keys.
    is_apart = np.isin(groups, candidates[split_rows(len(candidates), seed + 1)[1]])
    return rows[~is_apart], rows[is_apart & stays]


class _OrdinaryModel:
    """The model that a trained one is compared with."""

    def __init__(self, task: TrainingTask) -> None:
        from certify._learners import ordinary_model

        table = task.sample.table
        self._task, self._table = task, replace(table, shape=(table.n_columns,))
        self._model = ordinary_model(self._table, task.seed)
        self._openmp = ThreadpoolController().select(user_api="openmp")
        # On a small table the threads mostly wait for each other, which on a busy machine takes far longer.
        is_small = len(task.rows) * table.n_columns < _CELLS_FOR_THREADS
        allowed = (int(pool["num_threads"]) for pool in self._openmp.info())
        self.n_threads = 1 if is_small else min([task.execution.n_threads, *allowed])

    def fit(self, execution: Execution) -> None:
        rows, labels = self._task.rows, self._task.sample.labels
        with self._openmp.limit(limits=self.n_threads), execution.progress("Training an ordinary model"):
            self._model.fit(model_input(None, self._table, rows), labels.values[rows])

    def risk(self, context: AuditContext, searched: SearchedRows, time_limit: float | None) -> ModelRisk:
        task, model, table, threshold = self._task, self._model, self._table, self._task.threshold
        tested, test = within_image_range(searched.sample)[0], replace(searched.table, shape=table.shape)
        with self._openmp.limit(limits=self.n_threads):
            if (choosing := task.false_positives) is not None:
                threshold = choosing.threshold(
                    model.predict_proba(model_input(model, table, choosing.rows))[:, 1]
                )
            return risk_on_sample(
                model,
                replace(tested, table=table, test=test),
                task.execution,
                delta=0.5,
                seed=task.seed,
                deadline=deadline_after(time_limit),
                divisors=context.scan.geometry.divisors,
                threshold=threshold,
            )


def _against_given_labels(report: Report) -> Report:
    """Reword the bounds that read test labels. They need true labels only to speak of the true risk."""
    changed: dict[str, Any] = {}
    for name in ("floor", "tradeoff", "model"):
        if (part := getattr(report, name)) is not None:
            assumptions = tuple(
                Assumption.NOISY_TEST_LABELS.value if line == Assumption.TRUE_TEST_LABELS else line
                for line in part.assumptions
            )
            changed[name] = replace(part, assumptions=assumptions)
    return replace(report, **changed, data=replace(report.data, trusted=False))
