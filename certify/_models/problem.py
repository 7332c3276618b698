"""What a kind of model is given, and what it gives back.

A kind is one module with a function `search_for(problem) -> Search | None`, listed in `driver.py`. It returns
None for a model that is not of its kind, without importing that kind's library. It raises `Unsupported` for a
model of its kind that it cannot reason about; the black-box attack then takes over, and the result gives the
reason.

The driver asks the model about the rows themselves first, so a search sees only rows that may move and have
not yet succeeded. It then works in rounds. In each it hands out all the open rows, a few at a time, at one
effort. A search that ignores a rule of the threat, or its target, is loose and never false.
A search never decides that a row is attacked: the driver checks each example with `Moves.allows` and with the
model's own `predict`. A search sets `safe` only with a proof that covers rounding. The proof is about the
model as it was read, so `crosscheck.py` tests that reading against the model before any row counts as safe.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._data import as_frame
from certify._threat import Goal, Moves
from certify_kernels import Execution

from .expressions import Cut, Expression, Member, Span
from .timing import BatchTimer
from .traces import ColumnTrace


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureMap:
    """How the inputs of a pipeline's last step follow the user's columns. Arrays have an entry per feature.

    A feature follows one of the user's columns, or none that can move. Without a pipeline, feature j is
    column j. Preprocessing that cannot be described so never reaches a kind of model.
    """

    transform: Callable[[Floats], Floats]
    """Maps rows to features, by the pipeline's own arithmetic."""
    source: Indices
    """The column that the feature follows. With -1 no attack changes it: take its value from `transform`."""
    slope: Floats
    offset: Floats
    """Where the source is a present number x, the feature is slope * x + offset, up to float64 rounding."""
    shifts: Floats
    """The sizes of the terms that add up to the offset. They may cancel, and their rounding does not."""
    if_missing: Floats
    """The feature where its source is missing: what an imputer fills in, or NaN."""
    levels: dict[int, Floats]
    """For a feature whose source is a category, its value at each code. Its slope and offset are 0."""
    curves: dict[int, Callable[[Floats], Floats]] = field(default_factory=dict)
    """For a feature that is not its source itself, slope * x + offset as the pipeline rounds it."""
    bent: dict[int, ColumnTrace] = field(default_factory=dict)
    """The features that are not affine in their source. Their curves hold, and the signs of their slopes."""
    varies_by_type: bool = False
    """In a short type of floats a feature, if only a fixed one, may differ by more than rounding."""
    feed: Callable[[Floats], Any] = np.asarray
    """Maps rows to the estimator's own input, which may be a frame or a sparse matrix."""
    were_integers: bool = False
    """The estimator is fed float64 in place of the user's integers, which it would round to float32."""
    short_type: np.dtype[Any] | None = None
    """The user's type of floats, where a scaler is fed float64 in its place. A proof must hold for both."""
    feed_short: Callable[[Floats], Any] = np.asarray
    """Does what `feed` does, with the rows rounded to `short_type`."""
    had_stored_zeros: bool = False
    """The user's sparse matrix stores zeros, which `feed` leaves out."""

    @property
    def is_straight(self) -> bool:
        """Whether each feature is affine in its source, and the same in each type up to rounding."""
        return not (self.bent or (self.varies_by_type and self.short_type is not None))

    def require_straight(self, kind: str) -> None:
        for trace in self.bent.values():
            assert trace.bend is not None
            raise Unsupported(f"a column that moves goes through {trace.bend.name}, and then into {kind}")
        if not self.is_straight:
            raise Unsupported(
                f"a step of the pipeline may give other values for {self.short_type} rows than for float64 "
                "ones; give X as float64 if the model gets that"
            )

    def padded(self, n_more: int) -> "FeatureMap":
        """Return a copy with so many more features, which no attack changes."""
        blanks = {"source": -1, "slope": 0, "offset": 0, "shifts": 0, "if_missing": np.nan}
        arrays: dict[str, Any] = {
            name: np.pad(getattr(self, name), (0, n_more), constant_values=blanks[name]) for name in blanks
        }
        return replace(self, **arrays)

    @classmethod
    def unchanged(cls, moves: Moves) -> "FeatureMap":
        """Return the map of a model that has no pipeline."""
        columns, is_number = np.arange(moves.n_columns), moves.n_categories == 0
        return cls(
            transform=lambda rows: rows,
            source=np.where(moves.fixed, -1, columns),
            slope=is_number.astype(np.float64),
            offset=np.zeros(len(columns)),
            shifts=np.zeros(len(columns)),
            if_missing=np.full(len(columns), np.nan),
            levels={
                int(column): np.arange(moves.n_categories[column], dtype=np.float64)
                for column in columns[moves.free & ~is_number]
            },
        )


