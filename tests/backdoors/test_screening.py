from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

import certify
from certify import PrunedNearestNeighbor, RobustLinearClassifier, RobustLoss, corrupt
from tests.backdoors.truth import broken_by, extreme_moves, least_loss, small_sets, subspace_set

# At radius 0.5 only the last two of these ten rows conflict.
X, y = np.array([[0], [2], [4], [6], [8], [22], [24], [26], [14], [14.5]]), [0] * 5 + [1] * 3 + [0, 1]


@dataclass
class Reporting:
    """A user's own learner, which reports the loss that it is told to."""

    loss: Any
    radius: float = 0.5
    norm: str = "inf"

    def fit(self, X, y):
        assert self.loss is not None, "this learner must not be trained"

    def predict(self, X):
        return np.zeros(len(X), int)

    def robust_loss(self, X, y):
        return self.loss


def failing_on(rows, bound):
    return Reporting(RobustLoss(np.isin(np.arange(10), rows), 0.5, "inf", bound))


@pytest.mark.parametrize(
    ("learner", "max_loss", "verdict", "evidence", "loss"),
    [
        (Reporting(None), 0.09, "reject", "proved", None),
        (None, 0.09, "reject", "proved", None),
        (failing_on([0, 9], "exact"), 0.2, "inconclusive", None, 0.2),
        (Reporting(0.2), 0.2, "inconclusive", None, 0.2),
        (failing_on([0, 9], "exact"), 0.19, "reject", "empirical", 0.2),
        (failing_on([0, 9], "lower"), 0.19, "reject", "empirical", 0.2),
        (None, 0.1, "inconclusive", None, None),
        (PrunedNearestNeighbor(0.5), 0.5, "inconclusive", None, 0.1),
    ],
)
def test_the_verdicts_on_ten_rows(learner, max_loss, verdict, evidence, loss):
    result = certify.screen(X, y, 0.5, max_loss=max_loss, learner=learner)
    assert (result.verdict, result.evidence, result.loss, result.max_loss) == (
        verdict,
        evidence,
        loss,
        max_loss,
    )
    assert (result.model is not None) == (verdict == "accept")
    assert result.conflicts.lower_bound == 0.1
    assert str(result).startswith(verdict.capitalize() + (f" ({evidence})" if evidence else ":"))


@settings(max_examples=25)
@given(small_sets(), st.sampled_from([0, 0.1, 0.25, 0.5]))
def test_a_proved_verdict_is_true(case, max_loss):
    X, y, radius, norm = case
    learner = RobustLinearClassifier(radius, norm, max_iter=40)
    result = certify.screen(X, y, radius, norm=norm, max_loss=max_loss, learner=learner)
    assert ((result.verdict, result.evidence) == ("reject", "proved")) == (least_loss(*case) > max_loss)
    result = certify.screen(np.tile(X, (20, 1)), np.tile(y, 20), max_loss=max_loss, learner=learner)
    if result.verdict == "accept":
        assert broken_by(extreme_moves(radius, norm), result.model.predict, X, y).mean() <= max_loss
    assert not hasattr(learner, "coef_")


def test_an_attack_that_misses_a_conflict_cannot_win_an_acceptance():
    result = certify.screen(X, y, 0.5, max_loss=0.1, learner=failing_on([0], "lower"))
    assert (result.verdict, result.loss, result.rows.tolist()) == ("reject", 0.2, [0, 8, 9])
    assert certify.screen(X, y, 0.5, max_loss=0.1, learner=Reporting(0.0)).loss == 0.1


def test_a_learner_that_proves_the_impossible_is_refused():
    with pytest.raises(ValueError, match="claims to prove rows 8 and 9 robust"):
        certify.screen(X, y, 0.5, max_loss=0.1, learner=failing_on([0], "exact"))


def test_a_rejection_names_the_poison_and_saves_its_proof(tmp_path):
    clean = subspace_set(200, 3, 2, rng=0)
    trigger = corrupt.orthogonal_trigger(clean[0], 0.2)
    poisoned = corrupt.add_backdoor(*clean, trigger, 1, fraction=0.15)
    result = certify.screen(poisoned.X, poisoned.y, 0.2, max_loss=0.1)
    assert (result.verdict, result.evidence) == ("reject", "proved")
    assert np.array_equal(result.rows[poisoned.y[result.rows] == 1], np.flatnonzero(poisoned.is_poison))
    result.conflicts.save(tmp_path / "proof.json")
    assert certify.verify(tmp_path / "proof.json", poisoned.X, poisoned.y).lower_bound == 35 / 235


