"""The audit of a TF-IDF matrix of 20,000 texts and 50,000 words: python -m bench.sparse [NORM] [--test]

The texts are made up. Words follow Zipf's law, and each of 20 classes favours words of its own.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors

import certify
from bench.measuring import hardware, peak_memory, print_table, timed

N_TEXTS, N_WORDS, N_CLASSES, MEAN_LENGTH, TOPICAL_SHARE = 20_000, 50_000, 20, 120, 0.3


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


def main() -> None:
    norm = next((word for word in sys.argv[1:] if word != "--test"), "cosine")
    X, y = tfidf(N_TEXTS)
    tested = {"X_test": X[:4000]} if "--test" in sys.argv else {}
    X, y = (X[4000:], y[4000:]) if tested else (X, y)
    print(f"{hardware()}. {X.shape[0]:,} x {X.shape[1]:,}, with {X.nnz:,} entries; norm {norm}.")
    certify.blame(X[:50], y[:50], 0.5, norm=norm)  # Compiles the kernels.
    radius = certify.risk_curve(X[:3000], y[:3000], norm=norm).radii[0]
    proof, reports = Path(tempfile.mkdtemp()) / "floor.json", []

    def audit() -> None:
        reports.append(certify.audit(X, y, radius, norm=norm, **tested))
        reports[0].save_certificate(proof)

    peer = NearestNeighbors(n_neighbors=2, metric="cosine", n_jobs=-1).fit(X[4000:])
    steps = {
        "audit, with its certificate": audit,
        "verify": lambda: certify.verify(proof, X, y, **tested),
        "the floor's scan alone": lambda: certify.nearest_other_label(
            X[4000:], y[4000:], X[:4000], y[:4000], norm=norm
        ),
        "scikit-learn's cosine neighbours of the same rows": lambda: peer.kneighbors(X[:4000]),
    }
    measured = ((name, peak_memory(lambda work=work: timed(work)[0])) for name, work in steps.items())
    print_table(
        ["Step", "Seconds", "Peak memory of the process"],
        ([name, f"{seconds:.1f}", f"{peak / 1e9:.2f} GB"] for name, (peak, seconds) in measured),
    )
    print(repr(reports[0]))
    proof.unlink()


if __name__ == "__main__":
    main()
