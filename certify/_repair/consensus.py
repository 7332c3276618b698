"""What several annotators' votes say of each row's true label, and how reliable each annotator is.

Each annotator has a matrix of noise rates, which EM fits (Dawid and Skene, "Maximum Likelihood Estimation of
Observer Error-Rates Using the EM Algorithm"). The features enter as each row's own prior (Raykar et al.,
"Learning from Crowds"). Arrays have the true labels down, and the rows or the votes across.
"""

from dataclasses import dataclass

import numpy as np

from certify._core.annotations import Annotations
from certify._core.arrays import Codes, Indices, Mask, Reals
from certify._core.terminal import table
from certify._core.wording import counted, listed

_MOST_ROUNDS, _SETTLED = 30, 1e-4
_VOTES_OF_PRIOR = 10
"""An annotator's rates are drawn towards those of the others, as if by so many more votes."""
_ANNOTATORS_LISTED, _LONGEST_NAME, _FEWEST_TO_JUDGE, _LEAST_KAPPA = 10, 30, 30, 0.1


def vote_shares(votes: Annotations) -> Reals:
    """Give each label its share of a row's votes, as a start for EM."""
    n_labels = len(votes.labels.classes)
    counts = np.zeros((n_labels, votes.rows.max() + 1), np.float32)
    np.add.at(counts, (votes.labels.codes, votes.rows), 1)
    return np.asarray(counts / counts.sum(axis=0))


def dawid_skene(votes: Annotations, posteriors: Reals, priors: Reals | None = None) -> tuple[Reals, Reals]:
    """Run EM from these posteriors. Return the new ones, and the relative likelihood of each row's votes.

    Without `priors`, each row's prior is the frequency of the classes. A row's only vote then says nothing
    of its annotator, and counts for none of the rates.
    """
    is_counted = np.ones(len(votes.rows), bool) if priors is not None else votes.n_others > 0
    for _ in range(_MOST_ROUNDS):
        logs = _sums(np.log(_vote_likelihoods(votes, posteriors, is_counted)), votes.rows)
        likelihoods = np.exp(np.maximum(logs - logs.max(axis=0), -60))
        joint = likelihoods * (posteriors.sum(axis=1, keepdims=True) + 1 if priors is None else priors)
        last, posteriors = posteriors, joint / joint.sum(axis=0)
        if np.abs(posteriors - last).sum(axis=0).mean() < _SETTLED:
            break
    return posteriors, likelihoods


def _vote_likelihoods(votes: Annotations, posteriors: Reals, is_counted: Mask) -> Reals:
    """Return the chance of each vote under each true label, from the annotator's other votes.

    With many labels or few votes there are more rates than votes, and each vote would explain itself.
    """
    who, codes, n_labels = votes.annotators, votes.labels.codes, len(posteriors)
    own, is_same = posteriors[:, votes.rows] * is_counted, np.arange(n_labels)[:, None] == codes
    right = own[codes, np.arange(len(codes))]
    # The prior has the annotator's own accuracy, and spreads the mistakes as all annotators do together.
    usual = (right.sum() + 0.8 * _VOTES_OF_PRIOR) / (is_counted.sum() + _VOTES_OF_PRIOR)
    n_right, n_given = np.bincount(who, right)[who] - right, np.bincount(who, is_counted)[who] - is_counted
    accuracy = ((n_right + usual * _VOTES_OF_PRIOR) / (n_given + _VOTES_OF_PRIOR)).astype(np.float32)
    mistakes = _sums(own, codes, n_labels) + max(1, _VOTES_OF_PRIOR / n_labels)
    np.fill_diagonal(mistakes, 0)
    spread = (mistakes[:, codes] - own) / (mistakes.sum(axis=1, keepdims=True) - own * ~is_same)
    prior = np.where(is_same, accuracy, (1 - accuracy) * spread)
    pairs = np.unique(who * n_labels + codes, return_inverse=True)[1]
    n_alike, n_all = (np.maximum(_sums(own, keys)[:, keys] - own, 0) for keys in (pairs, who))
    return np.asarray((n_alike + _VOTES_OF_PRIOR * prior) / (n_all + _VOTES_OF_PRIOR))


def _sums(amounts: Reals, keys: Indices | Codes, n_keys: int = 0) -> Reals:
    return np.array([np.bincount(keys, line, n_keys) for line in amounts], np.float32)


@dataclass(frozen=True)
class Annotator:
    """How one annotator's labels compare with the others'."""

    n_labels: int
    agreement: float | None
    """The share of the other annotators' labels for the same rows that are equal. None if there are none."""
    accuracy: float | None
    """The estimated share of right labels. None if no row of theirs was judged."""
    is_guessing: bool
    """Whether that is about what labels would reach that disregard the rows."""


def annotators_of(votes: Annotations | None, p_right: Reals | None) -> dict[str, Annotator]:
    """Sum up each annotator. `p_right` has the chance that each vote is right, or NaN if unjudged."""
    if votes is None or p_right is None:
        return {}
    is_judged, codes = ~np.isnan(p_right), votes.labels.codes
    frequencies = np.bincount(votes.majority.codes, minlength=len(votes.labels.classes)) / len(
        votes.majority.codes
    )
    amounts = (
        None,
        votes.n_alike,
        votes.n_others,
        is_judged,
        np.nan_to_num(p_right),
        frequencies[codes] * is_judged,
    )
    totals = (np.bincount(votes.annotators, amount, len(votes.names)).tolist() for amount in amounts)
    return {
        name: Annotator(
            n_labels,
            n_alike / n_others if n_others else None,
            n_right / n_judged if n_judged else None,
            n_judged >= _FEWEST_TO_JUDGE and n_right - by_chance < _LEAST_KAPPA * (n_judged - by_chance),
        )
        for name, n_labels, n_alike, n_others, n_judged, n_right, by_chance in zip(
            votes.names, *totals, strict=True
        )
    }


def annotator_lines(annotators: dict[str, Annotator]) -> list[str]:
    if not annotators:
        return []
    worst = sorted(annotators.items(), key=lambda item: 2 if item[1].accuracy is None else item[1].accuracy)
    lines = [["annotator", "labels", "agreement", "accuracy"]]
    for name, own in worst[:_ANNOTATORS_LISTED]:
        shares = ("-" if share is None else f"{share:.1%}" for share in (own.agreement, own.accuracy))
        lines.append([f"{name!r:.{_LONGEST_NAME}}", f"{own.n_labels:,}", *shares])
    which = counted(len(worst), "annotator")
    if len(worst) > _ANNOTATORS_LISTED:
        which = f"{_ANNOTATORS_LISTED} least accurate of {which}"
    guessing = [name for name, own in worst if own.is_guessing]
    return [
        "A row's given label is the majority of its votes, or in a tie the first. The "
        f"{which}, with their agreement with the others and their estimated accuracy:",
        table(lines),
        f"The labels of {listed(guessing)} are hardly more often right than guesses." if guessing else "",
    ]
