"""From the published files to the arrays that tests and benchmarks read."""

import io
import pickle
import tarfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import data
from certify import corrupt

from .sources import content_of

Arrays = dict[str, NDArray[Any]]

NOISE_RATE, N_FEATURES, ENCODER, ENCODED_PIXELS = 0.1, 64, "facebook/dinov2-small", 98
SHUTTLE_CODES = np.array([6, 3, 4, 5, 2, 0, 1])
"""For the published classes 1 to 7, their places in the alphabetical order of their names."""


def split(X: NDArray[Any], **labels: NDArray[Any]) -> Arrays:
    """Shuffled, with a fifth of the rows for testing. They keep only `y_clean`."""
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) * 4 // 5])
    labels = {name: values.astype(np.uint8) for name, values in labels.items()}
    parts = {name: values[train] for name, values in {"X": X, **labels}.items()}
    return parts | {"X_test": X[test], "y_test": labels["y_clean"][test]}


def noisy_table(X: NDArray[Any], y: NDArray[Any]) -> Arrays:
    return split(X, y=corrupt.uniform_noise(y, NOISE_RATE, rng=1), y_clean=y)


def shuttle() -> Arrays:
    rows = np.vstack(
        [np.loadtxt(io.BytesIO(content_of(f"shuttle.{end}")), np.int32) for end in ("trn", "tst")]
    )
    return noisy_table(rows[:, :-1], SHUTTLE_CODES[rows[:, -1] - 1])


def letter() -> Arrays:
    cells = np.loadtxt(io.BytesIO(content_of("letter")), str, delimiter=",")
    return noisy_table(
        cells[:, 1:].astype(np.uint8), np.array([ord(name) - ord("A") for name in cells[:, 0]])
    )


def skin() -> Arrays:
    rows = np.loadtxt(io.BytesIO(content_of("skin")), np.uint8)
    return noisy_table(rows[:, :-1], rows[:, -1] - 1)


def mnist() -> Arrays:
    with np.load(io.BytesIO(content_of("mnist"))) as given:
        return {
            "X": given["x_train"],
            "y": given["y_train"],
            "X_test": given["x_test"],
            "y_test": given["y_test"],
        }


def cifar10() -> Arrays:
    parts = [f"data_batch_{number}.bin" for number in range(1, 6)], ["test_batch.bin"]
    return _cifar("cifar10", "cifar-10-batches-bin", parts, "aggre_label")


def cifar100() -> Arrays:
    return _cifar("cifar100", "cifar-100-binary", (["train.bin"], ["test.bin"]), "noisy_label")


def _cifar(name: str, folder: str, parts: tuple[list[str], list[str]], human_key: str) -> Arrays:
    """A record is its label (after a coarse one, in CIFAR-100) and then three planes of 32 by 32 bytes."""
    people, n_label_bytes = _human_labels(f"{name}n"), 1 + (name == "cifar100")
    with tarfile.open(fileobj=io.BytesIO(content_of(name))) as archive:
        contents = [
            b"".join(archive.extractfile(f"{folder}/{file}").read() for file in part) for part in parts
        ]
    records = [np.frombuffer(content, np.uint8).reshape(-1, n_label_bytes + 3072) for content in contents]
    X, X_test = (
        part[:, n_label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy() for part in records
    )
    clean, y_test = (part[:, n_label_bytes - 1] for part in records)
    if not np.array_equal(people.get("clean_label"), clean) or np.shape(people.get(human_key)) != clean.shape:
        raise ValueError("the human labels do not belong to these images in this order")
    y = people[human_key].astype(np.uint8)
    uniform = corrupt.uniform_noise(clean, float(np.mean(y != clean)), rng=1)
    return {"X": X, "y": y, "y_clean": clean, "y_uniform": uniform, "X_test": X_test, "y_test": y_test}


def _human_labels(name: str) -> Arrays:
    """They are published as a pickle, from which only arrays of whole numbers are taken."""
    import torch

    rebuild = np.empty(0).__reduce__()[0]
    allowed = [np.ndarray, np.dtype, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    allowed += [type(np.dtype(code)) for code in np.typecodes["AllInteger"]]
    content = io.BytesIO(content_of(name))
    try:
        with torch.serialization.safe_globals(allowed):
            return dict(torch.load(content, weights_only=True))
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError):
        raise ValueError("the file of human labels is damaged, or holds more than arrays of labels") from None


def cifar10n_features() -> Arrays:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    images = data.load("cifar10")
    features = PCA(N_FEATURES, random_state=0).fit_transform(encoded(images["X"]))
    labels = {name: images[name] for name in ("y", "y_clean", "y_uniform")}
    return split(normalize(features).astype(np.float16), **labels)


def encoded(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    import torch
    from transformers import AutoImageProcessor, AutoModel

    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = {"size": {"shortest_edge": ENCODED_PIXELS}, "do_center_crop": False, "backend": "pil"}
    prepare = AutoImageProcessor.from_pretrained(ENCODER, **sizes)
    model, features = AutoModel.from_pretrained(ENCODER, use_safetensors=True).to(device), []
    with torch.inference_mode():
        for start in range(0, len(images), 250):
            pixels = prepare(list(images[start : start + 250]), return_tensors="pt").to(device)
            features.append(model(**pixels).pooler_output.cpu().numpy())
    return np.concatenate(features)
