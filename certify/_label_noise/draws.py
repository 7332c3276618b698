"""Which rows a bound counts as independent inputs, and which may set its scale and its centres."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify._core.arguments import own_stream
from certify._core.assumptions import Assumption, applying
from certify._core.doubts import warn
from certify._core.identical import first_identical
from certify._core.slices import Indices, part_of
from certify._core.wording import counted
from certify._floor import NearCopies
from certify._inputs import (
    Dataset,
    Geometry,
    Sample,
    Threat,
    as_sample,
    attack_assumptions,
    column_divisors,
    geometry_of,
    one_of_each_group,
    split_rows,
)
from certify_kernels import Execution, Rows, nearest_other
from certify_kernels.execution import silent

from .balls import Balls
from .claims import RepeatedRowsWarning

LEAST_ROWS = 10
MOST_CHOOSING_ROWS = 2**17
_PROBES_FOR_COPIES = 256


def as_inputs(X: Any, threat: Threat, **keywords: Any) -> Sample:
    """The door for a call that needs no labels."""
    return as_sample(X, None, threat, labelled=isinstance(X, Dataset), **keywords)


@dataclass(frozen=True, eq=False)
class Draws:
    """Independent inputs, and other rows from which anything may be chosen. Indices rise."""

    sample: Sample
    geometry: Geometry
    choosing: Indices
    """Rows of X."""
    counted: Indices
    """Rows of the test set if there is one, and else of X. With groups, one row of each."""
    seed: int
    execution: Execution

    @classmethod
    def of(cls, sample: Sample, seed: int, execution: Execution, *, choose: bool) -> "Draws":
        """Without a test set, half of X is set aside to `choose` centres, or else a fifth for any scale."""
        if sample.test is not None:
            choosing, kept = (
                np.arange(len(sample)),
                one_of_each_group(sample.test_groups, len(sample.test), seed),
            )
        else:
            kept = one_of_each_group(sample.groups, len(sample), seed)
            choosing = kept[:0]
        require_rows_to_split(sample, len(kept))
        if sample.test is None and (choose or sample.threat.scale):
            size = min(len(kept) // (2 if choose else 5), MOST_CHOOSING_ROWS)
            kept, choosing = (kept[part] for part in split_rows(len(kept), seed, size))
        return cls(
            sample, geometry_of(sample, column_divisors(sample, choosing)), choosing, kept, seed, execution
        )

    @property
    def balls(self) -> Balls:
        return Balls(self.sample.threat.radius, self.geometry.metric, self.execution)

    @property
    def choosing_rows(self) -> Rows:
        chosen = split_rows(len(self.choosing), self.seed, min(len(self.choosing), MOST_CHOOSING_ROWS))[1]
        return part_of(self.geometry.rows, self.choosing[chosen])

    @property
    def counted_rows(self) -> Rows:
        rows, test_rows = self.geometry.rows, self.geometry.test_rows
        return part_of(rows if test_rows is None else test_rows, self.counted)

    def generator(self) -> np.random.Generator:
        return own_stream(self.seed, "label noise")

    def terms(self, delta: float, *assumed: str) -> dict[str, Any]:
        """The fields of a Limit."""
        sample, threat = self.sample, self.sample.threat
        tested, grouped = sample.test is not None, sample.groups is not None
        rows: dict[str, bool] = {
            Assumption.INDEPENDENT_INPUTS: not tested and not grouped,
            Assumption.INDEPENDENT_GROUPS: not tested and grouped,
            Assumption.INDEPENDENT_TEST_ROWS: tested and sample.test_groups is None,
            Assumption.INDEPENDENT_TEST_GROUPS: sample.test_groups is not None,
            Assumption.UNGROUPED_TEST_ROWS: tested and grouped and sample.test_groups is None,
        }
        choices: dict[str, bool] = {
            Assumption.BLIND_SETTINGS: True,
            Assumption.BLIND_COLUMNS: not threat._is_ball,
        }
        assumptions = (*applying(rows), *assumed, *attack_assumptions(threat), *applying(choices))
        terms = {"threat": threat, "divisors": self.geometry.divisors, "delta": delta, "grouped": grouped}
        return terms | {"assumptions": assumptions}

    def fresh_set_terms(self, delta: float, *assumed: str) -> dict[str, Any]:
        tables = [table for table in (self.sample.table, self.sample.test) if table is not None]
        has_repeats = any(
            (first_identical(table.comparable) != np.arange(len(table))).any() for table in tables
        )
        repeats = applying({Assumption.REPEATED_INPUTS: has_repeats})
        fresh = Assumption.FRESH_TRAINING_SET, Assumption.UNIFORM_NOISE, Assumption.FITS_EVERY_LABEL
        return self.terms(delta, *fresh, *assumed, *repeats)

    def fitted_rows(self) -> str:
        """In words, what a classifier must fit to be bound by the labels of the choosing rows."""
        if (first_identical(self.sample.table.comparable) == np.arange(len(self.sample))).all():
            return "these rows"
        rows = (
            "these rows"
            if self.sample.test is not None
            else f"the {counted(len(self.choosing), 'row')} not held out"
        )
        return f"{rows} (less any identical ones whose labels differ)"

    def warn_of_repeats(self, assumptions: tuple[str, ...]) -> None:
        if Assumption.REPEATED_INPUTS in assumptions:
            warn(Assumption.REPEATED_INPUTS, RepeatedRowsWarning)

    def warn(self, assumptions: tuple[str, ...] = ()) -> None:
        """Of identical rows, and of near copies that were not given as groups."""
        self.warn_of_repeats(assumptions)
        if self.sample.groups is not None:
            return
        rows, metric = self.counted_rows, self.geometry.metric
        rest, asked = split_rows(len(rows), self.seed, min(_PROBES_FOR_COPIES, len(rows) // 5))
        others = self.choosing_rows if len(self.choosing) > len(rest) else part_of(rows, rest)
        probes, execution = part_of(rows, asked), replace(self.execution, progress=silent)
        if NearCopies.can_be_seen(others, probes):
            distances, _ = nearest_other(probes, others, metric, execution)
            NearCopies(others, probes, metric, execution).warn(distances)


def require_rows_to_split(sample: Sample, count: int) -> None:
    name, groups = ("X", sample.groups) if sample.test is None else ("The test set", sample.test_groups)
    if count < LEAST_ROWS:
        raise ValueError(
            f"{name} has {counted(count, 'row' if groups is None else 'group')}, too few to split: some must "
            f"be held out, which takes at least {LEAST_ROWS}"
        )
