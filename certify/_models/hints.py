"""Training rows as attacks: one that the model labels otherwise, within the threat of a test row, fools it.

A model that fits noisy labels has small islands of a wrong label around them, which a search may miss. This
attack finds every test row that the floor counts, and needs only distances, so it works under the cosine too.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse, vstack

from certify._bounds import BallSearch
from certify._core.arrays import Codes, Floats, Indices
from certify._core.data_warnings import warn
from certify._core.slices import part_of
from certify._data import Dataset, Sample, Source, Table, geometry_of, is_inside
from certify._threat import Goal, Moves
from certify_kernels import Execution
from certify_kernels.cpu.compiler import timing_compiler

from .predictor import NOT_ASKED, Predictor, like_source
from .timing import Deadline

_SHARE_OF_TIME = 1 / 4
"""Of the time that remains, for predicting the training rows, and again for confirming the attacks."""


@dataclass(frozen=True, eq=False)
class Hints:
    """Training rows. Each of their categories has the same code in the table of test rows."""

    table: Table
    rows: Indices | None = None
    """The rising numbers of those that may be tried. By default all may."""
    predictions: Codes | None = None
    """For every row of the table, if the model has been asked already."""


def with_training_rows(sample: Sample, X_train: Any) -> tuple[Sample, Hints | None]:
    """Take X_train as hints or, without it, the training rows of a sample that has test rows."""
    if X_train is None:
        return sample, None if sample.test is None else Hints(sample.table)
    rows, names = (X_train.X, X_train.columns) if isinstance(X_train, Dataset) else (X_train, None)
    tested = sample.test or sample.table
    training = Source(rows, "X_train", names).table_like(tested)
    if (tested.kinds == "category").any():  # The training rows may have further categories.
        pairs = zip(tested.columns, training.columns, strict=True)
        columns = tuple(replace(own, categories=other.categories) for own, other in pairs)
        tested = replace(tested, _columns=columns)
        sample = replace(sample, moves=sample.moves.recoded(columns, {}))
    sample = replace(sample, table=tested) if sample.test is None else replace(sample, test=tested)
    return sample, Hints(training)


class HintAttack:
    """The test rows that a training row fools, each confirmed by asking the model about the example.

    `table` holds the sample's test rows as the model is asked about them. `correct` has the model's answer
    for each row that is to be attacked, and `NOT_ASKED` for the others. `moves` judge the table's values.
    """

    method = "trying the training rows within the threat"

    def __init__(
        self,
        hints: Hints,
        predictor: Predictor,
        sample: Sample,
        table: Table,
        correct: Codes,
        moves: Moves,
        divisors: Floats | None,
        execution: Execution,
        deadline: Deadline,
    ) -> None:
        self._training, self._table, self._moves, self._goal = hints.table, table, moves, sample.goal
        self.deadline = deadline
        """The call's time limit, which is later by any time that the kernels took to compile."""
        predictions = hints.predictions
        if predictions is None:
            predictions = predictor.predict_in_time(hints.table, deadline.share(_SHARE_OF_TIME))
        tried = np.arange(len(predictions)) if hints.rows is None else hints.rows
        tried = tried[is_inside(hints.table, sample.moves.bounds)[tried]]
        self.out_of_time = bool((predictions[tried] == NOT_ASKED).any())
        tried, self.rows = tried[predictions[tried] != NOT_ASKED], np.flatnonzero(correct != NOT_ASKED)
        tried = tried if sample.goal.target is None else tried[predictions[tried] == sample.goal.target]
        if not len(tried) or not len(self.rows):
            self.rows = self._sources = self.rows[:0]
            return
        tested, unbounded = sample.test or sample.table, sample.moves.with_bounds(None)
        # The goal has chosen the rows already, and the codes here are the model's answers.
        both = replace(sample, table=hints.table, test=tested, moves=unbounded, goal=Goal())
        geometry = geometry_of(both, divisors)
        assert geometry.test_rows is not None
        with timing_compiler(self._leave_out):
            nearest = BallSearch(geometry.ball, execution).nearest(
                part_of(geometry.rows, tried),
                predictions[tried],
                part_of(geometry.test_rows, self.rows),
                correct[self.rows],
                geometry.ball.radius,
            )
        is_near = nearest.distances[:, 0] <= geometry.ball.radius
        self.rows, self._sources = self.rows[is_near], tried[nearest.indices[is_near, 0]]
        if moves.has_rules:
            allowed = moves.with_bounds(None).allows(table.values[self.rows].astype(float), self.values())
            self.rows, self._sources = self.rows[allowed], self._sources[allowed]
        self._confirm(predictor, predictions, correct, self.deadline.share(_SHARE_OF_TIME))

    def _leave_out(self, seconds: float) -> None:
        self.deadline = self.deadline.later(seconds)

    def values(self) -> NDArray[Any]:
        """Return the examples as values of the table. A fixed cell stays as the test row spells it."""
        own, taken = self._table.values[self.rows], self._training.values[self._sources]
        values = np.asarray(np.where(self._moves.fixed, own, taken))
        if not self._moves.has_rules:
            return values
        return self._moves.recomputed(own.astype(np.float64), values.astype(np.float64))

    def examples(self) -> Any:
        """Return all the test rows in the form of X, with the examples in place of those that are fooled."""
        table = self._table
        if not len(self.rows):
            return like_source(table.original(), table)
        if self._is_sparse:
            order = np.arange(len(table))
            order[self.rows] = len(table) + np.arange(len(self.rows))
            both = vstack([table.original(), self._training.original(self._sources)], format="csr")
            return like_source(both[order], table)
        found = self.values()
        values = np.array(table.values[:], np.result_type(table.values.dtype, found))
        values[self.rows] = found
        return like_source(table.original(values=values), table)

    @property
    def _is_sparse(self) -> bool:
        """Whether training rows can stand in as they are. Wide ones may not fit in memory as an array."""
        sources = self._table.source, self._training.source
        are_alike = all(map(issparse, sources)) and sources[0].shape[1] == sources[1].shape[1]
        return are_alike and not self._moves.derived

    def _confirm(self, predictor: Predictor, predictions: Codes, correct: Codes, end: float) -> None:
        if not len(self.rows):
            return
        if self._is_sparse:
            answers, is_copy = predictor.predict_in_time(self._training, end, self._sources), True
        else:
            values = self.values()
            answers = predictor.predict_in_time(self._table, end, self.rows, values)
            is_copy = np.array_equal(values, self._training.values[self._sources], equal_nan=True)
        is_asked = answers != NOT_ASKED
        self.out_of_time |= not is_asked.all()
        if is_copy and (answers != predictions[self._sources])[is_asked].any():
            warn("the model labels the same input in different ways, so the bound may be false")
        target = self._goal.target
        is_fooled = is_asked & (answers != correct[self.rows] if target is None else answers == target)
        self.rows, self._sources = self.rows[is_fooled], self._sources[is_fooled]
