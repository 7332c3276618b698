"""Each limit is refused within 2 s under a 2 GB cap: python -m bench.limits [WORD ...]. Linux only.

Every case runs the command in a process of its own, so its time includes Python's start and the imports.
"""

import gzip
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.measuring import hardware, print_table

CAP = 2 * 10**9
SECONDS = 2
AUDIT = "audit {} --radius 1"
MODEL = "audit rows.csv --radius 1 --model {}"
THREAT = "audit rows.csv --threat {}"
VERIFY = "verify {} rows.csv"
SHOW = "show {}"


class Case(NamedTuple):
    what: str
    file: str
    command: str
    make: Callable[[Path], object] | None


def text(content: Callable[[], str]) -> Callable[[Path], object]:
    return lambda path: path.write_text(content())


def six_gigabytes(path: Path) -> None:
    path.touch()
    os.truncate(path, 6 * 10**9)


def gzipped_gigabyte(path: Path) -> None:
    path.write_bytes(gzip.compress(b"a,label\n") + gzip.compress(b"1,0\n" * 2_500_000) * 100)


def zeros_in_npz(path: Path) -> None:
    np.savez_compressed(path, X=np.broadcast_to(0.0, (10**4, 5000)), y=np.zeros(10**4))


def zeros_in_arrow(path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.table({"a": np.zeros(10**7), "label": np.zeros(10**7)})
    if path.suffix == ".parquet":
        writer = pyarrow.parquet.ParquetWriter(path, table.schema, compression="zstd")
    else:
        writer = pyarrow.ipc.new_file(
            path, table.schema, options=pyarrow.ipc.IpcWriteOptions(compression="zstd")
        )
    with writer:
        for _ in range(15):
            writer.write_table(table)


def sheet_with(rows: Callable[[], Iterable[str]]) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        import openpyxl

        book = openpyxl.Workbook()
        book.active.append(["a", "label"])
        book.save(plain := io.BytesIO())
        with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                start, end_tag, rest = old.read(name).partition(b"</sheetData>")
                with new.open(name, "w") as file:
                    file.write(start)
                    file.writelines(map(str.encode, rows() if end_tag else ()))
                    file.write(end_tag + rest)

    return make


def wide_features(path: Path) -> None:
    """Only the entries that are read before the features."""
    from certify._embedding import as_item_data

    Path(path.parent, "texts.csv").write_text("body,label\nfirst,a\nsecond,b\n")
    raw: Any = as_item_data(["first", "second"], ["a", "b"], None)
    encoder = {"name": "", "revision": "0" * 40, "column": "body", "X": raw.items.digest, "X_test": None}
    path.write_text(json.dumps({"format": "certify-certificate", "version": 2, "encoder": encoder}))
    np.savez(path.with_suffix(".features.npz"), X=np.zeros((2, 2**20), np.float32))


def onnx_chain(n_nodes: int, width: int = 1) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        from onnx import TensorProto, helper

        nodes = [helper.make_node("Relu", [f"v{at}"], [f"v{at + 1}"]) for at in range(n_nodes)]
        ends = [
            helper.make_tensor_value_info(f"v{at}", TensorProto.FLOAT, [None, width]) for at in (0, n_nodes)
        ]
        graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:])
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
        path.write_bytes(model.SerializeToString())

    return make


def nested(start: str, end: str = "") -> Callable[[Path], object]:
    return text(lambda: start + "[" * 10**5 + "]" * 10**5 + end)


