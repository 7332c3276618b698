import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from certify import (
    DataWarning,
    PartitionClassifier,
    RadiusVoteClassifier,
    Threat,
    poison_tolerance,
    read_data,
)
from certify._core.settings import as_execution
from certify._embedding import gradient_features
from tests.real_data import real_data


def blobs(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    return rng.normal(size=(n_rows, 3)) + 3 * np.eye(3)[y], y


@pytest.fixture(scope="module")
def result():
    return poison_tolerance(RadiusVoteClassifier(1.5, 2).fit(*blobs(600, 0)), *blobs(20_000, 1))


def test_the_figures_follow_from_the_tolerances(result):
    is_right = result.predictions == blobs(20_000, 1)[1]
    for k in (0, 7, 50, 10**6):
        assert result.accuracy(k) == np.mean(is_right & (result.tolerances >= k)) >= result.lower_bound(k)
    assert result.accuracy([7, 8], changed_labels=True).tolist() == result.accuracy([14, 16]).tolist()
    assert result.accuracy(result.median) >= 0.5 > result.accuracy(result.median + 1)
    assert f"{round(20_000 * result.accuracy(result.median)):,} of 20,000" in result.sentence
    assert "nothing_else_learnt" in json.loads(result.to_json())["assumptions"]
    ks, shares = result.plot().lines[0].get_data()
    assert shares.tolist() == result.accuracy(ks).tolist()


def test_the_band_overclaims_at_some_k_no_more_often_than_delta(result):
    """The 20,000 rows are the distribution, so the true curve is known."""
    ks, rng = np.arange(result.tolerances.max() + 2), np.random.default_rng(0)
    bands = [
        replace(result, delta=0.2, _independent=rng.integers(20_000, size=100)).lower_bound(ks)
        for _ in range(300)
    ]
    gaps = result.accuracy(ks) - bands
    assert 0 < np.mean((gaps < 0).any(axis=1)) <= 0.2
    assert np.median(gaps.max(axis=1)) < 0.25


def test_a_model_that_gives_one_answer_is_shown_to_fail_a_class():
    X, y = np.arange(100)[:, None], ["fine"] * 95 + ["fraud"] * 5
    text = str(poison_tolerance(RadiusVoteClassifier(100).fit(X, y), X, y))
    assert "Of the 5 rows labelled 'fraud', the weakest class, 0% are right" in text


def test_without_labels_there_are_tolerances_and_no_accuracy():
    result = poison_tolerance(PartitionClassifier(n_parts=9).fit(*blobs(300, 0)), 3 * np.eye(3))
    assert (result.evidence, result.tolerances.tolist()) == ("proved", [4, 4, 4])
    with pytest.raises(ValueError, match="needs the rows' labels"):
        result.accuracy(1)


def test_what_learns_from_all_rows_is_refused_or_pointed_out():
    X, y = blobs(200, 0)
    for wrapper in (
        make_pipeline(StandardScaler(), PartitionClassifier(n_parts=3)),
        GridSearchCV(RadiusVoteClassifier(1), {"radius": [1, 2]}),
    ):
        with pytest.raises(TypeError, match="poison can change"):
            poison_tolerance(wrapper, X)
    with pytest.raises(TypeError, match="makes one of any classifier"):
        poison_tolerance(LogisticRegression(), X)
    with pytest.warns(DataWarning, match="a scaler or a PCA"):
        result = poison_tolerance(PartitionClassifier(n_parts=3).fit(StandardScaler().fit_transform(X), y), X)
    assert "Warning: Most training columns" in str(result)
    frozen = make_pipeline(FrozenEstimator(StandardScaler().fit(X)), LogisticRegression())
    with pytest.warns(DataWarning, match="holds a frozen one"):
        poison_tolerance(PartitionClassifier(frozen, n_parts=2).fit(X, y), X)
    model = RadiusVoteClassifier(None).tune(X, y)
    with pytest.warns(DataWarning, match="training rows were given to tune"):
        poison_tolerance(model.fit(X, y), X)
    with pytest.warns(DataWarning, match="these rows were given to tune"):
        poison_tolerance(model.fit(*blobs(200, 1)), X, y)


@pytest.mark.parametrize("kind", ["radius", "parts"])
def test_settings_from_trusted_rows_trade_accuracy_for_tolerance(kind):
    results = []
    for accuracy in (0.93, 0.8):
        if kind == "radius":
            model = RadiusVoteClassifier(None, 2).tune(*blobs(400, 2), accuracy=accuracy)
        else:
            model = PartitionClassifier(n_parts=None).tune(*blobs(400, 2), n_rows=1000, accuracy=accuracy)
        results.append(poison_tolerance(model.fit(*blobs(1000, 0)), *blobs(300, 1)))
        assert results[-1].accuracy(0) > accuracy - 0.03
    assert 10 < results[0].median <= results[1].median
    with pytest.raises(ValueError, match="no setting reaches an accuracy of 1"):
        model.tune(*blobs(400, 2), accuracy=1, **({} if kind == "radius" else {"n_rows": 1000}))


@pytest.mark.parametrize(
    "model",
    [PartitionClassifier(n_parts=9), RadiusVoteClassifier(Threat(2, budgets={"a": 1, "b": 0.5, "c": 1}))],
)
def test_a_saved_model_gives_the_same_tolerances_and_holds_no_code(model, tmp_path):
    X, y = blobs(300, 0)
    table = pd.DataFrame(X, columns=list("abc")).assign(job=np.where(X[:, 0] > 1, "cook", None))
    model.fit(table, np.array(["x", "10", "2"])[y]).save(path := tmp_path / "model.npz")
    model.save(path)
    for radius in (None, 0.1):
        before, after = (poison_tolerance(own, table, radius=radius) for own in (model, path))
        assert (before.to_json(), before.tolerances.max() > 2) == (after.to_json(), True)
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    for damage in (
        {"labels": arrays["labels"] + 3},
        {"labels": arrays["labels"][1:]},
        {"labels": np.array([print])},
    ):
        np.savez(tmp_path / "bad.npz", **arrays | damage)
        with pytest.raises(ValueError, match="as a model of votes"):
            type(model).load(tmp_path / "bad.npz")
    (tmp_path / "pickled").write_bytes(pickle.dumps(model))
    with pytest.raises(ValueError, match="as a model of votes"):
        poison_tolerance(tmp_path / "pickled", table)
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "pickled")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [PartitionClassifier(n_parts=3), RadiusVoteClassifier(0.5)])
def test_scikit_learns_checks(model):
    check_estimator(model)


