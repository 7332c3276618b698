"""Out-of-fold scores for each row's label. No predictor has seen the row, or another of its group.

There are four predictors: the labels of the row's approximate neighbours, weighted in two ways; a linear
discriminant; and `pred_probs`, or else randomised trees or a logistic regression. The report's quick ranking
leaves out the last.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from certify._core.arrays import Codes, Indices, Reals
from certify._core.side_by_side import side_by_side
from certify_kernels import Execution
from certify_kernels.sparse import SparseRows

from .features import MOST_TABLE_COLUMNS

Scorer = Callable[[Indices], Reals]
"""It gives some rows a score for each label, on the scale of a log-probability."""

N_FOLDS = 5
_SHRINKAGE = 0.1
_N_TREES, _ROWS_PER_TREE = 24, 30_000
_LEAST_PROBABILITY = 0.01
_ROWS_IN_CACHE = 2048


def log_probabilities(probabilities: Reals) -> Scorer:
    """Score by these probabilities, raised a little, since a forest's zero is no certainty."""
    return lambda rows: np.log(probabilities[rows] + _LEAST_PROBABILITY / probabilities.shape[1])


def neighbour_scores(neighbours: Codes, codes: Codes, n_labels: int, decay: float) -> Scorer:
    """Score by the neighbours' votes, each of which counts `decay` times as much as the one before it."""
    weights, voted = decay ** np.arange(neighbours.shape[1]), np.append(codes, n_labels).astype(np.int64)
    starts = (n_labels + 1) * np.arange(_ROWS_IN_CACHE).repeat(len(weights))
    weights = np.tile(weights, _ROWS_IN_CACHE)

    def votes_for(rows: Indices) -> Any:
        cells = voted.take(neighbours.take(rows, axis=0).ravel())
        cells += starts[: len(cells)]
        return np.bincount(cells, weights[: len(cells)], len(rows) * (n_labels + 1))

    def scorer(rows: Indices) -> Reals:
        votes = np.concatenate(
            [votes_for(some) for some in np.array_split(rows, 1 + len(rows) // _ROWS_IN_CACHE)]
        )
        return np.asarray(np.log(votes.reshape(len(rows), -1)[:, :-1] + 0.3 / np.sqrt(n_labels)))

    return scorer


def discriminant_scores(points: Reals, codes: Codes, n_labels: int, folds: Indices) -> Scorer:
    """Score by linear discriminant analysis with a shrunk covariance, fitted without the row's fold."""
    points = points - points.mean(axis=0, dtype=np.float64)
    cells, n_cells = folds * n_labels + codes, N_FOLDS * n_labels
    counts = np.bincount(cells, minlength=n_cells).reshape(N_FOLDS, n_labels, 1)
    sums = np.stack([np.bincount(cells, column, n_cells) for column in points.T], axis=1)
    squares = np.array([points[folds == fold].T @ points[folds == fold] for fold in range(N_FOLDS)])
    counts, sums, squares = (
        part.sum(axis=0) - part for part in (counts, sums.reshape(N_FOLDS, n_labels, -1), squares)
    )
    means = sums / (counts + 1)
    spreads = (squares - means.transpose(0, 2, 1) @ sums) / (counts.sum(axis=1, keepdims=True) + 1)
    ridges = _SHRINKAGE * np.trace(spreads, axis1=1, axis2=2) / points.shape[1] + 1e-12
    slopes = np.linalg.solve(
        spreads + ridges[:, None, None] * np.eye(points.shape[1]), means.transpose(0, 2, 1)
    )
    offsets = np.log(counts[..., 0] + 1) - np.einsum("fkd,fdk->fk", means, slopes) / 2

    def scorer(rows: Indices) -> Reals:
        scores = np.empty((len(rows), n_labels))
        for fold in range(N_FOLDS):
            own = folds[rows] == fold
            scores[own] = points[rows[own]] @ slopes[fold] + offsets[fold]
        return np.asarray(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))

    return scorer


def cross_validated(
    features: Any, codes: Codes, n_labels: int, folds: Indices, seed: int, execution: Execution
) -> Reals:
    """Return probabilities from randomised trees for a narrow table, and else from a logistic regression."""
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.linear_model import LogisticRegression

    is_dense = isinstance(features, np.ndarray)
    if is_dense:
        features = features - features.mean(axis=0)
        features /= np.sqrt(np.square(features).sum(axis=1).mean()) or 1
    probabilities = np.full((len(codes), n_labels), 1 / n_labels, np.float32)
    is_narrow = is_dense and (features.shape[1] <= MOST_TABLE_COLUMNS or len(np.unique(features[:, -1])) < 3)

    def predict(fold: int, _: Execution) -> None:
        training, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        if len(np.unique(codes[training])) < 2:
            return
        model = (
            ExtraTreesClassifier(
                _N_TREES,
                min_samples_split=8,
                max_features=0.5,
                bootstrap=len(training) > _ROWS_PER_TREE,
                max_samples=_ROWS_PER_TREE if len(training) > _ROWS_PER_TREE else None,
                random_state=seed,
            )
            if is_narrow
            else LogisticRegression(C=5, max_iter=60)
        )
        model.fit(features[training], codes[training])
        probabilities[held_out] = 0
        probabilities[np.ix_(held_out, model.classes_)] = model.predict_proba(features[held_out])

    with fitting_quietly():
        rows = features if is_dense else SparseRows(features)
        side_by_side([partial(predict, fold) for fold in np.unique(folds)], rows, execution)
    return probabilities


@contextmanager
def fitting_quietly() -> Iterator[None]:
    """Hide scikit-learn's warnings. The other scores make up for a fit that stopped early.

    Threads share the filters and the imports, so a caller that judges several sets at once comes here first.
    """
    import_module("sklearn.ensemble")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"sklearn\.|scipy\.optimize")
        yield
