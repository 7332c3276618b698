import numpy as np
import pandas as pd
import pytest

from certify._core.data_warnings import collected_warnings
from certify._data import as_sample
from certify._report import DataWarning, audit
from certify._report.checks import warn_about
from certify._threat import Threat
from tests.report.tables import noisy_square

X, Y, _ = noisy_square()
FRAME = pd.DataFrame(X, columns=["p", "q"])
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FRAME.assign(q=FRAME.q * 50), Y), "'q' varies .* dominates the distance.*scale='std'"),
        ((FRAME.assign(n=RNG.permutation(400)), Y), "'n' looks like a row id.*ignore='n'"),
        ((np.column_stack([X, np.arange(400)]), Y), "Column 2 looks like a row id"),
        ((X, Y, np.float32([*X[:3], [0.5, 0.5]])), "repeat training rows: 3 of 4"),
        ((X, ["Left ", *Y[1:]]), "'left' and 'Left ' look alike"),
        ((X, ["N/A", *Y[1:]]), "missing one .* 'N/A'"),
        ((X.astype(np.uint8), Y), "meant for values from 0 to 1, use 8\\."),
        ((FRAME.assign(n=1000 * np.arange(400)), Y), "'n' looks like a row id"),
        ((FRAME.assign(code=Y == "left"), Y), "'code' seems to be fixed by the label.*ignore='code'"),
        ((X, RNG.random(400)), "400 different labels"),
    ],
)
def test_doubtful_data_is_pointed_out(arguments, message):
    with pytest.warns(DataWarning, match=message) as caught:
        texts = warnings_about(Threat(8 / 255), *arguments)
    assert texts == [str(caught[0].message)]


@pytest.mark.parametrize(
    ("rows", "scaling"),
    [
        (FRAME.assign(q=FRAME.q * 50), "used"),
        (FRAME.assign(q=np.where(np.arange(400) < 4, 10**6, FRAME.q)), "unused"),
        (FRAME.assign(income=RNG.choice(10**6, 400, replace=False)), "used"),
        (FRAME.assign(q=0), "unused"),
    ],
    ids=["scaled", "outliers", "distinct measurements", "constant"],
)
def test_ordinary_data_is_not(rows, scaling):
    assert warnings_about(Threat(0.1, scale="std" if scaling == "used" else None), rows, Y) == []


def test_a_few_repeated_test_rows_pass_only_where_training_rows_repeat_as_often():
    tested = np.vstack([X[:2], RNG.random((998, 2))])
    assert warnings_about(Threat(0.1), np.vstack([X[:-1], X[5]]), Y, tested) == []
    with pytest.warns(DataWarning, match="repeat training rows: 2 of 1,000"):
        warnings_about(Threat(0.1), X, Y, tested)
    with pytest.warns(DataWarning, match="repeat training rows: 200 of 200"):
        warnings_about(Threat(0.1), np.vstack([X[:200], X[:200]]), Y, X[:200])


def test_the_report_keeps_its_warnings():
    with pytest.warns(DataWarning) as caught:
        report = audit(X * [1, 50], Y, 5)
    assert caught[0].filename == __file__
    assert "dominates" in report.warnings[0]
    assert "dominates" in str(report)
    assert "dominates" in report.to_html()


def warnings_about(threat, X, y=None, X_test=None):
    with collected_warnings() as texts:
        warn_about(as_sample(X, y, threat, X_test=X_test))
    return texts
