"""`model_risk` under the attacker's rules, against a listing of every allowed move."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import certify
from tests.models.ensembles import few, forest, lightgbm
from tests.rules import NUMBERS, allowed_points, as_frame, cases


def encoded(model, numbers="passthrough"):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["job"]), remainder=numbers), model)


KINDS = {
    "lightgbm": lambda: lightgbm(0),
    "forest": lambda: encoded(forest(0, max_depth=4)),
    "boosting": lambda: encoded(
        GradientBoostingClassifier(n_estimators=3, learning_rate=0.7), StandardScaler()
    ),
    "linear": lambda: encoded(LogisticRegression(C=20), StandardScaler()),
    "neighbours": lambda: encoded(KNeighborsClassifier(3)),
    "function": lambda: lightgbm(0),
}
EXACT = ("lightgbm", "forest", "boosting", "linear")


def successes(case, model, y, takes_blanks):
    """Return every allowed move that succeeds, with its row and the columns that it changes."""
    rows = case.X_test.to_dict("records")
    listed = [allowed_points(case, row, label) for row, label in zip(rows, y, strict=True)]
    for row, points in zip(rows, listed, strict=True) if takes_blanks and "free" in case.rules else ():
        points += {(*point[:3], None, *point[4:]) for point in points if point[3] != row["job"]}
    owners = np.repeat(np.arange(len(rows)), [len(points) for points in listed])
    points = as_frame(case, [point for points in listed for point in points])
    wins = [case.succeeds(*pair) for pair in zip(y[owners], model.predict(points), strict=True)]
    changes = (points != case.X_test.iloc[owners].reset_index(drop=True))[[*NUMBERS, "job"]]
    return points.assign(row=owners)[wins], changes[wins]


def check_against_the_listing(case, kind, with_hints):
    model = KINDS[kind]().fit(case.X, case.y)
    y = np.where(np.arange(len(case.y_test)) < 3, case.y_test, model.predict(case.X_test))
    y[-3:] = np.resize(np.unique(case.y), 3)
    try:
        risk = certify.model_risk(
            model.predict if kind == "function" else model,
            case.X_test,
            y,
            case.threat,
            X_train=case.X if with_hints else None,
            if_locked=kind in EXACT,
            n_jobs=1,
        )
    except ValueError as error:
        assert "no cell of X can change" in str(error)
        assert all(len(allowed_points(case, row)) == 1 for row in case.X_test.to_dict("records"))
        return None
    wins, changes = successes(case, model, y, takes_blanks=kind in ("lightgbm", "function"))
    truth = np.isin(np.arange(len(y)), wins["row"])
    assert not (risk.safe & truth).any()
    assert risk.examples.dtypes.equals(case.X_test.dtypes)
    examples = risk.examples.assign(row=np.arange(len(y)))[risk.attacked]
    assert len(examples.merge(wins)) == len(examples), "an example is no allowed success"
    if kind in EXACT:
        assert risk.attacked.tolist() == (~risk.safe).tolist() == truth.tolist()
        assert "black-box" not in risk.methods[-1] if risk.methods else True
        fewest = changes.sum(axis=1).groupby(wins["row"]).min()
        used = (risk.examples != case.X_test)[changes.columns][risk.attacked]
        assert used.sum(axis=1).tolist() == fewest.tolist()
        assert risk.columns_used == {name: count for name, count in used.sum().items() if count}
        is_source = np.array([case.attacks(label) for label in y])
        for name, counts in risk.if_locked.items():
            assert counts == (is_source[wins["row"][~changes[name]].unique()].sum(),) * 2
    return risk, truth


@pytest.mark.filterwarnings("ignore::certify.DataWarning")
@pytest.mark.parametrize("kind", KINDS)
@few(5)
@given(cases(n_rows=40, n_test=12), st.booleans())
def test_the_verdicts_are_those_of_the_listing(kind, case, with_hints):
    check_against_the_listing(case, kind, with_hints)
