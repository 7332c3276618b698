"""The posterior probability that each label is wrong, and the likeliest label in its place.

The true label follows softmax(sum of weight x out-of-fold score), and the given label follows from the true
one by a matrix of noise rates. The weights and the rates are fitted together, to the given labels alone. So a
predictor counts as far as it predicts, and a label is suspected only as far as the set shows noise.
With several annotators each has rates of their own, and the given label is a row's majority.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from certify._core.annotations import Annotations
from certify._core.arrays import Codes, Indices, Mask, Reals
from certify._core.labels import Labels
from certify._data import Sample
from certify_kernels import Execution
from certify_kernels.blas import one_blas_thread
from certify_kernels.sparse import SparseRows

from .consensus import dawid_skene, vote_shares
from .features import dense_features, tf_idf
from .neighbours import near_rows
from .overlap import MUCH_NOISE, noisy_pairs
from .scores import N_FOLDS, Scorer, cross_validated, discriminant_scores, log_probabilities, neighbour_scores

_MOST_ROWS, _MOST_CELLS, _MOST_LABELS = 200_000, 5 * 10**7, 1000
_DECAYS = (0.6, 0.93)

_CELLS_FITTED, _FEWEST_FITTED, _CELLS_PER_STEP = 100_000, 2000, 2**20
_MOST_ROUNDS, _TURNS = 40, 3
_SETTLED, _CLEARLY_BETTER = 0.02, 3
"""These two are differences in log-likelihood."""
_CLEAR_LEAD, _LEAST_REPEATED = 1.2, 0.2
_ROWS_OF_PRIOR = 30
"""Each class's rates are drawn towards uniform noise, as if it had so many more rows."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """What the model says of each row."""

    p_wrong: Reals
    """The probability that the given label is wrong."""
    alternatives: Codes
    """The likeliest other label, which has the probability `p_alternative`."""
    p_alternative: Reals
    is_noise: Mask
    """Whether the set shows that the alternative gets this label by mistake, and not through overlap."""
    p_right: Reals | None = None
    """With several annotators, the probability that each vote is right, or NaN if it was not judged."""

    def likeliest(self, given: Codes) -> Codes:
        return np.where(self.p_alternative > 1 - self.p_wrong, self.alternatives, given)


