from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certify import RadiusVoteClassifier, Threat, poison_tolerance
from tests.real_data import real_data
from tests.tolerance.attacks import INVENTED, LABELS, fitted, poisoned_sets, training_sets

NORMS = {1: 1, 2: 2, "inf": np.inf}


def answer(rows, x, radius):
    """The rule itself, for one column. An empty ball gives None."""
    near = [label for value, label in rows if abs(value - x) <= radius]
    return max(sorted(set(near)), key=near.count, default=None)


@settings(max_examples=40)
@given(training_sets([0, 1, 2, 5], 6), st.sampled_from([0, 1, 3]))
def test_the_tolerance_is_exactly_the_largest_attack_that_fails(rows, x):
    result = poison_tolerance(fitted(RadiusVoteClassifier(1), rows), [[x]])
    [k], [prediction] = result.tolerances, result.predictions
    if k < 0:
        assert answer(rows, x, 1) is None
        return
    pool = [(x, label) for label in LABELS + INVENTED] + [(9, "a")]
    changing = (
        size for size, attacked in poisoned_sets(rows, pool, k + 1) if answer(attacked, x, 1) != prediction
    )
    assert next(changing) == k + 1
    attack = result.attack(0)
    assert attack.size == len(attack.y) == k + 1
    after = fitted(RadiusVoteClassifier(1), [*zip(attack.X[:, 0], attack.y.tolist(), strict=True), *rows])
    assert after.predict([[x]])[0] == attack.prediction != prediction


@settings(max_examples=8)
@given(training_sets([0, 1, 2], 5))
def test_training_again_on_any_attack_within_the_tolerance_changes_nothing(rows):
    X = [[0], [1.5]]
    result = poison_tolerance(fitted(RadiusVoteClassifier(1), rows), X)
    pool = [(1, "a"), (0.5, "d"), ("word", "b")]
    for size, attacked in poisoned_sets(rows, pool, min(2, result.tolerances.max())):
        same = fitted(RadiusVoteClassifier(1), attacked).predict(X) == result.predictions
        assert same[result.tolerances >= size].all()


@settings(max_examples=25)
@given(training_sets([0, 1], 7))
def test_a_changed_label_costs_two(rows):
    result = poison_tolerance(fitted(RadiusVoteClassifier(1), rows), [[0]])

    def answers(k):
        for chosen, label in product(combinations(range(len(rows)), k), LABELS + INVENTED):
            yield answer([(x, label if at in chosen else own) for at, (x, own) in enumerate(rows)], 0, 1)

    [k] = result.label_tolerances
    assert set(answers(k)) == {result.predictions[0]} != set(answers(k + 1))


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from(list(NORMS)), st.sampled_from(list(NORMS)))
def test_no_move_has_a_lower_tolerance_than_the_one_proved_for_all(seed, votes, moves):
    rng = np.random.default_rng(seed)
    X = rng.integers(-4, 5, (150, 2))
    model = RadiusVoteClassifier(Threat(3, votes, budgets={0: 1, 1: 2})).fit(
        X, X[:, 0] + rng.normal(size=150) > 0
    )
    queries, units = rng.integers(-4, 5, (6, 2)).astype(float), np.array([0.5, 1.5])
    result = poison_tolerance(model, queries, radius=Threat(1, moves, budgets=dict(enumerate(units))))
    steps = np.array([step for step in product(np.arange(-4, 5) / 4, repeat=2) if any(step)])
    steps = steps / np.linalg.norm(steps, NORMS[moves], axis=1, keepdims=True) * units * (1 - 1e-12)
    moved = poison_tolerance(model, (queries[:, None] + steps).reshape(-1, 2))
    is_proved = result.tolerances >= 0
    assert is_proved.any()
    assert (moved.predictions.reshape(6, -1) == result.predictions[:, None])[is_proved].all()
    assert (moved.tolerances.reshape(6, -1).min(axis=1) >= result.tolerances).all()


