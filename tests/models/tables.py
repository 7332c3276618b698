"""Small labelled sets, and every extreme move on one of them."""

import itertools

import numpy as np
import pandas
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from certify import Threat

TOWNS = ["Ayr", "Bath", "Cork"]
THREAT = Threat(budgets={"age": 2, "hours": 1}, free=["town"])


def blobs(n_rows, n_classes, width=3, seed=0):
    codes = np.arange(n_rows) % n_classes
    X = np.random.default_rng(seed).normal(size=(n_rows, width)) + 2.5 * np.eye(width)[codes]
    return X, np.array(["a", "b", "c"])[codes]


def people(n_rows, n_classes):
    rng = np.random.default_rng(1)
    frame = pandas.DataFrame(
        {
            "age": rng.uniform(20, 70, n_rows),
            "hours": np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(0, 40, n_rows)),
            "town": rng.choice(TOWNS, n_rows),
            "job": rng.choice(["cook", "clerk"], n_rows),
        }
    )
    score = frame.age + frame.hours.fillna(5) / 2 + 4 * (frame.town == "Ayr") + rng.normal(0, 3, n_rows)
    return frame, np.array(["low", "mid", "top"])[pandas.qcut(score, n_classes, labels=False)]


def encoded(estimator):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((numbers, ["age", "hours"]), (categories, ["town", "job"])), estimator
    )


def every_state(frame, shares=(-1, 1)):
    """Under THREAT."""
    for age, hours, town in itertools.product(shares, shares, [*TOWNS, None]):
        towns = pandas.Series([town] * len(frame), dtype=frame.town.dtype)
        yield frame.assign(age=frame.age + 2 * age, hours=frame.hours + hours, town=towns)


reads_polars = pytest.mark.skipif(
    sklearn.__version__.startswith("1.6."), reason="that ColumnTransformer cannot read a frame of polars 2"
)
