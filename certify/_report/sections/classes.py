"""How the floor and the blame divide among the classes."""

from dataclasses import dataclass

import numpy as np

from certify._core.arrays import Floats
from certify._core.terminal import wrapped

from ..context import AuditContext
from ..header import Name, as_name
from . import PageRegion, Section, short

_CLASSES_LISTED = 5


@dataclass(frozen=True)
class ClassShare:
    label: Name
    n_rows: int
    n_probes: int
    n_vulnerable: int
    blame: float


def measure_classes(context: AuditContext, scores: Floats) -> tuple[ClassShare, ...]:
    """Count each test row for the label that the floor gives it, or else for its nearest training row's."""
    sample, scan, radius = context.sample, context.scan, context.sample.threat.radius
    labels, names = sample.labels, (sample.test_labels or sample.labels).classes.tolist()
    probe_codes, attacker_codes = context.split.probe_codes, scan.split.probe_codes
    if probe_codes is None or attacker_codes is None:
        probe_codes = attacker_codes = np.where(scan.nearest < 0, len(names), labels.codes[scan.nearest])
    n_rows, n_probes, n_vulnerable = (
        np.bincount(codes, minlength=len(names)).tolist()
        for codes in (labels.codes, probe_codes, attacker_codes[scan.probe_distances <= radius])
    )
    blame = np.bincount(labels.codes, scores, len(names)).tolist()
    shares = [
        ClassShare(
            as_name(names[code]), n_rows[code], n_probes[code], n_vulnerable[code], round(blame[code], 6)
        )
        for code in range(len(names))
    ]
    return tuple(sorted(shares, key=lambda share: (-share.n_vulnerable, -share.n_rows)))


@dataclass(frozen=True)
class ClassesSection(Section):
    template = "classes.html"

    classes: tuple[ClassShare, ...]
    n_vulnerable: int

    @property
    def page_region(self) -> PageRegion:
        return PageRegion.DETAILS

    def explanation(self) -> list[str]:
        if not self.n_vulnerable:
            return []
        shares = [share for share in self.classes if share.n_vulnerable]
        parts = [
            f"{short(share.label)} ({share.n_vulnerable / self.n_vulnerable:.1%})"
            for share in shares[:_CLASSES_LISTED]
        ]
        more = f" and {len(shares) - len(parts):,} more" if len(shares) > len(parts) else ""
        return [wrapped(f"The vulnerable inputs by class: {', '.join(parts)}{more}.")]