def test_cosine_distances_do_not_add():
    def at(*degrees):
        return np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]

    # The rivals lie 0.91 away, which is beyond 0.5 + 0.14. A turn of 30 degrees brings them within 0.5.
    model = RadiusVoteClassifier(0.5, "cosine").fit(at(0, 0, 85, 85, 85), list("aabbb"))
    assert model.predict(at(0, 30)).tolist() == ["a", "b"]
    assert poison_tolerance(model, at(0), radius=0.14, norm="cosine").tolerances == [-1]
    assert poison_tolerance(model, at(0), radius=0.01).tolerances == [1]


def test_rounding_cannot_take_a_voter_out_of_the_inner_ball():
    # In float64, 0.9 - 0.3 is above 0.6, and this voter is then beyond 0.9 of the input -0.3.
    model = RadiusVoteClassifier(0.9).fit([[0.9 - 0.3], [-5]], ["b", "a"])
    assert poison_tolerance(model, [[0], [-0.3]]).tolerances.tolist() == [0, -1]
    assert poison_tolerance(model, [[0]], radius=0.3).tolerances == [-1]


def test_voters_agree_on_words_and_blanks_and_one_odd_cell_changes_no_other_row():
    table = pd.DataFrame(
        {"age": [30, 31, 32, None, 30], "job": ["cook"] * 4 + ["nurse"], "id": range(0, 500, 100)}
    )
    y, radius = list("aaabb"), Threat(2, ignore="id")
    as_text = pd.concat(
        [table.map(str, na_action="ignore"), pd.DataFrame({"age": ["old"], "job": "cook", "id": "x"})]
    )
    for X, labels in [(table, y), (as_text, [*y, "b"])]:
        result = poison_tolerance(RadiusVoteClassifier(radius).fit(X, labels), table)
        assert (result.predictions.tolist(), result.tolerances.tolist()) == (y, [2, 2, 2, 0, 0])


def test_a_row_of_zeros_votes_nowhere_under_the_cosine():
    model = RadiusVoteClassifier(0.1, "cosine").fit([[1, 0], [2, 0], [0, 0]], list("aab"))
    assert poison_tolerance(model, [[5, 0]]).tolerances == [1]


def test_only_the_sources_move():
    model = RadiusVoteClassifier(2).fit([[0]] * 3 + [[10]] * 3, list("aaabbb"))
    result = poison_tolerance(model, [[0], [10]], list("ab"), Threat(3, sources=["b"]))
    assert result.tolerances.tolist() == [2, -1]
    assert "inputs labelled 'b'" in result.sentence


@pytest.mark.parametrize(
    ("votes", "attack", "message"),
    [
        (Threat(1, scale="std"), None, "measured on the training rows"),
        (Threat(1, max_changes=1), None, "takes only a norm"),
        (Threat(1, budgets={0: 1}), 0.1, "by changing 1 the attacker gets other voters"),
        (1, Threat(0.1, free=[0]), "by changing 0 the attacker"),
        (Threat(0.1, "cosine"), Threat(0.1), "both use the cosine"),
    ],
)
def test_what_cannot_be_proved_is_refused(votes, attack, message):
    with pytest.raises(ValueError, match=message):
        poison_tolerance(RadiusVoteClassifier(votes).fit([[1, 2], [3, 4]], [0, 1]), [[1, 2]], radius=attack)


def test_the_votes_of_shuttle_equal_those_of_a_distance_matrix():
    data = real_data("shuttle")
    X, y, queries = data["X"][:3000], data["y"][:3000], data["X_test"][:100]
    near = np.abs(queries[:, None].astype(int) - X).max(axis=2) <= 12
    counts = near @ (y[:, None] == np.unique(y)).astype(int)
    shares = RadiusVoteClassifier(12).fit(X, y).predict_proba(queries)
    has_voters = near.any(axis=1)
    assert np.array_equal(shares[has_voters], counts[has_voters] / near.sum(axis=1)[has_voters, None])
