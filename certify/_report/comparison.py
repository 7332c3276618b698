"""What changed between two audits."""

from dataclasses import dataclass

from certify._backdoors.triggers import TriggerSummary
from certify._core.terminal import table, wrapped
from certify._core.wording import counted, listed, percent_down, percent_up
from certify._models import ClassRisk

from .contents import Contents
from .parts import ModelRisk, Name
from .sentences import shortfall_line

_TRAIN_ERROR = 0.01
_CLASSES_LISTED = 5


@dataclass(frozen=True)
class Comparison:
    old: Contents
    new: Contents

    @property
    def obstacle(self) -> str | None:
        """Why the two floors answer different questions, if they do."""
        old, new = self.old, self.new
        differences = {
            "encoders": (old.embedding and old.embedding.revision)
            != (new.embedding and new.embedding.revision),
            "threats": old.threat != new.threat,
            "training errors": old.floor.train_error != new.floor.train_error,
            "confidence levels": old.delta != new.delta,
            "uses of test labels": old.data.labelled != new.data.labelled,
        }
        return next(
            (f"the audits have different {what}" for what, differ in differences.items() if differ), None
        )

    @property
    def new_triggers(self) -> list[TriggerSummary]:
        old = self.old.triggers or ()
        return [new for new in self.new.triggers or () if not any(_is_same(known, new) for known in old)]

    def regressions(self, rise: float) -> list[str]:
        """What got worse, by more than `rise` where it is a share."""
        old, new, found = self.old, self.new, []
        if self.obstacle is None:
            was, now = ((report.model.upper_bound if report.model else None) or 1 for report in (old, new))
            if new.floor.lower_bound - old.floor.lower_bound > rise:
                found.append("the floor rose")
            if now - was > rise:
                found.append("the model's upper end rose")
            elif old.model and new.model and _rise(old.model, new.model) > rise:
                found.append("the model's risk rose")
            if risen := [label for label, amount in self._rises_by_class.items() if amount > rise]:
                found.append(f"the model's risk rose on {listed(risen, _CLASSES_LISTED)}")
        if self.new_triggers:  # The search for triggers uses no threat.
            found.append("a trigger appeared")
        return found

    @property
    def _rises_by_class(self) -> dict[Name, float]:
        """For the classes of both models, the greatest rise first."""
        old, new = (_by_class(report) for report in (self.old, self.new))
        if self.old.data.held_out != self.new.data.held_out:  # Labels make the classes in only one of them.
            return {}
        rises = {label: _rise(old[label], risk) for label, risk in new.items() if label in old}
        return dict(sorted(rises.items(), key=lambda entry: -entry[1]))

    def __str__(self) -> str:
        risen = [label for label, amount in self._rises_by_class.items() if amount > 0]
        worst = [*_by_class(self.new), *_by_class(self.old)]
        labels = list(dict.fromkeys([*worst[:1], *risen, *worst]))[:_CLASSES_LISTED]
        figures = [_figures(report, labels) for report in (self.old, self.new)]
        names = [name for name in figures[0] if any(side[name] for side in figures)]
        lines = [["", "old", "new"], *([name, *(side[name] or "-" for side in figures)] for name in names)]
        before, after = (
            {row.index if row.id is None else row.id for row in report.rows}
            for report in (self.old, self.new)
        )
        can_match = self.old.data.n_rows == self.new.data.n_rows or all(
            row.id is not None for report in (self.old, self.new) for row in report.rows[:1]
        )
        shortfall = shortfall_line(self.new)
        notes = [
            *(f"New trigger: {trigger.sentence}" for trigger in self.new_triggers),
            f"Not like for like: {self.obstacle}." if self.obstacle else "",
            f"The new floor rests on next to nothing. {shortfall}" if shortfall else "",
            f"No longer to re-check: {counted(len(before - after), 'row')}. Newly: {len(after - before):,}."
            if can_match
            else "",
            *(f"New warning: {warning}" for warning in self.new.warnings if warning not in self.old.warnings),
            "A floor is a lower bound: a fall does not show that models became robust. Small changes come "
            "from sampling alone.",
        ]
        return "\n".join([table(lines), *map(wrapped, filter(None, notes))])


def _is_same(old: TriggerSummary, new: TriggerSummary) -> bool:
    """Words and values are known by their description. Two patterns in images may share one."""
    if (old.target, old.description) != (new.target, new.description):
        return False
    return old.picture == new.picture or 2 * len(set(old.rows) & set(new.rows)) > len(new.rows)


def _by_class(report: Contents) -> dict[Name, ClassRisk]:
    return report.model.by_class if report.model else {}


def _rise(old: ModelRisk | ClassRisk, new: ModelRisk | ClassRisk) -> float:
    """The share alone would jump with one row of a small class, and the limit alone with more test rows."""
    if old.lower_bound is None or new.lower_bound is None:
        return new.risk - old.risk
    return min(new.risk - old.risk, new.lower_bound - old.lower_bound)


def _figures(report: Contents, labels: list[Name]) -> dict[str, str | None]:
    tradeoff, by_class = report.tradeoff, _by_class(report)
    with_errors = None if tradeoff is None else percent_down(tradeoff.at(_TRAIN_ERROR))
    return {
        "model's risk": _interval(report.model),
        **{f"on {label!r:.24}": _interval(by_class.get(label)) for label in labels},
        "triggers": None if report.triggers is None else str(len(report.triggers)),
        "floor": percent_down(report.floor.lower_bound),
        f"floor at {_TRAIN_ERROR:.0%} training error": with_errors,
        "vulnerable probes": f"{report.floor.n_vulnerable:,} of {report.floor.n_probes:,}",
        "conflict bound": percent_down(report.conflicts.lower_bound),
        "rows": f"{report.data.n_rows:,}",
        "rows to re-check": f"{len(report.rows):,}",
    }


def _interval(risk: ModelRisk | ClassRisk | None) -> str | None:
    if risk is None:
        return None
    if risk.lower_bound is None:
        return f"{percent_down(risk.risk)} measured"
    return f"{percent_down(risk.lower_bound)} to {percent_up(risk.upper_bound or 1)}"
