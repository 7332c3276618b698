"""The real data sets of the tests and benchmarks. docs/development.md says where they come from."""

import gzip
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

DATA_FOLDER = Path(os.environ.get("CERTIFY_DATA", Path(__file__).parents[2] / "shared" / "data"))
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
ADULT_COLUMNS = """
    age workclass fnlwgt education education_num marital_status occupation relationship race sex capital_gain
    capital_loss hours_per_week native_country income
""".split()  # noqa: SIM905
ADULT_BUDGETS = {"age": 2, "hours_per_week": 5, "capital_gain": 1000, "capital_loss": 200}


def load(name: str) -> dict[str, NDArray[Any]]:
    """X, y, X_test, y_test and any further arrays. Raises FileNotFoundError for a set that is not there."""
    if name == "fashion_mnist":
        return {
            "X": _idx("train-images-idx3", 16).reshape(-1, 28, 28),
            "y": _idx("train-labels-idx1", 8),
            "X_test": _idx("t10k-images-idx3", 16).reshape(-1, 28, 28),
            "y_test": _idx("t10k-labels-idx1", 8),
        }
    with np.load(DATA_FOLDER / f"{name}.npz") as arrays:
        return dict(arrays)


def fashion_mnist_folder() -> Path:
    usual = DEBIAN_FASHION_MNIST if DEBIAN_FASHION_MNIST.is_dir() else DATA_FOLDER / "fashion_mnist"
    return Path(os.environ.get("CERTIFY_FASHION_MNIST", usual))


def digest(arrays: dict[str, NDArray[Any]]) -> str:
    """Of the values and not the file, whose bytes depend on who zipped it and when."""
    found = hashlib.sha256()
    for name, values in sorted(arrays.items()):
        found.update(f"{name} {values.dtype.str} {values.shape}".encode())
        found.update(np.ascontiguousarray(values))
    return found.hexdigest()[:16]


def _idx(stem: str, header_bytes: int) -> NDArray[np.uint8]:
    content = gzip.decompress((fashion_mnist_folder() / f"{stem}-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes).copy()