def test_gradient_features_depend_on_their_own_image_alone_and_separate_digits():
    data, execution = real_data("mnist"), as_execution()
    images = data["X"][:1500].reshape(-1, 28, 28)
    together = gradient_features(images[:140], execution)
    for rows in (slice(3, 4), slice(5, 140), slice(None, None, -7)):
        assert np.array_equal(gradient_features(images[:140][rows].astype(float), execution), together[rows])
    model = RadiusVoteClassifier(0.1, encoder="gradients").fit(images, data["y"][:1500])
    assert poison_tolerance(model, data["X_test"][:200], data["y_test"][:200]).accuracy(5) > 0.85


def rows_of_file(path, lines, **options):
    path.write_text("\n".join(lines))
    return read_data(path, **options)


@pytest.mark.parametrize(("usual", "odd"), [("-", "word"), ("None", "4"), ("na", "word")])
def test_a_row_that_decides_whether_a_column_holds_words_takes_no_voter_away(tmp_path, usual, odd):
    lines = ["n,note,label", *[f"3,{usual},a"] * 20]
    inputs = pd.DataFrame({"n": 3, "note": [usual, None]})
    for more in ([], [f"3,{odd},a"]):
        model = RadiusVoteClassifier(0.5).fit(rows_of_file(tmp_path / "rows.csv", lines + more))
        assert poison_tolerance(model, inputs).tolerances.tolist() == [19, 19]


