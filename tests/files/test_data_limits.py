"""Small files that stand for huge tables are refused by their limit."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from certify import read_data
from certify._core import limits
from certify._files import arrow
from certify._files import limits as data_limits

NAMES = [f"c{at}" for at in range(5000)]
PAST = {
    "keys.jsonl": ("".join(json.dumps({name: 1, "label": 0}) + "\n" for name in NAMES), "10,000,000 cells"),
    "short.csv": (
        ",".join([*NAMES, "label\n"]) + ("1," * 5000 + "x\n") * 30 + "1\n" * 5000,
        "10,000,000 cells",
    ),
    "sparse.arff": (
        "@relation r\n"
        + "".join(f"@attribute {name} real\n" for name in NAMES)
        + "@data\n"
        + "{1 1}\n" * 5000,
        "10,000,000 cells",
    ),
    "deep.json": ('[{"a":' + "[" * 5000 + "]" * 5000 + "}]", "100 levels"),
    "wide.libsvm": (f"1 {2**26 + 1}:1\n", "67,108,864 columns"),
    "wider.libsvm": (f"1 {2**70}:1\n", "67,108,864 columns"),
}


@pytest.mark.parametrize("name", PAST)
def test_text_past_a_limit(tmp_path, name):
    (tmp_path / name).write_text(PAST[name][0])
    with pytest.raises(ValueError, match=f"{name} is past the limit of {PAST[name][1]}"):
        read_data(tmp_path / name)


def test_rows_may_lack_keys_and_libsvm_may_be_as_wide_as_hashed_words(tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(f'{{"{name}": 1, "label": 0}}\n' for name in NAMES[:50]))
    (tmp_path / "t.svm").write_text(f"1 {2**24}:1 # {2**40}:1\n")
    assert read_data(tmp_path / "t.jsonl").X.notna().sum().tolist() == [1] * 50
    assert read_data(tmp_path / "t.svm").X.shape == (1, 2**24 + 1)


def test_gzip_in_many_members_is_one_file(tmp_path):
    content = b"a,label\n" + b"".join(b"%d,x\n" % row for row in range(500))
    members = (gzip.compress(content[at : at + 7]) for at in range(0, len(content), 7))
    (tmp_path / "t.csv.gz").write_bytes(b"".join(members))
    assert read_data(tmp_path / "t.csv.gz").X.ravel().tolist() == list(range(500))


ZEROS = np.zeros(300_000, np.uint8)
PACKED = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(b"a,label\n" + b"0,0\n" * len(ZEROS))),
    "t.npz": lambda path: np.savez_compressed(path, X=ZEROS, y=ZEROS),
    "t.parquet": lambda path: parquet.write_table(pa.table({"a": ZEROS, "y": ZEROS}), path),
    "t.feather": lambda path: feather.write_feather(pa.table({"a": ZEROS, "y": ZEROS}), path, "zstd"),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_may_expand_only_so_far(tmp_path, monkeypatch, name):
    PACKED[name](tmp_path / name)
    assert len(read_data(tmp_path / name).y) == len(ZEROS)
    monkeypatch.setattr(limits, "FREE_EXPANSION", 100_000)
    with pytest.raises(ValueError, match=r"past the limit .* when unpacked; if you trust it"):
        read_data(tmp_path / name)


def test_a_text_that_parquet_holds_once_counts_in_every_row(tmp_path, monkeypatch):
    parquet.write_table(pa.table({"a": ["x" * 10_000] * 200, "y": [0] * 200}), tmp_path / "t.parquet")
    monkeypatch.setattr(arrow, "machine_memory", lambda: 10**6)
    with pytest.raises(ValueError, match="past the limit of 1 MB for text"):
        read_data(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("shape", "message"), [([10**13, 5], "rows, which would need"), ([1, 2**40], "columns")]
)
def test_a_sparse_npz_may_claim_only_so_large_a_shape(tmp_path, shape, message):
    np.savez(tmp_path / "t.npz", format="coo", shape=shape, data=[1.0], row=[0], col=[0], y=[0])
    with pytest.raises(ValueError, match=message):
        read_data(tmp_path / "t.npz")


@pytest.mark.parametrize(("limit", "message"), [("MAX_BYTES", "MB for a file"), ("MAX_COLUMNS", "2 named")])
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_size_and_columns(tmp_path, monkeypatch, name, limit, message):
    (tmp_path / name).write_text("a,b,y\n1,2,0\n" if name == "t.csv" else '{"v": [1, 2, 3], "y": 0}')
    monkeypatch.setattr(data_limits, limit, 2)
    with pytest.raises(ValueError, match=f"past the limit of .*{message}"):
        read_data(tmp_path / name)
