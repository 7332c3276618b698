import itertools
import json
import pickle
import signal
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import certify
from certify import RobustTreeClassifier, Threat
from certify._models import read_model
from certify._models.problem import Unsupported
from certify._models.trees.own import read_own
from certify_kernels.boosting.layout import NODE
from certify_kernels.boosting.odds import update_odds
from certify_kernels.boosting.training import _reached

JOBS = np.array(["cook", "nurse", "clerk", "smith", "pilot"])


def people(n, n_classes, seed=0):
    """A mixed table in which each column, and each kind of blank, tells something about the label."""
    rng = np.random.default_rng(seed)
    age, debt, job, zone = (
        rng.integers(0, 8, n),
        rng.normal(size=n),
        rng.integers(0, 5, n),
        rng.integers(0, 3, n),
    )
    no_debt, no_job, owner = rng.random((3, n)) < [[0.2], [0.1], [0.5]]
    score = age / 3 + np.where(no_debt, -2, debt) + np.where(no_job, 2, job % 2 * 1.5) + (zone == 1) + owner
    frame = pd.DataFrame(
        {
            "age": age,
            "debt": np.where(no_debt, np.nan, debt),
            "job": pd.Categorical(np.where(no_job, None, JOBS[job])),
            "zone": pd.Categorical(np.array([30, 4, 200])[zone]),
            "owner": owner,
        }
    )
    edges = np.linspace(0.5, 4.5, n_classes + 1)[1:-1]
    return frame, np.array(["d", "a", "c", "b"])[np.searchsorted(edges, score + rng.normal(0, 0.2, n))]