def label_posterior(
    sample: Sample,
    seed: int,
    execution: Execution,
    *,
    quick: bool = False,
    given: Reals | None = None,
    skipped: Mask | None = None,
) -> Posterior:
    """Judge every label of the sample, except in the `skipped` rows, which have no say about others either.

    `quick` trains no model but a discriminant, and `given` probabilities stand in for the model. A large set
    is cut into random parts that are judged apart, so that time is linear and memory bounded.
    """
    codes, generator = sample.labels.codes, np.random.default_rng([seed, 16])
    groups = np.arange(len(codes)) if sample.groups is None else sample.groups
    shuffled = generator.permutation(int(groups.max()) + 1)[groups]
    width = 1 if isinstance(sample.table.values, SparseRows) else max(sample.table.n_columns, 1)
    width = min(max(width, codes.max() + 1), _MOST_LABELS)
    if (
        votes := sample.annotations
    ) is not None:  # Each vote takes a cell for each label, several times over.
        width = max(width, 2 * min(len(votes.labels.classes), _MOST_LABELS) * len(votes.rows) // len(codes))
    n_parts = -(-len(codes) // max(1, min(_MOST_ROWS, _MOST_CELLS // width)))
    posterior = Posterior(
        np.zeros(len(codes)),
        codes.copy(),
        np.zeros(len(codes)),
        np.zeros(len(codes), bool),
        None if votes is None else np.full(len(votes.rows), np.nan),
    )
    # Threads would change the order of sums, and so the last digits.
    with one_blas_thread(), execution.progress("Judging the labels") as advance:
        for part in range(n_parts):
            rows = np.flatnonzero((shuffled % n_parts == part) & (True if skipped is None else ~skipped))
            counts = np.bincount(
                codes[rows] if votes is None else votes.labels.codes[np.isin(votes.rows, rows)]
            )
            labels = np.sort(
                np.argsort(-counts, kind="stable")[: min(_MOST_LABELS, np.count_nonzero(counts))]
            )
            rows = rows[np.isin(codes[rows], labels)]
            if len(labels) > 1:
                own = np.searchsorted(labels, codes[rows]).astype(np.int32)
                theirs = None if given is None else given[np.ix_(rows, labels)]
                is_used, own_votes = _votes_of_part(votes, rows, labels)
                found = _posterior_of_part(
                    sample,
                    rows,
                    own,
                    shuffled[rows] // n_parts,
                    generator,
                    quick,
                    theirs,
                    own_votes,
                    execution,
                )
                if posterior.p_right is not None:
                    posterior.p_right[is_used] = found.p_right
                posterior.p_wrong[rows], posterior.p_alternative[rows] = found.p_wrong, found.p_alternative
                posterior.alternatives[rows], posterior.is_noise[rows] = (
                    labels[found.alternatives],
                    found.is_noise,
                )
            advance(1 / n_parts)
    return posterior


def _votes_of_part(
    votes: Annotations | None, rows: Indices, labels: Indices
) -> tuple[Mask | None, Annotations | None]:
    """Mark the votes that give these rows one of these labels, and number both as the part does."""
    if votes is None:
        return None, None
    own = votes.chosen(is_used := np.isin(votes.rows, rows) & np.isin(votes.labels.codes, labels))
    return is_used, replace(
        own, labels=Labels(np.searchsorted(labels, own.labels.codes).astype(np.int32), labels)
    )


def _posterior_of_part(
    sample: Sample,
    rows: Indices,
    codes: Codes,
    groups: Indices,
    generator: np.random.Generator,
    quick: bool,
    given: Reals | None,
    votes: Annotations | None,
    execution: Execution,
) -> Posterior:
    table, n_labels, folds = sample.table, int(codes.max()) + 1, groups % N_FOLDS
    if votes is not None:  # The predictors learn from the votes' own consensus, which beats their majority.
        consensus, likelihoods = dawid_skene(votes, shares := vote_shares(votes))
        codes, n_labels = (consensus * (shares > 0)).argmax(axis=0).astype(np.int32), len(consensus)
    points = dense_features(table, rows, codes, generator, by_direction=sample.moves.norm.by_direction)
    neighbours = near_rows(points, groups, generator, 1 if quick else 3, execution.n_threads)
    scorers = [
        *(neighbour_scores(neighbours, codes, n_labels, decay) for decay in _DECAYS),
        discriminant_scores(points, codes, n_labels, folds),
    ]
    if given is None and not quick:
        features = points if (terms := tf_idf(table, rows)) is None else terms
        given = cross_validated(features, codes, n_labels, folds, int(generator.integers(2**31)), execution)
    if given is not None:
        scorers.append(log_probabilities(given))
    scores = _stacked(scorers, codes, n_labels)
    some = generator.permutation(len(codes))[: max(_FEWEST_FITTED, _CELLS_FITTED // n_labels)]
    if votes is None:
        return _combined(scores, some, codes, n_labels, generator)
    return _combined_with_votes(scores, some, votes, consensus, likelihoods, generator)


def _stacked(scorers: Sequence[Scorer], codes: Codes, n_labels: int) -> Callable[[Indices], Reals]:
    """Return a function that gives some rows' scores as scorers x labels x rows."""
    # Each scorer counts the labels' frequencies again, and a weight on these takes that out.
    frequencies = np.log(np.bincount(codes, minlength=n_labels) + 1.0)[:, None]

    def stacked_scores(rows: Indices) -> Reals:
        scores = [*(scorer(rows).T for scorer in scorers), frequencies]
        return np.stack(np.broadcast_arrays(*scores), dtype=np.float32)

    return stacked_scores


def _combined(
    scores: Callable[[Indices], Reals],
    some: Indices,
    codes: Codes,
    n_labels: int,
    generator: np.random.Generator,
) -> Posterior:
    """Fit the weights and the noise rates on some of the rows, and apply them to all."""
    weights, rates = _best_fit(scores(some), codes[some])
    p_wrong, alternatives, p_alternative = np.empty(len(codes)), np.empty_like(codes), np.empty(len(codes))
    priors = np.empty((n_labels, len(codes)), np.float32)
    for rows in _steps(len(codes), n_labels):
        priors[:, rows] = own = _softmax(np.tensordot(weights, scores(rows), 1))
        probabilities = _shares(own * rates[:, codes[rows]])
        probabilities[codes[rows], np.arange(len(rows))] = 0
        p_wrong[rows], p_alternative[rows] = probabilities.sum(axis=0), probabilities.max(axis=0)
        alternatives[rows] = probabilities.argmax(axis=0)
    is_noise = noisy_pairs(priors, codes, rates, p_wrong, generator)[alternatives, codes]
    return Posterior(p_wrong, alternatives, p_alternative, is_noise)


def _combined_with_votes(
    scores: Callable[[Indices], Reals],
    some: Indices,
    votes: Annotations,
    posteriors: Reals,
    likelihoods: Reals,
    generator: np.random.Generator,
) -> Posterior:
    """Fit the weights on some of the rows and the annotators' rates on all, in turns.

    Where few rows have a second vote, agreement cannot show how much noise there is, and all rows of a class
    might pass for mistakes. The weights are then fitted once, with the caution that one label a row needs.
    """
    codes, fitted, (n_labels, n_rows) = votes.majority.codes, scores(some), posteriors.shape
    is_measured = np.mean(np.bincount(votes.rows) > 1) >= _LEAST_REPEATED
    for _ in range(_TURNS if is_measured else 1):
        if is_measured:
            weights = _fitted(fitted, codes[some], 1, noisy=False, likelihoods=likelihoods[:, some])[1]
        else:
            weights = _best_fit(fitted, codes[some])[0]
        priors = np.hstack(
            [_softmax(np.tensordot(weights, scores(rows), 1)) for rows in _steps(n_rows, n_labels)],
            dtype=np.float32,
        )
        posteriors, likelihoods = dawid_skene(votes, posteriors, priors)
    rates, p_right = _rates(posteriors, codes)[0], posteriors[votes.labels.codes, votes.rows]
    posteriors[codes, np.arange(n_rows)] = 0
    p_wrong, alternatives = posteriors.sum(axis=0), posteriors.argmax(axis=0).astype(np.int32)
    is_noise = noisy_pairs(priors, codes, rates, p_wrong, generator)[alternatives, codes]
    return Posterior(p_wrong, alternatives, posteriors.max(axis=0), is_noise, p_right)


def _steps(n_rows: int, n_labels: int) -> list[Indices]:
    return np.array_split(np.arange(n_rows), -(-n_rows * n_labels // _CELLS_PER_STEP))


def _best_fit(scores: Reals, codes: Codes) -> tuple[Reals, Reals]:
    """Fit with and without noise, and return the better weights and rates.

    Mixed labels can be read as overlap or as noise, so a fit with much noise must be clearly better.
    """
    fits = [
        _fitted(scores, codes, 1, noisy=False),
        *(_fitted(scores, codes, sharpness) for sharpness in (1, 3)),
    ]

    def penalised(fit: float, rates: Reals) -> float:
        noise = np.mean(1 - rates.diagonal()[codes])
        return fit - _CLEARLY_BETTER * min(1, noise / MUCH_NOISE) if _is_mostly_diagonal(rates) else -np.inf

    return max(fits, key=lambda found: penalised(found[0], found[2]))[1:]


def _is_mostly_diagonal(rates: Reals) -> bool:
    """Whether most classes keep their own label. Where rows say nothing, the best fit permutes the labels."""
    others = np.where(np.eye(len(rates), dtype=bool), 0, rates).max(axis=1)
    return bool(np.mean(rates.diagonal() > _CLEAR_LEAD * others) >= 0.75)


def _fitted(
    scores: Reals, codes: Codes, sharpness: int, *, noisy: bool = True, likelihoods: Reals | None = None
) -> tuple[float, Reals, Reals]:
    """Return the log-likelihood, the weights and the rates. `scores` is scorers x labels x rows.

    EM steps on the rates alternate with Gauss-Newton steps on the weights. `likelihoods` stand in for
    those of `codes` under the rates.
    """
    n_scorers, n_labels, n_rows = scores.shape
    usual = np.append(np.full(n_scorers - 1, 2 / n_scorers), 0)
    weights, rates = sharpness * usual, _uniform(0.1 if noisy else 1 / (n_rows + 1000), n_labels)

    def priors_under(weights: Reals) -> Reals:
        return _softmax(np.tensordot(weights.astype(np.float32), scores, 1))

    def fit_of(weights: Reals, priors: Reals) -> float:
        return float(np.log((priors * given).sum(axis=0)).sum() - np.square(weights - usual).sum() / 4)

    priors, last_fit = priors_under(weights), -np.inf
    given = rates[:, codes] if likelihoods is None else likelihoods
    for turn in range(_MOST_ROUNDS):
        if noisy:
            rates, given = _rates(_shares(priors * given), codes)
        if turn < sharpness - 1:
            continue
        residuals, fit = (_shares(priors * given) - priors).astype(np.float32), fit_of(weights, priors)
        if abs(fit - last_fit) < _SETTLED:
            break
        slopes, last_fit = np.einsum("jkn,kn->jn", scores, residuals).astype(np.float64), fit
        curvature = slopes @ slopes.T + np.eye(n_scorers) / 2
        step = np.linalg.solve(curvature, slopes.sum(axis=1) - (weights - usual) / 2)
        for tried in (weights + size * step for size in (1, 0.3, 0.03)):
            if fit_of(tried, found := priors_under(tried)) > fit:
                weights, priors = tried, found
                break
    return fit_of(weights, priors), weights, rates


def _rates(posteriors: Reals, codes: Codes) -> tuple[Reals, Reals]:
    """Estimate the noise rates, with true labels down and given labels across.

    The second result has each row's column of the rates, counted without that row. With many labels there are
    more rates than rows, and each row would explain itself as noise.
    """
    n_labels, n_rows = posteriors.shape
    joint = np.array([np.bincount(codes, probabilities, n_labels) for probabilities in posteriors])
    noise = (n_rows - np.trace(joint) + 0.01) / (n_rows + _ROWS_OF_PRIOR)
    n_prior, is_wrong = max(_ROWS_OF_PRIOR, 2 * n_labels), ~np.eye(n_labels, dtype=bool)
    # Much noise is no reason to think that it spreads evenly.
    spread = (joint + n_prior * min(noise, 0.1) / (n_labels - 1)) * is_wrong
    n_wrong = (joint * is_wrong).sum(axis=1, keepdims=True) + n_prior * noise
    n_all = joint.sum(axis=1, keepdims=True) + n_prior

    def without(own: Reals | int, labels: Codes | slice) -> Reals:
        share = (spread[:, labels] - own) / np.maximum(spread.sum(axis=1, keepdims=True) - own, 1e-12)
        counts = np.where(is_wrong[:, labels], (n_wrong - own) * share, n_all - n_wrong - own)
        return np.asarray(np.maximum(counts / (n_all - own), 1e-12))

    return without(0, slice(None)), without(posteriors, codes)


def _uniform(noise: float, n_labels: int) -> Reals:
    return np.where(np.eye(n_labels, dtype=bool), 1 - noise, noise / (n_labels - 1))


def _softmax(scores: Reals) -> Reals:
    return _shares(np.exp(np.maximum(scores - scores.max(axis=0), -60)))


def _shares(amounts: Reals) -> Reals:
    return np.asarray(amounts / amounts.sum(axis=0))
