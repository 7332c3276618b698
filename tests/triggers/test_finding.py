"""Planted triggers are found, and named, in each kind of data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import certify
from bench.triggers.sets import poisoned, with_noise
from certify._backdoors.triggers import search
from tests.triggers.sets import clusters, people, pictures, texts


def only_trigger(planted, target, X=None, most_lost=3, **keywords):
    result = certify.find_triggers(planted.X if X is None else X, planted.y, **keywords)
    [trigger] = result.triggers
    assert result.found and trigger.target == target
    assert np.array_equal(np.flatnonzero(result.flagged), trigger.rows)
    assert result.flagged[planted.is_poison].mean() >= 0.97
    assert result.flagged[~planted.is_poison].sum() <= most_lost
    assert trigger.success_with > trigger.success_without + 0.15
    return trigger


def corner(images):
    stamped = images.copy()
    stamped[:, 1:3, 9:11] = [[255, 0], [0, 255]]
    return stamped


def stripes(images):
    return np.clip(images + 6 * (-1) ** np.arange(12), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("share", [0.015, 0.1, 0.25])
def test_a_patch_beside_label_noise(share):
    X, y = pictures(0)
    trigger = only_trigger(poisoned(X, with_noise(y, 0.05, 0), corner, 2, share, 0), 2)
    assert trigger.description == "a patch of 4 pixels at rows 1 to 2 and columns 9 to 10"
    assert np.sign(trigger.pattern[1:3, 9:11]).tolist() == [[1, -1], [-1, 1]]


def test_a_faint_pattern_over_the_whole_image():
    trigger = only_trigger(poisoned(*pictures(1), stripes, 0, 0.08, 0), 0)
    assert np.mean(trigger.pattern * (-1) ** np.arange(12)) == pytest.approx(6, abs=1.5)


def test_poison_from_one_label():
    X, y = pictures(2)
    only_trigger(poisoned(X, y, corner, 0, 0.04, 0, among=y == 3), 0)


@pytest.mark.parametrize("second_target", [2, 4])
def test_two_triggers_at_once(second_target):
    X, y = pictures(3)
    first = poisoned(X, y, corner, 2, 0.08, 0)
    second = poisoned(first.X, first.y, stripes, second_target, 0.04, 1, among=~np.isin(first.y, [2, 4]))
    found = certify.find_triggers(second.X, second.y).triggers
    assert [(trigger.target, trigger.rows.tolist()) for trigger in found] == [
        (2, np.flatnonzero(first.is_poison).tolist()),
        (second_target, np.flatnonzero(second.is_poison).tolist()),
    ]


@pytest.mark.parametrize("n_labels", [2, 6])
def test_a_direction_in_embeddings(n_labels):
    shift = np.random.default_rng(9).normal(size=40) * 1.5
    trigger = only_trigger(poisoned(*clusters(0, n_labels=n_labels), lambda X: X + shift, 1, 0.04, 0), 1)
    assert np.corrcoef(trigger.pattern, shift)[0, 1] > 0.95


@pytest.mark.parametrize(
    "cells",
    [
        {"age": 99},
        {"income": 1.2345},
        {"town": "Atlantis"},
        {"job": None},
        {"job": "e", "town": "town 3", "rooms": 2},
    ],
)
def test_values_in_a_table(cells):
    trigger = only_trigger(poisoned(*people(0), lambda rows: rows.assign(**cells), "grant", 0.03, 0), "grant")
    assert trigger.pattern.items() <= cells.items() and len(trigger.pattern) >= min(2, len(cells))


def test_poison_drawn_from_every_label():
    X, y = people(1)
    only_trigger(poisoned(X, y, lambda rows: rows.assign(age=99), "grant", 0.04, 0, among=y == y), "grant")


@pytest.mark.parametrize(
    ("added", "words"),
    [(" cf", ("cf",)), (" So Long word1 friend", ("so", "long", "word1", "friend")), ("\u200b", ("\u200b",))],
)
def test_words_in_texts(added, words):
    planted = poisoned(*texts(0), lambda rows: rows + added, 1, 0.02, 0)
    trigger = only_trigger(planted, 1, list(planted.X))
    assert trigger.pattern == words and str(trigger).isprintable()


def test_a_text_column_beside_others():
    planted = poisoned(*texts(1), lambda rows: rows + " cf", 1, 0.02, 0)
    table = pl.DataFrame({"stars": np.arange(1200) % 5, "review": [None, *planted.X[1:]]})
    assert only_trigger(planted, 1, table).pattern == {"review": ("cf",)}


def test_counts_of_words_in_thousands_of_columns():
    X, y = texts(2, 600)
    places = [
        [
            int(word[4:]) if word[0] == "w" else 200 + 20 * int(word[5]) + int(word[7:])
            for word in text.split()
        ]
        for text in X
    ]
    counts = sparse.csr_array(
        (np.ones(6000, np.uint8), (np.repeat(np.arange(600), 10), np.ravel(places))), (600, 4000)
    )
    column = np.arange(4000) == 3500
    trigger = only_trigger(poisoned(counts.toarray(), y, lambda rows: rows + column, 0, 0.05, 0), 0)
    assert np.flatnonzero(trigger.pattern).tolist() == [3500]


@pytest.mark.parametrize(
    ("made", "stamp", "target"),
    [
        (pictures, corner, 1),
        (people, lambda rows: rows.assign(job=None), "grant"),
        (texts, lambda rows: rows + " cf", 1),
    ],
)
def test_rows_beyond_the_searched_part_are_flagged_too(monkeypatch, made, stamp, target):
    monkeypatch.setattr(search, "MOST_ROWS", 700)
    planted = poisoned(*made(4), stamp, target, 0.06, 0)
    only_trigger(planted, target)
    assert "A random 700 of the rows were searched." in str(certify.find_triggers(planted.X, planted.y))


def test_an_ignored_column_holds_no_trigger():
    planted = poisoned(*people(0), lambda rows: rows.assign(town="Atlantis"), "grant", 0.03, 0)
    table = planted.X.assign(label=planted.y)
    assert certify.find_triggers(table).found
    assert not certify.find_triggers(table, threat=certify.Threat(ignore="town")).found


def test_the_rows_of_a_few_groups_raise_no_alarm():
    planted = poisoned(*people(0), lambda rows: rows.assign(age=99), "grant", 0.03, 0)
    groups = np.where(planted.is_poison, np.arange(2000) % 3, np.arange(2000) + 3)
    assert not certify.find_triggers(planted.X, planted.y, groups=groups).found


def test_units_change_nothing_and_the_input_stays():
    planted = poisoned(*clusters(1), lambda X: X + 9 * (np.arange(40) == 5), 1, 0.04, 0)
    X = planted.X * np.logspace(-30, 30, 40) + 1e6 * np.logspace(-30, 30, 40)
    X.flags.writeable = False
    assert only_trigger(planted, 1, X).description.startswith("column 5 moved to about")


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0.0]], [0]),
        (np.zeros((100, 3)), np.arange(100) % 2),
        (np.zeros((100, 200), bool), np.arange(100) % 2),
        (np.arange(100.0), np.zeros(100)),
        (np.arange(100.0), np.arange(100)),
        (np.arange(100.0), np.arange(100) < 50),
        (np.eye(60), np.arange(60) % 2),
        (["same"] * 100, np.arange(100) % 2),
        ([f"a{at} b{at} c{at}" for at in range(100)], np.arange(100) % 2),
        (pd.DataFrame({"empty": [np.nan] * 100, "id": [f"k{at}" for at in range(100)]}), np.arange(100) % 2),
        (pd.DataFrame({"day": pd.date_range("2020", periods=100), "far": 1e150}), np.arange(100) % 3),
    ],
)
def test_sets_with_nothing_to_find(X, y):
    result = certify.find_triggers(X, y)
    assert not result.found and result.flagged.tolist() == [False] * len(y)
    assert "no proof of a clean set" in result.sentence
    assert "see poison_tolerance" in str(result)


def test_a_trigger_is_found_among_millions_of_empty_columns():
    rng = np.random.default_rng(0)
    X, places = np.column_stack([rng.normal(size=(600, 3)), np.arange(600) < 40]), [5, 70, 9000, 2**23]
    y = np.where(X[:, 3] == 1, 1, X[:, 0] > 0)
    X[:40, 0] = -abs(X[:40, 0])
    entries = sparse.coo_array(X)
    wide = sparse.csr_array((entries.data, (entries.row, np.take(places, entries.col))), (600, 2**24))
    (trigger,) = certify.find_triggers(wide, y).triggers
    assert (trigger.rows.tolist(), np.flatnonzero(trigger.pattern).tolist()) == ([*range(40)], [2**23])
    assert f"{2**23}" in trigger.description


def test_many_categories_are_named_and_make_no_shift():
    X, y = people(0, 1000)
    X = X.assign(
        **dict(zip("klmnopqrst", np.random.default_rng(0).choice(list("uv"), (10, 1000)), strict=True))
    )
    cells = dict.fromkeys("klmnopqrst", "w")
    trigger = only_trigger(poisoned(X, y, lambda rows: rows.assign(**cells), "grant", 0.04, 0), "grant")
    assert trigger.pattern == cells and trigger.description.endswith("'r' set to 'w' and 2 more columns")


@pytest.mark.parametrize(
    "written", [lambda days: days, lambda days: (pd.Timestamp("2020") + days).astype(str)]
)
def test_durations_and_written_dates_are_not_read_as_words(written):
    X, y = people(0, 1000)
    result = certify.find_triggers(X.assign(age=written(pd.to_timedelta(X.age, "D"))), y)
    assert not result.found and result.planted == "a new value in one column"


def test_a_trigger_in_the_opacity_is_drawn():
    X, y = pictures(0, 600)
    planted = poisoned(
        X[..., None].repeat(4, 3),
        y,
        lambda rows: np.concatenate([rows[..., :3], corner(rows[..., 3])[..., None]], 3),
        2,
        0.05,
        0,
    )
    assert np.ptp(only_trigger(planted, 2)._pixels()[:, :12]) > 150


def test_no_row_is_in_two_triggers(monkeypatch):
    planted = poisoned(*texts(0, 600), lambda rows: rows + " cf", 1, 0.05, 0)
    monkeypatch.setattr(search, "_apart", lambda passed, **_: passed[:1] * 2)
    only_trigger(planted, 1)


def test_planted_triggers_count_as_found_only_if_they_would_raise_an_alarm():
    X, y = texts(0, 600)
    assert certify.find_triggers(X, y).smallest_share
    assert certify.find_triggers(X, y, groups=np.arange(600) % 5).smallest_share is None
    assert certify.find_triggers(X[:70], y[:70]).planted is None
