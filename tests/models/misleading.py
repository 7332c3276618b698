"""Models that predict otherwise than their fitted values suggest, each with its rows."""

import copy

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from tests.models.ensembles import library, lightgbm, xgboost


def plane(seed=0, n_rows=200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2))
    return X, (X.sum(axis=1) + rng.normal(0, 0.5, n_rows) > 0) * 1


def trained_with(option, way, tmp_path):
    lgb, (X, y) = library("lightgbm"), plane()
    X[::4, 0], y[::4] = 0, 1
    plain = {"objective": "binary", "verbose": -1, "num_threads": 1}
    booster = lgb.train(plain | {option: True}, lgb.Dataset(X, y), 5)
    if way == "continued":
        booster = lgb.train(plain, lgb.Dataset(X, y), 2, init_model=booster)
    elif way == "copied":
        booster = copy.deepcopy(booster)
    else:
        booster.save_model(tmp_path / "model.txt")
        booster = lgb.Booster(model_file=tmp_path / "model.txt")
    return booster, X, y


def stored_zeros(seed):
    """The imputer writes zeros into a sparse matrix, where a true zero is left out."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({name: rng.choice([-1, 0, 1, 2, np.nan], 150) for name in "uv"})
    X["kind"] = rng.choice(list("abcdefgh"), 150)
    y = ((X.u.isna() ^ (X.v > 0.5)) | (X.v.isna() & (X.kind < "d"))).to_numpy() * 1
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough", sparse_threshold=1)
    imputer = SimpleImputer(strategy="constant", fill_value=0)
    return make_pipeline(steps, imputer, MaxAbsScaler(), xgboost(seed)).fit(X, y), X, y


def cut_at(model, share):
    model.predict = lambda X: (model.predict_proba(X)[:, 1] > share) * 1
    return model


class Shifted(GradientBoostingClassifier):
    def decision_function(self, X):
        return super().decision_function(X) - 0.85


def weighted(weight, last):
    X, y = plane()
    branches = [("a", "passthrough", [0]), ("b", StandardScaler(), [1])]
    return make_pipeline(ColumnTransformer(branches, transformer_weights={"b": weight}), last).fit(X, y), X, y


def timestamps():
    """Float32 has steps of 128 here. The label turns every 700 seconds."""
    X = 1_700_000_000 + np.random.default_rng(0).integers(0, 7000, (400, 1))
    y = X[:, 0] // 700 % 2
    return lightgbm(0, num_leaves=16).fit(X.astype(float), y), X, y
