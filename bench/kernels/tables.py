"""The tables on which the kernels are timed: queries, rows, and the labels of each."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import certify
from bench import data
from bench.measuring import result_path

Array = NDArray[Any]
Table = tuple[Array, Array, Array, Array]
ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}


def tables(name: str) -> Iterator[Table]:
    """Images come as bytes, and again as float32 from 0 to 1."""
    if drawn := re.fullmatch(r"(gaussian|heavy_tails)_(\d+)", name):
        yield {"gaussian": gaussian, "heavy_tails": heavy_tails}[drawn[1]](int(drawn[2]))
        return
    if name == "adult":
        arrays = adult()
    elif name in ENCODERS:
        arrays = banking_embeddings(name)
    else:
        arrays = data.load(name)
    queries, rows = (arrays[key].reshape(len(arrays[key]), -1) for key in ("X_test", "X"))
    yield queries, rows, arrays["y_test"], arrays["y"]
    if arrays["X"].ndim == 3:
        yield queries / np.float32(255), rows / np.float32(255), arrays["y_test"], arrays["y"]


def gaussian(width: int) -> Table:
    """Unit rows with no structure, where nothing can be pruned."""
    rng = np.random.default_rng(0)
    return _split(_unit(rng.standard_normal((35_000, width), np.float32)), rng.integers(0, 10, 35_000), 5000)


def heavy_tails(width: int) -> Table:
    """Columns that share a fifth as many factors. Factors and noise follow Student's t with 3 degrees."""
    rng = np.random.default_rng(0)
    factors = rng.standard_t(3, (20_000, max(2, width // 5)))
    X = factors @ rng.normal(size=(factors.shape[1], width)) + 0.3 * rng.standard_t(3, (20_000, width))
    return _split(X, (X[:, 0] + rng.normal(size=len(X)) > 0).astype(int), 5000)


def clusters(n_rows: int, n_queries: int) -> Table:
    """Unit rows of 384 floats, each a MiniLM embedding with noise of length 0.25."""
    rng, real = np.random.default_rng(0), banking_embeddings("minilm")
    sources = rng.integers(len(real["X"]), size=n_queries + n_rows)
    X = real["X"][sources]
    for part in np.array_split(X, len(X) // 1000):
        part[:] = _unit(part + (rng.random(part.shape, np.float32) - 0.5) * np.float32(0.044))
    return _split(X, real["y"][sources], n_queries)


def adult() -> dict[str, Array]:
    """Read the six numeric columns of the Adult table."""
    arrays = {}
    for suffix, part in (("", "train"), ("_test", "test")):
        frame = pd.read_csv(data.DATA_FOLDER / f"adult-{part}.csv", header=None, comment="|")
        arrays[f"X{suffix}"] = frame.select_dtypes("number").to_numpy()
        arrays[f"y{suffix}"] = frame.iloc[:, -1].str.contains(">").to_numpy(int)
    return arrays


def banking_embeddings(name: str) -> dict[str, Array]:
    """Embed the texts of Banking77 on first use, and keep the result in bench/results."""
    path = result_path(f"banking77-{name}.npz")
    if not path.exists():
        train, test = (pd.read_csv(data.DATA_FOLDER / f"banking77-{part}.csv") for part in ("train", "test"))
        both = pd.concat([train, test])
        X, y = certify.embed(list(both["text"]), encoder=ENCODERS[name]), pd.factorize(both["category"])[0]
        np.savez(path, X=X[: len(train)], y=y[: len(train)], X_test=X[len(train) :], y_test=y[len(train) :])
    with np.load(path) as arrays:
        return dict(arrays)


def _unit(X: Array) -> Array:
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def _split(X: Array, y: Array, n_queries: int) -> Table:
    return X[:n_queries], X[n_queries:], y[:n_queries], y[n_queries:]
