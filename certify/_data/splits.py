"""The split into training rows and independent probes, and what a bound that uses it assumes.

Every choice of rows here depends on the seed alone, never on the data. Which rows a seed picks is part of the
certificate format, and must not change.
"""

import hashlib
import numbers
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_generator
from certify._core.arrays import Codes, Indices
from certify._core.assumptions import Assumption, applying
from certify._core.identical import contradictory, first_identical
from certify._core.labels import Labels
from certify._core.slices import part_of
from certify._threat import inputs_of
from certify_kernels import Rows
from certify_kernels.sparse import SparseRows

from .geometry import Geometry, column_divisors
from .sample import Sample
from .table import Table


@dataclass(frozen=True, eq=False)
class Split:
    """A sample's training rows, and probes that are independent of them and of each other.

    Anything may be chosen from the training rows. Confidence limits count only the probes. Indices rise.
    """

    sample: Sample
    training: Indices
    """Rows of X."""
    probes: Indices
    """Rows of X if `held_out`, and else of the test set. With groups, there is one row of each."""
    seed: int

    @property
    def held_out(self) -> bool:
        return self.sample.test is None

    @property
    def is_random(self) -> bool:
        """Whether the seed had a say in which rows are probes."""
        return self.held_out or self.sample.test_groups is not None

    @property
    def probe_codes(self) -> Codes | None:
        """The probes' labels, if they are test labels that the caller trusts, or decide which rows attack."""
        if self.held_out and self.sample.goal.is_given:
            return self.sample.labels.codes[self.probes]
        return None if self.sample.test_labels is None else self.sample.test_labels.codes[self.probes]

    @property
    def probe_labels(self) -> Labels | None:
        """The labels that the probes were given. Those of held-out rows may be wrong."""
        labels = self.sample.labels if self.held_out else self.sample.test_labels
        return labels and Labels(labels.codes[self.probes], labels.classes)

    def attackers(self) -> "Split":
        """Keep the probes that attack. Given their labels they are still independent."""
        if not self.sample.goal.is_given:
            return self
        if (codes := self.probe_codes) is None:
            raise ValueError(
                "with sources or a target, the labels decide which test rows attack; give them with "
                "y_test_clean (--trust-test-labels), or leave the test set out"
            )
        if not (attacks := self.sample.goal.attacks(codes)).any():
            rows = inputs_of(self.sample.threat, "held-out rows" if self.held_out else "test rows")
            raise ValueError(
                f"there are no {rows}, so there is no attack to count; give a test set with some"
            )
        return replace(self, probes=self.probes[attacks])

    def separated(self) -> Sample:
        """Return the training rows as a sample of their own, with the probes as its test rows.

        A scale becomes budgets, since measuring it again on fewer rows would make another threat.
        """
        sample = replace(
            sample_of_rows(self.sample, self.training),
            test=_table_of_rows(
                self.sample.table if self.sample.test is None else self.sample.test, self.probes
            ),
            test_labels=None if self.held_out else self.probe_labels,
            test_groups=None,
            test_ids=None,
        )
        if sample.moves.norm.by_direction or (divisors := column_divisors(sample)) is None:
            return sample
        return replace(sample, threat=replace(sample.threat, scale=None), moves=sample.moves.scaled(divisors))

    def probe_rows(self, geometry: Geometry) -> Rows:
        return part_of(geometry.rows if geometry.test_rows is None else geometry.test_rows, self.probes)

    def assumptions(self, *, uses_labels: bool = True) -> tuple[str, ...]:
        """List what a limit that counts the probes assumes. `uses_labels` says that it reads their labels."""
        return split_assumptions(
            held_out=self.held_out,
            grouped=self.sample.groups is not None,
            seeded=self.is_random,
            labelled=uses_labels and self.probe_codes is not None,
        )


def as_seed(rng: Seed) -> int:
    """Return the seed that a certificate records: the caller's own, or one drawn from their Generator."""
    generator = as_generator(rng)
    return int(rng) if isinstance(rng, numbers.Integral) else int(generator.integers(2**53))


