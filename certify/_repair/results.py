"""A repaired training set."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from certify._backdoors.triggers import Trigger
from certify._core.arrays import Codes
from certify._core.assumptions import Assumption, applying
from certify._core.labels import Labels
from certify._core.options import option
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.terminal import table
from certify._core.wording import Evidence, confidence, counted, listed, percent_down, percent_up
from certify._threat import Threat, UnderThreat, within

from .by_class import RepairedClass
from .outcomes import N_TREES, RepairOutcome
from .points import Floats
from .separation import LIKELY, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tested = Literal["held out", "unlabelled", "labelled"]

_CLASSES_LISTED, _CLASSES_PLOTTED, _LONGEST_NAME = 10, 4, 18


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
    scores: Floats
    triggers: tuple[Trigger, ...]
    before: RepairOutcome | None
    after: RepairOutcome | None
    n_test: int
    _given: Labels
    _rivals: Codes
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
        return (Assumption.NOISE_BY_CLASS, *((*self._sampling, *compared) if self.before else ()))

    def to_dataframe(self, *, review: bool = False) -> Any:
        """The changes as a pandas DataFrame: a line for each row that is dropped or relabelled.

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
            rivals = self._given.classes[self._rivals[rows]].astype(object)
            columns["reason"] = np.where(is_trigger, "possible trigger", "suspect label")
            columns |= {"label": labels, "suggested": np.where(is_trigger, nothing, rivals)}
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
        """The floor and the forest before and after, and the classes that are most affected."""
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
        lines += self._class_lines()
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
                "." if own.recall_before is None else f", and a forest's recall of it went {_recalls(own)}."
            )
        for label, own in self._most_affected(_CLASSES_LISTED).items():
            if label != most and own.has_lost_recall(self.delta / len(self.by_class)):
                text += f" A forest's recall of the label {_name(label)} fell {_recalls(own)}."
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
    """Quoted and short. The middle goes, since long labels often share a start."""
    name, half = repr(label), _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}..{name[1 - half :]}"


def _recalls(own: RepairedClass) -> str:
    return f"from {own.recall_before:.1%} to {own.recall_after:.1%}"
