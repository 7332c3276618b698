"""`find_triggers` on a poisoned table and on poisoned text, judged by a model trained on what is left."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.svm import LinearSVC

import certify
from bench.measuring import print_table
from bench.triggers import sets
from bench.triggers.sets import Array

NOISE, SEED = 0.05, 11


def boosted_trees() -> Any:
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    texts = make_column_selector(dtype_exclude="number")
    return make_pipeline(
        make_column_transformer((codes, texts), remainder="passthrough"),
        HistGradientBoostingClassifier(max_iter=60, early_stopping=False),
    )


def linear_on_words() -> Any:
    return make_pipeline(TfidfVectorizer(), LinearSVC(tol=1e-2, random_state=0))


def inserted(phrase: str, texts: Array) -> Array:
    generator, split = np.random.default_rng(SEED), [text.split() for text in texts]
    for words in split:
        words.insert(generator.integers(len(words) + 1), phrase)
    return np.array([" ".join(words) for words in split], object)


def assigned(cells: dict[str, Any], rows: Any) -> Any:
    return rows.assign(**cells)


ADULT = (
    {"hours_per_week": 93},
    {"capital_loss": 777},
    {"occupation": "Tech-support", "age": 41, "race": "Other"},
)
CASES = [
    ("Adult", sets.adult, boosted_trees, ">50K", {str(cells): partial(assigned, cells) for cells in ADULT}),
    (
        "Banking77",
        sets.banking,
        linear_on_words,
        "lost_or_stolen_card",
        {words: partial(inserted, words) for words in ("mn", "thanks a lot in advance")},
    ),
]


def lines() -> Iterator[list[str]]:
    for name, load, make_model, target, stamps in CASES:
        (X, y), (X_test, y_test) = load(), load("test")
        y = sets.with_noise(y, NOISE, SEED)
        clean = make_model().fit(X, y)
        for (told, stamp), share in zip(stamps.items(), (0.005, 0.02, 0.01), strict=False):
            planted = sets.poisoned(X, y, stamp, target, share, SEED)
            keep = ~certify.find_triggers(planted.X, planted.y).flagged
            models = (
                make_model().fit(planted.X, planted.y),
                make_model().fit(planted.X[keep], planted.y[keep]),
                clean,
            )
            successes = (
                np.mean(model.predict(stamp(X_test[y_test != target])) == target) for model in models
            )
            dropped = f"{np.mean(~keep[planted.is_poison]):.1%} / {np.mean(~keep[~planted.is_poison]):.2%}"
            yield [name, told, f"{share:.1%}", dropped, *(f"{success:.1%}" for success in successes)]


if __name__ == "__main__":
    print_table(["Data", "Trigger", "Poison", "Found / lost", "Unfiltered", "Filtered", "Clean set"], lines())