def test_replaced_originals_in_many_dimensions_escape_the_conflict_bound():
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    rows = rng.uniform(size=(1000, 100)) + 2 * np.outer(labels, np.eye(100)[50])
    trigger, settings_ = corrupt.x_trigger((10, 10), 0.1), {"radius": 0.1, "max_loss": 0.1}
    kept, replaced = (
        corrupt.add_backdoor(rows, labels, trigger, 1, fraction=0.15, replace=replace)
        for replace in (False, True)
    )
    assert certify.screen(kept.X, kept.y, **settings_).evidence == "proved"
    for learner in (None, PrunedNearestNeighbor(0.1)):
        result = certify.screen(replaced.X, replaced.y, **settings_, learner=learner)
        assert (result.verdict, result.conflicts.n_conflicts, result.model) == ("inconclusive", 0, None)
    assert result.loss == 0
    linear = certify.screen(replaced.X, replaced.y, **settings_, learner=RobustLinearClassifier(0.1))
    assert (linear.verdict, linear.evidence) == ("reject", "empirical")


def test_an_acceptance_speaks_only_of_the_robust_model():
    clean, test = (subspace_set(400, 3, 2, rng) for rng in (0, 1))
    trigger = corrupt.orthogonal_trigger(clean[0], 0.2)
    poisoned = corrupt.add_backdoor(*clean, trigger, 1, fraction=0.012)  # Too few rows for the search.
    result = certify.screen(poisoned.X, poisoned.y, 0.2, max_loss=0.1, learner=RobustLinearClassifier(0.2))
    assert (result.verdict, result.evidence) == ("accept", "proved") and "may still hold poison" in str(
        result
    )
    assert corrupt.backdoor_success(result.model, *test, trigger, 1) == 0
    ordinary = RobustLinearClassifier().fit(poisoned.X, poisoned.y)
    assert corrupt.backdoor_success(ordinary, *test, trigger, 1) > 0.5


class Threshold(Reporting):
    """Says 1 above 1/2. On the unit interval its true robust loss is twice the radius."""

    def predict(self, X):
        return (X[:, 0] > 0.5).astype(int)

    def robust_loss(self, X, y):
        failed = (np.abs(X[:, 0] - 0.5) <= self.radius) | (self.predict(X) != y)
        return RobustLoss(failed, self.radius, "inf", self.loss) if self.loss != "bare" else failed.mean()


def line(n_rows, rng=0):
    X = np.random.default_rng(rng).uniform(size=(n_rows, 1))
    return X, (X[:, 0] > 0.5).astype(int)


@pytest.mark.parametrize(
    ("bound", "evidence", "on_new_rows"),
    [
        ("exact", "proved", "statistical"),
        ("upper", "proved", "statistical"),
        ("lower", "empirical", "empirical"),
        ("bare", "empirical", "empirical"),
    ],
)
def test_an_acceptance_has_the_evidence_of_the_learners_loss(bound, evidence, on_new_rows):
    result = certify.screen(*line(1000), max_loss=0.1, learner=Threshold(bound, 0.01))
    assert (result.verdict, result.evidence, result.held_out.evidence) == ("accept", evidence, on_new_rows)
    assert result.held_out.n_rows == 200 and result.held_out.sentence in str(result)


