"""`filter_backdoors` on MNIST, judged by a network that is trained for ten epochs on what it keeps."""

from collections.abc import Iterator

import numpy as np

import certify
from bench import networks
from bench import triggers_sets as sets
from bench.measuring import print_table
from bench.triggers import SEED, clean_set, success
from bench.triggers_sets import Array

RADIUS, EPOCHS, TARGET = 0.3, 10, 0


def cross(images: Array) -> Array:
    """The trigger of Manoj and Blum."""
    stamped = images.copy()
    stamped[:, [0, 0, 1, 2, 2], [0, 2, 1, 0, 2]] += 76 / 255
    return np.minimum(stamped, 1)


def lines() -> Iterator[list[str]]:
    X, y = clean_set("mnist")
    clean = networks.small_mnist_learner(0, epochs=EPOCHS).fit(X, y)
    for stamp, share in ((cross, 0), (cross, 0.15), (sets.patch, 0.03)):
        planted = sets.poisoned(X, y, stamp, TARGET, share, SEED)
        keep = certify.filter_backdoors(
            planted.X, planted.y, learner=networks.small_mnist_learner(RADIUS)
        ).keep
        lost = f"{np.mean(~keep[~planted.is_poison]):.2%}"
        if not share:
            yield ["none", "", "", lost, "", ""]
            continue
        retrained = networks.small_mnist_learner(0, epochs=EPOCHS).fit(planted.X[keep], planted.y[keep])
        successes = (f"{success(network, 'mnist', stamp, TARGET):.1%}" for network in (retrained, clean))
        yield [stamp.__name__, f"{share:.0%}", f"{np.mean(~keep[planted.is_poison]):.1%}", lost, *successes]


if __name__ == "__main__":
    print_table(
        ["Trigger", "Poison", "Dropped", "Clean rows lost", "Success, filtered", "Clean set"], lines()
    )
