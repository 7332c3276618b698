"""Shuttle at l-infinity radius 4 with 10% noise."""

import certify
from tests.real_data import real_data


def test_the_sharp_bound_speaks_where_theorem_2_is_silent():
    data = real_data("shuttle")
    sharp, theorem2 = (
        certify.noise_bound(data["X"], 4, noise_rate=0.1, n_train=46_400, n_classes=7, method=method)
        for method in ("sharp", "theorem2")
    )
    assert theorem2.lower_bound == 0
    assert (
        0.9 < sharp.lower_bound < certify.risk_floor(data["X"], data["y"], 4, X_test=data["X_test"]).estimate
    )
    assert 1000 * sharp.required_samples(0.1) < theorem2.required_samples(0.1) < 2_300_000


def test_the_forecast_is_just_under_the_realised_floor():
    data = real_data("shuttle")
    floor = certify.risk_floor(data["X"], data["y"], 4, X_test=data["X_test"])
    predicted = certify.forecast(data["X"], data["y_clean"], 4, noise=0.1, X_test=data["X_test"])
    assert 0 < floor.lower_bound - predicted.lower_bound < 0.02
