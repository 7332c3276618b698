"""Problems on plain arrays, for testing one kind of model without the public call."""

import numpy as np

from certify._core.labels import as_labels
from certify._models.problem import FeatureMap, Problem
from certify._threat import Moves, norm_named
from certify_kernels import Execution


def moves_for(
    width, radius, norm="linf", budgets=1.0, low=-np.inf, high=np.inf, n_categories=0, may_blank=False
):
    return Moves(
        radius=float(radius),
        norm=norm_named(norm),
        budgets=np.full(width, budgets, np.float64),
        low=np.full(width, low, np.float64),
        high=np.full(width, high, np.float64),
        n_categories=np.full(width, n_categories, np.int64),
        may_blank=np.full(width, may_blank, np.bool_),
        whole=np.zeros(width, bool),
    )


def problem_for(model, X, y, moves, predict=None):
    X, labels = np.asarray(X, np.float64), as_labels(y, len(X))

    def restore(rows):
        return rows.reshape(len(rows), *X.shape[1:])

    def codes_of(values):
        return labels.codes_of(values, len(values), "model.predict")

    return Problem(
        model=model,
        estimator=model,
        features=FeatureMap.unchanged(moves),
        rows=X.reshape(len(X), -1),
        row_shape=X.shape[1:],
        labels=labels.codes,
        moves=moves,
        predict=lambda rows: codes_of((predict or model.predict)(restore(rows))),
        codes_of=codes_of,
        restore=restore,
        execution=Execution(device="cpu", n_threads=2),
        rng=np.random.default_rng(0),
    )
