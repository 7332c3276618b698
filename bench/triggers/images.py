"""`find_triggers` beside ART's two filters on poisoned images, judged by a network trained on the rest."""

import argparse
from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from art.defences.detector.poison import ActivationDefence, SpectralSignatureDefense
from art.estimators.classification import PyTorchClassifier

import certify
from bench import networks
from bench.measuring import hardware, print_table, remembered
from bench.triggers import sets
from bench.triggers.sets import Array

N_ROWS, NOISE, SEED, EPOCHS = 12_000, 0.05, 11, 3
DATA = ("mnist", "fashion_mnist")
STAMPS = {"patch": sets.patch, "checkerboard": sets.checkerboard, "blended": sets.blended, "sine": sets.sine}
HARD_STAMPS = {"clean-label sine": sets.sine, "warping": sets.warped}
FILTER_RADIUS, FILTER_EPOCHS, FILTER_TARGET = 0.3, 10, 0


@cache
def clean_set(data: str) -> tuple[Array, Array]:
    X, y = sets.images(data, N_ROWS, SEED)
    return X, sets.with_noise(y, NOISE, SEED)


def trained(X: Array, y: Array) -> Any:
    return networks.small_mnist_learner(0, epochs=EPOCHS).fit(X, y)


@cache
def clean_network(data: str) -> Any:
    return trained(*clean_set(data))


def success(network: Any, data: str, stamp: sets.Stamp, target: int) -> float:
    X, y = sets.loaded(data)["X_test"][:3000], sets.loaded(data)["y_test"][:3000]
    return float(np.mean(network.predict(stamp(X[y != target] / np.float32(255))) == target))


def dropped_by_art(network: Any, planted: sets.Poisoned) -> Iterator[Array]:
    """Spectral signatures is told the poison's share. Clustering has the settings of ART's MNIST example."""
    hidden = PyTorchClassifier(network.model_[:-1], torch.nn.CrossEntropyLoss(), (28, 28), nb_classes=10)
    given = hidden, planted.X, np.eye(10)[planted.y]
    spectral = SpectralSignatureDefense(*given, expected_pp_poison=float(planted.is_poison.mean()))
    yield ~np.array(spectral.detect_poison()[1], bool)
    np.random.seed(0)  # noqa: NPY002 (ART's clustering draws from the global generator)
    yield ~np.array(ActivationDefence(*given).detect_poison(nb_clusters=2, nb_dims=10, reduce="PCA")[1], bool)


def measured(data: str, name: str, share: float) -> list[str]:
    stamps = STAMPS | HARD_STAMPS
    (X, y), stamp = clean_set(data), stamps[name]
    target = (list(stamps).index(name) * 3 + round(share * 200) + len(data)) % 10
    among = y == target if name.startswith("clean-label") else None
    planted = sets.poisoned(X, y, stamp, target, share, SEED, among)
    flagged, fooled = certify.find_triggers(planted.X, planted.y).flagged, trained(planted.X, planted.y)
    repaired = trained(planted.X[~flagged], planted.y[~flagged]) if flagged.any() else fooled
    successes = (success(network, data, stamp, target) for network in (fooled, repaired, clean_network(data)))
    ours, *peers = (
        f"{dropped[planted.is_poison].mean():.1%} / {dropped[~planted.is_poison].mean():.2%}"
        for dropped in (flagged, *dropped_by_art(fooled, planted))
    )
    return [ours, *(f"{share:.1%}" for share in successes), *peers]


def cross(images: Array) -> Array:
    """The trigger of Manoj and Blum."""
    stamped = images.copy()
    stamped[:, [0, 0, 1, 2, 2], [0, 2, 1, 0, 2]] += 76 / 255
    return np.minimum(stamped, 1)


def filter_lines() -> Iterator[list[str]]:
    """Run `filter_backdoors` on MNIST, and train a network for ten epochs on the rows that it keeps."""
    X, y = clean_set("mnist")
    clean = networks.small_mnist_learner(0, epochs=FILTER_EPOCHS).fit(X, y)
    for stamp, share in ((cross, 0), (cross, 0.15), (sets.patch, 0.03)):
        planted = sets.poisoned(X, y, stamp, FILTER_TARGET, share, SEED)
        keep = certify.filter_backdoors(
            planted.X, planted.y, learner=networks.small_mnist_learner(FILTER_RADIUS)
        ).keep
        lost = f"{np.mean(~keep[~planted.is_poison]):.2%}"
        if not share:
            yield ["none", "", "", lost, "", ""]
            continue
        retrained = networks.small_mnist_learner(0, epochs=FILTER_EPOCHS).fit(
            planted.X[keep], planted.y[keep]
        )
        successes = (
            f"{success(network, 'mnist', stamp, FILTER_TARGET):.1%}" for network in (retrained, clean)
        )
        yield [stamp.__name__, f"{share:.0%}", f"{np.mean(~keep[planted.is_poison]):.1%}", lost, *successes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shares", type=float, nargs="+", default=[0.005, 0.03, 0.1], help="of poison")
    parser.add_argument("--data", choices=DATA, nargs="+", default=DATA)
    parser.add_argument("--filter", action="store_true", help="measure filter_backdoors instead")
    asked = parser.parse_args()
    if asked.filter:
        header = ["Trigger", "Poison", "Dropped", "Clean rows lost", "Success, filtered", "Clean set"]
        print_table(header, filter_lines())
        return
    cells = [*product(asked.data, STAMPS, asked.shares), *product(asked.data, HARD_STAMPS, [0.05])]
    print(hardware(), "\nFilters: poison found / clean rows lost. Others: backdoor success.")
    header = "Data|Trigger|Poison|find_triggers|Unfiltered|Filtered|Clean set|ART spectral|ART clustering"
    print_table(
        header.split("|"),
        (
            [
                data,
                name,
                f"{share:.1%}",
                *remembered(f"triggers-{data}-{name}-{share}", partial(measured, data, name, share)),
            ]
            for data, name, share in cells
        ),
    )


if __name__ == "__main__":
    main()
