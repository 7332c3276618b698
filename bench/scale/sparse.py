"""The audit of a TF-IDF matrix of 20,000 texts and 50,000 words: python -m bench.scale.sparse

The texts are made up. Words follow Zipf's law, and each of 20 classes favours words of its own.
"""

import tempfile
import time
from collections.abc import Callable
from itertools import starmap
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors

import certify
from bench.measuring import hardware, peak_memory, print_table

N_TEXTS, N_WORDS, N_CLASSES, MEAN_LENGTH, TOPICAL_SHARE = 20_000, 50_000, 20, 120, 0.3
N_PROBES, RADIUS = 4000, 0.86
"""At about this cosine distance the floor leaves zero."""


def tfidf(n_texts: int) -> tuple[csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    classes, owners = (
        rng.integers(N_CLASSES, size=n_texts),
        np.arange(n_texts).repeat(rng.poisson(MEAN_LENGTH, n_texts)),
    )
    weights = 1 / np.arange(3, N_WORDS + 3)
    words = rng.choice(N_WORDS, len(owners), p=weights / weights.sum())
    is_topical = rng.random(len(owners)) < TOPICAL_SHARE
    words = (words + is_topical * (classes[owners] + 1) * 2000) % N_WORDS
    counts = csr_array((np.ones(len(words)), (owners, words)), (n_texts, N_WORDS))
    return TfidfTransformer().fit_transform(counts), certify.corrupt.uniform_noise(classes, 0.1)


def measured(name: str, work: Callable[[], object]) -> list[str]:
    started = time.process_time()
    peak, _ = peak_memory(work)
    return [name, f"{time.process_time() - started:.1f}", f"{peak / 1e9:.2f} GB"]


def main() -> None:
    X, y = tfidf(N_TEXTS)
    print(f"{hardware()}. {X.shape[0]:,} x {X.shape[1]:,}, with {X.nnz:,} entries.")
    certify.conflict_bound(X[:50], y[:50], RADIUS, norm="cosine")  # Loads or compiles the kernels.
    certify.blame(X[:50], y[:50], RADIUS, norm="cosine")
    rows, labels, probes = X[N_PROBES:], y[N_PROBES:], X[:N_PROBES]
    with tempfile.TemporaryDirectory() as folder:
        proof = Path(folder, "floor.json")
        steps = {
            "audit": lambda: certify.audit(X, y, RADIUS, norm="cosine").save_certificate(proof),
            "verify": lambda: certify.verify(proof, X, y),
            "nearest row of another label": lambda: certify.nearest_other_label(
                rows, labels, probes, y[:N_PROBES], norm="cosine"
            ),
            "scikit-learn's nearest row": lambda: (
                NearestNeighbors(metric="cosine").fit(rows).kneighbors(probes, 1)
            ),
        }
        print_table(["Step", "CPU seconds", "Peak memory of the process"], starmap(measured, steps.items()))


if __name__ == "__main__":
    main()
