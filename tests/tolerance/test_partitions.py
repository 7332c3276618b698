from itertools import combinations, product

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from certify import DataWarning, PartitionClassifier, Threat, poison_tolerance
from certify._tolerance.cells import RowCells
from certify._tolerance.partition import part_numbers
from tests.tolerance.attacks import INVENTED, LABELS, fitted, poisoned_sets, training_sets


class Fickle(ClassifierMixin, BaseEstimator):
    """Any change to its rows, their order, their type or its seed gives other answers."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        state = np.asarray(X).tolist(), str(np.asarray(X).dtype), y.tolist(), str(y.dtype)
        self.seed_ = [int(joblib.hash(state), 16), np.random.default_rng(self.random_state).integers(2**32)]
        return self

    def predict(self, X):
        return np.random.default_rng(self.seed_).choice(self.classes_, len(X))


def answers(model, X):
    """The label that each part gives each row."""
    found = model._members.answers(model._queries(X))
    names = np.array([*map(str, model.classes_.tolist()), "none"])
    return dict(zip(model._members.parts.tolist(), names[found].tolist(), strict=True))


def n_differing(first, second):
    return sum(first.get(part) != second.get(part) for part in {*first, *second})


def mixed_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 60, n_rows),
            "debt": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(0, 1000, n_rows).round(2)),
            "job": rng.choice(["cook", "nurse", "pilot"], n_rows),
        }
    )
    return table, np.where(
        table["age"] + 10 * (table["job"] == "pilot") + rng.normal(0, 3, n_rows) > 43, 10, 2
    )


@settings(max_examples=10)
@given(training_sets(range(12), 10), st.sampled_from([None, Fickle()]))
def test_training_again_on_any_attack_within_the_tolerance_changes_nothing(rows, estimator):
    X, model = [[0], [5.5], [11]], PartitionClassifier(estimator, n_parts=7)
    result = poison_tolerance(fitted(model, rows), X)
    pool = [(0, "a"), (1, "b"), (2.5, "d"), ("word", "c")]
    for size, attacked in poisoned_sets(rows, pool, min(2, result.tolerances.max())):
        assert (fitted(model, attacked).predict(X) == result.predictions)[result.tolerances >= size].all()


@settings(max_examples=40)
@given(training_sets(range(30), 14))
def test_the_tolerance_is_the_most_parts_that_may_answer_anything(rows):
    model = fitted(PartitionClassifier(n_parts=7), rows)
    result, votes = poison_tolerance(model, [[3]]), [own[0] for own in answers(model, [[3]]).values()]

    def winners(k):
        for chosen, label in product(combinations(range(len(votes)), k), LABELS + INVENTED):
            changed = [label if at in chosen else own for at, own in enumerate(votes)]
            yield max(sorted(set(changed)), key=changed.count)

    [k] = result.tolerances
    assert set(winners(k)) == {result.predictions[0]} != set(winners(k + 1))
    assert result.label_tolerances == [k]


def as_csv_with(table, **cells):
    """One more row, after which a reader leaves every column as text."""
    text = table.map(str, na_action="ignore").astype(object)
    return pd.concat(
        [text, pd.DataFrame([{"age": "30", "debt": "5", "job": "cook"} | cells])], ignore_index=True
    )


@pytest.mark.parametrize("estimator", [None, Fickle()], ids=["default", "fickle"])
@pytest.mark.parametrize(
    ("cells", "label"),
    [
        ({"age": "old"}, 2),
        ({"age": "30.5"}, 1),
        ({"age": None}, 10),
        ({"job": "actor"}, "x"),
        ({"debt": "1e140"}, 2),
    ],
)
def test_one_row_changes_one_part_whatever_it_does_to_the_types(estimator, cells, label):
    (table, y), queries = mixed_table(120), mixed_table(40, seed=1)[0]
    before = answers(PartitionClassifier(estimator, n_parts=9).fit(table, y), queries)
    order = np.random.default_rng(0).permutation(121)
    X, labels = as_csv_with(table, **cells).iloc[order], np.array([*y.tolist(), label])[order]
    after = PartitionClassifier(estimator, n_parts=9).fit(X, labels)
    assert n_differing(before, answers(after, queries)) <= 1
    assert [name for name in map(str, after.classes_.tolist()) if name in ("2", "10")] == ["2", "10"]


def test_a_changed_label_changes_one_part():
    table, y = mixed_table(60)
    before = answers(PartitionClassifier(Fickle(), n_parts=5).fit(table, y), table)
    for row in range(3):
        changed = np.where(np.arange(60) == row, 0, y)
        assert (
            n_differing(before, answers(PartitionClassifier(Fickle(), n_parts=5).fit(table, changed), table))
            == 1
        )


def test_a_row_has_one_hash_in_every_container():
    values = np.array([[0, 1], [3, 0], [7, 1]])
    frame = pd.DataFrame(values, columns=["a", "b"])
    forms = [
        *(values.astype(dtype) for dtype in (np.uint8, np.float16, ">f8", object, str)),
        np.asfortranarray(np.where(values == 0, -0.0, values)),
        values.tolist(),
        frame.astype({"a": "category", "b": bool}),
        frame.astype({"a": "Int64", "b": bool}).astype({"b": str}),
        pl.DataFrame(frame.to_dict("list")),
    ]
    found = {PartitionClassifier(n_parts=9)._training_set(X, [0, 1, 1]).digests.tobytes() for X in forms}
    assert found == {RowCells(values).digests().tobytes()}
    # Saved models rest on these parts.
    assert part_numbers(RowCells(values).digests(), 1000).tolist() == [837, 300, 584]
    days = pd.DataFrame({"on": pd.to_datetime(["2020-01-02 06:00", None])})
    forms = [
        days,
        days.astype(object),
        pd.DataFrame({"on": ["2020-01-02T06:00", " "]}),
        [[18263.25], [-np.nan]],
    ]
    assert (
        len({PartitionClassifier(n_parts=9)._training_set(X, [0, 1]).digests.tobytes() for X in forms}) == 1
    )


def test_a_product_that_rounds_otherwise_changes_no_vote(monkeypatch):
    X = np.array(list(product([0.1, 0.2, 0.3], repeat=4)))
    model = PartitionClassifier(n_parts=40).fit(X, np.arange(81) % 2)
    exact, rng, kind = answers(model, X), np.random.default_rng(0), type(model._members)
    leaders = kind._leaders
    monkeypatch.setattr(
        kind, "_leaders", lambda own, scores: leaders(own, scores + rng.normal(0, 2e-16, scores.shape))
    )
    assert answers(model, X) == exact
    monkeypatch.setattr(kind, "_rounding", 0.0)
    assert answers(model, X) != exact


def test_the_product_gives_the_answers_of_the_plain_sums(monkeypatch):
    (table, y), queries = mixed_table(300), as_csv_with(mixed_table(60, seed=1)[0], age="old", job="actor")
    model = PartitionClassifier(n_parts=30).fit(table, np.where(table["debt"] > 1200, 5, y))
    batched = answers(model, queries)
    monkeypatch.setattr(type(model._members), "_rounding", np.inf)
    assert answers(model, queries) == batched


def test_with_groups_one_source_changes_one_part_however_many_rows_it_has():
    (table, y), groups = mixed_table(200), np.arange(200) % 40
    model = PartitionClassifier(n_parts=15).fit(table.assign(who=groups), y, groups="who")
    flood = pd.concat([table, table.assign(age=table["age"] + 1)])
    after = PartitionClassifier(n_parts=15).fit(flood, [*y, *(12 - y)], [*map(str, groups), *["eve"] * 200])
    assert n_differing(answers(model, table), answers(after, table)) == 1
    assert "training groups" in poison_tolerance(model, table, y).sentence


def test_an_unseeded_estimator_gets_a_seed_or_is_refused():
    X, y = np.random.default_rng(0).normal(size=(90, 3)), np.arange(90) % 2
    for estimator in (ExtraTreeClassifier(), make_pipeline(StandardScaler(), SGDClassifier())):
        model = PartitionClassifier(estimator, n_parts=3)
        assert answers(model.fit(X, y), X + 1) == answers(model.fit(X[::-1], y[::-1]), X + 1)

    class Unseedable(Fickle):
        def __init__(self):
            self.random_state = None

    with pytest.raises(ValueError, match="two fits of the estimator"):
        PartitionClassifier(Unseedable(), n_parts=3).fit(X, y)


def test_a_part_that_poison_breaks_does_not_vote():
    X, y = np.arange(100.0)[:, None], np.arange(100) > 50
    with pytest.warns(DataWarning, match="cannot be fitted on 1 of the 5 parts"):
        model = PartitionClassifier(GaussianNB(), n_parts=5).fit([*X, [np.nan]], [*y, True])
    assert (model.n_voters_, poison_tolerance(model, [[0]]).tolerances[0]) == (4, 1)
    with pytest.raises(ValueError, match="5 of the 5 parts cannot predict"):
        model.fit(X, y).predict([[np.nan]])
    with pytest.raises(ValueError, match=r"none of the parts.*Negative values"):
        PartitionClassifier(MultinomialNB(), n_parts=5).fit(-X, y)


def test_a_vectorizer_learns_its_words_inside_each_part():
    texts, y = [f"{word} film {n}" for n in range(40) for word in ("good", "bad")], ["pos", "neg"] * 40
    model = PartitionClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), n_parts=5).fit(texts, y)
    result = poison_tolerance(model, ["so good", "so bad"])
    assert (result.predictions.tolist(), result.tolerances.tolist()) == (["pos", "neg"], [2, 2])
    with pytest.raises(TypeError, match="row 0 of X must be text"):  # It must not pass for a table.
        model.fit(pd.Series([None, *texts]), ["pos", *y])


def test_threads_give_the_same_members():
    table, y = mixed_table(200)
    with joblib.parallel_config("threading"):
        threaded = PartitionClassifier(n_parts=20, n_jobs=2).fit(table, y)._members
    assert np.array_equal(threaded.weights, PartitionClassifier(n_parts=20).fit(table, y)._members.weights)


def test_a_dask_cluster_trains_the_parts():
    from distributed import Client

    table, y = mixed_table(100)
    with (
        Client(processes=False, n_workers=1, dashboard_address=None, protocol="inproc://") as client,
        joblib.parallel_config("dask"),
    ):
        model = PartitionClassifier(n_parts=5, n_jobs=2).fit(table, y)
        assert client.cluster.workers[0].state.executed_count > 0
    assert answers(model, table) == answers(PartitionClassifier(n_parts=5).fit(table, y), table)


def table_pipeline(last):
    columns = make_column_transformer(
        ("passthrough", ["age"]), (OneHotEncoder(handle_unknown="ignore"), ["job"])
    )
    return make_pipeline(columns, last)


@pytest.mark.parametrize(
    "estimator",
    [None, table_pipeline(DecisionTreeClassifier(max_depth=3)), table_pipeline(LogisticRegression())],
    ids=["default", "tree", "linear"],
)
@pytest.mark.parametrize("free", [[], ["job"]])
def test_no_move_has_a_lower_tolerance_than_the_one_proved_for_all(estimator, free):
    (table, y), queries = mixed_table(280), mixed_table(30, seed=1)[0]
    model = PartitionClassifier(estimator, n_parts=7).fit(table, np.where(table["age"] < 26, 0, y))
    result = poison_tolerance(model, queries, radius=Threat(budgets={"age": 2}, free=free))
    jobs = ["cook", "nurse", "pilot"] if free else [queries["job"]]
    moves = [queries.assign(age=queries["age"] + step, job=job) for step in range(-2, 3) for job in jobs]
    moved, is_proved = poison_tolerance(model, pd.concat(moves)), result.tolerances >= 0
    lowest = moved.tolerances.reshape(-1, 30).min(axis=0)
    assert (moved.predictions.reshape(-1, 30) == result.predictions)[:, is_proved].all()
    assert (lowest >= result.tolerances).all()
    assert 0 < np.sum(result.tolerances == 3) < np.sum(poison_tolerance(model, queries).tolerances == 3)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([1, 2, "inf"]))
def test_the_default_members_are_proved_exactly_where_no_corner_fools_them(seed, norm):
    rng = np.random.default_rng(seed)
    X, queries = rng.normal(size=(40, 2)), rng.normal(size=(20, 2))
    model = PartitionClassifier(n_parts=1).fit(X, np.digitize(X[:, 0] + X[:, 1] ** 2, [0, 1]))
    angles = np.arange(720) * np.pi / 360
    steps = np.c_[np.cos(angles), np.sin(angles)]
    steps *= 0.3 / np.linalg.norm(steps, float(norm), axis=1, keepdims=True)
    is_safe = (
        model.predict(queries) == model.predict((queries[:, None] + steps).reshape(-1, 2)).reshape(20, -1).T
    ).all(0)
    assert np.array_equal(poison_tolerance(model, queries, radius=0.3, norm=norm).tolerances == 0, is_safe)


def test_a_part_that_reads_a_moving_number_as_a_word_is_not_proved():
    X = pd.DataFrame({"x": ["1", "1", "2", "2", "odd"]})
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier())
    model = PartitionClassifier(pipeline, n_parts=1).fit(X, list("aabbb"))
    with pytest.warns(DataWarning, match="holds words in the part and numbers in X"):
        assert poison_tolerance(model, pd.DataFrame({"x": [1]}), radius=1).tolerances == [-1]


@pytest.mark.parametrize("case", ["numbers", "tree", "words", "groups"])
def test_the_attack_changes_the_prediction_and_is_larger_than_the_tolerance(case):
    (table, y), groups = mixed_table(200), np.arange(200) % 50 if case == "groups" else None
    if case == "words":
        table = table.assign(
            age=[f"age {age}" for age in table["age"] // 10], debt=[f"#{n}" for n in range(200)]
        )
    model = PartitionClassifier(
        table_pipeline(DecisionTreeClassifier()) if case == "tree" else None, n_parts=9
    )
    result = poison_tolerance(model.fit(table, y, groups), table[:2])
    for row in range(2):
        attack = result.attack(row, table, y, groups)
        kept = np.setdiff1d(np.arange(200), attack.deleted)
        sources = None if groups is None else [*groups[kept].tolist(), *attack.groups]
        model.fit(pd.concat([table.iloc[kept], attack.X]), [*y[kept], *attack.y], sources)
        assert model.predict(table[:2])[row] == attack.prediction != result.predictions[row]
        assert attack.size > result.tolerances[row]
        assert case != "tree" or attack.size == result.tolerances[row] + 1
    with pytest.raises(ValueError, match="not the rows"):
        result.attack(0, table, y[::-1], groups)
