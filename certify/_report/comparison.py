"""What changed between two audits."""

from dataclasses import dataclass

from certify._core.terminal import table, wrapped
from certify._core.wording import counted, percent_down, percent_up

from .contents import Contents

_TRAIN_ERROR = 0.01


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

    def regressions(self, rise: float) -> list[str]:
        """What got worse, by more than `rise` where it is a share."""
        old, new = self.old, self.new
        was, now = ((report.model.upper_bound if report.model else None) or 1 for report in (old, new))
        found = {
            "the floor rose": new.floor.lower_bound - old.floor.lower_bound > rise,
            "the model's upper end rose": now - was > rise,
            "a trigger appeared": len(new.triggers or ()) > len(old.triggers or ()),
        }
        return [text for text, holds in found.items() if holds]

    def __str__(self) -> str:
        figures = [_figures(report) for report in (self.old, self.new)]
        names = dict.fromkeys([*figures[0], *figures[1]])
        lines = [["", "old", "new"], *([name, *(side.get(name, "-") for side in figures)] for name in names)]
        before, after = (
            {row.index if row.id is None else row.id for row in report.rows}
            for report in (self.old, self.new)
        )
        can_match = self.old.data.n_rows == self.new.data.n_rows or all(
            row.id is not None for report in (self.old, self.new) for row in report.rows[:1]
        )
        notes = [
            f"Not like for like: {self.obstacle}." if self.obstacle else "",
            f"No longer to re-check: {counted(len(before - after), 'row')}. Newly: {len(after - before):,}."
            if can_match
            else "",
            *(f"New warning: {warning}" for warning in self.new.warnings if warning not in self.old.warnings),
            "A floor is a lower bound: a fall does not show that models became robust. Small changes come "
            "from sampling alone.",
        ]
        return "\n".join([table(lines), *map(wrapped, filter(None, notes))])


def _figures(report: Contents) -> dict[str, str]:
    model, tradeoff = report.model, report.tradeoff
    figures = {
        "rows": f"{report.data.n_rows:,}",
        "floor": percent_down(report.floor.lower_bound),
        "vulnerable probes": f"{report.floor.n_vulnerable:,} of {report.floor.n_probes:,}",
        "conflict bound": percent_down(report.conflicts.lower_bound),
        "rows to re-check": f"{len(report.rows):,}",
    }
    if tradeoff is not None:
        figures[f"floor at {_TRAIN_ERROR:.0%} training error"] = percent_down(tradeoff.at(_TRAIN_ERROR))
    if model is not None and model.lower_bound is not None:
        figures["model's risk"] = f"{percent_down(model.lower_bound)} to {percent_up(model.upper_bound or 1)}"
    return figures | ({} if report.triggers is None else {"triggers": str(len(report.triggers))})
