"""Parquet, Feather and .npz: what is written differs from its source only in the rows and labels meant."""

import datetime
import decimal
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from certify._files import Options, check_target_name, check_writable, read_data, write_rows

N = 8
LABELS = list("abcabcab")
CHOSEN = np.array([True, False, True, True, False, True, True, True])
edits = st.tuples(
    st.lists(st.booleans(), min_size=N, max_size=N).map(np.array),
    st.lists(st.integers(0, N - 1), min_size=N, max_size=N),
)
INDEXES = [
    pd.RangeIndex(N),
    pd.RangeIndex(101, 101 + N),
    pd.RangeIndex(N, name="key"),
    pd.RangeIndex(50, 50 - 3 * N, -3, name="size"),
    pd.Index([9, 3, 5, 1, 77, 2, 8, 4]),
    pd.Index(list("pqrstuvw"), name="key"),
    pd.MultiIndex.from_product([["u", "v"], range(N // 2)], names=["site", None]),
    pd.date_range("2024-01-01", periods=N, tz="Europe/Paris"),
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame_with(index, label_type="str"):
    columns = {
        "size": np.arange(N, dtype=np.float32),
        "label": pd.array(LABELS, label_type),
        "count": pd.array([2**60 + 1, None, *range(N - 2)], "Int64"),
        "grade": pd.Categorical(["low"] * N, ["high", "unused", "low"], ordered=True),
        "seen": pd.date_range("2020-01-01", periods=N, freq="1001ns", tz="Asia/Tokyo"),
        "price": [decimal.Decimal(at) / 4 for at in range(N)],
        "tags": [["x"] * at for at in range(N)],
    }
    frame = pd.DataFrame(columns).set_axis(index)
    frame.attrs = {"origin": "survey"}
    return frame


def part_of(name, chosen=CHOSEN, donors=range(N), target=None, labels_file=None, **reading):
    source, options = Path(name), Options(**reading)
    target, data = (
        Path(target or f"part{source.suffix}"),
        read_data(source, labels_file=labels_file, **reading),
    )
    check_writable(source, data, options, labels_apart=labels_file is not None, relabel=True)
    write_rows(source, target, chosen, data, options, data.y[list(donors)])
    return target


def codecs(path):
    group = pq.read_metadata(path).row_group(0)
    return {group.column(at).path_in_schema: group.column(at).compression for at in range(group.num_columns)}


@pytest.mark.parametrize("format", ["parquet", "feather"])
@given(
    edit=edits,
    index=st.sampled_from(INDEXES),
    label_type=st.sampled_from(["str", "category"]),
    compression=st.sampled_from(["zstd", "lz4", None]),
    group_size=st.sampled_from([3, N]),
)
def test_a_frame_keeps_all_but_the_rows_and_labels_meant(
    format, edit, index, label_type, compression, group_size
):
    (chosen, donors), table = edit, pa.Table.from_pandas(frame_with(index, label_type))
    table = table.replace_schema_metadata(table.schema.metadata | {b"licence": b"CC0"})
    if format == "parquet":
        pq.write_table(table, "t.parquet", compression=compression, row_group_size=group_size)
    else:
        with pa.ipc.new_file(
            "t.feather", table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
        ) as file:
            file.write_table(table, group_size)
    target = part_of(f"t.{format}", chosen, donors, ignore=("price", "tags"))

    read = pq.read_table if format == "parquet" else lambda path: pa.ipc.open_file(path).read_all()
    before, after = read(f"t.{format}"), read(target)
    expected = before.to_pandas()
    expected["label"] = expected["label"].array[donors]
    expected = expected[chosen].reset_index(drop=True) if index is INDEXES[0] else expected[chosen]
    if chosen.any():
        pd.testing.assert_frame_equal(after.to_pandas(), expected, check_exact=True, check_freq=False)
        assert after.to_pandas().attrs == expected.attrs
    assert (len(after), after.schema.metadata[b"licence"]) == (chosen.sum(), b"CC0")
    assert list(after.schema)[: before.num_columns] == list(before.schema)
    has_new_index = isinstance(index, pd.RangeIndex) and index is not INDEXES[0] and not chosen.all()
    assert after.num_columns == before.num_columns + has_new_index
    if format == "parquet":
        assert codecs(target).items() >= codecs("t.parquet").items()
    elif chosen.any():
        frames = {"zstd": b"(\xb5/\xfd", "lz4": b'\x04"M\x18'}
        assert [name for name, start in frames.items() if start in target.read_bytes()] == [
            compression
        ] * bool(compression)


def test_the_ids_of_a_range_index_stay_through_two_rounds():
    frame_with(pd.RangeIndex(101, 101 + N))[["size", "label"]].to_parquet("t.parquet")
    assert pq.read_schema("t.parquet").names == ["size", "label"]
    again = part_of(part_of("t.parquet"), np.arange(6) > 0, range(6), "again.parquet")
    assert read_data(again).ids.tolist() == [103, 104, 106, 107, 108]


def test_a_range_stays_as_one_level_of_an_index():
    frame = pd.DataFrame(
        {"a": range(N), "label": LABELS, "site": list("uv" * 4)}, pd.RangeIndex(101, 101 + N)
    )
    frame = frame.rename_axis("patient").set_index("site", append=True)
    frame.to_parquet(source := Path("t.parquet"))
    write_rows(source, Path("u.parquet"), CHOSEN, read_data(source), Options())
    pd.testing.assert_frame_equal(pd.read_parquet("u.parquet"), frame[CHOSEN])


def test_a_mask_is_cut_with_the_rows_and_an_array_of_no_known_split_is_named():
    np.savez(source := Path("t.npz"), X=np.ones((N, 2)), y=LABELS, is_test=CHOSEN, p_val=np.arange(N))
    with pytest.warns(UserWarning, match="'p_val'.*copied whole"):
        write_rows(source, Path("u.npz"), CHOSEN, read_data(source), Options())
    with np.load("u.npz") as written:
        assert (len(written["is_test"]), len(written["p_val"])) == (CHOSEN.sum(), N)


def test_each_file_of_a_folder_gives_its_own_ids_and_its_partition():
    frame = frame_with(pd.RangeIndex(101, 101 + N))[["size", "label"]]
    for site, rows in (("p", frame[:4]), ("q", frame[4:])):
        Path(f"folder/site={site}").mkdir(parents=True)
        rows.to_parquet(f"folder/site={site}/0.parquet")
    written = pd.read_parquet(part_of("folder", target="part.parquet"))
    assert (written.index.tolist(), "".join(written["site"])) == (frame.index[CHOSEN].tolist(), "pppqqq")


def test_a_column_that_only_a_later_file_has_is_refused():
    Path("folder").mkdir()
    frame = frame_with(pd.RangeIndex(N))
    frame[["size", "label"]][:4].to_parquet("folder/0.parquet", index=False)
    frame[["size", "label", "count"]][4:].to_parquet("folder/1.parquet", index=False)
    with pytest.raises(ValueError, match=r"'count' of folder/1\.parquet is not in .* the same columns"):
        part_of("folder", target="part.parquet")


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_a_file_from_polars_comes_back_equal(format):
    frame = pl.DataFrame(
        {"size": range(N), "label": LABELS, "note": [f"a long note, number {at}" for at in range(N)]}
    )
    frame = frame.with_columns(kind=pl.col("label").cast(pl.Enum(["c", "b", "a"])))
    name = f"t.{'feather' if format == 'ipc' else format}"
    getattr(frame, f"write_{format}")(name)
    target = part_of(name, donors=range(N)[::-1])
    expected, written = (
        frame.with_columns(pl.col("label").reverse()).filter(CHOSEN),
        getattr(pl, f"read_{format}")(target),
    )
    assert (written.schema, written.rows()) == (expected.schema, expected.rows())
    assert b"number 4" not in target.read_bytes()


def test_the_columns_of_a_file_from_spark_are_stored_as_they_were():
    columns = {
        "size": range(N),
        "label": LABELS,
        "until": [datetime.datetime(9999, 12, 31)] * N,
        "price": pa.array([decimal.Decimal("1.25")] * N, pa.decimal128(5, 2)),
    }
    settings = {
        "use_deprecated_int96_timestamps": True,
        "store_decimal_as_integer": True,
        "store_schema": False,
    }
    table, compression = (
        pa.table(columns),
        {"size": "gzip", "label": "none", "until": "zstd", "price": "snappy"},
    )
    with pq.ParquetWriter(
        "t.parquet", table.schema, version="1.0", compression=compression, **settings
    ) as file:
        file.write_table(table)
        file.add_key_value_metadata({"org.apache.spark.version": "3.5"})
    target = part_of("t.parquet", ignore=("until", "price"))
    before, after = pq.read_metadata("t.parquet"), pq.read_metadata(target)
    assert (after.schema, after.format_version, codecs(target)) == (before.schema, "1.0", codecs("t.parquet"))
    assert after.metadata[b"org.apache.spark.version"] == b"3.5"
    assert pq.read_table(target, coerce_int96_timestamp_unit="us") == table.filter(CHOSEN)


@given(
    edit=edits,
    names=st.sampled_from([("X", "y"), ("x_train", "y_train"), ("train_images", "train_labels")]),
    save=st.sampled_from([np.savez, np.savez_compressed]),
    order=st.sampled_from("CF"),
)
def test_only_the_arrays_of_the_rows_change_in_an_npz(edit, names, save, order):
    (chosen, donors), column = edit, np.arange(N)
    rows = {
        names[0]: np.arange(N * 6, dtype=">f4").reshape(N, 2, 3).copy(order),
        names[1]: np.array(LABELS),
        "patient": column // 2,
        "weights_train": column / 7,
    }
    others = dict.fromkeys(["patient_test", "y_val", "devLabels", "y_extra", "classes"], column)
    others |= dict.fromkeys(["X_val", "Xholdout", "X_extra"], rows[names[0]] + 1)
    others |= {"mean": np.ones(3), "version": np.array(2), "settings": np.array({"pickled": True})}
    save("t.npz", **rows, **others)
    target = part_of("t.npz", chosen, donors, group="patient")
    rows[names[1]] = rows[names[1]][donors]
    with np.load(target) as written, zipfile.ZipFile("t.npz") as before:
        assert written.files == [*rows, *others]
        for name, array in rows.items():
            np.testing.assert_array_equal(written[name], array[chosen], strict=True)
        assert written[names[0]].flags[f"{order}_CONTIGUOUS"]
        assert all(written.zip.read(f"{name}.npy") == before.read(f"{name}.npy") for name in others)
        assert {entry.compress_type for entry in written.zip.infolist()} == {
            before.infolist()[0].compress_type
        }


def test_an_array_beside_the_rows_is_cut_with_them():
    np.savez("t.npz", X=np.eye(N, 3), y=LABELS, weights=np.arange(N), y_clean=LABELS)
    with np.load(part_of("t.npz")) as written:
        assert (written["weights"].tolist(), "".join(written["y_clean"])) == ([0, 2, 3, 5, 6, 7], "acacab")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.eye(N), "scale": np.ones(N)}, "'scale' .* call it 'scale_train'"),
        ({"X": np.eye(N, 3), "X_other": np.eye(N, 3)}, "'X_other' .* or 'X_other_test' to leave it"),
        ({"X_train": np.eye(N, 3), "X_val": np.eye(N, 3), "weights": np.ones(N)}, "'weights' .* may belong"),
        ({"X": np.eye(N, 3), "notes": np.array(LABELS, object)}, "'notes' .* holds Python objects"),
    ],
)
def test_an_array_that_cannot_be_placed_or_cut_is_refused(arrays, message):
    np.savez("t.npz", y=LABELS, **arrays)
    with pytest.raises(ValueError, match=message):
        check_writable(Path("t.npz"), read_data("t.npz"), Options(), labels_apart=False, relabel=False)


