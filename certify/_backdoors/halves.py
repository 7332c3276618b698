"""Algorithm A.3, repeated, and held to the labels whose errors look like poison."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from certify._core.arrays import Codes
from certify._data import Sample
from certify._learners import Learner

from .any_learner import Fitted
from .triggers import position_of

Mask = NDArray[np.bool_]

_MOST_PASSES = 6
_TIMES_THE_USUAL, _CHANCE = 3, 0.001
_FURTHEST_POSITION = 0.2


def kept_by_halves(
    sample: Sample, learner: Learner, keep: Mask, generator: np.random.Generator
) -> tuple[Mask, Codes]:
    """What is left of `keep` once a pass drops nothing, and the first pass's label for every row.

    A model also gets honest rows wrong, near its boundaries. Poison differs: it gives its target label far
    more errors than the others have, and they are ordinary rows of other labels.
    """
    codes, keep, targets = sample.labels.codes, keep.copy(), set[int]()
    first = predicted = cross_predicted(sample, learner, keep, generator)
    for n_left in reversed(range(_MOST_PASSES)):
        is_wrong = keep & (predicted != codes)
        targets = {
            code
            for code in sorted(targets | _failing_labels(codes[keep], is_wrong[keep]))
            if position_of(
                sample.table,
                is_wrong & (codes == code),
                keep & ~is_wrong & (codes == code),
                keep & (codes != code),
                generator,
            )
            < _FURTHEST_POSITION
        }
        keep &= ~(is_wrong & np.isin(codes, list(targets)))
        if not (targets and n_left):
            break
        predicted = cross_predicted(sample, learner, keep, generator)
    return keep, first


def _failing_labels(codes: Codes, is_wrong: Mask) -> set[int]:
    sizes, errors = np.bincount(codes), np.bincount(codes, is_wrong).astype(np.intp)
    usual = (errors.sum() - errors) / np.maximum(sizes.sum() - sizes, 1)
    is_unlikely = special.bdtrc(errors - 1, sizes, usual) < _CHANCE
    return set(np.flatnonzero(is_unlikely & (errors > _TIMES_THE_USUAL * usual * sizes)).tolist())


def cross_predicted(sample: Sample, learner: Learner, keep: Mask, generator: np.random.Generator) -> Codes:
    """Each row's label by a model of the kept rows in the half that it is not in."""
    groups = np.arange(len(sample)) if sample.groups is None else sample.groups
    if (n_groups := int(groups.max()) + 1) < 2:
        raise ValueError(
            f"X must have at least 2 {'rows' if len(sample) < 2 else 'groups'}, one for each half"
        )
    is_left = (generator.permutation(n_groups) < n_groups // 2)[groups]
    predicted = sample.labels.codes.copy()
    for half in (is_left, ~is_left):
        if np.any(half & keep):
            fitted = Fitted.on(learner, sample, np.flatnonzero(half & keep))
            predicted[~half] = fitted.predicted(sample.table, sample.labels, np.flatnonzero(~half))
    return predicted
