"""From opinions and the given labels to the chance of each true label.

The true label follows softmax(sum of weight x opinion), and the given label follows from the true one by a
matrix of noise rates. The weights and the rates are fitted together, to the given labels alone. So an opinion
counts as far as it predicts, and a label is doubted only as far as the set shows noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certify._core.arrays import Codes, Indices

from .opinions import Opinion
from .points import Floats
from .separation import MUCH_NOISE, Mask, noisy_pairs

_CELLS_FITTED, _FEWEST_FITTED, _CELLS_PER_STEP = 100_000, 2000, 2**20
_MOST_ROUNDS = 40
_SETTLED, _PLAINLY_BETTER = 0.02, 3
"""Differences in log-likelihood."""
_CLEAR_LEAD = 1.2
_ROWS_OF_PRIOR = 30
"""Each class's rates are drawn towards uniform noise, as if it had so many more rows."""


@dataclass(frozen=True, eq=False)
class Beliefs:
    doubts: Floats
    """The chance that the label is wrong."""
    rivals: Codes
    """The likeliest other label."""
    rival_chances: Floats
    is_noise: Mask
    """Whether the set shows that the rival is given this label by mistake, and not through overlap."""


def pooled(
    opinions: Sequence[Opinion], codes: Codes, n_labels: int, generator: np.random.Generator
) -> Beliefs:
    # Each opinion counts the labels' frequencies again, and a weight on these takes that out.
    frequencies = np.log(np.bincount(codes, minlength=n_labels) + 1.0)[:, None]

    def heard(rows: Indices) -> Floats:
        scores = [*(opinion(rows).T for opinion in opinions), frequencies]
        return np.stack(np.broadcast_arrays(*scores), dtype=np.float32)

    some = generator.permutation(len(codes))[: max(_FEWEST_FITTED, _CELLS_FITTED // n_labels)]
    weights, rates = _best_fit(heard(some), codes[some])
    doubts, rivals, rival_chances = np.empty(len(codes)), np.empty_like(codes), np.empty(len(codes))
    priors = np.empty((n_labels, len(codes)), np.float32)
    for rows in np.array_split(np.arange(len(codes)), -(-len(codes) * n_labels // _CELLS_PER_STEP)):
        priors[:, rows] = own = _softmax(np.tensordot(weights, heard(rows), 1))
        chances = _shares(own * rates[:, codes[rows]])
        chances[codes[rows], np.arange(len(rows))] = 0
        doubts[rows], rival_chances[rows] = chances.sum(axis=0), chances.max(axis=0)
        rivals[rows] = chances.argmax(axis=0)
    is_noise = noisy_pairs(priors, codes, rates, doubts, generator)[rivals, codes]
    return Beliefs(doubts, rivals, rival_chances, is_noise)


def _best_fit(scores: Floats, codes: Codes) -> tuple[Floats, Floats]:
    """Mixed labels can be read as overlap or as noise. A reading with much noise must fit plainly better."""
    fits = [
        _fitted(scores, codes, 1, noisy=False),
        *(_fitted(scores, codes, sharpness) for sharpness in (1, 3)),
    ]

    def merit(fit: float, rates: Floats) -> float:
        noise = np.mean(1 - rates.diagonal()[codes])
        return fit - _PLAINLY_BETTER * min(1, noise / MUCH_NOISE) if _keeps_meanings(rates) else -np.inf

    return max(fits, key=lambda found: merit(found[0], found[2]))[1:]


def _keeps_meanings(rates: Floats) -> bool:
    """Where rows say nothing of their labels, the best fit is one in which every label stands for another."""
    others = np.where(np.eye(len(rates), dtype=bool), 0, rates).max(axis=1)
    return bool(np.mean(rates.diagonal() > _CLEAR_LEAD * others) >= 0.75)


def _fitted(
    scores: Floats, codes: Codes, sharpness: int, *, noisy: bool = True
) -> tuple[float, Floats, Floats]:
    """`scores` is opinions x labels x rows. EM steps on the rates alternate with steps on the weights."""
    n_opinions, n_labels, n_rows = scores.shape
    usual = np.append(np.full(n_opinions - 1, 2 / n_opinions), 0)
    weights, rates = sharpness * usual, _uniform(0.1 if noisy else 1 / (n_rows + 1000), n_labels)

    def priors_under(weights: Floats) -> Floats:
        return _softmax(np.tensordot(weights.astype(np.float32), scores, 1))

    def fit_of(weights: Floats, priors: Floats) -> float:
        return float(np.log((priors * given).sum(axis=0)).sum() - np.square(weights - usual).sum() / 4)

    priors, given, last_fit = priors_under(weights), rates[:, codes], -np.inf
    for turn in range(_MOST_ROUNDS):
        if noisy:
            rates, given = _rates(_shares(priors * given), codes)
        if turn < sharpness - 1:
            continue
        pulls, fit = (_shares(priors * given) - priors).astype(np.float32), fit_of(weights, priors)
        if abs(fit - last_fit) < _SETTLED:
            break
        slopes, last_fit = np.einsum("jkn,kn->jn", scores, pulls).astype(np.float64), fit
        curvature = slopes @ slopes.T + np.eye(n_opinions) / 2
        step = np.linalg.solve(curvature, slopes.sum(axis=1) - (weights - usual) / 2)
        for tried in (weights + size * step for size in (1, 0.3, 0.03)):
            if fit_of(tried, found := priors_under(tried)) > fit:
                weights, priors = tried, found
                break
    return fit_of(weights, priors), weights, rates


def _rates(posteriors: Floats, codes: Codes) -> tuple[Floats, Floats]:
    """True labels down, and given labels across. Then each row's column of them, counted without that row.

    With many labels there are more rates than rows, and each row would explain itself as noise.
    """
    n_labels, n_rows = posteriors.shape
    joint = np.array([np.bincount(codes, chances, n_labels) for chances in posteriors])
    noise = (n_rows - np.trace(joint) + 0.01) / (n_rows + _ROWS_OF_PRIOR)
    n_prior, is_wrong = max(_ROWS_OF_PRIOR, 2 * n_labels), ~np.eye(n_labels, dtype=bool)
    # Much noise is no reason to think that it spreads evenly.
    spread = (joint + n_prior * min(noise, 0.1) / (n_labels - 1)) * is_wrong
    n_wrong = (joint * is_wrong).sum(axis=1, keepdims=True) + n_prior * noise
    n_all = joint.sum(axis=1, keepdims=True) + n_prior

    def without(own: Floats | int, labels: Codes | slice) -> Floats:
        share = (spread[:, labels] - own) / np.maximum(spread.sum(axis=1, keepdims=True) - own, 1e-12)
        counts = np.where(is_wrong[:, labels], (n_wrong - own) * share, n_all - n_wrong - own)
        return np.asarray(np.maximum(counts / (n_all - own), 1e-12))

    return without(0, slice(None)), without(posteriors, codes)


def _uniform(noise: float, n_labels: int) -> Floats:
    return np.where(np.eye(n_labels, dtype=bool), 1 - noise, noise / (n_labels - 1))


def _softmax(scores: Floats) -> Floats:
    return _shares(np.exp(np.maximum(scores - scores.max(axis=0), -60)))


def _shares(amounts: Floats) -> Floats:
    return np.asarray(amounts / amounts.sum(axis=0))