def side_by_side(maps: Sequence[FeatureMap]) -> tuple[FeatureMap, list[int]]:
    """Join the features of several estimators, and say where those of each start.

    A map that comes twice is taken once. The joint map feeds a list, with the input of each that was taken.
    """
    distinct = list(dict.fromkeys(maps))
    starts = dict(
        zip(distinct, np.cumsum([0, *(len(each.source) for each in distinct)]).tolist(), strict=False)
    )
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in distinct])
        for name in ("source", "slope", "offset", "shifts", "if_missing")
    }
    for name in ("levels", "curves", "bent"):
        fields[name] = {
            starts[each] + at: value for each in distinct for at, value in getattr(each, name).items()
        }
    joint = replace(
        distinct[0],
        **fields,
        transform=lambda rows: np.hstack([each.transform(rows) for each in distinct]),
        feed=lambda rows: [each.feed(rows) for each in distinct],
        feed_short=lambda rows: [each.feed_short(rows) for each in distinct],
        were_integers=any(each.were_integers for each in distinct),
    )
    return joint, [starts[each] for each in maps]


def as_floats(data: Any) -> Floats:
    """Convert any container to a float64 array.

    Text, which only an estimator that has its own categories is fed, becomes NaN.
    """
    frame = as_frame(data, "X")
    if frame is not None and not frame.implementation.is_pandas_like():  # These mix no dates with numbers.
        columns = [column.to_numpy() for column in frame.iter_columns()]
        data = np.column_stack(
            [cells.astype(object) if cells.dtype.kind in "mM" else cells for cells in columns]
        )
    array = np.asarray(data.toarray() if issparse(data) else data)
    if array.dtype.kind not in "biuf":
        from pandas import to_numeric

        array = np.asarray(to_numeric(array.ravel(), errors="coerce"), np.float64).reshape(array.shape)
    return array.reshape(len(array), -1).astype(np.float64)


class Unsupported(Exception):
    """The model cannot be reasoned about.

    The text ends the sentence "Proofs are missing, because ...", as in "the network has a GELU layer".
    """


