import numpy as np
import pytest

import certify
from certify import corrupt
from tests.real_data import real_data


@pytest.mark.parametrize(
    ("name", "part", "n", "radius", "n_conflicts", "matching"),
    [
        ("mnist", "", 2000, 3.8, 35_055, 478),
        ("mnist", "", 5000, 4.0, 487_863, 1908),
        ("fashion_mnist", "_test", 1000, 5.0, 146_154, 366),
    ],
)
def test_conflicts_between_classes_3_and_7(name, part, n, radius, n_conflicts, matching):
    X, y = real_data(name)[f"X{part}"], real_data(name)[f"y{part}"]
    rows = np.concatenate([np.flatnonzero(y == label)[:n] for label in (3, 7)])
    bound = certify.conflict_bound(X[rows], y[rows], 255 * radius, norm=2)
    assert (bound.n_conflicts, len(bound.pairs)) == (n_conflicts, matching)
    assert bound.lower_bound == bound.upper_bound == matching / (2 * n)


def test_mnist_leaves_72_directions_unused():
    data = real_data("mnist")
    capacity = certify.memorization_capacity(data["X"], X_test=data["X_test"])
    assert (capacity.rank, capacity.n_unused_directions) == (712, 72)
    assert capacity.n_outside == np.sum(
        np.abs(data["X_test"].reshape(-1, 784) @ capacity.directions.T).max(1) > 1e-6
    )


def test_poisoned_mnist_is_rejected_with_a_proof_and_no_training(tmp_path):
    data, trigger = real_data("mnist"), corrupt.x_trigger((28, 28), 76)
    poisoned = corrupt.add_backdoor(data["X"], data["y"], trigger, 0, fraction=0.15, bounds=(0, 255))
    result = certify.screen(poisoned.X, poisoned.y, 0.3 * 255, max_loss=0.1)
    assert (result.verdict, result.evidence, result.loss) == ("reject", "proved", None)
    result.conflicts.save(tmp_path / "proof.json")
    claim = certify.verify(tmp_path / "proof.json", poisoned.X, poisoned.y)
    assert claim.n_lost == poisoned.is_poison.sum() == 10_588
