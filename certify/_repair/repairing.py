"""`repair` and its result: which rows are dropped or relabelled, and what that does to each class."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._backdoors.triggers import Trigger, triggers_in
from certify._bounds import blame_scores
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.arrays import Codes, Mask, Reals
from certify._core.assumptions import Assumption, applying
from certify._core.labels import Labels
from certify._core.options import option
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.saving import PathLike
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.side_by_side import side_by_side
from certify._core.slices import part_of
from certify._core.statistics import upper_limit
from certify._core.terminal import table
from certify._core.wording import Evidence, confidence, counted, listed, percent_down, percent_up
from certify._data import Sample, Table, as_seed, geometry_of, sample_of_rows, split_of
from certify._models import deadline_after
from certify._threat import Scale, Threat, UnderThreat, as_threat, within
from certify_kernels import Execution

from .consensus import Annotator, annotator_lines, annotators_of
from .evaluation import N_TREES, RepairOutcome, evaluate
from .overlap import LIKELY, SURE
from .posterior import label_posterior
from .ranking import as_probabilities, noise_assumptions, sample_and_texts
from .scores import fitting_quietly

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tested = Literal["held out", "unlabelled", "labelled"]

_CLASSES_LISTED, _CLASSES_PLOTTED, _LONGEST_NAME = 10, 4, 18

_FEWEST_COMPARED = 2

DOUBTFUL = 0.2


@dataclass(frozen=True)
class RepairedClass:
    """What a repair did to the rows that were given one label. A recall is None if it was not measured."""

    n_rows: int
    n_relabelled: int
    n_dropped: int
    n_to_review: int
    n_test: int
    recall_before: float | None
    recall_after: float | None

    @property
    def changed(self) -> float:
        """The share of its rows that were relabelled or dropped."""
        return (self.n_relabelled + self.n_dropped) / self.n_rows

    @property
    def recall_lost(self) -> float:
        if self.recall_before is None or self.recall_after is None:
            return 0
        return self.recall_before - self.recall_after

    def has_lost_recall(self, delta: float) -> bool:
        """Whether the recall fell by more than the number of its test rows can explain."""
        if self.recall_before is None or self.recall_after is None:
            return False
        return upper_limit(round(self.recall_after * self.n_test), self.n_test, delta) < self.recall_before


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Repair(Result, UnderThreat):
    """The rows to keep and their labels: train on `X[keep]` and `labels[keep]`.

    Attributes
    ----------
    keep, relabelled : array of bool
        For each row of X. A relabelled row is kept.
    labels : array
        One for every row of X. A dropped row has the label that it was given.
    review : array of bool
        The suspects that are kept as they are, since the data cannot show that they are wrong or planted.
    by_class : dict
        For each given label: `n_rows`, `n_relabelled`, `n_dropped`, `n_to_review`, the share `changed`, and
        the forest's `recall_before` and `recall_after` on its `n_test` test rows, or None without any.
    scores : array of float
        The estimated chance that the given label was wrong; NaN for the rows of a trigger.
    triggers : tuple of Trigger
        The rows of those that are `overwhelming` are dropped, and the others' are for review.
    before, after : RepairOutcome, or None with `compare=False`
        All of their bounds hold together with probability `1 - delta`.
    n_test : int
        The rows that those were measured on.
    annotators : dict
        As in `LabelRanking`. With several annotators, a row's given label is its majority.
    """

    evidence: ClassVar[Evidence] = "empirical"
    _shown = ("n_relabelled", "n_dropped", "n_to_review", "before", "after")

    threat: Threat
    delta: float
    keep: Mask
    labels: NDArray[Any]
    relabelled: Mask
    review: Mask
    by_class: dict[Any, RepairedClass]
    scores: Reals
    triggers: tuple[Trigger, ...]
    before: RepairOutcome | None
    after: RepairOutcome | None
    n_test: int
    annotators: dict[str, Annotator]
    _given: Labels
    _alternatives: Codes
    _ids: NDArray[Any] | None
    _tested: Tested
    _sampling: tuple[str, ...]

    @property
    def n_relabelled(self) -> int:
        return int(self.relabelled.sum())

    @property
    def n_dropped(self) -> int:
        return int(np.sum(~self.keep))

    @property
    def n_to_review(self) -> int:
        return int(self.review.sum())

    @property
    def assumptions(self) -> tuple[str, ...]:
        compared = applying({Assumption.BLIND_RADIUS: True, Assumption.ANY_POINT: True})
        return (*noise_assumptions(self.annotators), *((*self._sampling, *compared) if self.before else ()))

    def to_dataframe(self, *, review: bool = False) -> Any:
        """Return the changes as a pandas DataFrame, with a line for each dropped or relabelled row.

        With `review`, it lists the rows to review instead: those of triggers, and then the most suspect.
        """
        import pandas

        rows = np.flatnonzero(self.review if review else self.relabelled | ~self.keep)
        if review:
            rows = rows[np.argsort(-np.nan_to_num(self.scores[rows], nan=2), kind="stable")]
        is_kept, scores, labels = self.keep[rows], self.scores[rows], self._given.values[rows]
        is_trigger, nothing = np.isnan(scores), np.array(None)
        columns = {"row": rows} | ({} if self._ids is None else {"id": self._ids[rows]})
        if review:
            alternatives = self._given.classes[self._alternatives[rows]].astype(object)
            columns["reason"] = np.where(is_trigger, "possible trigger", "suspect label")
            columns |= {"label": labels, "suggested": np.where(is_trigger, nothing, alternatives)}
        else:
            columns["action"] = np.where(is_kept, "relabel", "drop")
            columns["reason"] = np.select(
                [is_trigger, scores > LIKELY], ["trigger", "wrong label"], "doubtful label"
            )
            columns |= {
                "label": labels,
                "new_label": np.where(is_kept, self.labels[rows].astype(object), nothing),
            }
        return pandas.DataFrame(columns | {"score": scores.round(3)})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the floor and the forest before and after, and the classes that are most affected."""
        from matplotlib.ticker import PercentFormatter

        ax, names = axes_or_new(ax), list[str]()
        for shift, name, color, found in [
            (-0.2, "Before", BOUND_COLOR, self.before),
            (0.2, "After", MEASURED_COLOR, self.after),
        ]:
            if found is None:
                continue
            shares = {"Floor": found.floor}
            if found.risk:
                shares |= {"Forest's risk, at least": found.risk[0], "Forest's risk, at most": found.risk[1]}
            if found.accuracy is not None:
                shares["Forest's errors"] = 1 - found.accuracy
            ax.barh(np.arange(len(shares)) + shift, list(shares.values()), 0.38, color=color, label=name)
            names = list(shares)
        classes = self._most_affected(_CLASSES_PLOTTED)
        for label, own in classes.items():
            if own.recall_before is not None and own.recall_after is not None:
                recalls, places = [own.recall_before, own.recall_after], len(names) + np.array([-0.15, 0.15])
                ax.scatter(recalls, places, color=[BOUND_COLOR, MEASURED_COLOR], clip_on=False)
                names.append(f"Recall of {_name(label)}")
        for label, own in classes.items():
            ax.hlines(len(names), 0, own.changed, MUTED_COLOR, linewidth=6)
            text = (
                f"{own.n_relabelled + own.n_dropped:,} of {own.n_rows:,}, and {own.n_to_review:,} to review"
            )
            is_long = own.changed > 0.5
            ax.annotate(
                text, (0 if is_long else own.changed, len(names)), (4, 8 if is_long else 0),
                textcoords="offset points", va="center", fontsize="small",
            )  # fmt: skip
            names.append(f"Changed in {_name(label)}")
        ax.set_yticks(range(len(names)), names, parse_math=False)
        ax.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        if self.before:
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax

    def _lines(self) -> list[str]:
        lines = [self._headline()]
        for trigger in self.triggers:
            is_kept = self.keep[trigger.rows].any()
            start = "Kept for review the rows of a possible" if is_kept else "Dropped the rows of a suspected"
            lines.append(f"{start} backdoor. {trigger}")
        if n_suspect := int(np.sum(self.review & ~np.isnan(self.scores))):
            lines.append(
                f"Kept {counted(n_suspect, 'suspect label')}, which the data cannot tell from true ones of "
                "classes that overlap. Observed outcomes, such as defaults, often look so."
            )
        if self.n_to_review:
            lines.append(
                f"If you know that the rows to review are bad, {option('drop_suspects')} drops them."
            )
        lines += [*annotator_lines(self.annotators), *self._class_lines()]
        if thinned := [label for label, own in self.by_class.items() if own.changed > 0.5]:
            lines.append(
                f"Most rows lost the label {listed(thinned)}. Look at them: a rare class can pass for noise."
            )
        if self.before and self.after:
            lines += self._compared(self.before, self.after)
        if self.n_relabelled or self.n_dropped:
            lines.append(
                "The repaired labels are no longer independent draws, so a later floor needs a separate "
                "test set."
            )
        return [*lines, "Wrong labels and triggers may remain."]

    def _headline(self) -> str:
        text = (
            f"Of {counted(len(self.keep), 'row')}, relabelled {self.n_relabelled:,} and dropped "
            f"{self.n_dropped:,}"
        )
        if self.n_to_review:
            text += f", and kept {self.n_to_review:,} for review"
        text += " (empirical)."
        most, own = max(self.by_class.items(), key=lambda item: item[1].changed)
        if own.changed:
            text += f" The label {_name(most)} lost the largest share of its rows, {percent_up(own.changed)}"
            text += (
                "."
                if own.recall_before is None
                else f", and a forest's recall of it went {_recall_change(own)}."
            )
        for label, own in self._most_affected(_CLASSES_LISTED).items():
            if label != most and own.has_lost_recall(self.delta / len(self.by_class)):
                text += f" A forest's recall of the label {_name(label)} fell {_recall_change(own)}."
        return text

    def _most_affected(self, count: int) -> dict[Any, RepairedClass]:
        def harm(item: tuple[Any, RepairedClass]) -> tuple[float, float]:
            own = item[1]
            return max(own.changed, own.recall_lost), own.n_to_review / own.n_rows

        return dict(sorted(self.by_class.items(), key=harm, reverse=True)[:count])

    def _class_lines(self) -> list[str]:
        classes = self._most_affected(_CLASSES_LISTED)
        has_recall = any(own.recall_before is not None for own in classes.values())
        lines = [
            ["label", "rows", "relabelled", "dropped", "review", *(["before", "after"] if has_recall else [])]
        ]
        for label, own in classes.items():
            counts = own.n_rows, own.n_relabelled, own.n_dropped, own.n_to_review
            recalls = (own.recall_before, own.recall_after) if has_recall else ()
            shares = ("-" if recall is None else f"{recall:.1%}" for recall in recalls)
            lines.append([_name(label), *(f"{count:,}" for count in counts), *shares])
        heading = "By given label"
        if len(classes) < len(self.by_class):
            heading = f"The {len(classes)} most affected of {len(self.by_class):,} given labels"
        if has_recall:
            heading += ", with a forest's recall before and after"
        return [f"{heading}:", table(lines)]

    def _compared(self, *both: RepairOutcome) -> list[str]:
        lines = [["", "before", "after"], ["floor, at least", *(percent_down(one.floor) for one in both)]]
        if risks := [one.risk for one in both if one.risk]:
            lines.append(
                ["forest's risk", *(f"{percent_down(low)} to {percent_up(high)}" for low, high in risks)]
            )
        if self._tested != "unlabelled":
            lines.append(["forest's accuracy", *(f"{one.accuracy:.1%}" for one in both)])
        caveat = {
            "held out": "These rows were held out, and the rest repaired without them. The forest is "
            "judged by their given labels, so wrong ones count against it.",
            "unlabelled": "The test rows have no trusted labels, so the forest's risk counts only changes of "
            "its own answer.",
            "labelled": "",
        }
        return [
            f"On {counted(self.n_test, 'untouched test row')}, {within(self.threat).rstrip(',')}, with "
            f"{confidence(self.delta)} confidence in the bounds:",
            table(lines),
            f"The forest has {N_TREES} trees, and is trained on each set. {caveat[self._tested]}".strip(),
        ]


