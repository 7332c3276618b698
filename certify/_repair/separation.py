"""Between which classes wrong labels can be told from overlap.

A row labelled b among rows of a may be a mistake, or a true b that looks like an a. The rate of such
mistakes is at most the least share of b anywhere, and no data can show that it is above 0. So noise is
believed only where overlap would be a strained explanation.
"""

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Codes
from certify._core.statistics import lower_limit

from .points import Floats

Mask = NDArray[np.bool_]

LIKELY, SURE = 0.5, 0.9
MUCH_NOISE = 0.03
_MOST_MIXED = 0.25
"""Of the labels where a class lies. More are as well explained by columns that say too little."""
_LEAST_NOISE, _DELTA = 0.25, 0.05
"""Of the misfits: the rows that lie among another class, which is separate from their own."""


def noisy_pairs(
    chances: Floats, codes: Codes, rates: Floats, doubts: Floats, generator: np.random.Generator
) -> Mask:
    """For each true label (down) and given label (across), whether such mistakes are taken for noise.

    `chances` is labels x rows, from opinions that have not seen the row. `rates` are the fitted noise rates.
    """
    is_separate, likeliest = _separate_pairs(chances, codes), chances.argmax(axis=0)
    is_misfit = is_separate[likeliest, codes]
    if not (
        _lie_deep(is_misfit, chances, likeliest, generator) or _are_few_and_plain(is_misfit, codes, doubts)
    ):
        return np.zeros_like(is_separate)
    # A tiny or overlapping class gets its share of the noise that the separate ones show. Where its rate is
    # over twice theirs, most of that rate may be overlap.
    usual = np.average(rates, weights=is_separate * chances.sum(axis=1, keepdims=True))
    return np.asarray(is_separate | (rates <= 2 * usual))


def _separate_pairs(chances: Floats, codes: Codes) -> Mask:
    """Each of the two is nearly certain where its rows lie, and few labels there are the other's."""
    true, given = chances @ chances.T, np.array([np.bincount(codes, line, len(chances)) for line in chances])
    is_apart = np.ones(true.shape, bool)
    for amounts, most in ((true, 1 - SURE), (given, _MOST_MIXED)):
        is_apart &= amounts < most * (amounts + amounts.diagonal()[:, None])
    return is_apart & is_apart.T


def _lie_deep(is_misfit: Mask, chances: Floats, likeliest: Codes, generator: np.random.Generator) -> bool:
    """Noise puts half of its rows in the more certain half of a class, while overlap crowds at the border."""
    others = chances.sum(axis=0, where=np.arange(len(chances))[:, None] != likeliest)
    lots = generator.random(len(others))  # Ties must not follow a file that is sorted by label.
    order, sizes = np.lexsort((lots, others, likeliest)), np.bincount(likeliest)
    ranks = np.argsort(order) - (sizes.cumsum() - sizes)[likeliest]
    n_deep = np.count_nonzero(is_misfit & (ranks < sizes[likeliest] // 2))
    return lower_limit(int(n_deep), int(is_misfit.sum()), _DELTA) >= _LEAST_NOISE / 2


def _are_few_and_plain(is_misfit: Mask, codes: Codes, doubts: Floats) -> bool:
    """A handful of mistakes cannot pass a test of their depth. They must outnumber the rows that overlap."""
    is_suspect = is_misfit & (doubts > LIKELY)
    is_few = np.bincount(codes, is_suspect) <= MUCH_NOISE * np.bincount(codes)
    return bool(is_few.all() and 2 * is_suspect.sum() > is_misfit.sum())