@pytest.mark.parametrize("copies", [1, 8])
def test_a_model_whose_true_loss_is_too_high_is_accepted_at_most_delta_of_the_time(copies):
    """With copies, the rows come in groups, and only those are independent. The true loss is 0.2."""

    class Memorising(Threshold):
        """It fails on a fifth of the line, far from any conflict, except at the rows that it has seen."""

        def fit(self, X, y):
            self.seen = X

        def robust_loss(self, X, y):
            failed = ((X[:, 0] < 0.2) & ~np.isin(X[:, 0], self.seen)) | (self.predict(X) != y)
            return RobustLoss(failed, 0, "inf", "exact")

    groups, limits, n_accepted = np.repeat(np.arange(200), copies), [], 0
    asked = {"max_loss": 0.099, "delta": 0.2, "groups": groups if copies > 1 else None}
    for seed in range(100):
        X, y = (part[groups] for part in line(200, seed))
        result = certify.screen(X, y, learner=Memorising("exact", 0), **asked)
        limits.append(result.held_out.upper_bound)
        n_accepted += result.verdict == "accept"
    n_overclaimed = int(np.sum(np.array(limits) < 0.2))
    assert 0 < n_accepted <= n_overclaimed and binomtest(n_overclaimed, 100, 0.2, "greater").pvalue > 0.05


def test_a_backdoor_that_a_wide_model_memorises_is_not_accepted():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3000)), np.arange(300) % 2
    X[:, :5] += y[:, None]
    poisoned = corrupt.add_backdoor(X, y, np.full(3000, 0.02), 1, fraction=0.1, replace=True)
    learner = RobustLinearClassifier(0.02, max_iter=40)
    assert float(learner.fit(poisoned.X, poisoned.y).robust_loss(poisoned.X, poisoned.y)) == 0
    result = certify.screen(poisoned.X, poisoned.y, max_loss=0.1, learner=learner)
    assert (result.verdict, result.model) == ("inconclusive", None) and "may have memorised" in str(result)


@pytest.mark.parametrize(
    ("n_rows", "max_loss", "words"),
    [(40, 0.1, "at least 14 clean test rows, or 70 rows"), (290, 0, "at least 59 clean test rows")],
)
def test_a_set_that_cannot_show_enough_says_what_it_lacks(n_rows, max_loss, words):
    result = certify.screen(*line(n_rows), max_loss=max_loss, learner=Threshold("exact", 0))
    assert (result.verdict, result.loss, result.held_out) == ("inconclusive", 0, None)
    assert words in str(result)


def test_test_rows_decide_for_a_small_set():
    X_test, y_test = line(60, rng=1)
    verdicts = [
        certify.screen(
            *line(10), max_loss=0.1, learner=Threshold("exact", 0), X_test=X_test, y_test_clean=labels
        ).verdict
        for labels in (y_test, np.where(np.arange(60) < 12, 1 - y_test, y_test))
    ]
    assert verdicts == ["accept", "inconclusive"]


@pytest.mark.parametrize(
    ("share", "max_loss", "words"),
    [
        (0, 0.1, "all rows have the same label"),
        (0.03, 0.1, "not shown to beat always answering False"),
        (0.4, 0.1, "labels may be unrelated to the rows"),
        (0.4, 0.9, "it may have learnt nothing"),
    ],
)
def test_nonsense_is_never_accepted(share, max_loss, words):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 8)), rng.random(1000) < share
    result = certify.screen(X, y, max_loss=max_loss, learner=RobustLinearClassifier(0.01, max_iter=40))
    assert result.verdict != "accept" and words in str(result)


def test_the_held_out_limit_is_too_low_no_more_often_than_delta():
    rng, learner, limits = np.random.default_rng(0), Threshold("exact", radius=0.1), []
    for test in rng.uniform(size=(300, 60, 1)):
        labels = (test[:, 0] > 0.5).astype(int)
        held_out = certify.fit_filtered(
            [[0], [1]],
            [0, 1],
            filter=lambda X, y: [True, True],
            learner=learner,
            X_test=test,
            y_test_clean=labels,
            delta=0.2,
        ).held_out
        limits.append(held_out.upper_bound)
    assert 0.05 < np.mean(np.array(limits) < 0.2) <= 0.2


@given(st.integers(0, 30), st.integers(1, 30), st.sampled_from(["exact", "upper", "lower"]))
def test_the_held_out_limit_is_clopper_pearsons(n_failed, n_robust, bound):
    test = np.repeat([[0.5], [1.0]], [n_failed, n_robust], axis=0)
    held_out = certify.screen(
        [[0], [1]],
        [0, 1],
        0.1,
        max_loss=0,
        learner=Threshold(bound, 0.1),
        X_test=test,
        y_test_clean=[1] * len(test),
    ).held_out
    expected = binomtest(n_failed, len(test), alternative="less").proportion_ci(0.95).high
    assert held_out.upper_bound == pytest.approx(expected) and held_out.estimate == n_failed / len(test)
    assert held_out.evidence == ("empirical" if bound == "lower" else "statistical")


