import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

import certify
from tests.real_data import real_data


@pytest.mark.parametrize(
    "model",
    [RandomForestClassifier(30, random_state=0), HistGradientBoostingClassifier(max_iter=30, random_state=0)],
)
def test_on_shuttle_the_risk_is_about_three_in_ten_and_no_random_corner_breaks_a_safe_row(model):
    data = real_data("shuttle")
    X, y = data["X_test"][:1000], data["y_test"][:1000] == 6
    risk = certify.model_risk(model.fit(data["X"], data["y_clean"] == 6), X, y, 4)
    assert not risk.undecided.any()
    assert 0.25 < risk.attacked.mean() < 0.36
    assert np.abs(risk.examples - X).max() <= 4
    corners = np.random.default_rng(0).choice([-4, 4], (20, 1, 9))
    assert (model.predict((X[risk.safe] + corners).reshape(-1, 9)) == np.tile(y[risk.safe], 20)).all()


def test_a_forest_that_fits_noisy_labels_is_at_least_as_bad_as_the_floor():
    data = real_data("shuttle")
    X, y, X_test, y_test = data["X"][:4000], data["y"][:4000], data["X_test"][:200], data["y_test"][:200]
    model = RandomForestClassifier(10, bootstrap=False, random_state=0).fit(X, y)
    assert (model.predict(X) == y).all()
    floor = certify.risk_floor(X, y, 4, X_test=X_test, y_test_clean=y_test)
    risk = certify.model_risk(model, X_test, y_test, 4)
    assert not risk.undecided.any()
    assert risk.attacked.sum() >= floor.n_vulnerable > 50
