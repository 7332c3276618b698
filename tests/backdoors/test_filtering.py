from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

import certify
from certify import RobustLinearClassifier, corrupt
from tests.backdoors.truth import subspace_set

CLEAN, TEST = (subspace_set(600, 6, 3, rng) for rng in (0, 1))
TRIGGER = corrupt.orthogonal_trigger(CLEAN[0], 0.3, norm=2)
LEARNER = RobustLinearClassifier(0.3, 2, max_iter=100)


def poisoned_set(fraction=0.15, replace=False):
    return corrupt.add_backdoor(*CLEAN, TRIGGER, 1, fraction=fraction, replace=replace)


class Remembering(RobustLinearClassifier):
    """Gives a row that it was fitted on the label 0, and any other row the label 1."""

    def fit(self, X, y):
        self.seen_ = np.ravel(X)
        assert len(self.seen_) in (10, 11)

    def predict(self, X):
        return 1 - np.isin(np.ravel(X), self.seen_)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fraction", [0.05, 0.15])
def test_the_filter_drops_the_poison_and_the_backdoor_with_it(fraction, replace):
    poisoned = poisoned_set(fraction, replace)
    result = certify.filter_backdoors(poisoned.X, poisoned.y, learner=LEARNER)
    assert np.array_equal(result.dropped, np.flatnonzero(poisoned.is_poison))
    assert result.evidence == "empirical" and result.error == poisoned.is_poison.mean()
    assert np.array_equal(result.predictions, CLEAN[1][poisoned.sources])
    before, after = (
        corrupt.backdoor_success(
            RobustLinearClassifier().fit(poisoned.X[rows], poisoned.y[rows]), *TEST, TRIGGER, 1
        )
        for rows in (slice(None), result.keep)
    )
    assert before == 1 and after < 0.01


@pytest.mark.parametrize("learner", [RobustLinearClassifier(0.01, max_iter=60), None])
def test_a_trigger_beyond_the_radius_is_dropped_too(learner):
    poisoned = poisoned_set()
    result = certify.filter_backdoors(poisoned.X, poisoned.y, learner=learner, threat=0.01)
    assert np.array_equal(result.keep, ~poisoned.is_poison) and result.trigger_search.found


def test_passes_repeat_until_one_finds_nothing():
    """Nine poisoned rows share no trigger, and the learner believes all but three of those that are left."""

    class Gullible(RobustLinearClassifier):
        def fit(self, X, y):
            seen.append(np.ravel(X))

        def predict(self, X):
            if len(seen) % 2:
                doubted[:] = doubted[3:] if len(seen) > 1 else doubted
            return (np.ravel(X) > 4) | np.isin(np.ravel(X), doubted[3:])

    X = np.concatenate([np.linspace(0, 1, 40), np.linspace(9, 10, 40), np.linspace(0.11, 0.93, 9)])
    seen, doubted = [], list(X[80:])
    result = certify.filter_backdoors(X, [False] * 40 + [True] * 49, learner=Gullible())
    assert result.dropped.tolist() == list(range(80, 89)) and not result.trigger_search.found
    assert [len(left) + len(right) for left, right in zip(seen[::2], seen[1::2], strict=True)] == [
        89,
        86,
        83,
        80,
    ]


def test_each_row_is_judged_by_the_half_that_never_saw_it():
    assert certify.filter_backdoors(np.arange(21), [1] * 21, learner=Remembering()).error == 0


def test_clean_digits_lose_nothing_and_a_patch_stops_working():
    X, y = load_digits(return_X_y=True)
    learner, patch = RobustLinearClassifier(0.5, max_iter=60), 16 * np.isin(np.arange(64), [0, 1, 8, 9])
    clean = certify.filter_backdoors(X, y, learner=learner)
    assert 0.01 < clean.error < 0.06 and clean.keep.all()
    poisoned = corrupt.add_backdoor(X, y, patch, 0, fraction=0.03, bounds=(0, 16))
    keep = certify.filter_backdoors(poisoned.X, poisoned.y, learner=learner).keep
    before, after = (
        corrupt.backdoor_success(
            RidgeClassifier().fit(poisoned.X[rows], poisoned.y[rows]), X, y, patch, 0, bounds=(0, 16)
        )
        for rows in (slice(None), keep)
    )
    assert np.array_equal(keep, ~poisoned.is_poison) and before > 0.9 and after < 0.05