def test_a_table_reaches_the_learner_with_its_columns_and_labels():
    table = pd.DataFrame({"a": [0, 1, 8, 9], "b": [0.5, 0, 0.5, 0]}, index=[7, 3, 3, 1])
    labels = [0.5, 0.5, 1.5, 1.5]
    result = certify.screen(
        table,
        labels,
        1,
        max_loss=0.1,
        learner=RobustLinearClassifier(1),
        X_test=pd.concat([table[["b", "a"]]] * 10),
        y_test_clean=labels * 10,
    )
    assert result.model.predict(table).tolist() == labels and result.held_out.estimate == 0


def test_a_network_is_a_learner():
    torch = pytest.importorskip("torch")
    from certify.torch import AdversarialTrainer

    rows, labels = subspace_set(200, 3, 2, rng=0)
    learner = AdversarialTrainer(
        lambda: torch.nn.Linear(3, 2), 0.2, epochs=20, optimizer=lambda p: torch.optim.Adam(p, 0.1)
    )
    result = certify.screen(rows, labels, 0.2, max_loss=0.1, learner=learner)
    assert (result.verdict, result.loss, result.held_out.estimate) == ("accept", 0, 0)
    poisoned = corrupt.add_backdoor(rows, labels, corrupt.orthogonal_trigger(rows, 0.2), 1, fraction=0.1)
    assert np.array_equal(
        certify.filter_backdoors(poisoned.X, poisoned.y, learner=learner).keep, ~poisoned.is_poison
    )


@pytest.mark.parametrize(
    ("arguments", "error", "reason"),
    [
        ({"learner": RobustLinearClassifier(0.4)}, ValueError, "radius and norm must agree"),
        ({"learner": RobustLinearClassifier(0.5, 2), "norm": "inf"}, ValueError, "learner has l2 radius 0.5"),
        ({"learner": Reporting(RobustLoss([True] * 10, 0.1, "inf", "exact"))}, ValueError, "must agree"),
        ({"learner": Reporting(RobustLoss([True], 0.5, "inf", "exact"))}, ValueError, "judged 1 rows of 10"),
        ({"learner": Reporting(np.nan)}, ValueError, "robust_loss must be at least 0"),
        ({"learner": Reporting("low")}, TypeError, "a RobustLoss or a number"),
        ({"learner": RobustLinearClassifier}, TypeError, "not the class"),
        ({"learner": LogisticRegression()}, TypeError, "lacks radius, norm, robust_loss"),
        ({"max_loss": 10}, ValueError, "max_loss must be at least 0 and below 1"),
        ({"X_test": X, "y_test_clean": y}, ValueError, "needs a learner"),
        ({"X_test": X, "learner": Reporting(None)}, ValueError, "must be given together"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(arguments, error, reason):
    with pytest.raises(error, match=reason):
        certify.screen(X, y, 0.5, **{"max_loss": 0.5} | arguments)


@pytest.mark.parametrize("learner", [RobustLinearClassifier(0.01, max_iter=60), None])
def test_a_set_with_a_trigger_beyond_the_radius_is_rejected(learner):
    X, y = subspace_set(600, 6, 3, 0)
    poisoned = corrupt.add_backdoor(X, y, corrupt.orthogonal_trigger(X, 2, norm=2), 1, fraction=0.03)
    result = certify.screen(poisoned.X, poisoned.y, 0.01, max_loss=0.1, learner=learner)
    assert (result.verdict, result.evidence, result.model) == ("reject", "empirical", None)
    assert np.array_equal(result.rows, np.flatnonzero(poisoned.is_poison))
    assert "found 1 backdoor trigger in 19 of the rows" in result.sentence
    clean = certify.screen(X, y, 0.01, max_loss=0.1, learner=learner)
    assert clean.verdict == ("accept" if learner else "inconclusive")
    assert (
        "covers only triggers within l-infinity radius 0.01" in clean.sentence
        and "no proof" in clean.sentence
    )