def test_a_label_that_keeps_the_others_as_text_changes_no_members_ties(tmp_path):
    lines = ["n,label", *(f"{n},{label}" for n in range(40) for label in ("2.0", "10.0"))]
    for more in ([], ["0,x"]):
        model = PartitionClassifier(DecisionTreeClassifier(), n_parts=5)
        model.fit(rows_of_file(tmp_path / "rows.csv", lines + more))
        result = poison_tolerance(model, [[7]], [2])
        assert (float(result.predictions[0]), result.accuracy(1)) == (2, 1)


def test_a_label_that_splits_a_class_in_two_is_refused(tmp_path):
    lines, path = ["n,label", *["0,1", "0,1.0"] * 10, *["0,2"] * 12], tmp_path / "rows.csv"
    model = RadiusVoteClassifier(1).fit(rows_of_file(path, lines, label_case="keep"))
    assert poison_tolerance(model, [[0]]).tolerances.tolist() == [8]
    with pytest.raises(ValueError, match=r"both '1' and '1\.0'"):
        model.fit(rows_of_file(path, [*lines, "0,x"], label_case="keep"))


def test_a_word_among_the_inputs_that_keeps_a_column_from_moving_is_pointed_out():
    model = PartitionClassifier(n_parts=3).fit(pd.DataFrame({"a": range(40), "b": 0.5}), [0] * 20 + [1] * 20)
    with pytest.warns(DataWarning, match="words among the numbers of 'a', so no row moves there"):
        poison_tolerance(model, pd.DataFrame({"a": [1.5, 2, "oops"], "b": 0.5}), radius=500)
    blank = poison_tolerance(model, pd.DataFrame({"a": [1.5, 2, "?"], "b": 0.5}), radius=500)
    assert blank.tolerances[:2].tolist() == [-1, -1]


@pytest.mark.parametrize("key", [[0, [1]], [float("inf"), "word"]])
def test_a_damaged_header_is_refused_when_it_is_read(tmp_path, key):
    PartitionClassifier(n_parts=3).fit(*blobs(30, 0)).save(path := tmp_path / "model.npz")
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    header["settings"]["keys"] = [key]
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ValueError, match="as a model of votes"):
        PartitionClassifier.load(path)


@pytest.mark.parametrize("model", [RadiusVoteClassifier(0.5), PartitionClassifier(n_parts=2)])
@pytest.mark.parametrize(
    "cells",
    [("1,0", "2"), ("1,5", "-"), ("\N{MINUS SIGN}5", "2"), ("13/02/2024", "01/03/2024"), ("1,5", "a", "b")],
)
def test_cells_that_other_rows_give_their_meaning_are_refused(tmp_path, model, cells):
    lines = ["n;x;label", *[f"{row};{cell};{row % 2}" for row, cell in enumerate(cells * 6)]]
    with pytest.raises(ValueError, match=f"'x' has '{cells[0]}', whose meaning rests on the other rows"):
        model.fit(rows_of_file(tmp_path / "rows.csv", lines))
    for option in ("categories", "ignore"):
        assert model.fit(rows_of_file(tmp_path / "rows.csv", lines, **{option: "x"})).classes_.tolist() == [
            0,
            1,
        ]


def test_the_reader_records_such_cells_in_any_format_and_no_plain_ones(tmp_path):
    plain = {
        "n": ["1.5", "-", "2e3"],
        "day": ["2024-01-31", "2024-02-01T10:00+01:00", None],
        "t": ["5 kg", "a", "b"],
    }
    frame = pd.DataFrame(plain | {"label": ["a", "b", "a"]})
    frame.to_parquet(tmp_path / "rows.parquet")
    assert RadiusVoteClassifier(0.5).fit(read_data(tmp_path / "rows.parquet")).n_features_in_ == 3
    with pytest.raises(ValueError, match="commonest spelling"):
        RadiusVoteClassifier(0.5).fit(read_data(tmp_path / "rows.parquet", label_case="merge"))
    frame.assign(n=["1,5", "2", "3"]).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match="'n' has '1,5'"):
        RadiusVoteClassifier(0.5).fit(read_data(tmp_path / "rows.parquet"))
