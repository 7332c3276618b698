"""Suspected backdoor triggers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from certify._backdoors.triggers import NO_PROOF, TO_TOLERANCE, TriggerSummary, triggers_in

from ..context import AuditContext
from . import Difference, Headline, PageRegion, Section, Topic


def measure_triggers(context: AuditContext) -> tuple[TriggerSummary, ...]:
    sample = context.embedded.for_triggers(context.sample) if context.embedded else context.sample
    search = triggers_in(sample, np.random.default_rng(context.seed), context.execution)
    return tuple(map(TriggerSummary.of, search.triggers))


@dataclass(frozen=True)
class TriggersSection(Section):
    template = "triggers.html"
    no_proof = f"{NO_PROOF} {TO_TOLERANCE}"

    triggers: tuple[TriggerSummary, ...] | None
    """None in a report whose audit did not search for them."""

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.TOP if self.triggers else PageRegion.BACKGROUND

    def headlines(self) -> list[Headline]:
        return [
            Headline(
                Topic.TRIGGER,
                "Suspected backdoor.",
                f"{len(trigger.rows):,}",
                "rows with a trigger",
                trigger.sentence,
            )
            for trigger in self.triggers or ()
        ]

    def summary_lines(self, topic: Topic) -> list[tuple[str, str]]:
        none = "None found, which is no proof of a clean set. For predictions that poison cannot change, "
        none += "see certify train --parts."
        return [("Triggers:", none)] if self.triggers == () else []

    def difference(self, old: Self) -> Difference:
        was, now = (
            None if section.triggers is None else str(len(section.triggers)) for section in (old, self)
        )
        notes = [f"New trigger: {trigger.sentence}" for trigger in self._new_since(old)]
        return Difference([("triggers", was, now)], notes)

    def regressions(self, old: Self, rise: float, *, is_comparable: bool) -> list[str]:
        # The search uses no threat, so any two audits can be compared.
        return ["a trigger appeared"] if self._new_since(old) else []

    def failures(self, limit: float) -> list[str]:
        if not self.triggers:
            return []
        return ["the rows seem to hold a backdoor, whatever the floor; certify triggers shows it"]

    def _new_since(self, old: Self) -> list[TriggerSummary]:
        return [
            new
            for new in self.triggers or ()
            if not any(_is_same(known, new) for known in old.triggers or ())
        ]


def _is_same(old: TriggerSummary, new: TriggerSummary) -> bool:
    """Words and values are known by their description. Two patterns in images may share one."""
    if (old.target, old.description) != (new.target, new.description):
        return False
    return old.picture == new.picture or 2 * len(set(old.rows) & set(new.rows)) > len(new.rows)
