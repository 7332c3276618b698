"""Sentence embeddings of Banking77, made on first use and kept in bench/results."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
        X, y = _encode(ENCODERS[name], list(both["text"])), pd.factorize(both["category"])[0]
        np.savez(path, X=X[: len(train)], y=y[: len(train)], X_test=X[len(train) :], y_test=y[len(train) :])
    with np.load(path) as arrays:
        return dict(arrays)


def _encode(encoder: str, texts: list[str]) -> NDArray[np.float32]:
    """The mean over each text's tokens, at unit length. A batch's texts have one length, and no padding."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model, tokens = (
        AutoModel.from_pretrained(encoder),
        AutoTokenizer.from_pretrained(encoder)(texts)["input_ids"],
    )
    lengths, X = (
        np.array([len(ids) for ids in tokens]),
        np.empty((len(texts), model.config.hidden_size), np.float32),
    )
    with torch.inference_mode():
        for length in np.unique(lengths):
            for batch in torch.from_numpy(np.flatnonzero(lengths == length)).split(64):
                states = model(torch.tensor([tokens[row] for row in batch])).last_hidden_state
                X[batch.numpy()] = states.mean(dim=1)
    return X / np.linalg.norm(X, axis=1, keepdims=True)
