"""A repaired training set."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption, applying
from certify._core.labels import Labels
from certify._core.plotting import BOUND_COLOR, MEASURED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.terminal import table
from certify._core.wording import Evidence, confidence, counted, listed, percent_down, percent_up
from certify._inputs import Threat, UnderThreat, within
from certify._triggers import Trigger

from .changes import Mask
from .outcomes import N_TREES, RepairOutcome
from .points import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tested = Literal["held out", "unlabelled", "labelled"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Repair(Result, UnderThreat):
    """The rows to keep and their labels: train on `X[keep]` and `labels[keep]`.

    Attributes
    ----------
    keep, relabelled : array of bool
        For each row of X. A relabelled row is kept.
    labels : array
        One for every row of X. A dropped row has the label that it was given.
    scores : array of float
        The estimated chance that the given label was wrong; NaN for the rows of a trigger.
    triggers : tuple of Trigger
        Their rows are dropped.
    before, after : RepairOutcome, or None with `compare=False`
        All of their bounds hold together with probability `1 - delta`.
    n_test : int
        The rows that those were measured on.
    """

    evidence: ClassVar[Evidence] = "empirical"
    _shown = ("n_relabelled", "n_dropped", "before", "after")

    threat: Threat
    delta: float
    keep: Mask
    labels: NDArray[Any]
    relabelled: Mask
    scores: Floats
    triggers: tuple[Trigger, ...]
    before: RepairOutcome | None
    after: RepairOutcome | None
    n_test: int
    _given: Labels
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
    def assumptions(self) -> tuple[str, ...]:
        compared = applying({Assumption.BLIND_RADIUS: True, Assumption.ANY_POINT: True})
        return (Assumption.NOISE_BY_CLASS, *((*self._sampling, *compared) if self.before else ()))

    def to_dataframe(self) -> Any:
        """The changes as a pandas DataFrame: a line for each row that is dropped or relabelled."""
        import pandas

        rows = np.flatnonzero(self.relabelled | ~self.keep)
        is_kept, scores = self.keep[rows], self.scores[rows]
        columns = {
            "row": rows,
            **({} if self._ids is None else {"id": self._ids[rows]}),
            "action": np.where(is_kept, "relabel", "drop"),
            "reason": np.select(
                [np.isnan(scores), scores > 0.5], ["trigger", "wrong label"], "doubtful label"
            ),
            "label": self._given.values[rows],
            "new_label": np.where(is_kept, self.labels[rows].astype(object), np.array(None)),
            "score": scores.round(3),
        }
        return pandas.DataFrame(columns)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The floor, the forest's risk and its errors, before and after."""
        from matplotlib.ticker import PercentFormatter

        if self.before is None or self.after is None:
            raise ValueError("there is nothing to plot after compare=False")
        ax = axes_or_new(ax)
        for shift, name, color, found in [
            (-0.2, "Before", BOUND_COLOR, self.before),
            (0.2, "After", MEASURED_COLOR, self.after),
        ]:
            shares = {"Floor": found.floor}
            if found.risk:
                shares |= {"Forest's risk, at least": found.risk[0], "Forest's risk, at most": found.risk[1]}
            if found.accuracy is not None:
                shares["Forest's errors"] = 1 - found.accuracy
            ax.barh(np.arange(len(shares)) + shift, list(shares.values()), 0.38, color=color, label=name)
        ax.set_yticks(range(len(shares)), list(shares))
        ax.set(xlim=(0, 1), ylim=(len(shares) - 0.4, -0.6))
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax

    def _lines(self) -> list[str]:
        given, n_classes = self._given.codes, len(self._given.classes)
        n_left = np.bincount(given[self.keep & ~self.relabelled], minlength=n_classes)
        thinned = self._given.classes[2 * n_left < np.bincount(given, minlength=n_classes)].tolist()
        return [
            f"Of {counted(len(self.keep), 'row')}, relabelled {self.n_relabelled:,} and dropped "
            f"{self.n_dropped:,} (empirical).",
            *(f"Dropped the rows of a suspected backdoor. {trigger}" for trigger in self.triggers),
            f"Most rows lost the label {listed(thinned)}. Look at them: a rare class can pass for noise."
            * bool(thinned),
            *(self._compared(self.before, self.after) if self.before and self.after else ()),
            "The repaired labels are no longer independent draws, so a later floor needs a separate test "
            "set. Wrong labels and triggers may remain.",
        ]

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
