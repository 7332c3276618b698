"""Which rows to drop, and which to relabel."""

from dataclasses import dataclass, replace

import numpy as np

from certify._backdoors.triggers import Trigger, triggers_in
from certify._bounds import blame_scores
from certify._core.arrays import Codes, Indices
from certify._core.labels import Labels
from certify._core.slices import part_of
from certify._data import Sample, Table, geometry_of
from certify_kernels import Execution
from certify_kernels.sparse import SparseRows

from .beliefs import beliefs_about
from .points import Floats
from .separation import LIKELY, SURE, Mask

DOUBTFUL = 0.2


@dataclass(frozen=True, eq=False)
class Changes:
    keep: Mask
    codes: Codes
    review: Mask
    """The suspects that are kept as they are."""
    rivals: Codes
    doubts: Floats
    """NaN for a trigger's rows, whose labels are not judged."""
    triggers: tuple[Trigger, ...]

    def applied_to(self, sample: Sample) -> Sample:
        relabelled = replace(sample, labels=Labels(self.codes, sample.labels.classes))
        return rows_of(relabelled, np.flatnonzero(self.keep))


def changes_to(
    sample: Sample,
    texts: Table | None,
    is_unread: Mask,
    seed: int,
    execution: Execution,
    *,
    relabel: bool,
    drop_suspects: bool,
    given: Floats | None,
) -> Changes:
    """A trigger's rows are set aside first, since they vouch for each other."""
    searched = sample if texts is None else replace(sample, table=texts, test=None)
    search = triggers_in(searched, np.random.default_rng(seed), execution)
    beliefs = beliefs_about(sample, seed, execution, given=given, skipped=search.flagged | is_unread)
    is_sure = beliefs.is_noise & (beliefs.rival_chances >= SURE) & relabel
    is_suspect = search.flagged | (beliefs.doubts > LIKELY) & ~is_sure
    keep = ~(is_suspect & (beliefs.is_noise | drop_suspects))
    for trigger in search.triggers:
        keep[trigger.rows] &= not trigger.overwhelming
    codes = np.where(is_sure, beliefs.rivals, sample.labels.codes)

    # A label that still makes its neighbours vulnerable costs more, so less doubt is enough to drop it.
    rows = np.flatnonzero(keep)
    if (is_doubtful := (beliefs.is_noise & (beliefs.doubts > DOUBTFUL))[rows]).any():
        geometry = geometry_of(sample)
        geometry = replace(geometry, rows=part_of(geometry.rows, rows))
        keep[rows] = ~(
            is_doubtful & (blame_scores(geometry, codes[rows], sample.threat.radius, execution) > 0)
        )
    codes, doubts = (
        np.where(keep, codes, sample.labels.codes),
        np.where(search.flagged, np.nan, beliefs.doubts),
    )
    return Changes(keep, codes, is_suspect & keep, beliefs.rivals, doubts, search.triggers)


def rows_of(sample: Sample, rows: Indices) -> Sample:
    """For rising indices. The classes and the test rows stay."""
    return replace(
        sample,
        table=part_of_table(sample.table, rows),
        labels=Labels(sample.labels.codes[rows], sample.labels.classes),
        ids=None,
        groups=None if sample.groups is None else np.unique(sample.groups[rows], return_inverse=True)[1],
    )


def part_of_table(table: Table, rows: Indices) -> Table:
    """Sparse rows stay sparse."""
    is_sparse = isinstance(table.values, SparseRows)
    return replace(table, values=part_of(table.values, rows), _whole=None) if is_sparse else table.part(rows)
