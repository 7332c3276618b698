"""How often `find_triggers` raises an alarm on clean sets, of real and made-up data of every kind."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import stats
from sklearn.datasets import load_digits, make_classification

import certify
from bench.measuring import print_table
from bench.triggers import sets
from bench.triggers.sets import Array

Labelled = tuple[Any, Array]


def stored(name: str, labels: str) -> Callable[[int], Labelled]:
    return lambda seed: (sets.loaded(name)["X"], sets.loaded(name)[labels])


def made_up(seed: int) -> Labelled:
    n_labels, n_useful, gap = np.random.default_rng(seed).integers((2, 5, 1), (10, 15, 4)).tolist()
    return make_classification(
        8000, 30, n_informative=n_useful, n_classes=n_labels, class_sep=gap, random_state=seed
    )


SOURCES: dict[str, Callable[[int], Labelled]] = {
    "MNIST": lambda seed: sets.images("mnist", 12_000, seed),
    "Fashion-MNIST": lambda seed: sets.images("fashion_mnist", 12_000, seed),
    "digits": lambda seed: load_digits(return_X_y=True),
    "CIFAR-10N embeddings": stored("cifar10n_features", "y"),
    "Banking77": lambda seed: sets.banking(),
    "Banking77 embeddings": lambda seed: (sets.banking_embedded(), sets.banking()[1]),
    "Adult": lambda seed: sets.adult(),
    "Letter": stored("letter", "y_clean"),
    "Shuttle": stored("shuttle", "y_clean"),
    "make_classification": made_up,
}


def variants(X: Any, y: Array, seed: int) -> Iterator[tuple[str, Any, Array]]:
    """Each on rows of its own. Merged labels hold honest kinds of rows, and those are the hard case."""
    generator = np.random.default_rng(seed)

    def part(n_rows: int) -> Labelled:
        rows = np.sort(generator.permutation(len(y))[: min(n_rows, len(y) * 9 // 10)])
        return getattr(X, "iloc", X)[rows], np.unique(y[rows], return_inverse=True)[1]

    yield "as it is", *part(30_000)
    rows, labels = part(6000)
    yield "10% noise", rows, sets.with_noise(labels, 0.1, seed)
    yield "small", *part(min(1500, len(y) // 3))
    rows, labels = part(4000)
    n_labels = labels.max() + 1
    yield "merged labels", rows, generator.permutation(n_labels)[labels] % max(2, n_labels * 2 // 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[2024], help="each gives 40 sets")
    seeds, alarms, lines = parser.parse_args().seeds, [], []
    for name, source in SOURCES.items():
        raised = []
        for seed in seeds:
            for variant, X, y in variants(*source(seed), seed):
                search = certify.find_triggers(X, y)
                alarms.append(search.found)
                raised += [f"{variant}: {len(t.rows)} rows, {t.description}" for t in search.triggers]
        lines.append([name, "; ".join(raised) or "none"])
    print_table(["Data", "False alarms"], lines)
    most = stats.binomtest(sum(alarms), len(alarms), alternative="less").proportion_ci().high
    print(
        f"{sum(alarms)} of {len(alarms)} clean sets raised an alarm: at most {most:.1%}, with 95% confidence"
    )


if __name__ == "__main__":
    main()