def split_of(sample: Sample, seed: int) -> Split:
    """Take the test rows as probes or, if there are none, hold out a fifth of the rows or groups of X."""
    if sample.test is not None:
        probes = one_of_each_group(sample.test_groups, len(sample.test), seed)
        return Split(sample, np.arange(len(sample)), probes, seed)
    if sample.groups is None:
        return Split(sample, *split_rows(len(sample), seed), seed)
    training_groups, probe_groups = split_rows(int(sample.groups.max()) + 1, seed)
    drawn = one_of_each_group(sample.groups, len(sample), seed)
    training = np.flatnonzero(np.isin(sample.groups, training_groups))
    return Split(sample, training, drawn[np.isin(sample.groups[drawn], probe_groups)], seed)


def sample_of_rows(sample: Sample, rows: Indices) -> Sample:
    """Keep these rows of X, whose indices rise. The classes and the test rows stay, and the ids go."""
    return replace(
        sample,
        table=_table_of_rows(sample.table, rows),
        labels=Labels(sample.labels.codes[rows], sample.labels.classes),
        ids=None,
        annotations=sample.annotations and sample.annotations.chosen(np.isin(sample.annotations.rows, rows)),
        groups=None if sample.groups is None else np.unique(sample.groups[rows], return_inverse=True)[1],
    )


def _table_of_rows(table: Table, rows: Indices) -> Table:
    """Unlike `Table.part`, this keeps sparse rows sparse."""
    is_sparse = isinstance(table.values, SparseRows)
    return replace(table, values=part_of(table.values, rows), _whole=None) if is_sparse else table.part(rows)


def split_rows(n_rows: int, seed: int, n_probes: int | None = None) -> tuple[Indices, Indices]:
    """Return the training rows and the probes, in rising order. By default a random fifth are probes."""
    keys = _random_keys(f"split {seed}", n_rows)
    last = (n_probes or max(1, n_rows // 5)) - 1
    is_probe = keys <= np.partition(keys, last)[last]
    return np.flatnonzero(~is_probe), np.flatnonzero(is_probe)


def one_of_each_group(groups: Indices | None, n_rows: int, seed: int) -> Indices:
    """Pick independent rows, in rising order: a random one of each group or, with no groups, all."""
    if groups is None:
        return np.arange(n_rows)
    order = np.argsort(_random_keys(f"groups {seed}", n_rows), kind="stable")
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def fittable(sample: Sample, candidates: Indices) -> tuple[Indices, Indices]:
    """Part the candidates into those that one classifier can fit, and those that a copy contradicts."""
    copies = first_identical(part_of(sample.table.comparable, candidates))
    is_left_out = contradictory(copies, sample.labels.codes[candidates])
    return candidates[~is_left_out], candidates[is_left_out]


def split_assumptions(*, held_out: bool, grouped: bool, seeded: bool, labelled: bool) -> tuple[str, ...]:
    """Choose the assumptions of a split from the flags that a certificate stores.

    `grouped` says that X has groups. Test rows have groups of their own exactly if their split is `seeded`.
    """
    return applying(
        {
            Assumption.INDEPENDENT_ROWS: held_out and not grouped,
            Assumption.INDEPENDENT_GROUPS: held_out and grouped,
            Assumption.ONE_SEED: seeded,
            Assumption.INDEPENDENT_TEST_ROWS: not seeded,
            Assumption.INDEPENDENT_TEST_GROUPS: seeded and not held_out,
            Assumption.UNGROUPED_TEST_ROWS: grouped and not seeded,
            Assumption.TRUE_TEST_LABELS: labelled and not held_out,
            Assumption.HELD_OUT_LABELS: labelled and held_out,
        }
    )


def _random_keys(purpose: str, count: int) -> NDArray[np.uint64]:
    """Draw keys from a hash, since NumPy's random streams may change within the life of a certificate."""
    return np.frombuffer(hashlib.shake_256(f"certify {purpose}".encode()).digest(8 * count), "<u8")