CASES = [
    Case("6 GB of text", "t.csv", AUDIT, six_gigabytes),
    Case("a device with no end as data", "/dev/zero", AUDIT, None),
    Case("gzip that unpacks to 1 GB", "t.csv.gz", AUDIT, gzipped_gigabyte),
    Case("an .npz of 400 MB of zeros", "t.npz", AUDIT, zeros_in_npz),
    Case("Parquet of 2.4 GB of zeros", "t.parquet", AUDIT, zeros_in_arrow),
    Case("Feather of 2.4 GB of zeros", "t.feather", AUDIT, zeros_in_arrow),
    Case(
        "2 million named columns",
        "t.csv",
        AUDIT,
        text(lambda: "a," * 2 * 10**6 + "label\n" + "1," * 2 * 10**6 + "0\n"),
    ),
    Case("2³⁰ sparse columns", "t.svm", AUDIT, text(lambda: f"0 1:1\n1 {2**30}:1\n")),
    Case(
        "JSON Lines with a new key in each row",
        "t.jsonl",
        AUDIT,
        text(lambda: "".join(f'{{"key{at}": 1, "label": {at % 2}}}\n' for at in range(25_000))),
    ),
    Case("nested JSON Lines", "t.jsonl", AUDIT, nested('{"label": 0, "a": ', "}\n")),
    Case("a workbook that unpacks to 1 GB", "t.xlsx", AUDIT, sheet_with(lambda: [" " * 10**7] * 100)),
    Case(
        "a sheet with a row 10¹²",
        "t.xlsx",
        AUDIT,
        sheet_with(lambda: [f'<row r="{10**12}"><c><v>1</v></c></row>']),
    ),
    Case(
        "a sheet with 160 million cells",
        "t.xlsx",
        AUDIT,
        sheet_with(lambda: ['<row><c r="XFD2"/></row>'] * 10**4),
    ),
    Case(
        "a sheet with a stray cell in the last column",
        "t.xlsx",
        AUDIT,
        sheet_with(lambda: ["<row><c><v>1</v></c></row>" * 5000, '<row><c r="XFD5002"><v>1</v></c></row>']),
    ),
    Case("6 GB as a model", "m.json", MODEL, six_gigabytes),
    Case("a nested model", "m.json", MODEL, nested('{"learner": ', "}")),
    Case("a model of 10⁹ classes", "m.txt", MODEL, text(lambda: f"tree\nversion=v4\nnum_class={10**9}\n")),
    Case(
        "a model of 10⁹ inputs", "m.txt", MODEL, text(lambda: f"tree\nversion=v4\nmax_feature_idx={10**9}\n")
    ),
    Case("an ONNX graph of 200,000 nodes", "m.onnx", MODEL, onnx_chain(200_000)),
    Case("6 GB as a certificate", "c.json", VERIFY, six_gigabytes),
    Case("a nested certificate", "c.json", VERIFY, nested('{"claim": ', "}")),
    Case("a million digits in a certificate", "c.json", VERIFY, text(lambda: "9" * 10**6)),
    Case("a million features for each text", "c.json", "verify {} texts.csv", wide_features),
    Case("6 GB as a report", "r.json", SHOW, six_gigabytes),
    Case("a device with no end as a report", "/dev/zero", SHOW, None),
    Case("6 GB as a threat", "t.toml", THREAT, six_gigabytes),
    Case("a nested threat", "t.toml", THREAT, nested("bounds = ")),
    Case("a threat whose key has a million dots", "t.toml", THREAT, text(lambda: "a." * 10**6 + "a = 1")),
]


def measured(case: Case) -> tuple[float, int, str]:
    """The CPU seconds, the peak bytes and what was printed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.csv").write_text("a,label\n" + "".join(f"{at},{at % 2}\n" for at in range(50)))
        if case.make is not None:  # In a child, or the command would inherit this process's peak of memory.
            maker = get_context("fork").Process(target=case.make, args=[Path(folder, case.file)])
            maker.start()
            maker.join()
        with subprocess.Popen(
            [sys.executable, "-m", "certify", *case.command.format(case.file).split()],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=_limit_resources,
        ) as process:
            assert process.stdout is not None
            printed, (_, _, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss, printed


def _limit_resources() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (10 * SECONDS, 10 * SECONDS))


def main(words: list[str]) -> int:
    failures = []

    def line(case: Case) -> list[str]:
        seconds, peak, printed = measured(case)
        limit = printed.partition("is past the limit of ")[2].partition(";")[0].strip()
        if not limit or seconds > SECONDS:
            failures.append(f"{case.what}: {seconds:.1f} s, {printed.strip()[-300:]!r}")
        return [case.what, limit or "NOT REFUSED", f"{seconds:.2f}", f"{peak / 1e6:.0f}"]

    print(hardware())
    chosen = [case for case in CASES if all(word in case.what for word in words)]
    print_table(["Input", "Past the limit of", "CPU seconds", "Peak MB"], map(line, chosen))
    print(*failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
