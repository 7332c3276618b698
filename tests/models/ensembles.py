"""Small random ensembles of each library, and every cell of theirs that a row can reach."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, settings
from sklearn import ensemble, tree

import certify
from tests.models.problems import moves_for

LETTERS = ["q", "b", "zz", "a"]


def few(n_examples):
    """A seed cannot be shrunk to a simpler case, and each try fits a model."""
    return settings(max_examples=n_examples, phases=[Phase.generate], report_multiple_bugs=False)


def library(name):
    if name in ("xgboost", "lightgbm"):
        pytest.importorskip("treelite")
    return pytest.importorskip(name)


def xgboost(seed, **options):
    defaults = {"n_estimators": 6, "max_depth": 3, "min_child_weight": 0, "n_jobs": 1, "random_state": seed}
    return library("xgboost").XGBClassifier(**defaults | options)


def lightgbm(seed, **options):
    small = {
        "min_child_samples": 2,
        "min_data_in_bin": 1,
        "min_data_per_group": 2,
        "cat_smooth": 0,
        "cat_l2": 0,
    }
    defaults = {"n_estimators": 6, "num_leaves": 6, "learning_rate": 0.5, "n_jobs": 1, "verbose": -1}
    return library("lightgbm").LGBMClassifier(random_state=seed, **small | defaults | options)


def catboost(seed, **options):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    defaults = {"iterations": 8, "depth": 3, "learning_rate": 0.8}
    return library("catboost").CatBoostClassifier(random_seed=seed, **quiet | defaults | options)


def histogram(seed, **options):
    defaults = {"max_iter": 5, "max_leaf_nodes": 6, "min_samples_leaf": 2, "learning_rate": 0.5}
    return ensemble.HistGradientBoostingClassifier(random_state=seed, **defaults | options)


def forest(seed, **options):
    return ensemble.RandomForestClassifier(4, random_state=seed, **options)


MAKERS = {
    "tree": lambda seed: tree.DecisionTreeClassifier(max_depth=5, random_state=seed),
    "forest": forest,
    "shallow forest": lambda seed: forest(seed, max_depth=3, class_weight="balanced"),
    "extra trees": lambda seed: ensemble.ExtraTreesClassifier(2, max_leaf_nodes=5, random_state=seed),
    "boosting": lambda seed: ensemble.GradientBoostingClassifier(
        n_estimators=4, learning_rate=0.7, random_state=seed
    ),
    "histogram": histogram,
    "xgboost": xgboost,
    "xgboost dart": lambda seed: xgboost(seed, booster="dart", rate_drop=0.4),
    "xgboost forest": lambda seed: xgboost(seed, n_estimators=2, num_parallel_tree=3, subsample=0.7),
    "xgboost vectors": lambda seed: xgboost(seed, multi_strategy="multi_output_tree"),
    "lightgbm": lightgbm,
    "lightgbm forest": lambda seed: lightgbm(seed, boosting_type="rf", subsample=0.7, subsample_freq=1),
    "catboost": catboost,
    "catboost depthwise": lambda seed: catboost(seed, grow_policy="Depthwise", nan_mode="Max"),
}


def random_table(seed, n_classes, blanks, n_rows=90):
    """Whole numbers from -2 to 2, so that thresholds lie at halves and at the ends of boxes."""
    rng = np.random.default_rng(seed)
    numbers, codes = rng.integers(-2, 3, (n_rows, 2)).astype(float), rng.integers(0, 4, n_rows)
    signal = numbers @ rng.normal(size=2) + rng.normal(size=4)[codes] + rng.normal(0, 0.7, n_rows)
    y = np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal)
    numbers[rng.random(numbers.shape) < blanks] = np.nan
    return pd.DataFrame(
        {"u": numbers[:, 0], "kind": pd.Categorical.from_codes(codes, LETTERS), "v": numbers[:, 1]}
    ), y


def can_be_fooled(model, X, y, threat, free_values, thresholds=()):
    """By asking the model about a point in each cell, and on each side of each edge."""
    marks = np.add.outer(
        [*np.arange(-3, 3.5, 0.5), *thresholds], [0] if threat.norm == "linf" else [-1e-4, 0, 1e-4]
    )
    budgets = np.array([threat.budgets.get(name, 0) for name in X.columns], float)
    moving, points, owners = X.columns[budgets > 0], [], []
    for at, row in enumerate(X.to_dict("records")):
        options = {name: free_values.get(name, [value]) for name, value in row.items()}
        for name in (name for name in moving if not np.isnan(row[name])):
            ends = moves_for(1, threat.radius, budgets=threat.budgets[name]).box(np.array([[row[name]]]))
            options[name] = np.unique(np.clip([row[name], *marks.ravel(), -9, 9], *np.ravel(ends))).tolist()
        points += (combinations := list(itertools.product(*options.values())))
        owners += [at] * len(combinations)
    points, owners = pd.DataFrame(points, columns=X.columns).astype(X.dtypes), np.array(owners)
    changes = (
        np.nan_to_num(np.abs(points[moving].to_numpy() - X[moving].to_numpy()[owners])) / budgets[budgets > 0]
    )
    sizes = np.linalg.norm(changes, {"l1": 1, "l2": 2, "linf": np.inf}[threat.norm], axis=1)
    fooled = (np.ravel(model.predict(points)) != y[owners]) & (sizes <= threat.radius)
    return np.bincount(owners, fooled) > 0


def check_against_enumeration(model, X, y, threat, free_values=None, thresholds=(), exact=True):
    risk = certify.model_risk(model, X, y, threat, n_jobs=2)
    truth = can_be_fooled(model, X, y, threat, free_values or {}, thresholds)
    assert not (risk.safe & truth).any()
    assert not (risk.attacked & ~truth).any()
    assert (np.ravel(model.predict(risk.examples)) != y).tolist() == risk.attacked.tolist()
    if exact:
        assert risk.obstacle is None
        assert not risk.undecided.any()
        assert len(risk.methods) == 1, "the search over the trees needed help"
    return risk
