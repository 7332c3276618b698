"""The public call, and its result."""

import copy
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from certify._certificates import band_ranks
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.arrays import Indices, Mask
from certify._core.assumptions import Assumption, applying
from certify._core.data_warnings import warn
from certify._core.labels import Labels, as_labels
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.statistics import lower_limits
from certify._core.wording import Evidence, confidence, counted, listed, percent_down, radius_down
from certify._data import Dataset, Source, as_seed, misordered, one_of_each_group
from certify._threat import (
    Threat,
    as_threat,
    attack_assumptions,
    inputs_of,
    resolve_goal,
    threat_lines,
    within,
)

from .attacks import PoisonAttack, attack_on_parts, attack_on_radius
from .base import TolerantClassifier, loaded, own_rows
from .cells import RowCells, label_name
from .partition import PartitionClassifier
from .radius import RadiusVoteClassifier
from .reading import Reading, integer_columns, sample_of
from .votes import UNPROVED, Votes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STEPS_LISTED = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoisonTolerance(Result):
    """How many poisoned training rows each prediction withstands.

    Attributes
    ----------
    predictions : ndarray
    tolerances : int ndarray
        Training on any set that differs by at most so many inserted or deleted rows gives the same
        prediction, at every input that any `threat` allows. It is -1 where nothing is proved. A row whose
        input was changed counts twice. For a model trained with groups, it counts those.
    label_tolerances : int ndarray
        The same for rows whose label alone is changed.
    correct : boolean ndarray or None
        Whether each prediction is the label given.
    median : int
        Half of the rows are right with at least this tolerance. A wrong prediction counts as -1.
    unit : {"row", "group"}
    threat : Threat or None
    warnings : tuple of str
        Any signs that an assumption is broken.
    """

    _shown: ClassVar[tuple[str, ...]] = ("median", "unit", "threat")

    predictions: NDArray[Any]
    tolerances: Indices
    label_tolerances: Indices
    correct: Mask | None
    unit: str
    threat: Threat | None
    delta: float
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    _labels: Labels | None
    _independent: Indices
    _model: TolerantClassifier
    _cells: RowCells
    _items: list[Any] | None
    _attackers: str

    @property
    def evidence(self) -> Evidence:
        """The tolerances are proved. With labels there is also `lower_bound`, which is statistical."""
        return "proved" if self.correct is None else "statistical"

    @property
    def median(self) -> int:
        return int(np.sort(self._scores())[len(self.tolerances) // 2])

    def accuracy(self, k: ArrayLike = 0, *, changed_labels: bool = False) -> Any:
        """Return the share of these rows that are right with a tolerance of at least k, for one k or many."""
        scores = self._labelled_scores(changed_labels)
        return _plain(_n_reaching(scores, k) / len(scores))

    def lower_bound(self, k: ArrayLike = 0, *, changed_labels: bool = False) -> Any:
        """Bound that share among new inputs. With probability `1 - delta` it holds for every k at once."""
        scores = self._labelled_scores(changed_labels)[self._independent]
        ranks = np.append(0, band_ranks(len(scores)))
        limits = lower_limits(ranks, len(scores), self.delta / (len(ranks) - 1))
        return _plain(limits[np.searchsorted(ranks, _n_reaching(scores, k), "right") - 1])

    def attack(self, row: int, X_train: Any = None, y_train: Any = None, groups: Any = None) -> PoisonAttack:
        """Find training rows that do change this row's prediction, with the input left as it is.

        The answer has `X`, `y` and `groups` to insert, the positions `deleted`, their number `size`, and the
        new `prediction`. For radius votes nothing smaller exists. For parts a smaller attack may, and the
        search needs the arguments of `fit` again.
        """
        model, query = self._model, self._cells.take(np.array([row]))
        item = None if self._items is None else self._items[row]
        if isinstance(model, RadiusVoteClassifier):
            return attack_on_radius(model, query, item)
        assert isinstance(model, PartitionClassifier)
        if X_train is None:
            raise TypeError("the model keeps no rows, so attack needs those that it was trained on")
        training = model._training_set(X_train, y_train, groups, as_strings=model._reading.form == "strings")
        return attack_on_parts(model, query, item, training)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot against k the share of rows that are right and proved, and its lower confidence band."""
        from matplotlib.ticker import MaxNLocator, PercentFormatter

        ax, scores = axes_or_new(ax), self._scores()
        ks = np.unique(np.append(scores + 1, 0))
        ax.step(
            ks, _n_reaching(scores, ks) / len(scores), where="post", color=MEASURED_COLOR, label="These rows"
        )
        if self.correct is not None:
            label = f"New inputs, at least ({confidence(self.delta)} confidence)"
            ax.step(ks, self.lower_bound(ks), where="post", color=BOUND_COLOR, linewidth=1, label=label)
            ax.legend(frameon=False)
        proved = "Proved unchanged" if self.correct is None else "Right, and proved to stay so"
        ax.set(
            xlabel=f"Poisoned training {self.unit}s", ylabel=proved, xlim=(0, max(1, ks[-1])), ylim=(0, 1.02)
        )
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        return ax

    def _scores(self, changed_labels: bool = False) -> Indices:
        tolerances = self.label_tolerances if changed_labels else self.tolerances
        return tolerances if self.correct is None else np.where(self.correct, tolerances, UNPROVED)

    def _labelled_scores(self, changed_labels: bool) -> Indices:
        if self.correct is None:
            raise ValueError("an accuracy needs the rows' labels; give y to poison_tolerance")
        return self._scores(changed_labels)

    def _worst_class(self, k: int) -> str:
        """Name the class that fares worst, since a model that gives one answer to all tolerates much."""
        assert self._labels is not None and self.correct is not None
        present, codes, sizes = np.unique(self._labels.codes, return_inverse=True, return_counts=True)
        if len(present) < 2:
            return ""
        held, right = (np.bincount(codes, rows) / sizes for rows in (self._scores() >= k, self.correct))
        worst = np.lexsort((right, held))[0]
        label = self._labels.classes.tolist()[present[worst]]
        return (
            f"Of the {counted(sizes[worst], 'row')} labelled {label!r:.80}, the weakest class, "
            f"{percent_down(right[worst])} are right, and {percent_down(held[worst])} are also proved "
            f"against {counted(k, self.unit)}."
        )

    def _lines(self) -> list[str]:
        scores, threat = self._scores(), self.threat
        k = max(self.median, 1)
        n_held, n_rows = int(np.sum(scores >= k)), len(scores)
        poison = f"whatever was inserted into or deleted from {counted(k, f'training {self.unit}')}"
        if self.unit == "row":
            poison = f"if any {counted(k, 'training row')} {'is' if k == 1 else 'are'} inserted or deleted"
        moved = (
            ""
            if threat is None
            else f", and {self._attackers} moved {within(threat, radius_down).rstrip(',')}"
        )
        verdict = "proved to stay the same" if self.correct is None else "right, and proved to stay so"
        lines = [
            f"{n_held:,} of {counted(n_rows, 'prediction')} {'is' if n_held == 1 else 'are'} {verdict} "
            f"{poison}{moved}."
        ]
        if self.correct is not None:
            ks = _round_steps(int(scores.max()))
            lines += [
                f"With no attack, {percent_down(float(self.correct.mean()))} are right.",
                self._worst_class(k),
                f"Right and proved, by the number of poisoned {self.unit}s (for new inputs, with "
                f"{confidence(self.delta)} confidence for all together):",
                *(
                    f"  {step:,}: {percent_down(self.accuracy(step))} "
                    f"(at least {percent_down(self.lower_bound(step))})"
                    for step in ks
                ),
            ]
        if n_unproved := int(np.sum(self.tolerances < 0)):
            lines.append(f"Nothing is proved of {counted(n_unproved, 'prediction')}.")
        if threat is not None and self._model._reading.is_encoded:
            lines.append("That distance is between the encoder's features, and not between words or pixels.")
        lines += [] if threat is None else threat_lines(threat, "the rows of X", radius_down)
        return [*lines, *(f"Warning: {text}" for text in self.warnings)]


def _n_reaching(scores: Indices, k: ArrayLike) -> Any:
    if np.asarray(k).dtype.kind not in "iuf" or not np.all(np.asarray(k) >= 0):
        raise ValueError(f"k must be a number of at least 0, or an array of those, not {k!r:.40}")
    return len(scores) - np.searchsorted(np.sort(scores), np.asarray(k), "left")


def _plain(values: Any) -> Any:
    return values if np.ndim(values) else float(values)


def _round_steps(greatest: int) -> list[int]:
    steps = [lead * 10**power for power in range(10) for lead in (1, 2, 5) if lead * 10**power <= greatest]
    return [0, *steps[-_STEPS_LISTED:]]


@takes_settings
def poison_tolerance(
    model: Any,
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    norm: NormLike = DEFAULT_NORM,
    groups: Any = None,
    time_limit: float | None = None,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> PoisonTolerance:
    """Prove how many poisoned training rows each prediction withstands, whatever their trigger and labels.

    If a prediction has tolerance k, and at most k of the training rows are poison, then training without them
    gives the same prediction. So no backdoor of that size has any effect on it.

    Parameters
    ----------
    model : PartitionClassifier or RadiusVoteClassifier
        It is fitted, or the path of a saved one.
    X : array-like, DataFrame, texts, images or Dataset
        The inputs, as the model will get them, with any trigger that they may carry. Of a Dataset that has
        test rows, those are taken.
    y : array-like, or the name of a column, optional
        Their labels, for `accuracy` and `lower_bound`.
    radius : float or Threat, optional
        What the attacker may also do to the input. For texts and images it is measured between features.
    norm : {"inf", 1, 2, "cosine"}
        The attack's norm. By default l-infinity, but the cosine for parts with an encoder, and for radius
        votes that use it.
    groups : array-like or the name of a column, optional
        Whom each row of X belongs to. `lower_bound` then counts one random row of each group.
    time_limit : float, optional
        Seconds for the proofs of all parts under a threat. Without it each stops at an effort of its own.
    delta : float
        The chance allowed that `lower_bound` is too high at any k.
    rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    PoisonTolerance

    Examples
    --------
    >>> import numpy as np, certify
    >>> X, y = np.r_[0:100, 200:300][:, None], ["low"] * 100 + ["high"] * 100
    >>> model = certify.RadiusVoteClassifier(30).fit(X, y)
    >>> print(certify.poison_tolerance(model, [[50], [250]], ["low", "high"], radius=4.5).sentence)
    ... # doctest: +NORMALIZE_WHITESPACE
    2 of 2 predictions are right, and proved to stay so if any 50 training rows are inserted or deleted, and
    the input is moved within l-infinity radius 4.5.
    """
    model = _as_model(model)
    own: Any = {"device": getattr(model, "device", "auto"), "n_jobs": model.n_jobs}
    execution, delta, seed = as_execution(**own | settings), as_fraction(delta, "delta"), as_seed(rng)
    X, y = own_rows(X, y)
    groups = X.groups if isinstance(X, Dataset) and groups is None else groups
    if trouble := misordered(X, y, "y"):
        warn(trouble)
    y, groups = (
        Source(X, "X").column(own, name) if isinstance(own, str) else own
        for name, own in [("y", y), ("groups", groups)]
    )
    reading = model._reading
    cells = reading.cells(X, execution, type(model).__name__)
    known = Labels(np.zeros(0, np.int32), model.classes_)
    labels = None if y is None else _coded(known, y, len(cells))
    votes = model._votes(cells, execution)
    winners = model._winners(cells, votes, execution)

    threat, assumed, attackers = None, tuple[str, ...](), "the input is"
    doubts = list(model._doubts)
    if radius is not None:
        is_usual = model._compares_directions and norm is DEFAULT_NORM and not isinstance(radius, Threat)
        given = as_threat(radius, "cosine" if is_usual else norm)
        moving = _moving_rows(given, labels, len(cells))
        sample = sample_of(
            reading, cells, replace(given, sources=None, target=None), integer_columns(reading, X, cells)
        )
        threat = sample.threat
        doubts += [] if given._has_budgets else _unmoved_numbers(reading, cells, sample.moves.fixed)
        if sample.moves.can_move:
            attacked, threat, assumed = model._attacked_votes(cells, sample, execution, time_limit)
            votes = Votes(
                *(
                    np.where(moving[:, None], getattr(attacked, end), getattr(votes, end))
                    for end in ("least", "most")
                )
            )
        assumed = (
            attack_assumptions(threat)[0],
            *assumed,
            *applying({Assumption.GIVEN_SCALE: threat.scale is not None}),
        )
        if given._has_goal:
            attackers = f"any of the {inputs_of(given)} is"

    if (
        labels is not None
        and len(model._trusted)
        and np.isin(cells.digests()[:, 0], model._trusted).mean() > 1 / 2
    ):
        doubts.append("Most of these rows were given to tune, so the accuracy on new inputs may be lower.")
    for doubt in doubts:
        warn(doubt)
    group_codes = None if groups is None else as_labels(groups, len(cells), "groups").codes.astype(np.int64)
    conditions: dict[str, bool] = {
        Assumption.NOTHING_ELSE_LEARNT: True,
        Assumption.STEADY_FIT: getattr(model, "estimator", None) is not None,
        Assumption.TRUE_GROUPS: model._is_grouped,
        Assumption.CLEAN_ENCODER: reading.revision is not None,
        Assumption.INDEPENDENT_TEST_ROWS: labels is not None and groups is None,
        Assumption.INDEPENDENT_TEST_GROUPS: labels is not None and groups is not None,
        Assumption.UNSEEN_TEST_ROWS: labels is not None,
        Assumption.RIGHT_AS_LABELLED: labels is not None,
    }
    return PoisonTolerance(
        predictions=model.classes_[winners],
        tolerances=votes.tolerances(winners, model._row_cost),
        label_tolerances=votes.tolerances(winners, 2),
        correct=None if labels is None else labels.codes == winners,
        unit="group" if model._is_grouped else "row",
        threat=threat,
        delta=delta,
        warnings=tuple(doubts),
        assumptions=applying(conditions) + assumed,
        _labels=labels,
        _independent=one_of_each_group(group_codes, len(cells), seed),
        _model=copy.copy(model),
        _cells=cells,
        _items=None if reading.form in ("array", "frame") else list(reading.items(X)),
        _attackers=attackers,
    )


def load_votes(path: PathLike, encoder: PathLike | None = None) -> TolerantClassifier:
    """Read a saved model of either kind."""
    return loaded(path, encoder, [PartitionClassifier, RadiusVoteClassifier])


def _as_model(model: Any) -> TolerantClassifier:
    if isinstance(model, str | os.PathLike):
        return load_votes(model)
    if isinstance(model, TolerantClassifier):
        check_is_fitted(model)
        return model
    inner = (getattr(model, "_final_estimator", None), getattr(model, "estimator", None))
    if any(isinstance(own, TolerantClassifier) for own in inner):
        raise TypeError(
            f"what a {type(model).__name__} learns from all training rows, poison can change, and then no "
            "tolerance holds. Put preprocessing inside PartitionClassifier's estimator, choose settings on "
            "trusted rows with tune, and pass the classifier itself"
        )
    raise TypeError(
        f"model must be a PartitionClassifier or a RadiusVoteClassifier, not a {type(model).__name__}; "
        "PartitionClassifier(model, n_parts=...) makes one of any classifier"
    )


def _coded(known: Labels, y: Any, n_rows: int) -> Labels:
    """Code test labels by their spelling, since one training row can turn all of the model's into text."""
    found, names = as_labels(y, n_rows), [label_name(label) for label in known.classes.tolist()]
    own = [label_name(label) for label in found.classes.tolist()]
    if set(own).isdisjoint(names) and len(own) > 1:
        raise ValueError(f"y has {listed(own, 6)}, and the model knows {listed(names, 6)}; write both alike")
    if unseen := [name for name in own if name not in names]:
        warn(f"No training row has the label {listed(unseen, 6)}, so the rows that have it count as wrong.")
    codes = {name: code for code, name in enumerate([*names, *unseen])}
    classes = np.fromiter([*known.classes.tolist(), *unseen], object)
    return Labels(np.array([codes[name] for name in own], np.int32)[found.codes], classes)


def _unmoved_numbers(reading: Reading, cells: RowCells, fixed: Mask) -> list[str]:
    """Point out the columns of numbers that a few words among the inputs have made fixed categories."""
    names = [
        at if reading.names is None else reading.names[at]
        for at in cells.words
        if fixed[at] and 2 * np.isnan(cells.numbers[:, at]).sum() < len(cells)
    ]
    if not names:
        return []
    return [
        f"X has words among the numbers of {listed(names, 6)}, so no row moves there, and the tolerances "
        "do not cover such a move. Correct those cells, or leave their rows out."
    ]


def _moving_rows(threat: Threat, labels: Labels | None, n_rows: int) -> Mask:
    """Mark the rows that may move. A tolerance excludes every other answer, and so also a target."""
    if not threat._has_goal:
        return np.ones(n_rows, bool)
    if labels is None:
        raise ValueError("the threat has sources or a target, so the rows need labels")
    return resolve_goal(threat, labels.classes, has_model=False)[1].attacks(labels.codes)