@given(
    edit=edits,
    layout=st.sampled_from(["csr", "csc", "coo"]),
    kind=st.sampled_from([sparse.coo_array, sparse.coo_matrix]),
)
def test_a_sparse_npz_keeps_its_layout_and_its_other_arrays(edit, layout, kind):
    (chosen, donors), matrix = edit, kind(np.eye(N, 3, dtype=np.float32)).asformat(layout)
    sparse.save_npz("t.npz", matrix)
    np.savez("t.npz", **dict(np.load("t.npz")), y=LABELS, weights=np.arange(N), y_val=np.arange(N))
    target = part_of("t.npz", chosen, donors)
    written = sparse.load_npz(target)
    assert type(written) is type(matrix)
    np.testing.assert_array_equal(written.toarray(), matrix.toarray()[chosen], strict=True)
    with np.load(target) as arrays:
        assert arrays["y"].tolist() == np.array(LABELS)[donors][chosen].tolist()
        assert (arrays["weights"].tolist(), len(arrays["y_val"])) == (np.flatnonzero(chosen).tolist(), N)


def test_labels_from_another_file_do_not_erase_those_of_the_npz():
    np.savez("t.npz", X=np.eye(N, 3), y=np.arange(N), mean=np.ones(3))
    np.save("y.npy", LABELS)
    with np.load(part_of("t.npz", labels_file="y.npy")) as written:
        assert (written.files, "".join(written["y"])) == (["X", "original_y", "mean", "y"], "acacab")
        assert written["original_y"].tolist() == np.flatnonzero(CHOSEN).tolist()


def test_a_table_whose_labels_lie_apart_keeps_its_names_and_loses_no_column():
    pd.DataFrame({"p": range(N), "q": 0.5}).to_csv("t.csv", index=False)
    np.save("y.npy", LABELS)
    with np.load(part_of("t.csv", target="part.npz", labels_file="y.npy")) as written:
        assert written["columns"].tolist() == ["p", "q"]
    with pytest.raises(ValueError, match=r"would lose the ignored columns of t\.csv \('q'\)"):
        part_of("t.csv", target="part.npz", labels_file="y.npy", ignore=("q",))


@pytest.mark.parametrize("suffix", [".npz", ".xlsx", ".feather"])
def test_a_name_may_not_promise_gzip_of_a_binary_format(suffix):
    with pytest.raises(ValueError, match="would not be gzip"):
        check_target_name(Path(f"a{suffix}"), Path(f"b{suffix}.gz"), labels_apart=False)
