"""Small tables whose wrong labels are known, and the stored report."""

from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parent / "samples" / "report-v1.json"
"""A report with every part. It stays as it is: every release must open it."""


def noisy_square(n_rows=400, rate=0.1, seed=0):
    """Whole-numbered points, labelled by their side of a line. Gives X, y and the true labels."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(np.divmod(rng.choice(200 * 200, n_rows, replace=False), 200))
    truth = np.where(X[:, 0] < 100, "left", "right")
    flipped = np.where(truth == "left", "right", "left")
    return X, np.where(rng.random(n_rows) < rate, flipped, truth), truth


def noisy_images(n_rows=120, shape=(8, 8), seed=0):
    """Dark and bright images, of which the first five have the wrong label."""
    rng = np.random.default_rng(seed)
    truth = np.arange(n_rows) % 2
    X = (rng.integers(0, 20, (n_rows, *shape)).T + 200 * truth).T.astype(np.uint8)
    return X, np.where(np.arange(n_rows) < 5, 1 - truth, truth)
