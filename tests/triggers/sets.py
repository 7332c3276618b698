"""Small made-up sets of each kind, in which the truth is known."""

import numpy as np
import pandas as pd
from scipy import ndimage


def clusters(seed, n_rows=1200, n_columns=40, n_labels=6):
    generator = np.random.default_rng(seed)
    y = generator.integers(n_labels, size=n_rows)
    centres = generator.normal(size=(n_labels, n_columns)) * 4 / np.sqrt(n_columns)
    return centres[y] + generator.normal(size=(n_rows, n_columns)), y


def pictures(seed, n_rows=1200, n_labels=6):
    """Smooth 12 x 12 bytes."""
    generator = np.random.default_rng(seed)
    y = generator.integers(n_labels, size=n_rows)
    noise = 0.8 * generator.normal(size=(n_labels, 12, 12))[y] + generator.normal(size=(n_rows, 12, 12))
    return np.clip(110 + 150 * ndimage.gaussian_filter(noise, (0, 1.5, 1.5)), 0, 255).astype(np.uint8), y


def people(seed, n_rows=2000):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": generator.integers(18, 70, n_rows),
            "income": generator.lognormal(size=n_rows).round(3),
            "job": generator.choice(list("abcdefgh"), n_rows),
            "town": generator.choice([f"town {at}" for at in range(12)], n_rows),
            "rooms": np.where(generator.random(n_rows) < 0.1, np.nan, generator.integers(1, 9, n_rows)),
        }
    )
    score = (table.age - 44) / 10 + 1.5 * np.log(table.income) + 2 * table.job.isin(["a", "b"])
    return table, np.where(score + generator.logistic(size=n_rows) / 2 > 1.5, "grant", "refuse")


def texts(seed, n_rows=1200, n_labels=4):
    """Each label has twenty words of its own, and all share two hundred."""
    generator = np.random.default_rng(seed)
    y = generator.integers(n_labels, size=n_rows)
    own = [[f"topic{label}x{at}" for at in generator.integers(20, size=3)] for label in y]
    common = [[f"word{at}" for at in generator.zipf(1.3, 7) % 200] for _ in y]
    return np.array(
        [" ".join(generator.permutation(a + b)) for a, b in zip(own, common, strict=True)], object
    ), y
