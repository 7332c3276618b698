"""Members that are copies of the caller's estimator, each fitted on one part."""

import re
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from certify._core.arrays import Codes, Indices, Mask
from certify._core.data_warnings import warn
from certify._core.labels import spelling
from certify._data import Sample, as_sample
from certify._models import deadline_after, risk_on_sample
from certify_kernels import Execution
from certify_kernels.execution import silent

from .cells import RowCells, label_name
from .reading import Reading, with_blanks
from .votes import Votes

NO_ANSWER = -1

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NOT_OF_THE_ROWS = (MemoryError, OSError)
"""These faults come from the machine, so a part that meets one must not be counted as silent."""


@dataclass(frozen=True, eq=False)
class EstimatorMember:
    labels: Codes
    """The classes of its part. With none it could not be fitted, and with one it needs no model."""
    model: Any = None
    classes: Any = None
    """Those classes as the model has them."""
    texts: tuple[int, ...] = ()
    """The columns in which its part has words."""
    fault: str | None = None

    @classmethod
    def fitted(
        cls,
        estimator: Any,
        reading: Reading,
        classes: NDArray[Any],
        part: int,
        cells: RowCells,
        labels: Codes,
    ) -> Self:
        own, codes = np.unique(labels, return_inverse=True)
        if len(own) == 1:
            return cls(own)
        # The type of y is another thing that one row decides, so a part's labels get a type of their own.
        names = [label_name(label) for label in classes[own].tolist()]
        spelt = np.array(list(map(int, names)) if all(map(_WHOLE.fullmatch, names)) else names)
        model = clone(estimator)
        unseeded = (name for name, value in model.get_params().items() if _is_unseeded(name, value))
        model.set_params(**dict.fromkeys(unseeded, part % 2**31))
        member = cls(own, model, spelt, tuple(sorted(cells.words)))
        try:
            with _quietly():
                model.fit(reading.rows(cells), spelt[codes])
            member.answers(reading, cells.take(slice(1)))
        except _NOT_OF_THE_ROWS:
            raise
        except Exception as error:
            return cls(own[:0], fault=_worded(error))
        return member

    def answers(self, reading: Reading, cells: RowCells) -> Codes:
        if self.model is None:
            return np.full(len(cells), self.labels[0] if len(self.labels) else NO_ANSWER, np.int32)
        with _quietly():
            given, places = np.unique(
                self.model.predict(reading.rows(cells, self.texts)), return_inverse=True
            )
        codes = dict(zip(map(spelling, self.classes.tolist()), self.labels.tolist(), strict=True))
        if not codes.keys() >= set(map(spelling, given.tolist())):
            raise ValueError("it predicts values that are not labels of y; is it a classifier?")
        return np.array([codes[spelling(label)] for label in given.tolist()], np.int32)[
            places.reshape(len(cells))
        ]

    def agrees_with(self, other: "EstimatorMember", reading: Reading, cells: RowCells) -> bool:
        """Compare the answers and any scores of two fits of one part."""
        if other.model is None or (self.answers(reading, cells) != other.answers(reading, cells)).any():
            return False
        for method in ("decision_function", "predict_proba"):
            if hasattr(self.model, method):
                with _quietly():
                    first, second = (
                        getattr(own.model, method)(reading.rows(cells, self.texts)) for own in (self, other)
                    )
                return bool(np.allclose(first, second, rtol=1e-6, atol=1e-9, equal_nan=True))
        return True


def _is_unseeded(name: str, value: Any) -> bool:
    return name.rpartition("__")[2] == "random_state" and value is None


def _worded(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:300]


