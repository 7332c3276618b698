"""Telling wrong labels from classes that overlap.

A row labelled b among rows of a may be a mistake, or a true b that looks like an a. The rate of such mistakes
is at most the least share of b anywhere, and no data can show that it is above 0. So noise is assumed only
where overlap would be a strained explanation. A misfit is a row that lies among another class, which is
separate from its own.
"""

import numpy as np

from certify._core.arrays import Codes, Mask, Reals
from certify._core.statistics import lower_limit

LIKELY, SURE = 0.5, 0.9
MUCH_NOISE = 0.03
_FEWEST_REVERSED = 2
"""So many deep misfits must have other labels than the commonest among them."""
_MOST_MIXED = 0.25
"""The largest share of another label where a class lies. More may come from columns that say too little."""
_LEAST_NOISE, _DELTA = 0.25, 0.05
"""The share of the misfits that must be shown to be noise, and the chance of showing it wrongly."""


def noisy_pairs(
    probabilities: Reals, codes: Codes, rates: Reals, p_wrong: Reals, generator: np.random.Generator
) -> Mask:
    """Say for each true label (down) and given label (across) whether such mistakes are taken for noise.

    `probabilities` is labels x rows, from out-of-fold scores. `rates` are the fitted noise rates.
    """
    is_separate, likeliest = _separate_pairs(probabilities, codes), probabilities.argmax(axis=0)
    is_misfit = is_separate[likeliest, codes]
    if not (
        _lie_deep(is_misfit, codes, probabilities, likeliest, generator)
        or _are_few_and_plain(is_misfit, codes, p_wrong)
    ):
        return np.zeros_like(is_separate)
    # A tiny or overlapping class gets its share of the noise that the separate ones show. Where its rate is
    # over twice theirs, most of that rate may be overlap.
    usual = np.average(rates, weights=is_separate * probabilities.sum(axis=1, keepdims=True))
    return np.asarray(is_separate | (rates <= 2 * usual))


def _separate_pairs(probabilities: Reals, codes: Codes) -> Mask:
    """Mark the pairs in which each class is nearly certain where it lies, with few labels of the other."""
    true, given = (
        probabilities @ probabilities.T,
        np.array([np.bincount(codes, line, len(probabilities)) for line in probabilities]),
    )
    is_apart = np.ones(true.shape, bool)
    for amounts, most in ((true, 1 - SURE), (given, _MOST_MIXED)):
        is_apart &= amounts < most * (amounts + amounts.diagonal()[:, None])
    return is_apart & is_apart.T


def _lie_deep(
    is_misfit: Mask, codes: Codes, probabilities: Reals, likeliest: Codes, generator: np.random.Generator
) -> bool:
    """Whether the misfits lie deep inside the other classes, and not under one label alone.

    Noise puts half of its rows in the more certain half of a class, while overlap crowds at the border.
    """
    others = probabilities.sum(axis=0, where=np.arange(len(probabilities))[:, None] != likeliest)
    shuffled = generator.random(len(others))  # Ties must not follow a file that is sorted by label.
    is_deep = np.zeros(len(others), bool)
    for label in np.unique(likeliest[is_misfit]):
        rows = np.flatnonzero(likeliest == label)
        # Complex numbers are ordered by their real parts, and then by their imaginary ones.
        is_deep[
            rows[np.argpartition(others[rows] + 1j * shuffled[rows], len(rows) // 2)[: len(rows) // 2]]
        ] = True
    n_deep = np.bincount(codes, is_misfit & is_deep)
    # Frauds that look honest are deep misfits too. They all have one label, and are much of its class.
    most = n_deep.argmax()
    if n_deep.sum() - n_deep[most] < _FEWEST_REVERSED and is_misfit[
        codes == most
    ].sum() > MUCH_NOISE * np.sum(codes == most):
        return False
    return lower_limit(int(n_deep.sum()), int(is_misfit.sum()), _DELTA) >= _LEAST_NOISE / 2


def _are_few_and_plain(is_misfit: Mask, codes: Codes, p_wrong: Reals) -> bool:
    """Whether the misfits are too few for a test of their depth, and most are probably wrong."""
    is_suspect = is_misfit & (p_wrong > LIKELY)
    is_few = np.bincount(codes, is_suspect) <= MUCH_NOISE * np.bincount(codes)
    return bool(is_few.all() and 2 * is_suspect.sum() > is_misfit.sum())
