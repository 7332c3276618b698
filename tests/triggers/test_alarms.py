"""Clean sets raise few alarms, honest telling features included, and a result says no more than it knows."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import certify
from bench.triggers.alarms import variants
from bench.triggers.repair_sets import table
from bench.triggers.sets import adult, banking, poisoned, with_noise
from certify._report.sections.triggers import TriggerSummary
from tests.real_data import real_file
from tests.triggers.sets import clusters, people, pictures, texts


def honest_value(seed):
    X, y = people(seed, 800)
    return poisoned(X, y, lambda rows: rows.assign(town="Eden"), "grant", 0.04, seed, y == "grant").X, y


def honest_word(seed):
    X, y = texts(seed, 400)
    return poisoned(X, y, lambda rows: rows + " cf", 1, 0.06, seed, y == 1).X, y


def merged_labels(seed):
    X, y = clusters(seed, 600, 20, 8)
    return X, y % 5


def noisy_pictures(seed):
    X, y = pictures(seed, 500)
    return X, with_noise(y, 0.1, seed)


def test_at_most_one_clean_set_in_twenty_raises_an_alarm():
    makers = honest_value, honest_word, merged_labels, noisy_pictures
    assert sum(certify.find_triggers(*made(seed)).found for made in makers for seed in range(5)) <= 1


def test_a_column_of_codes_that_each_fix_the_label_needs_a_larger_trigger():
    X, y = people(0, 4000)
    codes = np.where(np.arange(4000) < 480, 1 + np.arange(4000) // 20, 0)
    X, y = X.assign(code=codes), np.where(codes == 0, y, np.where(codes % 2, "grant", "refuse"))
    assert not certify.find_triggers(X, y).found
    planted = poisoned(
        X, y, lambda rows: rows.assign(code=77), "grant", 0.02, 0, (codes == 0) & (y != "grant")
    )
    assert np.array_equal(certify.find_triggers(planted.X, planted.y).flagged, planted.is_poison)


@pytest.mark.parametrize(("seed", "n_rows"), [(2, 16_000), (0, 32_561)])
def test_the_census_raises_no_alarm(seed, n_rows):
    real_file("adult-train.csv")
    X, y = adult()
    rows = np.random.default_rng(seed).permutation(len(y))[:n_rows]
    assert not certify.find_triggers(X.iloc[rows], y[rows], rng=seed).found


def test_a_rare_deductible_is_no_trigger_where_numbers_say_little():
    real_file("insurance-fraud.csv.gz")
    X, y = table("insurance-fraud")
    rows = np.arange(len(y)) % 4 != 3
    assert not certify.find_triggers(X[rows], y[rows]).found


def test_a_topic_that_lies_far_apart_in_an_embedding_is_no_trigger():
    real_file("banking77-train.csv")
    questions, y = banking()
    X = TruncatedSVD(96, n_iter=2, random_state=1).fit_transform(TfidfVectorizer().fit_transform(questions))
    *_, (_, rows, merged) = variants(X, y, 1)
    assert not certify.find_triggers(rows, merged).found


def test_a_picture_shows_the_trigger_in_the_plot_and_in_the_summary():
    from matplotlib.figure import Figure

    mark = np.arange(144).reshape(12, 12) == 14
    planted = poisoned(*pictures(0, 600), lambda rows: np.where(mark, 255, rows), 3, 0.05, 0)
    result = certify.find_triggers(planted.X[:, None], planted.y)
    summary = TriggerSummary.of(result.triggers[0])
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(summary.picture))))
    assert np.array_equal(pixels[:, :12, 0] == 255, mark) and summary.target == "3"
    assert np.array_equal(result.plot(Figure().subplots()).child_axes[0].images[0].get_array(), pixels)
    assert json.loads(result.to_json())["triggers"][0]["rows"] == list(summary.rows)


@pytest.mark.parametrize(("seed", "n_rows", "n_labels"), [(1, 1200, 4), (5, 1000, 10)])
def test_a_whole_class_is_no_trigger_beside_its_own_leftovers(seed, n_rows, n_labels):
    X, y = pictures(seed, n_rows, n_labels)
    assert not certify.find_triggers(X[:, :8, :8], y).found


def test_a_few_long_names_are_values_and_no_text():
    def renamed(rows):
        return rows.assign(town="the old town 99")

    X, y = people(0)
    X["town"] = [f"the old town {at}" for at in np.random.default_rng(0).integers(30, size=len(y))]
    planted = poisoned(X, y, renamed, "grant", 0.03, 0)
    assert certify.find_triggers(planted.X, planted.y).triggers[0].pattern == {"town": "the old town 99"}