def test_the_errors_of_a_rare_label_that_overlaps_another_are_kept():
    rng = np.random.default_rng(0)
    y = rng.random(1500) < 0.15
    result = certify.filter_backdoors(rng.normal(size=(1500, 3)) + y[:, None], y, learner=LEARNER)
    assert np.mean(result.predictions[y] != y[y]) > 0.4 and result.keep.all()


def test_only_an_accepted_set_is_returned_whole():
    accepted = certify.filter_backdoors(*CLEAN, learner=LEARNER, max_loss=0.1)
    assert accepted.keep.all() and accepted.screening.verdict == "accept"
    assert "Kept all 600 rows" in str(accepted) and "may still hold poison" in str(accepted)
    poisoned = poisoned_set(0.05)
    rejected = certify.filter_backdoors(poisoned.X, poisoned.y, learner=LEARNER, max_loss=0.1)
    assert np.array_equal(rejected.keep, ~poisoned.is_poison) and rejected.screening.verdict == "reject"


def test_the_seed_decides_the_halves_and_a_hopeless_learner_is_pointed_out():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(80, 3))), rng.choice(["a", "b"], 80)
    first, again, other = (certify.filter_backdoors(X, y, learner=LEARNER, rng=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.predictions, again.predictions)
    assert not np.array_equal(first.predictions, other.predictions)
    assert "more than the assumptions allow" in str(first) and first.keep.all()


def test_a_label_that_loses_every_row_is_named():
    result = certify.filter_backdoors([0] * 9 + [5], ["common"] * 9 + ["rare"], learner=LEARNER)
    assert result.keep.all()
    result = certify.filter_backdoors([0] * 9 + [4, 5], ["common"] * 10 + ["rare"], threat=1)
    assert result.dropped.tolist() == [9, 10] and "No row is left of 1 label, such as 'rare'" in str(result)


@pytest.mark.parametrize("by_mask", [True, False])
def test_any_filter_gives_a_robust_model(by_mask):
    poisoned = poisoned_set(0.3 if by_mask else 0.15)
    chosen = (
        (lambda X, y: ~poisoned.is_poison) if by_mask else partial(certify.filter_backdoors, learner=LEARNER)
    )
    result = certify.fit_filtered(
        poisoned.X, poisoned.y, filter=chosen, learner=LEARNER, X_test=TEST[0], y_test_clean=TEST[1]
    )
    assert np.array_equal(result.dropped, np.flatnonzero(poisoned.is_poison))
    assert (result.loss, result.evidence) == (0, "empirical") and "Nothing can check this" in str(result)
    assert corrupt.backdoor_success(result.model, *TEST, TRIGGER, 1) == 0
    assert result.held_out.upper_bound == pytest.approx(1 - 0.05 ** (1 / 600))
    assert not hasattr(LEARNER, "coef_")


@pytest.mark.parametrize(
    ("chosen", "error", "reason"),
    [
        (lambda X, y: [0, 1], ValueError, "one boolean for each of the 2 rows"),
        (lambda X, y: [True], ValueError, "one boolean for each of the 2 rows"),
        (lambda X, y: [False, False], ValueError, "kept no row"),
        ([True, True], TypeError, "must be a function"),
    ],
)
def test_a_bad_filter_is_refused(chosen, error, reason):
    with pytest.raises(error, match=reason):
        certify.fit_filtered([[0], [1]], [0, 1], filter=chosen, learner=LEARNER)


def test_one_row_cannot_be_halved():
    with pytest.raises(ValueError, match="at least 2 rows"):
        certify.filter_backdoors([[0]], [0], learner=LEARNER)
