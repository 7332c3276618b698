"""Models on disjoint parts of the rows, which vote (Levine and Feizi, "Deep Partition Aggregation")."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from threadpoolctl import ThreadpoolController

from certify._core.arguments import as_count
from certify._core.arrays import Codes, Indices
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import warn
from certify._core.saving import PathLike
from certify._data import Sample, column_divisors, within_image_range
from certify._threat import Threat, as_norm
from certify_kernels import Execution

from .base import SuspectRows, TolerantClassifier
from .cells import Digests, RowCells, group_digests
from .estimators import EstimatorMember, EstimatorMembers
from .reading import Reading
from .ridge import RidgeMember, RidgeMembers
from .storing import Stored
from .votes import Votes

Part = tuple[int, RowCells, Codes]

_MOST_PARTS = 2**31 - 1
_TASKS = 64
_PARTS_REFITTED, _ROWS_COMPARED = 2, 256
_FOLDS, _FEWEST_VOTERS, _SMALLEST_PART, _MOST_VOTERS_TRIED = 4, 5, 6, 200
_UNIT_ERROR = 1e-4
"""An encoder's float32 features are far nearer than this to length 1."""


@dataclass(frozen=True, eq=False)
class PartTrainer:
    """Fits parts. It is all that a worker of joblib gets beside them."""

    estimator: Any
    reading: Reading
    classes: NDArray[Any]

    def fit_each(self, parts: list[Part]) -> list[Any]:
        with _thread_pools().limit(limits=1):  # The number of threads would change the last bits.
            if self.estimator is None:
                return [RidgeMember.fitted(cells, labels) for _, cells, labels in parts]
            return [
                EstimatorMember.fitted(self.estimator, self.reading, self.classes, *part) for part in parts
            ]

    def joined(self, parts: Indices, members: list[Any]) -> RidgeMembers | EstimatorMembers:
        if self.estimator is None:
            return RidgeMembers.of(parts, members)
        return EstimatorMembers(parts, members, self.reading)


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


def part_numbers(digests: Digests, n_parts: int) -> Indices:
    return (digests[:, 1] % np.uint64(n_parts)).astype(np.int64)


def rows_by_part(training: SuspectRows, n_parts: int) -> dict[int, Indices]:
    """List the rows of each part that has any, in an order that follows from their content."""
    is_grouped, order = training.groups is not None, training.order
    digests = group_digests(training.groups, len(order)) if is_grouped else training.digests
    parts = part_numbers(digests, n_parts)
    order = order[np.argsort(parts[order], kind="stable")]
    numbers, starts = np.unique(parts[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))


def fingerprint(training: SuspectRows, n_parts: int) -> str:
    """Hash the rows, their labels and their parts, in no order."""
    found = hashlib.sha256()
    for number, rows in rows_by_part(training, n_parts).items():
        found.update(
            b"%d" % number + training.digests[rows].tobytes() + training.labels.codes[rows].tobytes()
        )
    return found.hexdigest()


