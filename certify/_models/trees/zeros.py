"""To XGBoost, a zero that a sparse matrix leaves out is a missing cell. One-hot pipelines give it those."""

from dataclasses import replace
from typing import Any

import numpy as np

from certify._core.arrays import Floats

from ..problem import Unsupported
from .ensemble import Ensemble, Nodes


def with_zeros_missing(ensemble: Ensemble) -> Ensemble:
    if any(tree.listed for tree in ensemble.trees):
        raise Unsupported("the model has categories, and takes zeros for missing cells")
    trees = [
        _with_detours(replace(tree, threshold=ensemble.edges_of(tree.threshold.astype(np.float64))))
        for tree in ensemble.trees
    ]
    return replace(ensemble, trees=trees, edges_of=np.asarray, encode=_with_stored_zeros)


def _with_stored_zeros(inputs: Any) -> Floats:
    """A zero that is stored, as by an imputer, is present. It becomes the least float, which passes the
    detours and is 0 to every test of XGBoost's own."""
    matrix = inputs.tocsr().astype(np.float64)
    matrix.data[matrix.data == 0] = np.nextafter(0, 1)
    return np.asarray(matrix.toarray())


def _with_detours(tree: Nodes) -> Nodes:
    """A test that would send zeros the wrong way becomes three: below zero, at zero, and the test itself."""
    below = np.nextafter(0, -1)
    is_wrong = np.where(tree.missing_left, tree.threshold < 0, tree.threshold >= 0)
    tests = np.flatnonzero((tree.feature >= 0) & is_wrong)
    at_zero = len(tree.feature) + np.arange(len(tests))
    source = np.concatenate([np.arange(len(tree.feature)), tests, tests])
    threshold, left, right = tree.threshold[source], tree.left[source], tree.right[source]
    threshold[tests], left[tests], right[tests] = below, at_zero + len(tests), at_zero
    threshold[at_zero], right[at_zero] = 0, at_zero + len(tests)
    left[at_zero] = np.where(tree.missing_left, tree.left, tree.right)[tests]
    return Nodes(
        feature=tree.feature[source],
        threshold=threshold,
        missing_left=tree.missing_left[source],
        left=left,
        right=right,
        scores=tree.scores[source],
    )
