"""Which format a file is in."""

import re
from pathlib import Path
from typing import Literal

Format = Literal["text", "json", "jsonl", "arff", "libsvm", "xlsx", "parquet", "feather", "npz", "npy", "idx"]

_SUFFIXES: dict[Format, str] = {
    "text": ".csv .tsv",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
    "arff": ".arff",
    "libsvm": ".libsvm .svm .svmlight",
    "xlsx": ".xlsx",
    "parquet": ".parquet .pq",
    "feather": ".feather .arrow",
    "npz": ".npz",
    "npy": ".npy",
}
_FORMAT_OF = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_UNREAD_SUFFIXES = ".xls .xlsm .ods .pkl .pickle .pt .pth .h5 .hdf5 .mat .zip .bz2 .xz"
_BINARY_STARTS = {
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"%PDF": "a PDF document",
    b"\x1f\x8b": "compressed, so its name must end in .gz",
    b"PK\x03\x04": "a zip archive, as .xlsx and .npz files are",
    b"PAR1\x15": "a .parquet file",
    b"\x93NUMPY": "a .npy file",
}


def check_not_binary(path: Path, content: bytes) -> None:
    for start, kind in _BINARY_STARTS.items():
        if content.startswith(start):
            raise ValueError(f"{path} is not a table in text: it is {kind}")


def format_of(path: Path) -> Format:
    if path.is_dir():
        return "parquet"
    name = path.name.lower().removesuffix(".gz")
    suffix = Path(name).suffix
    if suffix in _UNREAD_SUFFIXES.split():
        raise ValueError(
            f"{path}: {suffix} files are not supported; use CSV, JSON, .xlsx, Parquet, .npy or .npz"
        )
    is_idx = suffix != ".txt" and re.search(r"[-_.]idx\d?\b|ubyte$", name)
    return _FORMAT_OF.get(suffix, "idx" if is_idx else "text")


def suffix_of(format: Format) -> str:
    return _SUFFIXES[format].split()[0]
