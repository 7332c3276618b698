"""Sentence embeddings of Banking77, made on first use and kept in bench/results."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import certify

from .data import DATA_FOLDER
from .measuring import result_path

ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}


def load(name: str) -> dict[str, NDArray[Any]]:
    path = result_path(f"banking77-{name}.npz")
    if not path.exists():
        train, test = (pd.read_csv(DATA_FOLDER / f"banking77-{part}.csv") for part in ("train", "test"))
        both = pd.concat([train, test])
        X, y = certify.embed(list(both["text"]), encoder=ENCODERS[name]), pd.factorize(both["category"])[0]
        np.savez(path, X=X[: len(train)], y=y[: len(train)], X_test=X[len(train) :], y_test=y[len(train) :])
    with np.load(path) as arrays:
        return dict(arrays)
