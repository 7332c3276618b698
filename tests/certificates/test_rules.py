"""The split, the band's ranks, identical rows and digests."""

import hashlib
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import chisquare

from certify._certificates.claims import band_ranks
from certify._certificates.digests import labels_digest, rows_digest
from certify._core.identical import first_identical, group_by_hash, row_hashes
from certify._core.labels import as_labels
from certify._data import split_rows

small_tables = arrays(
    float, st.tuples(st.integers(1, 20), st.integers(1, 9)), elements=st.sampled_from([0.0, -0.0, 1])
)
dtypes = st.sampled_from(["?", "u1", "i2", "<f2", ">f4", "f8", "u8"])


def test_every_set_of_probes_is_equally_likely():
    probes = np.array([split_rows(10, seed)[1] for seed in range(2000)])
    counts = np.unique(probes, axis=0, return_counts=True)[1]
    assert len(counts) == 45
    assert chisquare(counts).pvalue > 0.01


@given(st.integers(1, 10**6))
def test_ranks_rise_from_the_first_probe_to_the_last(n_probes):
    ranks = band_ranks(n_probes)
    assert (ranks[0], ranks[-1]) == (1, n_probes)
    assert (np.diff(ranks) > 0).all()
    assert len(ranks) <= 5 * n_probes**0.5


@given(small_tables, dtypes)
def test_identical_rows_are_those_of_brute_force(values, dtype):
    rows = values.astype(dtype)
    equal = (rows[:, None] == rows).all(axis=2)
    assert np.array_equal(first_identical(rows), equal.argmax(axis=1))
    colliding = np.zeros(len(rows), np.uint64)
    assert np.array_equal(group_by_hash(colliding, lambda a, b: equal[a, b]), equal.argmax(axis=1))


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8"])
def test_rows_that_differ_in_signs_alone_do_not_collide(dtype):
    signs = 1 - 2 * (np.arange(2**14)[:, None] >> np.arange(14) & 1)
    assert len(set(row_hashes(signs.astype(dtype)))) == len(signs)


@given(st.integers(0, 2**32), dtypes)
def test_wide_rows_that_differ_in_any_one_column_are_told_apart(seed, dtype):
    rng = np.random.default_rng(seed)
    values = rng.choice([0.0, -0.0, 1], (30, 70))[rng.integers(30, size=60)]
    values[rng.integers(60, size=30), rng.integers(70, size=30)] = rng.choice([0.0, -0.0, 1], 30)
    rows = values.astype(dtype)
    assert np.array_equal(first_identical(rows), (rows[:, None] == rows).all(axis=2).argmax(axis=1))


def test_identical_rows_in_different_slices():
    rows = np.random.default_rng(0).integers(256, size=(9, 2**20), dtype=np.uint8)
    rows[7] = rows[8] = rows[1]
    rows[7, -1] ^= 1
    assert first_identical(rows).tolist() == [*range(8), 1]


@given(small_tables, dtypes)
def test_a_digest_ignores_dtype_and_layout(values, dtype):
    assert rows_digest(np.asfortranarray(values, dtype)) == rows_digest(values + 0.0)


def test_a_digest_tells_all_values_and_shapes_apart():
    values = [0, 255, 256, -1, 0.1, np.float32(0.1), 2**53, 2**53 + 1, 2**63, 2**64 - 1, np.int8(-128), 128]
    tables = [np.array([[value]]) for value in values] + [np.zeros((2, 3)), np.zeros((3, 2))]
    assert len(set(map(rows_digest, tables))) == len(tables)
    assert rows_digest(np.array([[2**60, -3]])) == rows_digest(np.array([[2.0**60, -3]]))


def test_labels_keep_their_digest_from_one_file_format_to_another():
    def digest(y):
        return labels_digest(as_labels(y, None))

    assert digest([10, 2, 10]) == digest([10.0, 2.0, 10.0]) == digest(["10", "2", "10"])
    assert len({digest(y) for y in ([10, 2, 10], [2, 10, 2], [10, 2, 2], [10, 2])}) == 4


def test_digests_and_the_split_are_as_the_manual_describes():
    piece = hashlib.sha256(b"<f4 2 1 " + struct.pack("<2f", 0.5, 0)).digest()
    assert rows_digest(np.array([[0.5], [-0.0]])) == hashlib.sha256(piece).hexdigest()
    labels = hashlib.sha256(b'["7", "1"]' + struct.pack("<3q", 0, 1, 0)).hexdigest()
    assert labels_digest(as_labels([7.0, 1.0, 7.0], 3)) == labels
    keys = struct.unpack("<14Q", hashlib.shake_256(b"certify split 3").digest(8 * 14))
    assert split_rows(14, 3)[1].tolist() == sorted(sorted(range(14), key=keys.__getitem__)[:2])
