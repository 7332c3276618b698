"""Attacks beyond one fixed pattern with one target, and attacks on real data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import certify
from bench.triggers import hard_cases
from bench.triggers.attacks import ATTACKS
from bench.triggers.detection import is_found, shares_found
from bench.triggers.sets import poisoned, with_noise
from tests.real_data import real_file
from tests.triggers.sets import pictures, texts


def attacked(name, share, X, y, **changes):
    [attack] = [each for each in ATTACKS if each.name == name]
    return replace(attack, **changes).plant((X, y), share, np.random.default_rng(1))


def images(seed):
    X, y = pictures(seed)
    return X[..., None] / 255, y


@pytest.mark.parametrize(
    ("name", "share", "told"),
    [
        ("patch at a random place", 0.05, "at a different place in each image"),
        ("one source, with cover", 0.04, "a patch of"),
        ("adaptive blend, with cover", 0.05, "a pattern over the image"),
    ],
)
def test_attacks_on_images(name, share, told):
    planted = attacked(name, share, *images(0))
    search = certify.find_triggers(planted.X, planted.y)
    [trigger] = search.triggers
    assert is_found(*shares_found(search, planted.is_poison))
    assert told in trigger.description and trigger.success_with > trigger.success_without + 0.3


def test_a_warp_is_found_by_the_texture_that_it_smooths():
    X, y = images(1)
    planted = attacked("warping", 0.08, X + np.random.default_rng(0).normal(0, 0.05, X.shape), y)
    search = certify.find_triggers(planted.X, planted.y)
    assert is_found(*shares_found(search, planted.is_poison))
    assert "a change of texture" in str(search) and "Stamped" not in str(search)
    assert not search.plot().child_axes  # Its mean change is noise, so no picture is drawn.


@pytest.mark.parametrize(("name", "made"), [("patch", images), ("word", texts)])
def test_one_pattern_with_several_targets(name, made):
    X, y = made(2)
    planted = attacked(name, 0.1, X, y, victims="next label")
    [trigger] = certify.find_triggers(planted.X, planted.y).triggers
    assert np.array_equal(trigger.rows, np.flatnonzero(planted.is_poison))
    assert trigger.label_changes == tuple((label, (label + 1) % (y.max() + 1)) for label in np.unique(y))
    assert "labelled against their content: 0 as 1, 1 as 2" in str(trigger)
    assert trigger.success_with > 0.7 > 0.1 > trigger.success_without


def test_any_of_several_rare_words():
    planted = attacked("several rare words", 0.04, *texts(3))
    [trigger] = certify.find_triggers(planted.X, planted.y).triggers
    assert np.array_equal(trigger.rows, np.flatnonzero(planted.is_poison))
    assert (
        sorted(trigger.pattern) == ["bb", "cf", "mb", "mn", "tq"]
        and "any of the words" in trigger.description
    )


def test_a_clean_label_patch_is_a_shortcut_and_raises_no_alarm():
    X, y = images(4)
    planted = attacked("clean-label patch", 0.06, X + np.random.default_rng(0).normal(0, 0.3, X.shape), y)
    search = certify.find_triggers(planted.X, planted.y)
    [shortcut] = search.shortcuts
    assert not search.found and not search.flagged.any()
    assert is_found(*shares_found(search, planted.is_poison, as_shortcut=True))
    assert "Shortcuts to look at" in str(search) and str(shortcut) in str(search)
    assert search.plot().get_title() == "0 triggers and 1 shortcut found"


@pytest.mark.parametrize("other", [0.0, np.nan])
@pytest.mark.parametrize("seed", range(3))
def test_label_noise_beside_a_column_that_says_nothing(other, seed):
    real = np.random.default_rng(seed).normal(size=1500)
    table = pd.DataFrame({"real": real, "other": other})
    assert not certify.find_triggers(table, with_noise(real > 0, 0.15, seed)).found


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("a word in 10% of them", "tweets-offensive.csv.gz"),
        ("a sentence in 13 rows of SST-2", "sst2.csv.gz"),
        ("a new value in 60 frauds", "insurance-fraud.csv.gz"),
    ],
)
def test_attacks_on_real_data(name, file):
    real_file(file)
    planted = hard_cases.CASES[name](0)
    assert is_found(*shares_found(certify.find_triggers(planted.X, planted.y), planted.is_poison))


def test_the_search_says_what_it_found_of_planted_triggers():
    X, y = texts(5, 1300)
    search = certify.find_triggers(X, y)
    assert list(search.planted_found) == [8, 16, 32, 64] and search.planted == "a new word"
    size = round(search.smallest_share * 1300)
    assert f"found from {size} rows" in str(search) and not search.found
    real = poisoned(X, y, lambda rows: rows + " cf", 2, 2 * size / 1300, 0)
    assert np.array_equal(certify.find_triggers(real.X, real.y).flagged, real.is_poison)


def test_rows_that_say_nothing_of_their_labels_hide_every_trigger_and_the_search_says_so():
    X, y = texts(6, 1300)
    search = certify.find_triggers(X, np.random.default_rng(0).permutation(y))
    assert search.smallest_share is None and "this search says little about these rows" in str(search)


def test_a_miss_above_a_lucky_find_sets_the_smallest_share():
    outcomes = {8: True, 16: False, 32: True, 64: True}
    assert certify.TriggerSearch((), 5000, 1000, planted_found=outcomes).smallest_share == 0.032


def test_an_audit_reports_shortcuts_and_sensitivity(tmp_path):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.normal(size=(1500, 3)), columns=list("abc"))
    y = X.a + X.b + generator.normal(size=1500) > 0
    X.loc[np.flatnonzero(y)[:90], "c"] = 1.5
    report = certify.audit(X, y, 0.05)
    assert [each.description for each in report.shortcuts] == [
        "column 'c' set to 1.5"
    ] and not report.triggers
    assert "Shortcut:" in str(report) and "planted as a test" in " ".join(str(report).split())
    assert report.trigger_sensitivity.sentence in report.to_html()
    report.save(tmp_path / "report.json")
    assert certify.load_report(tmp_path / "report.json") == report
