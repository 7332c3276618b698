"""A model's risk by class, and the columns that it names."""

import json

import numpy as np
import pytest
from scipy.stats import beta, binom
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import certify
from certify._models import class_risks, leading_columns

CUT = DecisionTreeClassifier().fit([[0], [2]], ["fine", "fraud"])
"""It says "fraud" above 1."""


def payments(n_fine=1900, n_fraud=100):
    """Within radius 0.5, the first fraud alone is safe, and every honest row."""
    X = np.r_[np.zeros(n_fine), 5, np.full(n_fraud - 1, 1.2)][:, None]
    return X, np.repeat(["fine", "fraud"], [n_fine, n_fraud])


def test_a_rare_class_has_its_own_limits_and_is_in_the_sentence():
    risk = certify.model_risk(CUT, *payments(), 0.5)
    fraud, fine = risk.by_class["fraud"], risk.by_class["fine"]
    assert list(risk.by_class) == ["fraud", "fine"]
    assert (fraud.n_rows, fraud.n_attacked, fraud.n_safe, fine.n_safe) == (100, 99, 1, 1900)
    assert (fraud.lower_bound, fraud.upper_bound, fine.lower_bound, fine.upper_bound) == pytest.approx(
        (beta.ppf(0.0125, 99, 2), beta.isf(0.0125, 100, 1), 0, beta.isf(0.0125, 1, 1900))
    )
    assert risk.upper_bound < 0.07
    assert "labelled 'fraud', it is at least 93.7%" in risk.sentence
    assert json.loads(risk.to_json())["by_class"]["fraud"]["lower_bound"] == fraud.lower_bound
    ax = risk.plot()
    assert ax.get_yticklabels()[2].get_text() == "Risk of 'fraud'"
    assert list(ax.lines[1].get_xdata()) == [fraud.lower_bound, fraud.upper_bound]


def test_classes_that_fare_alike_stay_out_of_the_sentence():
    risk = certify.model_risk(
        CUT, np.tile([0, 0.8, 1.2, 2], 50)[:, None], ["fine", "fine", "fraud", "fraud"] * 50, 0.5
    )
    assert "labelled" not in risk.sentence
    assert "(50 of 100 attacked)" in str(risk)


def test_a_class_counts_its_groups_and_not_its_rows():
    X, y = payments()
    X[1900] = 1.2
    risk = certify.model_risk(CUT, X, y, 0.5, groups=np.arange(2000) // 50)
    assert (risk.by_class["fraud"].n_rows, risk.by_class["fine"].n_rows) == (2, 38)
    assert risk.by_class["fraud"].lower_bound == pytest.approx(0.0125**0.5)


def test_a_class_that_no_counted_row_has_gets_the_widest_limits():
    X, y = payments(999, 1)
    risk = certify.model_risk(CUT, X, y, 0.5, groups=np.zeros(1000))
    assert (risk.by_class["fraud"].lower_bound, risk.by_class["fraud"].upper_bound) == (0, 1)


@pytest.mark.parametrize(("factor", "too_often"), [(1, False), (6, True)], ids=["shared", "not shared"])
def test_any_class_is_misjudged_no_more_often_than_delta(factor, too_often):
    rng, delta, n_trials, n_false = np.random.default_rng(0), 0.1, 300, 0
    truths = np.linspace(0.2, 0.8, 6)
    for _ in range(n_trials):
        codes = rng.choice(6, 1500, p=[0.4, 0.3, 0.15, 0.1, 0.04, 0.01])
        attacked = rng.random(1500) < truths[codes]
        risks = class_risks(
            range(6), codes, attacked=attacked, misclassified=attacked, safe=~attacked, delta=factor * delta
        )
        n_false += any(not risk.lower_bound <= truths[at] <= risk.upper_bound for at, risk in risks.items())
    assert (n_false > binom.ppf(0.99, n_trials, delta)) == too_often
    assert n_false > 0


@pytest.mark.parametrize(
    ("counts", "n_movable", "named"),
    [
        ([200] * 64, 64, 0),
        ([200, 199, 195, 190], 4, 0),
        ([200, 200], 2, 0),
        ([200, 200], 9, 2),
        ([200, 90, 85, 80, 3], 9, 1),
        ([3, 1], 9, 0),
        ([], 9, 0),
    ],
)
def test_a_column_is_named_only_if_it_stands_out(counts, n_movable, named):
    assert leading_columns(dict(enumerate(counts)), n_movable, 3) == list(range(named))


def test_tied_columns_are_named_nowhere():
    X = np.random.default_rng(0).normal(size=(200, 12))
    y = X.sum(axis=1) > 0
    model = LogisticRegression().fit(X, y)
    risk = certify.model_risk(model, X, y, 0.3)
    assert len(set(risk.columns_used.values())) == 1
    assert "columns" not in str(risk)


def test_images_are_attacked_within_their_range():
    X = np.random.default_rng(0).random((40, 8, 8)) * (np.arange(40) % 2)[:, None, None]

    def is_negative(images):
        return (images < 0).any(axis=(1, 2))

    within, beyond = (
        certify.model_risk(is_negative, X, np.zeros(40, bool), certify.Threat(0.1, bounds=bounds))
        for bounds in (None, (None, None))
    )
    assert (within.attacked.any(), beyond.attacked.all()) == (False, True)
    assert (within.threat.bounds, len(within.assumptions) - len(beyond.assumptions)) == ((0, 1), 1)
