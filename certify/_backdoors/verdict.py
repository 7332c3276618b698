"""The result of screening a training set, in figures and in words."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._bounds import ConflictBound
from certify._core.results import Result
from certify._core.wording import Evidence, counted, percent_down, percent_up
from certify._threat import Threat, UnderThreat, every_classifier, threat_lines, within

from .held_out import HeldOutLoss
from .limit_bars import Bars, plot_against_limit
from .triggers import TriggerSearch

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Verdict = Literal["accept", "reject", "inconclusive"]

_LEAST_GAP, _MOST_GAP = 0.05, 0.1
_CAUSES = "Poison, label noise and too large a radius can each cause that."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Screening(UnderThreat, Result):
    """The verdict on a training set.

    Attributes
    ----------
    verdict : {"accept", "reject", "inconclusive"}
    evidence : {"proved", "empirical"} or None
        For the loss on the given rows; `held_out` has its own. None if the verdict is "inconclusive".
    model : Learner or None
        The fitted copy of the learner, if the verdict is "accept". It never saw the held-out rows.
    max_loss : float
    loss : float or None
        The fitted model's robust loss on all rows of X, if a model was fitted. A matched pair of which
        the learner's attack broke neither row adds one row to it.
    rows : array of int
        The rows concerned: those that count against the fitted model, and both of each such pair. With no
        model, all that are in matched pairs. A found trigger adds its rows, and they alone are listed if it
        alone rejects the set.
    conflicts : ConflictBound
        The bound for every classifier. Its `save` writes the proof of a proved rejection.
    trigger_search : TriggerSearch
        What `find_triggers` gives. If it finds any, the verdict is "reject".
    held_out : HeldOutLoss or None
        The fitted model's loss on the test rows or, with none, on a held-out fifth of X. None if those
        would be too few to show that the loss carries over.
    """

    _shown = ("verdict", "evidence", "max_loss", "loss", "radius", "norm")

    verdict: Verdict = "inconclusive"
    evidence: Evidence | None = None
    max_loss: float
    loss: float | None = None
    threat: Threat
    rows: NDArray[np.integer]
    conflicts: ConflictBound
    trigger_search: TriggerSearch
    assumptions: tuple[str, ...]
    model: Any = None
    held_out: HeldOutLoss | None = None
    _delta: float
    _is_by_search: bool = False
    _memorizes: bool = False
    _unbeaten: Any = None
    """The most common label, if the model is not shown to do better than always answering it."""

    @property
    def _max_new_loss(self) -> float:
        """Every fit does best on its own rows, so the limit on new ones may be about twice `max_loss`."""
        return self.max_loss + min(max(self.max_loss, _LEAST_GAP), _MOST_GAP, (1 - self.max_loss) / 2)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The losses beside `max_loss`, or the triggers if those alone reject the set."""
        if self._is_by_search:
            return self.trigger_search.plot(ax)
        from matplotlib.ticker import PercentFormatter

        bars: Bars = {"Every classifier,\nat least": (self.conflicts.lower_bound, percent_down)}
        if self.loss is not None:
            bars["Fitted model"] = self.loss, percent_up
        if self.held_out is not None:
            bars["Fitted model on new\nrows, at most"] = self.held_out.upper_bound, percent_up
        ax = plot_against_limit(ax, bars, self.max_loss, "max_loss")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="Robust loss", title=self._heading())
        return ax

    def _heading(self) -> str:
        return self.verdict.capitalize() + (f" ({self.evidence})" if self.evidence else "")

    def _lines(self) -> list[str]:
        search = self.trigger_search
        found = f"{counted(len(search.triggers), 'backdoor trigger')} in {search.flagged.sum():,} of the rows"
        if self._is_by_search:
            first = f"{self._heading()}: a search for triggers of any size found {found}. Others may remain."
            loss = self.conflicts.lower_bound if self.loss is None else self.loss
            whose = (
                "Conflicts force a robust loss of"
                if self.loss is None
                else "The fitted model has robust loss"
            )
            measured = f"{whose} {percent_down(loss) if self.loss is None else percent_up(loss)}"
            aside = f"{measured} {self._against_limit(loss)}. That does not make the rows safe to train on."
            return [first, *map(str, search.triggers), aside, *threat_lines(self.threat)]
        finding, *details = self._without_model() if self.loss is None else self._of_model(self.loss)
        outcome = found if search.found else "none, which is no proof of a clean set"
        covered = (
            f"That covers only triggers {self._reach}; a search for triggers of any size found {outcome}."
        )
        first = f"{self._heading()}: {finding} {covered}"
        return [first, *map(str, search.triggers), *details, *threat_lines(self.threat)]

    @property
    def _reach(self) -> str:
        return within(self.threat, "{:.12g}".format).removesuffix(",")

    def _against_limit(self, loss: float) -> str:
        side = "above" if loss > self.max_loss else "not above"
        rows = counted(self.conflicts.n_rows, "row")
        return f"on these {rows} {self._reach}, {side} the limit of {100 * self.max_loss:.10g}%"

    def _without_model(self) -> list[str]:
        least = self.conflicts.lower_bound
        where = f"{percent_down(least)} {self._against_limit(least)}"
        if self.verdict == "reject":
            claim = f"{every_classifier(self.threat)} has robust loss at least {where}."
            return [claim, _CAUSES, *self.conflicts._details()]
        if len(self.conflicts._labels.classes) == 1:
            return ["all rows have the same label, so a constant answer is robust and nothing can be learnt."]
        return [
            f"conflicts force a robust loss of {where}.",
            "Poison with no row of another label nearby causes no conflict: only a learner can accept.",
            *self.conflicts._details(),
        ]

    def _of_model(self, loss: float) -> list[str]:
        claim = f"the fitted model has robust loss {percent_up(loss)} {self._against_limit(loss)}"
        unseen = self.held_out.sentence if self.held_out else ""
        unskilled = "" if self._unbeaten is None else (
            f"On rows that it never saw, it is not shown to beat always answering {self._unbeaten!r}. The "
            "labels may be unrelated to the rows, the radius too large, or the other labels too rare."
        )  # fmt: skip
        if self.verdict == "reject":
            least = (
                f"A better learner may reach less, but not under {percent_down(self.conflicts.lower_bound)}."
            )
            return [f"{claim}.", _CAUSES, unskilled, least, unseen]
        if self.verdict == "accept":
            return [
                f"{claim}.",
                "A stronger attack may find more." if self.evidence == "empirical" else "",
                unseen,
                "This speaks only of that model. The rows may still hold poison, and ordinary training on "
                "them may still learn a backdoor.",
            ]
        if self._memorizes:
            return [f"{claim}.", "It memorises any isolated poison, so that shows nothing.", unseen]
        if self.held_out and self.held_out.upper_bound <= self._max_new_loss:
            doubt = (
                ", but it may have learnt nothing" if unskilled else ", though not on those it was fitted on"
            )
            return [f"{claim}{doubt}.", unskilled, unseen]
        finding = f"{claim}, and it is not shown to stay within {100 * self._max_new_loss:.6g}% on new rows."
        return [finding, unseen, unskilled, self._rows_lacking()]

    def _rows_lacking(self) -> str:
        if self.held_out and self.held_out.estimate >= self._max_new_loss:
            return "It does worse on rows that it never saw, so it may have memorised poison."
        needed = math.ceil(math.log(self._delta) / math.log1p(-self._max_new_loss))
        if self.held_out and self.held_out.n_rows >= needed:
            return "More clean test rows could settle it."
        return (
            f"That takes at least {counted(needed, 'clean test row')}, or {5 * needed:,} rows of which a "
            "fifth is held out. Rows of one group count as one."
        )
