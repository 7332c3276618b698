"""Suspected backdoor triggers, shortcuts, and what the search could have seen."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from certify._backdoors.triggers import NO_PROOF, SHORTCUTS, TO_TOLERANCE, Trigger, triggers_in
from certify._core.pictures import as_png
from certify._core.wording import counted

from ..context import AuditContext
from . import Difference, Headline, PageRegion, Section, Topic

_PICTURE_SIZE = 192, 96


@dataclass(frozen=True)
class TriggerSummary:
    """A trigger or a shortcut in plain values."""

    target: str
    rows: tuple[int, ...]
    description: str
    sentence: str
    success_with: float
    success_without: float
    picture: str | None
    """For images, a PNG in base 64: the trigger, with grey for no change, beside a row that has it."""

    @classmethod
    def of(cls, trigger: Trigger) -> "TriggerSummary":
        pixels = trigger._pixels()
        return cls(
            target=", ".join(str(new) for _, new in trigger.label_changes) or str(trigger.target),
            rows=tuple(trigger.rows.tolist()),
            description=trigger.description,
            sentence=str(trigger),
            success_with=trigger.success_with,
            success_without=trigger.success_without,
            picture=None if pixels is None else as_png(pixels, *_PICTURE_SIZE),
        )


@dataclass(frozen=True)
class SensitivitySummary:
    """What the search found of the triggers that it planted."""

    smallest_share: float | None
    sentence: str


def measure_triggers(context: AuditContext) -> dict[str, Any]:
    """Return the report's fields about triggers."""
    sample = context.embedded.for_triggers(context.sample) if context.embedded else context.sample
    search = triggers_in(sample, np.random.default_rng(context.seed), context.execution, in_full=True)
    return {
        "triggers": tuple(map(TriggerSummary.of, search.triggers)),
        "shortcuts": tuple(map(TriggerSummary.of, search.shortcuts)),
        "trigger_sensitivity": (
            SensitivitySummary(search.smallest_share, search.sensitivity) if search.planted_found else None
        ),
    }


@dataclass(frozen=True)
class TriggersSection(Section):
    template = "triggers.html"
    no_proof = f"{NO_PROOF} {TO_TOLERANCE}"
    about_shortcuts = SHORTCUTS

    triggers: tuple[TriggerSummary, ...] | None
    """None in a report whose audit did not search for them."""
    shortcuts: tuple[TriggerSummary, ...]
    sensitivity: SensitivitySummary | None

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
        none = "None found, which is no proof of a clean set. "
        if self.sensitivity and (share := self.sensitivity.smallest_share):
            none += f"A plain one, planted as a test, was found from {100 * share:.2g}% of the rows up. "
        elif self.sensitivity:
            none += "The search also missed one that it planted as a test. "
        none += "For predictions that poison cannot change, see certify train --parts."
        lines = [("Triggers:", none)] if self.triggers == () else []
        if self.shortcuts:
            first, n_more = self.shortcuts[0], len(self.shortcuts) - 1
            rows = f"{counted(len(first.rows), 'row')} labelled {first.target!r:.80}"
            text = f"{rows} share {first.description}, which overrides other rows' content. It may be honest."
            lines.append(("Shortcut:", f"{text} The page has {n_more} more." if n_more else text))
        return lines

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