def brittle(n, seed=0):
    """The first column gives the label away, within 0.2. The second is 5% wrong, but far apart."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n)
    return np.column_stack([0.2 * y, 4 * (y ^ (rng.random(n) < 0.05))]) + rng.uniform(0, 0.1, (n, 2)), y


def in_xgboost(model, folder):
    model.save(folder / "model.json")
    loaded = pytest.importorskip("xgboost").XGBClassifier(enable_categorical=True, n_jobs=1)
    loaded.load_model(folder / "model.json")
    return loaded


@parametrize_with_checks([RobustTreeClassifier(0.01, n_estimators=10, learning_rate=0.5, n_jobs=1)])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_it_gives_up_a_column_that_the_attacker_can_turn_unless_told_not_to():
    (X, y), test = brittle(1000), brittle(400, 1)
    robust, plain = (
        RobustTreeClassifier(0.5, robustness=share, n_estimators=20).fit(X, y) for share in (1, 0)
    )
    assert plain.score(*test) == 1 and plain.robust_loss(*test).value > 0.9
    assert 0.9 < robust.score(*test) < 1 and robust.robust_loss(*test).value < 0.08
    assert robust.feature_importances_[1] > 0.99


def test_wrong_labels_cost_next_to_nothing():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 4, 4000)
    X = 3 * np.column_stack([y % 2, y // 2]) + rng.uniform(0, 1.5, (4000, 2))
    noisy = np.where(rng.random(4000) < 0.25, rng.integers(0, 4, 4000), y)
    model = RobustTreeClassifier(0.5, n_estimators=30).fit(X[:3500], noisy[:3500])
    assert model.robust_loss(X[3500:], y[3500:]).value < 0.01


@pytest.mark.parametrize(
    "rule",
    [
        {"budgets": {0: (0, 0.5)}, "sources": [1]},
        {"budgets": {0: (-0.5, 0)}, "target": 1},
    ],
)
def test_a_column_stays_in_use_if_moving_it_cannot_help_the_attacker(rule):
    model = RobustTreeClassifier(Threat(**rule), robustness=1, n_estimators=20).fit(*brittle(1000))
    X, y = brittle(400, 1)
    loss = model.robust_loss(X, y)
    assert loss.value == 0 and np.array_equal(loss.attacks, y == ("sources" in rule))


@pytest.mark.parametrize(
    ("rule", "risk"),
    [
        ({"free": ["job"]}, 0.05),
        ({"choices": {"job": ["cook", "nurse"]}}, 0.05),
        ({"choices": {"job": ["clerk"]}}, 0.05),
        ({"choices": {"job": ["nurse"]}, "sources": [1]}, 0),
        ({"budgets": {"a": 0.5}, "derived": {"twice": "2 * a"}, "free": ["job"]}, 0.05),
    ],
)
def test_it_trains_against_categories_and_formulas(rule, risk):
    X, y = brittle(1400)
    frame = pd.DataFrame({"b": X[:, 1], "job": np.where(np.arange(1400) % 9, JOBS[y], "clerk")})
    frame = frame.assign(a=X[:, 0], twice=2 * X[:, 0]) if "derived" in rule else frame
    model = RobustTreeClassifier(Threat(**rule), robustness=1, n_estimators=20).fit(frame[:1000], y[:1000])
    assert model.robust_loss(frame[1000:], y[1000:]).value == pytest.approx(risk, abs=0.025)


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.integers(2, 4), st.sampled_from([None, 0.2]))
def test_the_proof_agrees_with_trying_every_move(seed, n_classes, threshold):
    (X, y), (rows, labels) = people(500, n_classes, seed), people(40, n_classes, seed + 1)
    model = RobustTreeClassifier(Threat(budgets={"age": 1}), n_estimators=8, random_state=seed).fit(X, y)
    threshold = threshold if n_classes == 2 else None
    moves = list(itertools.product((-1, 0, 1), [*JOBS, None]))
    moved = pd.concat(rows.assign(age=rows.age + step, job=job) for step, job in moves)
    answers = model.predict(moved)
    if threshold is not None:
        answers = model.classes_[(model.predict_proba(moved)[:, 1] >= threshold).astype(int)]
    fooled = (answers.reshape(len(moves), -1) != labels).any(axis=0)
    risk = certify.model_risk(
        model, rows, labels, Threat(budgets={"age": 1}, free=["job"]), threshold=threshold
    )
    assert np.array_equal(risk.attacked, fooled) and np.array_equal(risk.safe, ~fooled)
    fooled = [model.predict(rows.assign(age=rows.age + step)) != labels for step in (-1, 0, 1)]
    loss = model.robust_loss(rows, labels)
    assert loss.bound == "exact" and np.array_equal(loss.failed, np.any(fooled, axis=0))


def test_proofs_follow_a_pipeline_and_an_ignored_column():
    X, y = brittle(400)
    piped = make_pipeline(StandardScaler(), RobustTreeClassifier(0.3, n_estimators=5)).fit(X, y)
    risk = certify.model_risk(piped, X, y, 0.01)
    assert risk.safe.mean() > 0.9 and (risk.safe | risk.attacked).all()
    threat = Threat(radius=1, ignore=[0])
    model = RobustTreeClassifier(threat, n_estimators=5).fit(X, y)
    is_wrong = (X[:, 1] > 2) != y
    assert np.array_equal(model.robust_loss(X, y).failed, is_wrong)
    assert np.array_equal(certify.model_risk(model, X, y, 1).safe, ~is_wrong)
    assert np.array_equal(model.robust_loss(X, np.full(400, 7)).failed, np.ones(400, bool))


def test_columns_that_the_model_matches_by_name_are_not_read_by_place():
    X, y = people(400, 2)
    X.columns = range(5)
    model = RobustTreeClassifier(n_estimators=10).fit(X, y)
    ensemble = read_own(model)
    assert np.array_equal(ensemble.raw_scores(X), model.decision_function(X[[1, 0, 2, 3, 4]]))
    with pytest.raises(Unsupported, match="another order"):
        ensemble.raw_scores(X[[1, 0, 2, 3, 4]])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_xgboost_predicts_the_same_from_the_file(n_classes, tmp_path):
    (X, y), (rows, labels) = people(800, n_classes), people(200, n_classes, 1)
    threat = Threat(budgets={"age": 1, "debt": 0.1})
    model = RobustTreeClassifier(threat, n_estimators=20).fit(X, y)
    assert (model.feature_importances_ > 0).all()
    rows["job"] = rows["job"].cat.reorder_categories(JOBS)
    rows["age"] = rows["age"].where(rows.index % 7 > 0)
    loaded = in_xgboost(model, tmp_path)
    assert np.array_equal(loaded.predict(rows, output_margin=True), model.decision_function(rows))
    assert np.array_equal(model.classes_[loaded.predict(rows)], model.predict(rows))
    assert np.allclose(loaded.predict_proba(rows), model.predict_proba(rows), atol=1e-6)
    if n_classes == 2:
        assert "[job:{" in "".join(loaded.get_booster().get_dump())
        matrix = pytest.importorskip("xgboost").DMatrix(rows, enable_categorical=True)
        shap_values = loaded.get_booster().predict(matrix, pred_contribs=True)
        assert np.allclose(shap_values.sum(axis=1), model.decision_function(rows), atol=1e-4)
    stored = read_model(tmp_path / "model.json").matched(labels)
    threat = Threat(budgets={"debt": 0.2}, free=["zone"])
    own, from_file = (certify.model_risk(each, rows, labels, threat) for each in (model, stored))
    assert own.safe.any() and np.array_equal(own.safe, from_file.safe)


@settings(max_examples=25)
@given(st.floats(-(2.0**120), 2.0**120, width=32), st.integers(1, 3), st.integers(2, 3))
def test_the_file_keeps_a_threshold_between_neighbouring_floats(tmp_path_factory, start, gap, n_classes):
    values = [np.float32(start)]
    for _ in range(gap * n_classes):
        values.append(np.nextafter(values[-1], np.float32(np.inf)))
    values = np.array(values, np.float64)[:, None]
    X, y = values[:-1:gap], np.arange(n_classes)
    model = RobustTreeClassifier(n_estimators=2).fit(X, y, sample_weight=np.full(n_classes, 50))
    assert np.array_equal(model.predict(X), y)
    probes = np.vstack([values, (values[1:] + values[:-1]) / 2, np.nextafter(values, -np.inf)])
    loaded = in_xgboost(model, tmp_path_factory.mktemp("model"))
    assert np.array_equal(loaded.predict(probes), model.predict(probes))


def test_the_file_takes_an_array_with_its_ignored_columns_and_names_its_classes(tmp_path):
    X, y = brittle(300)
    y = 1 + y + (np.arange(300) % 9 == 0) * (2 - y)
    model = RobustTreeClassifier(Threat(radius=1, ignore=[0]), n_estimators=5).fit(X, y)
    loaded = in_xgboost(model, tmp_path)
    assert np.array_equal(loaded.predict(X) + 1, model.predict(X))
    assert json.loads(loaded.get_booster().attr("certify_classes")) == ["1", "2", "3"]
    # The labels 1 and 2 are also the numbers of two other classes.
    assert np.array_equal(read_model(tmp_path / "model.json").matched([1, 2]).predict(X), model.predict(X))


def test_saving_replaces_only_an_earlier_model(tmp_path):
    model = RobustTreeClassifier(n_estimators=1).fit(*brittle(100))
    model.save(tmp_path / "model.json")
    model.save(tmp_path / "model.json")
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(FileExistsError, match="not a model"):
        model.save(tmp_path / "notes.json")


def test_categories_that_xgboost_would_misread_are_named(tmp_path):
    X, y = people(100, 2)
    model = RobustTreeClassifier(n_estimators=1)
    with pytest.raises(ValueError, match=r"'job'.*ASCII"):
        model.fit(X.assign(job=X.job.cat.rename_categories({"cook": "köchin"})), y).save(tmp_path / "a.json")
    with pytest.warns(UserWarning, match="'zone' were taken as numbers"):
        model.fit(X[["age", "zone"]], y).save(tmp_path / "a.json")


def test_it_learns_columns_that_matter_only_together():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    y = X[:, 0] * X[:, 1] > 0
    assert RobustTreeClassifier(0.02, n_estimators=50).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.93


def test_ctrl_c_ends_training_and_leaves_no_model(monkeypatch):
    shown = []

    @contextmanager
    def display(title):
        def advance(share):
            shown.append(share)
            if len(shown) == 3:
                signal.raise_signal(signal.SIGINT)

        yield advance

    model = RobustTreeClassifier(0.1, n_estimators=10).fit(*brittle(100))
    monkeypatch.setattr("certify._core.settings.progress_display", lambda progress: display)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*brittle(100))
    assert shown == [0.1] * 3
    with pytest.raises(NotFittedError):
        model.predict([[0, 0]])


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(2, 5))
def test_a_box_takes_for_each_rival_the_worst_leaf_that_it_reaches(seed, n_classes):
    rng = np.random.default_rng(seed)
    bins = np.sort(rng.integers(0, 6, (2, 30, 2), np.uint8), axis=2)
    nodes = np.zeros(15, NODE)
    nodes["column"], nodes["left"] = [*rng.integers(0, 2, 7), *[-1] * 8], 2 * np.arange(15) + 1
    nodes["cut"], scores = rng.integers(0, 5, 15), rng.normal(size=(15, n_classes))
    labels, odds = rng.integers(0, n_classes, 30, np.uint16), np.ones((30, n_classes))
    starts, reached = _reached(bins, nodes, slice(0, 30))
    update_odds(labels, starts, reached, np.exp([scores, -scores]), odds, np.zeros(30))

    def leaves(box, at=0):
        column, cut, left = nodes[["column", "cut", "left"]][at].tolist()
        if column < 0:
            return [at]
        return leaves(box, left) * int(box[column, 0] <= cut) + leaves(box, left + 1) * int(
            box[column, 1] > cut
        )

    for box, label, found in zip(bins.transpose(1, 0, 2), labels, odds, strict=True):
        own = scores[leaves(box)]
        assert np.allclose(np.log(found), (own - own[:, [label]]).max(axis=0))


def test_the_model_depends_on_the_seed_and_not_on_threads_or_the_order_of_rows():
    X, y = people(20_000, 3)
    order = np.random.default_rng(0).permutation(len(y))

    def scores(X_train=X, y_train=y, **options):
        model = RobustTreeClassifier(Threat(budgets={"debt": 0.2}), n_estimators=3, **options)
        return pickle.loads(pickle.dumps(model.fit(X_train, y_train))).decision_function(X[:500])

    alone = scores(n_jobs=1)
    assert np.array_equal(alone, scores(n_jobs=3))
    assert np.array_equal(alone, scores(X.iloc[order], y[order]))
    assert not np.array_equal(alone, scores(random_state=1))


def test_an_id_is_not_learnt_and_a_new_category_is_a_blank():
    X, y = people(600, 2)
    model = RobustTreeClassifier(n_estimators=10).fit(X.assign(id=X.index.astype(str)), y)
    assert model.feature_importances_[-1] == 0
    new, blank = (model.decision_function(X.assign(id="x", job=job)) for job in ("judge", None))
    assert np.array_equal(new, blank)


def test_weights_move_the_probabilities_by_their_ratios():
    X, y = np.zeros((1000, 1)), np.arange(1000) < 200
    fits = [({}, None), ({"class_weight": "balanced"}, None), ({}, (1 + 15 * y) * 1e-3)]
    shares = [RobustTreeClassifier(**options).fit(X, y, w).predict_proba(X[:1])[0, 1] for options, w in fits]
    assert shares == pytest.approx([0.2, 0.5, 0.8], abs=0.03)


@pytest.mark.parametrize(
    ("options", "weight", "message"),
    [
        ({"robustness": 2}, 1, "robustness"),
        ({"n_estimators": 0}, 1, "n_estimators"),
        ({"radius": 0.1, "norm": "cosine"}, 1, "cosine"),
        ({"class_weight": {0: -1}}, 1, "class_weight"),
        ({}, -1, "sample_weight"),
        ({}, 0, "zero"),
    ],
)
def test_bad_settings_are_named(options, weight, message):
    with pytest.raises(ValueError, match=message):
        RobustTreeClassifier(**options).fit(*brittle(20), sample_weight=np.full(20, weight))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_batches_of_boxes_change_only_the_rounding_and_threads_change_nothing(monkeypatch, n_classes):
    X = np.random.default_rng(0).random((600, 3))
    y = certify.corrupt.uniform_noise((n_classes * X[:, 0]).astype(int), 0.1)

    def scores(n_jobs):
        return (
            certify.RobustTreeClassifier(0.03, n_estimators=8, n_jobs=n_jobs).fit(X, y).decision_function(X)
        )

    whole = scores(1)
    monkeypatch.setattr("certify_kernels.boosting.training._FEWEST_IN_BATCH", 170)
    monkeypatch.setattr("certify_kernels.boosting.training._ODDS_PER_BATCH", 0)
    assert np.array_equal(in_batches := scores(1), scores(3))
    assert np.allclose(in_batches, whole, atol=1e-5)
