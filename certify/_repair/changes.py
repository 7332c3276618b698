"""Which rows to drop, and which to relabel."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels
from certify._core.slices import Codes, Indices, part_of
from certify._floor import blame_scores
from certify._inputs import Sample, Table, geometry_of
from certify._triggers import Trigger, triggers_in
from certify_kernels import Execution
from certify_kernels.sparse import SparseRows

from .beliefs import beliefs_about
from .points import Floats
from .ranking import LIKELY

Mask = NDArray[np.bool_]

SURE, DOUBTFUL = 0.9, 0.2


@dataclass(frozen=True, eq=False)
class Changes:
    keep: Mask
    codes: Codes
    doubts: Floats
    """NaN for a trigger's rows, whose labels are not judged."""
    triggers: tuple[Trigger, ...]

    def applied_to(self, sample: Sample) -> Sample:
        relabelled = replace(sample, labels=Labels(self.codes, sample.labels.classes))
        return rows_of(relabelled, np.flatnonzero(self.keep))


def changes_to(
    sample: Sample,
    texts: Table | None,
    seed: int,
    execution: Execution,
    *,
    relabel: bool,
    given: Floats | None,
) -> Changes:
    """A trigger's rows go first, since they vouch for each other."""
    searched = sample if texts is None else replace(sample, table=texts, test=None)
    search = triggers_in(searched, np.random.default_rng(seed), execution)
    keep, codes, doubts = ~search.flagged, sample.labels.codes.copy(), np.full(len(sample), np.nan)
    rows = np.flatnonzero(keep)
    beliefs = beliefs_about(
        rows_of(sample, rows), seed, execution, given=None if given is None else given[rows]
    )
    is_sure = (beliefs.rival_chances >= SURE) & relabel
    doubts[rows], keep[rows] = beliefs.doubts, is_sure | (beliefs.doubts <= LIKELY)
    codes[rows[is_sure]] = beliefs.rivals[is_sure]

    # A label that still makes its neighbours vulnerable costs more, so less doubt is enough to drop it.
    rows = np.flatnonzero(keep)
    if (is_doubtful := doubts[rows] > DOUBTFUL).any():
        geometry = geometry_of(sample)
        geometry = replace(geometry, rows=part_of(geometry.rows, rows))
        keep[rows] = ~(
            is_doubtful & (blame_scores(geometry, codes[rows], sample.threat.radius, execution) > 0)
        )
    return Changes(keep, np.where(keep, codes, sample.labels.codes), doubts, search.triggers)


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
