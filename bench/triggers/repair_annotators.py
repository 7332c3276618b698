"""The consensus of simulated annotators, beside their majority, Dawid and Skene's method and CROWDLAB.

python -m bench.triggers.repair_annotators [SEED]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import certify
from bench import data
from bench.measuring import print_table
from bench.triggers.repair_sets import CROWDS, news, simulated_votes, table
from bench.triggers.sets import Array
from certify._data import without_annotators
from certify._repair.consensus import dawid_skene, vote_shares

N_ROWS = 3000
MODELS = {
    "news": LogisticRegression(C=2, max_iter=200),
    "letter": ExtraTreesClassifier(60, min_samples_leaf=2, random_state=0),
    "credit-default": ExtraTreesClassifier(40, min_samples_leaf=10, random_state=0),
}


def rows_of(name: str, seed: int) -> tuple[Array, Array]:
    if name == "news":
        X, _, truth = news()
    elif name == "letter":
        X, truth = map(data.load(name).__getitem__, ("X", "y_clean"))
    else:
        X, truth = map(np.asarray, table(name))
    rows = np.random.default_rng(seed).choice(len(truth), N_ROWS, replace=False)
    return X[rows], np.unique(truth[rows], return_inverse=True)[1]


def crowdlab(name: str, X: Array, votes: Array) -> tuple[Array, Array]:
    """Its consensus and annotators' qualities, from a model that is trained again on its first consensus."""
    from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label

    with warnings.catch_warnings(action="ignore"):
        labels = get_majority_vote_label(votes, verbose=False)
        for is_last in (False, True):
            probabilities = cross_val_predict(MODELS[name], X, labels, method="predict_proba")
            found = get_label_quality_multiannotator(
                votes,
                probabilities,
                return_detailed_quality=False,
                return_annotator_stats=is_last,
                verbose=False,
            )
            labels = found["label_quality"]["consensus_label"].to_numpy(int)
    return labels, found["annotator_stats"]["annotator_quality"].sort_index().to_numpy()


def comparison(name: str, crowd: str, seed: int) -> list[str]:
    X, truth = rows_of(name, seed)
    votes = simulated_votes(truth, crowd, seed)
    ranking, listed = certify.rank_labels(X, votes), without_annotators(X, votes, takes_table=True)[2]
    assert listed is not None
    alone, theirs, correlations = None, None, ""
    true = (votes == truth[:, None]).sum(axis=0) / np.isfinite(votes).sum(axis=0)
    ours = np.array([own.accuracy for own in ranking.annotators.values()])
    if listed.n_others.any():  # The other two methods need rows with several votes.
        alone = dawid_skene(listed, vote_shares(listed))[0].argmax(axis=0)
        theirs, qualities = crowdlab(name, X, votes)
        if len(true) > 5:
            ranks = (pd.Series(own).corr(pd.Series(true), "spearman") for own in (qualities, ours))
            correlations = " / ".join(f"{rank:.2f}" for rank in ranks)
    errors = (
        "-" if labels is None else f"{np.mean(labels != truth):.1%}"
        for labels in (ranking.given, alone, theirs, ranking.suggested)
    )
    return [name, crowd, *errors, f"{100 * np.abs(ours - true).mean():.1f}", correlations]


if __name__ == "__main__":
    header = ["Set", "Annotators", "Majority", "Dawid-Skene", "CROWDLAB", "rank_labels", "Accuracy off by"]
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    print_table(
        [*header, "Rank correlation"], (comparison(name, crowd, seed) for name in MODELS for crowd in CROWDS)
    )
