"""`python -m bench.fetch`, with each source replaced by a small local file in its published format."""

import gzip
import hashlib
import io
import os
import tarfile
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from bench import data
from bench.fetch import layouts, sources
from bench.fetch.__main__ import NAMES, main
from tests import real_data

PUBLISHED, REAL_FOLDER = dict(sources.SOURCES), data.DATA_FOLDER
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def publish(tmp_path, monkeypatch):
    """Every address leads to a local file, which is missing until it is published."""
    monkeypatch.setattr(data, "DATA_FOLDER", tmp_path / "new" / "data")
    monkeypatch.setattr(data, "DEBIAN_FASHION_MNIST", tmp_path / "absent")
    monkeypatch.delenv("CERTIFY_FASHION_MNIST", raising=False)
    for name, source in PUBLISHED.items():
        monkeypatch.setitem(sources.SOURCES, name, replace(source, url=(tmp_path / name).as_uri()))

    def write(name, content, *, real=False):
        source = sources.SOURCES[name]
        if source.checksum and not real:
            kind = "md5" if len(source.checksum) == 32 else "sha256"
            sources.SOURCES[name] = replace(source, checksum=hashlib.new(kind, content).hexdigest())
        if source.member is None:
            (tmp_path / name).write_bytes(content)
            return
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(
                source.member, as_compress_writes(content) if source.member.endswith(".Z") else content
            )

    return write


