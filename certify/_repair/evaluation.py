"""Measuring a training set by its floor and by a random forest, on test rows that it has not touched."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._bounds import scan_probes
from certify._core.arrays import Codes
from certify._core.columns import Column
from certify._core.labels import Labels
from certify._data import Sample, Table, split_of, split_rows
from certify._models import NothingMoves, deadline_after, risk_on_sample
from certify_kernels import Execution
from certify_kernels.sparse import SparseRows

N_TREES, ROWS_ATTACKED = 20, 1000
_ROWS_PER_TREE = 100_000


@dataclass(frozen=True)
class RepairOutcome:
    """A training set's floor, and what a random forest of 20 trees that is trained on it achieves.

    Attributes
    ----------
    floor : float
        As from `risk_floor`.
    accuracy : float or None
        The forest's, on the test rows. None if they have no labels.
    risk : (float, float) or None
        The two ends of the forest's adversarial risk, as from `model_risk` on at most 1,000 test rows. None
        for sparse rows, under the cosine distance, and where no cell can change.
    """

    floor: float
    accuracy: float | None
    risk: tuple[float, float] | None


def evaluate(
    sample: Sample,
    test_labels: Labels | None,
    delta: float,
    seed: int,
    execution: Execution,
    time_limit: float | None,
) -> tuple[RepairOutcome, Codes]:
    """Return the outcome, and the forest's predictions. The floor and the forest's risk each take `delta`.

    `test_labels` judge the forest. The floor trusts them only if the sample has them too.
    """
    from sklearn.ensemble import RandomForestClassifier

    assert sample.test is not None
    floor = scan_probes(split_of(sample, seed), execution).floor(delta).lower_bound
    forest = RandomForestClassifier(
        N_TREES,
        max_samples=_ROWS_PER_TREE if len(sample) > _ROWS_PER_TREE else None,
        n_jobs=execution.n_threads,
        random_state=seed % 2**32,
    )
    # Threads would add the trees' votes in any order.
    forest.fit(_numbers(sample.table), sample.labels.codes).set_params(n_jobs=None)
    tested = _numbers(sample.test)
    predictions = forest.predict(tested)
    accuracy = None if test_labels is None else float(np.mean(predictions == test_labels.codes))
    if sample.moves.norm.by_direction or not isinstance(tested, np.ndarray):
        return RepairOutcome(floor, accuracy, None), predictions

    some = split_rows(len(tested), seed, min(len(tested), ROWS_ATTACKED))[1]
    classes = np.arange(len((test_labels or sample.labels).classes))
    coded = replace(
        sample,
        labels=Labels(sample.labels.codes, classes),
        test=_coded(sample.test, tested[some]),
        test_labels=test_labels and Labels(test_labels.codes[some], classes),
    )
    try:
        risk = risk_on_sample(
            forest, coded, execution, delta=delta, seed=seed, deadline=deadline_after(time_limit)
        )
    except NothingMoves:
        return RepairOutcome(floor, accuracy, None), predictions
    return RepairOutcome(floor, accuracy, (risk.lower_bound, risk.upper_bound)), predictions


def _numbers(table: Table) -> Any:
    if not isinstance(table.values, SparseRows):
        return np.asarray(table.values[:])
    matrix = table.values.matrix  # scikit-learn's trees take only indices of 32 bits.
    return type(matrix)(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )


def _coded(table: Table, values: Any) -> Table:
    """Describe the values as the forest sees them: as an array, in which each category is its code."""
    columns = tuple(
        Column(at, at, "category" if n else "number", tuple(range(n)), column.has_missing)
        for at, column in enumerate(table.columns)
        for n in [len(column.categories)]
    )
    return Table(values, values.shape[1:], values, None, columns)