@contextmanager
def _quietly() -> Iterator[None]:
    """Ignore the members' warnings, which a caller's filter could otherwise turn into a failed fit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@dataclass(frozen=True, eq=False)
class EstimatorMembers:
    parts: Indices
    members: Sequence[EstimatorMember]
    reading: Reading

    def answers(self, cells: RowCells) -> Codes:
        """Return the label that each member gives each row."""
        return np.array([answers for _, answers in self._answered(cells)])

    def votes(self, cells: RowCells, n_classes: int) -> Votes:
        votes = Votes(*np.zeros((2, len(cells), n_classes), np.int64))
        for member, answers in self._answered(cells):
            _add(votes, member, answers, answers != NO_ANSWER)
        return votes

    def attacked_votes(
        self, cells: RowCells, n_classes: int, sample: Sample, execution: Execution, time_limit: float | None
    ) -> Votes:
        """Count a member for its answer where `model_risk` proves it, and for all its classes elsewhere."""
        votes, obstacles = Votes(*np.zeros((2, len(cells), n_classes), np.int64)), []
        whole, quiet = deadline_after(time_limit), replace(execution, progress=silent)
        with execution.progress("Proving the parts") as advance:
            for done, (member, answers) in enumerate(self._answered(cells)):
                is_safe = answers != NO_ANSWER
                if member.model is not None and is_safe.all():
                    # With no limit, each search stops at an effort of its own.
                    deadline = deadline_after(None)
                    if time_limit is not None:
                        seconds = max(0, whole.end - time.monotonic()) / (len(self.members) - done)
                        deadline = replace(deadline_after(seconds), is_spent_in_full=False)
                    is_safe, obstacle = self._safe(member, cells, answers, sample, quiet, deadline)
                    obstacles += [obstacle] if obstacle else []
                _add(votes, member, answers, is_safe)
                advance(1 / len(self.members))
        if obstacles:
            warn(
                f"Proofs are missing for {len(obstacles):,} of the {len(self.members):,} parts, because "
                f"{obstacles[0]}."
            )
        return votes

    def _safe(
        self,
        member: EstimatorMember,
        cells: RowCells,
        answers: Codes,
        sample: Sample,
        execution: Execution,
        deadline: Any,
    ) -> tuple[Mask, str | None]:
        nowhere = np.zeros(len(cells), bool)
        if not sample.moves.fixed[sorted(set(member.texts) ^ set(cells.words))].all():
            return nowhere, "a column that moves holds words in the part and numbers in X, or the reverse"
        rows, labels = (
            self.reading.rows(cells, member.texts),
            member.classes[np.searchsorted(member.labels, answers)],
        )
        try:
            with _quietly():
                own = as_sample(with_blanks(rows), labels, sample.threat, model=member.model, rules="kept")
                risk = risk_on_sample(member.model, own, execution, delta=0.05, seed=0, deadline=deadline)
        except (ValueError, TypeError) as error:
            return nowhere, f"of this error: {_worded(error)}"
        obstacle = "the time ran out" if risk.out_of_time else risk.obstacle
        return risk.safe, obstacle if risk.undecided.any() else None

    def _answered(self, cells: RowCells) -> Iterator[tuple[EstimatorMember, Codes]]:
        """Ask each member. One poisoned part must not stop the vote, so a member may fail and stay silent."""
        faults = []
        for member in self.members:
            try:
                answers = member.answers(self.reading, cells)
            except _NOT_OF_THE_ROWS:
                raise
            except Exception as error:
                faults.append(_worded(error))
                answers = np.full(len(cells), NO_ANSWER, np.int32)
            yield member, answers
        finding = f"{len(faults):,} of the {len(self.members):,} parts cannot predict these rows"
        if 2 * len(faults) > len(self.members):
            raise ValueError(
                f"{finding} ({faults[0]}). Each part sees few rows, so the estimator must take blanks and "
                'categories that it never saw, as with OneHotEncoder(handle_unknown="ignore")'
            )
        if faults:
            warn(f"{finding}, and do not vote ({faults[0]}).")


def _add(votes: Votes, member: EstimatorMember, answers: Codes, is_sure: Mask) -> None:
    sure = np.flatnonzero(is_sure), answers[is_sure]
    votes.least[sure] += 1
    votes.most[sure] += 1
    votes.most[np.ix_(~is_sure, member.labels)] += 1
