"""Parquet that does not fit in memory reads, and audits, as if it did."""

import errno
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import certify

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

N_ROWS = 90


def customers():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 30, N_ROWS),
            " v": list(rng.normal(size=(N_ROWS, 3)).astype(np.float32)),
            "income": np.where(np.arange(N_ROWS) % 7, rng.random(N_ROWS), np.nan),
            "visits": pd.array([None if row == 70 else row % 3 for row in range(N_ROWS)], "Int64"),
            "town": rng.choice(["north", "south"], N_ROWS),
            "notes": [[0.5] * (row % 3 + 1) for row in range(N_ROWS)],
            "label": rng.integers(2, size=N_ROWS),
        },
        index=pd.Index(np.arange(N_ROWS) * 2, name="customer"),
    )


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("certify._files.arrow._VALUES_PER_BATCH", 50)
    return lambda n_bytes=1000: monkeypatch.setattr("certify._core.spilling.machine_memory", lambda: n_bytes)


def write(frame, folder, **options):
    pq.write_to_dataset(
        pa.Table.from_pandas(frame), folder, max_rows_per_file=40, row_group_size=25, **options
    )
    return folder


@pytest.mark.parametrize("partitions", [None, ["town"], ["label"]])
@pytest.mark.parametrize("ignore", [["notes"], ["notes", "Town", "income", "visits", "v[1]"]])
def test_the_rows_are_those_read_in_memory(tmp_path, little_memory, partitions, ignore):
    write(customers(), tmp_path, partition_cols=partitions)
    options = {"ignore": ignore, "test": tmp_path, "trust_test_labels": True}
    expected = certify.read_data(tmp_path, **options)
    little_memory()
    found = certify.read_data(tmp_path, **options)
    assert (found.columns, type(found.X)) == (expected.columns, type(expected.X))
    for name in ("X", "X_test", "y", "y_test_clean", "ids"):
        pd.testing.assert_frame_equal(*(pd.DataFrame(getattr(data, name)) for data in (found, expected)))


@pytest.mark.parametrize(
    "threat",
    [certify.Threat(budgets={"age": 3}, free=["v", "income"]), certify.Threat(0.3, "cosine", ignore="age")],
)
def test_the_report_is_the_same(tmp_path, little_memory, monkeypatch, threat):
    write(customers(), tmp_path)
    ignore = ["notes", "visits"] + ["town", "income"] * (threat.norm == "cosine")
    monkeypatch.setattr("certify._core.slices._VALUES_PER_SLICE", 64)
    expected = certify.audit(certify.read_data(tmp_path, ignore=ignore), radius=threat)
    little_memory()
    found = certify.audit(certify.read_data(tmp_path, ignore=ignore), radius=threat)
    assert found.floor.n_vulnerable > 0
    assert found.to_json() == expected.to_json()


@pytest.mark.parametrize("categories", [[], ["town"]])
def test_no_step_holds_the_table(tmp_path, little_memory, monkeypatch, categories):
    rng = np.random.default_rng(0)
    vectors = rng.random((20_000, 200), np.float32)
    columns = {"x": vectors[:, 0], "v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 200)}
    columns |= {name: rng.choice(["north", "south"], len(vectors)) for name in ["label", *categories]}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet", use_dictionary=False)
    monkeypatch.setattr("certify._files.arrow._VALUES_PER_BATCH", 2**16)
    monkeypatch.setattr("certify._core.slices._VALUES_PER_SLICE", 2**16)
    monkeypatch.setattr("certify._certificates.digests._VALUES_PER_PIECE", 2**16)
    little_memory(vectors.nbytes)

    def floor():
        data = certify.read_data(tmp_path)
        assert_array_equal(np.asarray(data.X[-9:])[:, 1:201], vectors[-9:])
        return certify.risk_floor(data, radius=certify.Threat(budgets={"x": 0.01}, free="v"))

    floor()  # Loads the kernels.
    tracemalloc.start()
    assert floor().lower_bound > 0.9
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes / 2


def test_a_vector_of_another_length_is_named(tmp_path, little_memory):
    frame = customers()
    frame["notes"] = [[0.5] * (1 + (row == 61)) for row in range(N_ROWS)]
    write(frame, tmp_path)
    little_memory()
    with pytest.raises(
        ValueError, match="row 61, column 'notes': the vector has 2 values, but the first has 1"
    ):
        certify.read_data(tmp_path)


def test_a_full_disk_is_named(tmp_path, little_memory, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write(customers(), tmp_path)
    little_memory()
    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with pytest.raises(OSError, match=r"too large for memory.*No space left.*TMPDIR"):
        certify.read_data(tmp_path, ignore="notes")