class PartitionClassifier(TolerantClassifier):
    """A vote of models that are each trained on their own part of the rows, so that a row sways one at most.

    A hash of a row's input picks its part. `poison_tolerance` then proves how many poisoned rows each
    prediction withstands, which is always under half of `n_parts`. **The proof is false if anything outside
    the estimator was fitted or chosen on the training rows.** See docs/poison-tolerance.md.

    Parameters
    ----------
    estimator : a scikit-learn classifier or pipeline, optional
        Put all preprocessing inside it. By default, a ridge classifier that scales and codes its own part.
        A `random_state` of None gets a seed, and an estimator whose two fits of a part differ is refused.
        A part that it cannot fit does not vote.
    n_parts : int
        More parts tolerate more poison, and each learns less. Do not compute it from the training rows, nor
        from their number: fix it beforehand, or give None and call `tune`.
    text : str, optional
        The column of a table that holds texts. No other column is then an input.
    encoder : str or path, optional
        The frozen encoder for texts or images, as in `embed`; or "gradients", for small grey images. Texts
        go to an estimator as they are if it starts with a vectorizer.
    cache : bool
        As in `embed`.
    n_jobs : int, optional
        As in joblib, whose backend trains the parts. So `joblib.parallel_config("dask")` uses a cluster.

    Attributes
    ----------
    classes_ : array
        A tie goes to the earlier. Numbers come first, by value, also if they are written as text.
    n_voters_ : int
        The number of parts that have rows and could be fitted.

    Examples
    --------
    >>> import numpy as np, certify
    >>> X, y = np.r_[0:200, 300:500][:, None], ["low"] * 200 + ["high"] * 200
    >>> model = PartitionClassifier(n_parts=21).fit(X, y)
    >>> certify.poison_tolerance(model, [[50], [450]]).tolerances
    array([10, 10])
    """

    _row_cost = 2

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_parts: int | None,
        text: str | None = None,
        encoder: PathLike | None = None,
        cache: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_parts = n_parts
        self.text = text
        self.encoder = encoder
        self.cache = cache
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Train on rows of any shape, a table, texts or images.

        With `groups`, such as annotators or sources, all rows of a group go to one part. The tolerance then
        counts groups, each of which may hold any number of poisoned rows.
        """
        if self.n_parts is None:
            raise ValueError("n_parts is None; give a number, or choose one on trusted rows with tune")
        if (n_parts := as_count(self.n_parts, "n_parts")) > _MOST_PARTS:
            raise ValueError(f"n_parts must be at most {_MOST_PARTS:,}, not {n_parts:,}")
        self.__dict__.pop("_members", None)
        training = self._training_set(X, y, groups, as_strings=self._reads_strings())
        estimator = None if self.estimator is None else clone(self.estimator)
        trainer = PartTrainer(estimator, training.reading, training.labels.classes)
        rows = rows_by_part(training, n_parts)
        members = self._fitted(trainer, training, rows)
        if estimator is not None:
            _require_steady(trainer, training, rows, members)
        self._remember(training)
        self._trainer, self._n_parts, self._fingerprint = trainer, n_parts, fingerprint(training, n_parts)
        self.n_voters_ = sum(len(member.labels) > 0 for member in members)
        self._members = trainer.joined(np.array(list(rows)), members)
        return self

    def tune(self, X: Any, y: Any = None, *, n_rows: int, accuracy: float | None = None) -> Self:
        """Set `n_parts` by cross-validation on trusted rows alone. Call `fit` afterwards.

        `n_rows` is about how many rows you expect to train on: a round number, and not `len(X_train)`, which
        poison changes. The choice is the most tolerant that reaches `accuracy`, or by default that comes
        within two points of the best.
        """
        n_rows = as_count(n_rows, "n_rows")
        trusted = replace(
            self._training_set(X, y, as_strings=self._reads_strings(), is_trusted=True), groups=None
        )
        trainer = PartTrainer(self.estimator, trusted.reading, trusted.labels.classes)
        folds, n_fitted = trusted.digests[:, 0] % np.uint64(_FOLDS), len(trusted.cells) * (1 - 1 / _FOLDS)
        size, trials = n_fitted / _FEWEST_VOTERS, []
        if size < _SMALLEST_PART or len(np.unique(folds)) < _FOLDS:
            raise ValueError(
                f"{len(folds):,} trusted rows are too few, or too much alike, to choose n_parts on"
            )
        while size >= _SMALLEST_PART:
            n_parts, shares = round(n_fitted / size), np.empty(len(folds))
            parts = list(rows_by_part(trusted, n_parts).items())[:_MOST_VOTERS_TRIED]
            for fold in range(_FOLDS):
                rows = {at: kept for at, own in parts if len(kept := own[folds[own] != fold])}
                held = np.flatnonzero(folds == fold)
                members = trainer.joined(np.array(list(rows)), self._fitted(trainer, trusted, rows))
                votes = members.votes(trusted.cells.take(held), len(trusted.labels.classes))
                shares[held] = votes.leads(trusted.labels.codes[held].astype(np.int64)) / len(parts)
            trials.append((max(1, round(n_rows / size)), shares / size))
            size /= 2**0.5
        self.n_parts = self._chosen(trusted, trials, accuracy)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_members")

    def _reads_strings(self) -> bool:
        first = self.estimator
        while isinstance(first, Pipeline):
            first = first.steps[0][1]
        return hasattr(first, "__sklearn_tags__") and not get_tags(first).input_tags.two_d_array

    def _fitted(self, trainer: PartTrainer, training: SuspectRows, rows: dict[int, Indices]) -> list[Any]:
        def tasks() -> Iterator[Any]:
            numbers, step = list(rows), -(-len(rows) // _TASKS)
            for start in range(0, len(rows), step):
                yield delayed(trainer.fit_each)(
                    [_part(training, rows, at) for at in numbers[start : start + step]]
                )

        with _thread_pools().limit(
            limits=1
        ):  # Threads of one process would otherwise undo each other's limit.
            return [member for done in Parallel(self.n_jobs)(tasks()) for member in done]

    def _votes(self, cells: RowCells, execution: Execution) -> Votes:
        return self._members.votes(cells, len(self.classes_))

    def _attacked_votes(
        self, cells: RowCells, sample: Sample, execution: Execution, time_limit: float | None
    ) -> tuple[Votes, Threat, tuple[str, ...]]:
        members, n_classes = self._members, len(self.classes_)
        sample = (
            sample.widened("The default estimator's proof") if isinstance(members, RidgeMembers) else sample
        )
        threat = sample.threat
        if sample.moves.norm.by_direction:
            if not self._reading.is_encoded:
                raise ValueError(
                    'the parts do not ignore a row\'s length, so norm="cosine" has no proof; use norm=2'
                )
            chord = float(sample.moves.norm.length_of(threat.radius)) + _UNIT_ERROR
            sample = sample.under(replace(threat, radius=chord, norm=as_norm(2).name))
        if isinstance(members, RidgeMembers):
            return (
                members.attacked_votes(cells, n_classes, sample.moves.scaled(column_divisors(sample))),
                threat,
                (),
            )
        has_free_words = bool((sample.moves.free & ~sample.moves.has_choices)[list(cells.words)].any())
        assumed = within_image_range(sample)[1] + applying({Assumption.TESTED_CATEGORIES: has_free_words})
        return members.attacked_votes(cells, n_classes, sample, execution, time_limit), threat, assumed

    def _stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        if not isinstance(self._members, RidgeMembers):
            raise ValueError(
                "only the default estimator is saved as plain arrays. Fitting again on the same rows gives "
                "the same model"
            )
        settings = {"n_parts": self._n_parts, "keys": self._members.keys, "fingerprint": self._fingerprint}
        return settings, self._members.arrays()

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        settings, n_columns = stored.settings, int(np.prod(stored.reading.shape))
        model = cls(n_parts=(n_parts := as_count(settings["n_parts"], "n_parts")))
        keys = [(int(place), word) for place, word in settings["keys"]]
        model._members = RidgeMembers.of_arrays(stored.arrays, keys, n_columns, len(stored.classes))
        model._trainer = PartTrainer(None, stored.reading, stored.classes)
        model._n_parts, model._fingerprint = n_parts, str(settings["fingerprint"])
        model.n_voters_ = len(model._members.parts)
        return model


def _part(training: SuspectRows, rows: dict[int, Indices], number: int) -> Part:
    return number, training.cells.take(rows[number]), training.labels.codes[rows[number]]


def _require_steady(
    trainer: PartTrainer, training: SuspectRows, rows: dict[int, Indices], members: list[EstimatorMember]
) -> None:
    """Refuse an estimator that fits no part, or that gives two models for one."""
    faults = [member.fault for member in members if member.fault]
    fitted = [(at, member) for at, member in zip(rows, members, strict=True) if member.model is not None]
    if faults and not fitted:
        raise ValueError(f"the estimator can be fitted on none of the parts ({faults[0]})")
    if faults:
        warn(
            f"The estimator cannot be fitted on {len(faults):,} of the {len(members):,} parts, which do not "
            f"vote ({faults[0]})."
        )
    others = training.cells.take(training.order[:_ROWS_COMPARED])
    for number, member in fitted[:_PARTS_REFITTED]:
        part = _part(training, rows, number)
        [again] = trainer.fit_each([part])
        try:
            agrees = member.agrees_with(again, training.reading, others)
        except (ValueError, TypeError):  # It may refuse the words or blanks of other parts.
            agrees = member.agrees_with(again, training.reading, part[1])
        if not agrees:
            raise ValueError(
                "two fits of the estimator on the same rows differ, so nothing can be proved of its votes; "
                "give a seed to whatever in it is random"
            )
