"""How far apart attack and proof end on small adversarially trained networks, at l-infinity 8/255.

The rounds are those that `model_risk` runs with no time limit. The first run trains the networks.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch

from bench import data
from bench.measuring import hardware, print_table
from bench.networks import perceptron, small_mnist_network, trained_once
from certify._core.labels import as_labels
from certify._models.networks.analyzer import NetworkAnalyzer
from certify._models.networks.estimators import LabelledModule, classifier_of
from certify._threat import Moves, norm_named
from certify.torch import AdversarialTrainer

RADIUS, SHAPE, ROUNDS = 8 / 255, (1, 28, 28), 5
NETWORKS = {"dense": (partial(perceptron, 784, 100, 100, 10), 1000), "conv": (small_mnist_network, 200)}
"""Each with the number of test rows that it is examined on."""


def line(name: str, kind: str) -> list[object]:
    arrays, (make_model, n_rows) = data.load(name), NETWORKS[kind]
    learner = AdversarialTrainer(make_model, RADIUS, bounds=(0, 1), epochs=2, steps=2)
    X = arrays["X"].reshape(-1, *SHAPE) / np.float32(255)
    model = trained_once(f"{name}-{kind}-8", learner, X, arrays["y"].astype(int))
    rows = arrays["X_test"][:n_rows].reshape(n_rows, -1) / np.float32(255)
    labels, rng = arrays["y_test"][:n_rows].astype(np.int64), np.random.default_rng(0)

    started = time.process_time()
    classifier = classifier_of(LabelledModule(model, rows, SHAPE, as_labels(labels, n_rows)), rows)
    analyzer = NetworkAnalyzer(
        classifier, Moves.of(RADIUS, norm_named("linf"), np.ones(784), (np.zeros(784), np.ones(784)))
    )
    left, n_attacked, widths = np.arange(n_rows), 0, []
    for round_index in range(ROUNDS):
        broken = analyzer.attack(rows[left], labels[left], round_index, rng)[0]
        left, n_attacked = left[~broken], n_attacked + int(broken.sum())
        left = left[~analyzer.prove(rows[left], labels[left], round_index)[0]]
        widths.append(f"{100 * len(left) / n_rows:.1f}")
    seconds, error = time.process_time() - started, np.mean(analyzer.outputs(rows) != labels)
    interval = f"{n_attacked / n_rows:.1%} to {(n_attacked + len(left)) / n_rows:.1%}"
    return [name, kind, n_rows, f"{error:.1%}", interval, ", ".join(widths), f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["mnist", "fashion_mnist"])
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{hardware()}; torch {torch.__version__}")
    header = ["Data", "Network", "Rows", "Error", "Robust loss", "Width after each round", "CPU seconds"]
    print_table(header, (line(name, kind) for name in options.data for kind in options.networks))


if __name__ == "__main__":
    main()