def _name(label: Any) -> str:
    """Quote and shorten a label. The middle goes, since long labels often share a start."""
    name, half = repr(label), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}..{name[1 - half :]}"


def _recall_change(own: RepairedClass) -> str:
    return f"from {own.recall_before:.1%} to {own.recall_after:.1%}"


@takes_settings
def repair(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    relabel: bool = True,
    drop_suspects: bool = False,
    pred_probs: Any = None,
    compare: bool = True,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    text: str | None = None,
    encoder: PathLike | None = None,
    cache: bool = True,
    time_limit: float | None = None,
    scale: Scale | None = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> Repair:
    """Drop the rows of backdoor triggers, fix or drop wrong labels, and measure what that gains.

    Labels are changed only between classes whose noise the data can tell from overlap. There, a row is
    relabelled where another label is at least 90% likely, and else dropped if its own is more likely wrong
    than right. A row that then still makes its neighbours vulnerable is dropped from a chance of 20%. Other
    suspects, and the rows of a trigger whose evidence is not overwhelming, are kept and marked for review.
    Where annotators disagree, a row gets the likeliest of their labels. X and y are not changed. The new
    labels are no independent draws, so later floors need their own `X_test`.

    Parameters
    ----------
    X, y, pred_probs, groups, text, encoder, cache
        As in `rank_labels`.
    radius : float or Threat
        What the attacker may do.
    relabel : bool
        With False, rows are only dropped.
    drop_suspects : bool
        Also drop the rows that would be kept for review. That assumes that a label which looks wrong is
        wrong, which is false of observed outcomes such as defaults or fraud.
    compare : bool
        Measure the floor and a random forest before and after. It takes most of the time.
    X_test, y_test_clean : optional
        The rows to compare on, as in `risk_floor`. Without them a fifth of X is held out, and the rest is
        repaired once more by itself, without `pred_probs`, which have seen the held-out rows.
    time_limit : float, optional
        Seconds for the search of each of the two forests.
    scale, norm, delta, rng, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    Repair

    Examples
    --------
    >>> import numpy as np, certify
    >>> X = np.random.default_rng(0).random((1000, 2))
    >>> truth = X[:, 0] > 0.5
    >>> fixed = certify.repair(X, certify.corrupt.uniform_noise(truth, 0.1), radius=0.05)
    >>> bool(np.mean((fixed.labels != truth)[fixed.keep]) < 0.02), fixed.after.floor < fixed.before.floor / 3
    (True, True)
    """
    threat, execution = as_threat(radius, norm, scale=scale), as_execution(**settings)
    delta, seed, _ = as_fraction(delta, "delta"), as_seed(rng), deadline_after(time_limit)
    has_norm = norm is not DEFAULT_NORM or isinstance(radius, Threat)
    others = {"X_test": X_test, "y_test_clean": y_test_clean, "groups": groups}
    sample, texts, is_unreadable = sample_and_texts(
        X, y, threat, execution, text=text, encoder=encoder, cache=cache, has_norm=has_norm, **others
    )
    given, held_out = as_probabilities(pred_probs, sample.labels), sample.test is None
    changes_in = partial(_changes_to, seed=seed, relabel=bool(relabel), drop_suspects=bool(drop_suspects))
    parts = [partial(changes_in, sample, texts, is_unreadable, given=given)]
    split, before, after, predictions = split_of(sample, seed), None, None, []
    n_draws = len(sample) if sample.groups is None else sample.groups.max() + 1
    original = split.separated() if compare and (n_draws >= _FEWEST_COMPARED or not held_out) else None
    if original is not None and held_out:
        part = None if texts is None else texts.part(split.training)
        parts.append(partial(changes_in, original, part, is_unreadable[split.training], given=None))
    with fitting_quietly():
        found = side_by_side(parts, sample.table.values, execution)
    changes, tried = found[0], found[-1]
    if original is not None:
        (before, predicted_before), (after, predicted_after) = (
            evaluate(rows, split.probe_labels, delta / 4, seed, execution, time_limit)
            for rows in (original, tried.applied_to(original))
        )
        predictions = [predicted_before, predicted_after]
    is_labelled = sample.test_labels is not None
    return Repair(
        threat=sample.threat,
        delta=delta,
        keep=changes.keep,
        labels=sample.labels.classes[changes.codes],
        relabelled=changes.codes != sample.labels.codes,
        review=changes.review,
        by_class=_repaired_classes(
            sample.labels, changes, split.probe_labels if before else None, predictions
        ),
        scores=changes.p_wrong,
        triggers=changes.triggers,
        before=before,
        after=after,
        n_test=len(split.probes) if before else 0,
        annotators=annotators_of(sample.annotations, changes.p_right),
        _given=sample.labels,
        _alternatives=changes.alternatives,
        _ids=sample.ids,
        _tested="held out" if held_out else "labelled" if is_labelled else "unlabelled",
        _sampling=split.assumptions(),
    )


@dataclass(frozen=True, eq=False)
class _Changes:
    keep: Mask
    codes: Codes
    review: Mask
    """The suspects that are kept as they are."""
    alternatives: Codes
    p_wrong: Reals
    """It is NaN for a trigger's rows, whose labels are not judged."""
    triggers: tuple[Trigger, ...]
    p_right: Reals | None

    def applied_to(self, sample: Sample) -> Sample:
        relabelled = replace(sample, labels=Labels(self.codes, sample.labels.classes))
        return sample_of_rows(relabelled, np.flatnonzero(self.keep))


def _changes_to(
    sample: Sample,
    texts: Table | None,
    is_unreadable: Mask,
    execution: Execution,
    *,
    seed: int,
    relabel: bool,
    drop_suspects: bool,
    given: Reals | None,
) -> _Changes:
    """Decide about each row. A trigger's rows are set aside first, since they vouch for each other."""
    searched = sample if texts is None else replace(sample, table=texts, test=None)
    search = triggers_in(searched, np.random.default_rng(seed), execution)
    posterior = label_posterior(sample, seed, execution, given=given, skipped=search.flagged | is_unreadable)
    # That an annotator gave the other label shows that one of the two is a mistake, whatever the overlap.
    is_disputed = np.zeros(len(sample), bool)
    if (votes := sample.annotations) is not None:
        is_disputed[votes.rows[votes.labels.codes == posterior.alternatives[votes.rows]]] = True
    is_noise, is_outvoted = posterior.is_noise | is_disputed, is_disputed & (posterior.p_alternative > LIKELY)
    is_sure = (is_outvoted | is_noise & (posterior.p_alternative >= SURE)) & relabel
    is_suspect = search.flagged | (posterior.p_wrong > LIKELY) & ~is_sure
    keep = ~(is_suspect & (is_noise | drop_suspects))
    for trigger in search.triggers:
        keep[trigger.rows] &= not trigger.overwhelming
    codes = np.where(is_sure, posterior.alternatives, sample.labels.codes)

    # A label that still makes its neighbours vulnerable costs more, so a smaller chance is enough to drop it.
    rows = np.flatnonzero(keep)
    doubts = np.where(is_outvoted, 1 - posterior.p_alternative, posterior.p_wrong)
    if (is_doubtful := (posterior.is_noise & (doubts > DOUBTFUL))[rows]).any():
        geometry = geometry_of(sample)
        geometry = replace(geometry, rows=part_of(geometry.rows, rows))
        keep[rows] = ~(
            is_doubtful & (blame_scores(geometry, codes[rows], sample.threat.radius, execution) > 0)
        )
    codes = np.where(keep, codes, sample.labels.codes)
    p_wrong = np.where(search.flagged, np.nan, posterior.p_wrong)
    return _Changes(
        keep, codes, is_suspect & keep, posterior.alternatives, p_wrong, search.triggers, posterior.p_right
    )


def _repaired_classes(
    given: Labels, changes: _Changes, test_labels: Labels | None, predictions: list[Codes]
) -> dict[Any, RepairedClass]:
    """Count the changes in each class. `predictions` are those of the forests before and after."""
    n_classes = len(given.classes)
    masks = np.ones_like(changes.keep), changes.codes != given.codes, ~changes.keep, changes.review
    counts = [np.bincount(given.codes[mask], minlength=n_classes).tolist() for mask in masks]
    counts.append(
        [0] * n_classes
        if test_labels is None
        else np.bincount(test_labels.codes, minlength=n_classes).tolist()
    )
    recalls = (
        [[None] * n_classes] * 2
        if test_labels is None
        else [_recalls(test_labels, own) for own in predictions]
    )
    return {
        label: RepairedClass(*(column[code] for column in (*counts, *recalls)))
        for code, label in enumerate(given.classes.tolist())
        if counts[0][code]
    }


def _recalls(test_labels: Labels, predictions: Codes) -> list[Any]:
    n_classes = len(test_labels.classes)
    sizes = np.bincount(test_labels.codes, minlength=n_classes).tolist()
    hits = np.bincount(test_labels.codes[predictions == test_labels.codes], minlength=n_classes).tolist()
    return [n_hits / size if size else None for n_hits, size in zip(hits, sizes, strict=True)]