@dataclass(frozen=True, eq=False)
class Wrapped:
    """A model's decision, as expressions in the raw scores of its members."""

    scores: Sequence[Expression]
    """The first class with the greatest score wins. Of two, the second does if the one score is above 0."""
    classes: Codes
    answers: Sequence[tuple[Callable[[Floats], Any], Sequence[Expression]]]
    """Functions from rows to values that the model's library gives, each with the expressions for those."""
    features: dict[Member, FeatureMap]
    """What each member is fed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """One model, its test rows and the attacker's moves, on plain arrays."""

    model: Any
    """The whole model, with any pipeline."""
    estimator: Any
    """What a kind recognises: the estimator within any pipelines and wrappers, or the first of several."""
    features: FeatureMap
    """What the estimator is fed. The black-box attack has no use for it, and must not rely on it."""
    rows: Floats
    """The test rows, flat, in the user's own columns, with NaN for missing cells and codes for categories."""
    row_shape: tuple[int, ...]
    """The shape of one row of X, such as (1, 28, 28)."""
    labels: Codes
    moves: Moves
    predict: Callable[[Floats], Codes]
    """Gives the whole model's labels for a batch of rows, coded as `labels` is. It may raise `OutOfTime`."""
    codes_of: Callable[[Any], Codes]
    """Codes label values, as in `codes_of(estimator.classes_)`. One that y lacks gets a new code."""
    restore: Callable[[Floats], Any]
    """Puts rows into the form of X, for asking the model something other than `predict`."""
    execution: Execution
    rng: np.random.Generator
    goal: Goal = field(default_factory=Goal)
    """Which rows may move, and which answers succeed, coded as `labels` is."""
    timer: BatchTimer = field(default_factory=BatchTimer)
    """`predict` goes through it, and so should any other long call of the model."""
    cut: Cut | None = None
    """Where a threshold or a calibration has moved the estimator's decision between two classes. Each kind
    must then decide by this, and gets the codes of the classes below and above it from `codes_of`."""
    wrapped: "Wrapped | None" = None
    """What the model does with the estimator's scores, if it does not just take the greatest."""

    @property
    def deadline(self) -> float:
        """The time at which the work in hand must end, on the clock of `time.monotonic`."""
        return self.timer.end

    def as_read(self) -> "Problem":
        """Return the problem as a kind of model sees it: the estimator's classes are those of any cut."""
        if self.cut is None or self.wrapped is None:
            return self
        classes = self.wrapped.classes[::-1] if self.cut.is_reversed else self.wrapped.classes
        return replace(self, codes_of=lambda _: classes)

    def outputs_of_labels(self, classes: Any) -> Indices:
        """Find among the model's classes the one that each row must keep, or -1 if it is not there.

        That is the row's label. With a target it is the model's answer, which may be a third class.
        """
        kept = self.labels if self.goal.target is None else self.predict(self.rows)
        matches = kept[:, None] == self.codes_of(classes)
        return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)

    def output_of_target(self, classes: Any) -> int:
        """Find the target among the model's classes. Without one, the position is -1."""
        matches = self.codes_of(classes) == self.goal.target
        return int(matches.argmax()) if matches.any() else -1

    def fools(self, indices: Indices, points: Floats) -> Mask:
        """Ask the model whether each point, in the place of its row, is a success for the attacker."""
        return self.goal.succeeds(self.labels[indices], self.predict(points))


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchResult:
    """What one attempt of a search found. Each array has an entry for each row that was handed out."""

    examples: Floats
    """Points in the user's own columns. A `safe` row has the point at which its bound was tightest, or else
    the row itself. Of the others, only those marked `found` are read."""
    found: Mask
    """The example is worth checking. If the check fails the row stays open, unless it is `spent`."""
    safe: Mask
    """It is proved that no allowed input is a success for the attacker."""
    spent: Mask
    """More effort would not help, so this search is not given the row again."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreComparison:
    """The model as a proof reads it, beside the model itself. Each array has a line for each point."""

    read: Floats
    """The raw scores of the model as the proofs read it."""
    own: Floats | None
    """The raw scores from the model's library, or None if it gives none."""
    tolerance: Floats
    """How far rounding can put the two apart. It is broadcast against them."""
    labels: Codes
    """The labels of the model as read, coded as `Problem.labels` is; -1 where rounding could change one."""
    leads: Span | None = None
    """With two classes, the least and the most by which the library may find the second ahead."""

    @classmethod
    def of_classes(cls, read: Floats, own: Any, tolerance: Any, classes: Codes) -> "ScoreComparison":
        """Compare a score for each class, of which the greatest wins.

        With two classes, `own` may be the lead of the second.
        """
        tolerance, best = np.broadcast_to(tolerance, read.shape), read.argmax(axis=1)
        least = np.take_along_axis(read - tolerance, best[:, None], 1)
        labels = np.where((read + tolerance >= least).sum(axis=1) == 1, classes[best], -1)
        lead, doubt = read[:, -1] - read[:, 0], tolerance.sum(axis=1)
        leads = (lead - doubt, lead + doubt) if read.shape[1] == 2 else None
        if own is not None:
            own = np.asarray(own, np.float64).reshape(len(read), -1)
            if own.shape[1] == 1:
                read, tolerance = read[:, 1:] - read[:, :1], tolerance.sum(axis=1, keepdims=True)
        return cls(read=read, own=own, tolerance=tolerance, labels=labels, leads=leads)


class Search(Protocol):
    """Attacks and proofs for one problem. A search may also have:

    - `obstacle`, worded as for `Unsupported`, if it can attack but not always prove;
    - `seconds_compiling`, which the time limit does not count, and which may grow in an attempt;
    - `compare(rows, points) -> ScoreComparison`, without which its proofs are not taken. Each point lies in
      the box of its row, though perhaps outside the ball. Both are in the user's own columns;
    - `thresholds`, a dict from a column to the sorted values just above which the model's scores jump;
    - `under(problem)`, the search for the same problem with narrower moves, if reading the model is dear;
    - `few_changes`, up to which `max_changes` its first round is worth running for shorter attacks.
    """

    @property
    def method(self) -> str:
        """The words that end "The rows were searched by ...", with any margin that the proofs keep."""

    @property
    def rounds(self) -> int:
        """How many rounds to run when there is no time limit. With one, rounds go on until it is reached."""

    def attempt(self, indices: Indices, effort: int, deadline: float) -> SearchResult:
        """Work on these rows of the problem.

        `effort` counts the rounds from 0. The first should be cheap, and each should cost a row two to four
        times the one before. A search may keep what it learnt about a row for the next round. A batch has
        from a few rows to some thousands. Return what there is once `time.monotonic()` passes `deadline`,
        which may be infinite, and come back to Python often enough for Ctrl-C.
        """
