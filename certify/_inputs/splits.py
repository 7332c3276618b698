"""The choices of rows that must ignore the data. They are part of the certificate format."""

import hashlib
import numbers
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_generator
from certify._core.assumptions import Assumption, applying
from certify._core.identical import contradictory, first_identical
from certify._core.slices import Codes, Indices, part_of
from certify_kernels import Rows

from .geometry import Geometry
from .sample import Sample


@dataclass(frozen=True, eq=False)
class Split:
    """Training rows, and probes that are independent of them and of each other. Indices rise."""

    training: Indices
    probes: Indices
    """Rows of X if `held_out`, and else of the test set. With groups, one row of each."""
    held_out: bool
    seed: int | None
    """None if nothing was left to chance."""

    def probe_rows(self, geometry: Geometry) -> Rows:
        return part_of(geometry.rows if geometry.test_rows is None else geometry.test_rows, self.probes)

    def probe_codes(self, sample: Sample) -> Codes | None:
        """Their trusted labels, if there are any."""
        return None if sample.test_labels is None else sample.test_labels.codes[self.probes]


def as_seed(rng: Seed) -> int:
    """The seed that a certificate records: the caller's own, or one drawn from their Generator."""
    generator = as_generator(rng)
    return int(rng) if isinstance(rng, numbers.Integral) else int(generator.integers(2**53))


def split_of(sample: Sample, seed: int) -> Split:
    if sample.test is not None:
        probes = one_of_each_group(sample.test_groups, len(sample.test), seed)
        return Split(np.arange(len(sample)), probes, False, None if sample.test_groups is None else seed)
    if sample.groups is None:
        return Split(*split_rows(len(sample), seed), True, seed)
    training_groups, probe_groups = split_rows(int(sample.groups.max()) + 1, seed)
    drawn = one_of_each_group(sample.groups, len(sample), seed)
    training = np.flatnonzero(np.isin(sample.groups, training_groups))
    return Split(training, drawn[np.isin(sample.groups[drawn], probe_groups)], True, seed)


def split_rows(n_rows: int, seed: int, n_probes: int | None = None) -> tuple[Indices, Indices]:
    """The anchors and the probes, each in rising order. The probes are by default a random fifth."""
    keys = _random_keys(f"split {seed}", n_rows)
    last = (n_probes or max(1, n_rows // 5)) - 1
    is_probe = keys <= np.partition(keys, last)[last]
    return np.flatnonzero(~is_probe), np.flatnonzero(is_probe)


def one_of_each_group(groups: Indices | None, n_rows: int, seed: int) -> Indices:
    """Independent rows, in rising order: a random one of each group or, with no groups, all."""
    if groups is None:
        return np.arange(n_rows)
    order = np.argsort(_random_keys(f"groups {seed}", n_rows), kind="stable")
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def fittable(sample: Sample, candidates: Indices) -> tuple[Indices, Indices]:
    """The candidates that one classifier can fit, and those with an identical one of another label."""
    copies = first_identical(part_of(sample.table.comparable, candidates))
    is_left_out = contradictory(copies, sample.labels.codes[candidates])
    return candidates[~is_left_out], candidates[is_left_out]


def split_assumptions(*, held_out: bool, grouped: bool, seeded: bool, labelled: bool) -> tuple[str, ...]:
    """`grouped` says that X has groups. Test rows have their own exactly if their split is `seeded`."""
    return applying(
        {
            Assumption.INDEPENDENT_ROWS: held_out and not grouped,
            Assumption.INDEPENDENT_GROUPS: held_out and grouped,
            Assumption.ONE_SEED: seeded,
            Assumption.INDEPENDENT_TEST_ROWS: not seeded,
            Assumption.INDEPENDENT_TEST_GROUPS: seeded and not held_out,
            Assumption.UNGROUPED_TEST_ROWS: grouped and not seeded,
            Assumption.TRUE_TEST_LABELS: labelled,
        }
    )


def _random_keys(purpose: str, count: int) -> NDArray[np.uint64]:
    """NumPy may change its random streams between releases, and a certificate has to outlive that."""
    return np.frombuffer(hashlib.shake_256(f"certify {purpose}".encode()).digest(8 * count), "<u8")
