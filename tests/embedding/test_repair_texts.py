"""Texts are judged by their features, and searched for triggers by their words."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import certify

GENERATOR = np.random.default_rng(0)
TRUTH = np.repeat(["early", "late"], 150)
WORDS = {"early": ["abc", "bca", "cab", "aab", "bbc"], "late": ["xyz", "yzx", "zxy", "xxy", "yyz"]}
TEXTS = [" ".join(GENERATOR.choice(WORDS[label], 5)) for label in TRUTH]


def test_a_list_of_texts_ranks_as_its_features_do(text_encoder):
    labels = np.where(np.arange(300) < 4, "late", TRUTH)
    ranking = certify.rank_labels(TEXTS, labels, encoder=text_encoder)
    assert set(ranking.order[:4]) == {0, 1, 2, 3}
    with pytest.raises(ValueError, match="give at most a radius"):
        certify.repair(TEXTS, labels, 0.1, scale="std", encoder=text_encoder)


def test_the_command_drops_a_word_trigger_and_fixes_a_label(text_encoder, command):
    table = pd.DataFrame({"stars": np.arange(300) % 5, "review": TEXTS, "label": TRUTH})
    table.loc[:29, "review"] += " mn"
    table.loc[[*range(30), 100], "label"] = "late"
    table.to_csv("in.csv", index=False)
    run = command(f"repair in.csv --out out.csv --text review --encoder {text_encoder} --radius 0.0001")
    assert "the word 'mn'" in " ".join(run.out.split()) and "cosine" in run.out
    assert Path("out.csv").read_text() == table.assign(label=TRUTH)[30:].to_csv(index=False)


@pytest.mark.parametrize("line", ["audit in.csv", "repair in.csv --out out.csv --no-compare"])
def test_the_commands_can_do_without_the_cache(text_encoder, command, cache, line):
    pd.DataFrame({"review": TEXTS, "label": TRUTH}).to_csv("in.csv", index=False)
    line = f"{line} --text review --encoder {text_encoder} --radius 0.01"
    assert command(f"{line} --no-cache").code == 0 and not cache.exists()
    assert command(line).code == 0 and cache.exists()
