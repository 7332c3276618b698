import numpy as np
import pytest

import certify
from tests.real_data import real_data


@pytest.mark.parametrize(
    ("name", "labels", "norm", "radius", "n_left_out", "n_vulnerable", "floor", "n_with_labels"),
    [
        ("shuttle", "y", "inf", 4, 0, 11_094, 0.9531, 11_098),
        ("shuttle", "y_clean", "inf", 4, 0, 437, 0.0348, 439),
        ("shuttle", "y", 2, 5, 0, 10_329, 0.8855, 10_343),
        ("shuttle", "y", 1, 10, 0, 10_798, 0.9269, 10_807),
        ("letter", "y", "inf", 1, 416, 2_315, 0.5657, 2_370),
        ("skin", "y", "inf", 4, 130_471, 39_916, 0.8115, 39_954),
    ],
)
def test_floors_of_the_tables(
    name, labels, norm, radius, n_left_out, n_vulnerable, floor, n_with_labels, tmp_path
):
    data = real_data(name)
    X, y, X_test = data["X"], data[labels], data["X_test"]
    result = certify.risk_floor(X, y, radius, X_test=X_test, norm=norm)
    assert (result.n_left_out, result.n_vulnerable, result.n_probes) == (
        n_left_out,
        n_vulnerable,
        len(X_test),
    )
    assert round(result.lower_bound, 4) == floor
    labelled = certify.risk_floor(X, y, radius, X_test=X_test, y_test_clean=data["y_test"], norm=norm)
    assert labelled.n_vulnerable == n_with_labels
    result.save(tmp_path / "floor.json")
    assert certify.verify(tmp_path / "floor.json", X, y, X_test=X_test).lower_bound == result.lower_bound


def cifar_count(y):
    data = real_data("cifar10n_features")
    return certify.risk_floor(data["X"], y, 0.6, X_test=data["X_test"], norm=2).n_vulnerable


@pytest.mark.parametrize(("labels", "n_vulnerable"), [("y_clean", 104), ("y", 669), ("y_uniform", 1_598)])
def test_human_noise_harms_less_than_uniform_noise(labels, n_vulnerable):
    assert cifar_count(real_data("cifar10n_features")[labels]) == n_vulnerable


def test_correcting_the_most_blamed_rows_removes_most_of_the_human_noise():
    data = real_data("cifar10n_features")
    y = data["y"].copy()
    worst = np.argsort(-certify.blame(data["X"], y, 0.6, norm=2), kind="stable")[:400]
    y[worst] = data["y_clean"][worst]
    # 26 rows tie for the last places. Giving a tied ball to its lowest label instead leaves 201 or 202.
    assert cifar_count(y) == 204


@pytest.mark.parametrize(
    ("name", "norm", "power", "least", "total"),
    [
        ("fashion_mnist", "inf", 1, 82, 1_673_832),
        ("fashion_mnist", 2, 2, 185_596, 15_371_131_462),
        ("mnist", "inf", 1, 207, 2_523_568),
    ],
)
def test_nearest_images_of_another_label(name, norm, power, least, total):
    data = real_data(name)
    found = certify.nearest_other_label(data["X"], data["y"], data["X_test"], data["y_test"], norm=norm)
    whole = np.rint(found.distances**power).astype(np.int64)
    assert (whole.min(), whole.sum()) == (least, total)
    assert (data["y"][found.indices] != data["y_test"]).all()


def test_nearest_training_digits_among_themselves():
    data = real_data("mnist")
    assert certify.nearest_other_label(data["X"], data["y"]).distances.min() == 188