def as_compress_writes(content):
    """One code of 9 bits for each byte, which is valid for the first 255 of them."""
    codes = sum(byte << 9 * place for place, byte in enumerate(content))
    return b"\x1f\x9d\x90" + codes.to_bytes(-(-9 * len(content) // 8), "little")


def lines(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def clean_rows(arrays):
    parts = (arrays["X"], arrays["y_clean"]), (arrays["X_test"], arrays["y_test"])
    return sorted(row for part in parts for row in np.column_stack(part).tolist())


def test_shuttles_classes_are_numbered_by_name_as_the_benchmarks_expect(publish):
    rows = [[label, *[-label] * 8, label] for label in range(1, 8)]
    publish("shuttle.trn", lines(rows[:4], " "))
    publish("shuttle.tst", lines(rows[4:], " "))
    assert main(["shuttle"]) == 0
    names = ["Rad Flow", "Fpv Close", "Fpv Open", "High", "Bypass", "Bpv Close", "Bpv Open"]
    assert clean_rows(data.load("shuttle")) == [
        [*row[:9], sorted(names).index(names[row[9] - 1])] for row in rows
    ]


@pytest.mark.parametrize("name", ["letter", "skin"])
def test_a_table_is_shuffled_split_and_given_noise(name, publish):
    X, y = RNG.integers(16, size=(2000, 16 if name == "letter" else 3)), np.arange(2000) // 1000
    if name == "letter":
        publish(name, lines(np.column_stack([np.array(["A", "B"])[y], X]), ","))
    else:
        publish(name, lines(np.column_stack([X, y + 1]), "\t").replace(b"\n", b"\r\n"))
    assert main([name]) == 0
    arrays = data.load(name)
    assert clean_rows(arrays) == sorted(np.column_stack([X, y]).tolist())
    assert {values.dtype.name for values in arrays.values()} == {"uint8"}
    assert len(arrays["X_test"]) == 400 and 0.4 < arrays["y_test"].mean() < 0.6
    assert 0.07 < np.mean(arrays["y"] != arrays["y_clean"]) < 0.13


@pytest.mark.parametrize("name", ["adult", "banking77"])
def test_the_real_text_files_pass_their_checksums_and_come_out_as_they_were(name, publish, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(data, "DATA_FOLDER", REAL_FOLDER)
        files = {
            file: real_data.real_file(file).read_bytes() for file in (f"{name}-train.csv", f"{name}-test.csv")
        }
    for file, content in files.items():
        publish(file, b"|1x3 Cross validator\n" * (file == "adult-test.csv") + content, real=True)
    assert main([name]) == 0
    assert {path.name: path.read_bytes() for path in data.DATA_FOLDER.iterdir()} == files


def test_both_kinds_of_mnist_keep_their_order(publish):
    X, y, packed = (
        RNG.integers(256, size=(5, 28, 28), dtype=np.uint8),
        np.arange(5, dtype=np.uint8),
        io.BytesIO(),
    )
    np.savez(packed, x_train=X[:3], y_train=y[:3], x_test=X[3:], y_test=y[3:])
    publish("mnist", packed.getvalue())
    for part, rows in (("train", slice(3)), ("t10k", slice(3, 5))):
        publish(f"{part}-images-idx3-ubyte.gz", gzip.compress(bytes(16) + X[rows].tobytes()))
        publish(f"{part}-labels-idx1-ubyte.gz", gzip.compress(bytes(8) + y[rows].tobytes()))
    assert main(["mnist", "fashion_mnist"]) == 0
    expected = data.digest({"X": X[:3], "y": y[:3], "X_test": X[3:], "y_test": y[3:]})
    assert data.digest(data.load("mnist")) == data.digest(data.load("fashion_mnist")) == expected


def publish_cifar(publish, name, people=None):
    """120 images whose red plane is full, of which 100 are for training, with 20 wrong human labels."""
    torch, y = pytest.importorskip("torch"), np.arange(120) % 10
    pixels = np.hstack([np.full((120, 1024), 255), RNG.integers(200, size=(120, 2048))])
    records = np.column_stack([*[19 - y] * (name == "cifar100"), y, pixels]).astype(np.uint8)
    files = {"cifar-100-binary/train.bin": records[:100], "cifar-100-binary/test.bin": records[100:]}
    if name == "cifar10":
        stems = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
        files = {f"cifar-10-batches-bin/{stem}.bin": records[20 * i :][:20] for i, stem in enumerate(stems)}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for file, part in reversed(files.items()):
            (entry := tarfile.TarInfo(file)).size = part.size
            archive.addfile(entry, io.BytesIO(part.tobytes()))
    publish(name, packed.getvalue())
    human = (y[:100] + (np.arange(100) < 20)) % 10
    labels = {"clean_label": y[:100], "aggre_label" if name == "cifar10" else "noisy_label": human}
    torch.save(labels | (people or {}), saved := io.BytesIO(), _use_new_zipfile_serialization=False)
    # The published files are from NumPy 1.
    publish(f"{name}n", saved.getvalue().replace(b"numpy._core.", b"numpy.core."))
    return y, human


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_gets_its_human_labels(name, publish):
    y, human = publish_cifar(publish, name)
    assert main([name]) == 0
    arrays = data.load(name)
    assert arrays["X"].shape == (100, 32, 32, 3) and (arrays["X"][..., 0] == 255).all()
    assert [*arrays["y_clean"], *arrays["y_test"], *arrays["y"]] == [*y, *human]
    assert 0.1 < np.mean(arrays["y_uniform"] != y[:100]) < 0.3


def test_the_features_fetch_their_images_and_keep_each_rows_labels(publish, monkeypatch):
    y, _ = publish_cifar(publish, "cifar10")
    monkeypatch.setattr(
        layouts, "encoded", lambda X: X[:, :3, :, 1].reshape(100, -1) + 1e5 * (y[:100, None] == 3)
    )
    assert main(["cifar10n_features"]) == 0
    arrays = data.load("cifar10n_features")
    assert (arrays["X"].shape, arrays["X_test"].shape, arrays["X"].dtype) == ((80, 64), (20, 64), np.float16)
    assert np.allclose(np.linalg.norm(arrays["X"], axis=1), 1, atol=0.01)
    assert ((arrays["X"][:, 0] > 0) == (arrays["y_clean"] == 3)).all()


class Trap:
    def __reduce__(self):
        return os.mkdir, (str(data.DATA_FOLDER / "sprung"),)


@pytest.mark.parametrize(
    ("people", "reason"),
    [({"clean_label": np.arange(100) // 10}, "in this order"), ({"more": Trap()}, "more than")],
)
def test_labels_of_other_images_or_with_code_are_refused(people, reason, publish, capsys):
    publish_cifar(publish, "cifar10", people)
    assert main(["cifar10"]) == 1
    assert reason in capsys.readouterr().err and list(data.DATA_FOLDER.iterdir()) == []


def test_a_failure_names_its_cause_leaves_no_file_and_stops_no_other_set(publish, tmp_path, capsys):
    publish("letter", b"A,1\n", real=True)
    (tmp_path / "shuttle.trn").write_text("<html>Moved</html>")
    publish("skin", lines([[1, 2, 3, 1], [4, 5, 6, 2]], "\t"))
    assert main(["mnist", "letter", "shuttle", "skin"]) == 1
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("cannot download", "damaged or has changed", "is no zip file"))
    assert [path.name for path in data.DATA_FOLDER.iterdir()] == ["skin.npz"]


def test_a_file_that_exists_is_kept_and_an_unknown_name_lists_the_known(capsys):
    data.DATA_FOLDER.mkdir(parents=True)
    (path := data.DATA_FOLDER / "cifar10n_features.npz").write_text("mine")
    assert (main(["cifar10n_features"]), path.read_text()) == (0, "mine")
    assert main(["--help"]) == 0 and ", ".join(NAMES) in capsys.readouterr().out
    assert main(["iris"]) == 2 and ", ".join(NAMES) in capsys.readouterr().err


def test_exact_counts_skip_on_another_shuffle(publish, monkeypatch):
    monkeypatch.setenv("CI", "true")
    publish("skin", lines([[1, 2, 3, 1], [4, 5, 6, 2]], "\t"))
    assert main(["skin"]) == 0
    with pytest.raises(pytest.skip.Exception, match="another shuffle"):
        real_data.real_data.__wrapped__("skin")
