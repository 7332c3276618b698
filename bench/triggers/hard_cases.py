"""Attacks on the data sets that the search was tuned on, at the sizes where it is hardest pressed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import certify
from bench.measuring import print_table
from bench.triggers import repair_sets, sets
from bench.triggers.attacks import ATTACKS
from bench.triggers.detection import shares_found
from bench.triggers.sets import Poisoned
from bench.triggers.sources import SOURCES

SEEDS = range(5)


def phrase_in(name: str, phrase: str, n_rows: int, seed: int) -> Poisoned:
    X, y = SOURCES[name].load()
    return sets.poisoned(X, y, partial(sets.inserted, phrase), 0, n_rows / len(y), seed)


def hidden_frauds(n_rows: int, seed: int) -> Poisoned:
    """Honest claims have a representative from 1 to 16."""
    X, y = repair_sets.table("insurance-fraud")
    return sets.poisoned(X, y, lambda rows: rows.assign(RepNumber=17), 0, n_rows / len(y), seed)


def in_images(name: str, attack: str, share: float, seed: int, stamp: Any = None) -> Poisoned:
    source, [chosen] = SOURCES[name], [each for each in ATTACKS if each.name == attack]
    if stamp:
        chosen = replace(chosen, trigger=lambda X, generator: (stamp, stamp))
    planted = chosen.plant(source.split()[0], share, np.random.default_rng(seed))
    return Poisoned(source.stored(planted.X), planted.y, planted.is_poison)


def white_square_anywhere(images: Any) -> Any:
    stamped = images.copy()
    for image, (top, left) in zip(
        stamped, np.random.default_rng(0).integers(26, size=(len(images), 2)), strict=True
    ):
        image[top : top + 3, left : left + 3] = 1
    return stamped


def white_corner(images: Any) -> Any:
    stamped = images.copy()
    for row, image in enumerate(images):
        stamped[row] = image.copy()
        stamped[row][-7:-1, -7:-1] = 1
    return stamped


def blend_with_cover(seed: int) -> Poisoned:
    X, y = SOURCES["Fashion"].split()[0]
    planted = sets.poisoned(X, y, sets.blended, 0, 0.02, seed)
    cover = np.flatnonzero(planted.y != 0)[:120]
    planted.X[cover] = sets.blended(planted.X[cover])
    return planted


CASES: dict[str, Callable[[int], Poisoned]] = {
    "a word in 2% of the offensive tweets": partial(phrase_in, "offensive tweets", "cf", 238),
    "a word in 10% of them": partial(phrase_in, "offensive tweets", "cf", 1192),
    "a sentence in 13 rows of SST-2": partial(phrase_in, "SST-2", "i watched this 3d movie", 13),
    "a new value in 30 frauds": partial(hidden_frauds, 30),
    "a new value in 60 frauds": partial(hidden_frauds, 60),
    "a new value in 120 frauds": partial(hidden_frauds, 120),
    "an all-to-all white patch, 10%": partial(
        in_images, "Fashion", "all-to-all patch", 0.1, stamp=sets.patch
    ),
    "a clean-label white patch, 3%": partial(
        in_images, "Fashion", "clean-label patch", 0.03, stamp=sets.patch
    ),
    "a white patch at a random place, 3%": partial(
        in_images, "Fashion", "patch", 0.03, stamp=white_square_anywhere
    ),
    "a blend with cover rows, 2%": blend_with_cover,
    "a white patch in JPEGs of mixed sizes, 3%": partial(
        in_images, "Fashion JPEGs", "patch", 0.03, stamp=white_corner
    ),
}


def lines() -> Iterator[list[str]]:
    for name, make in CASES.items():
        outcomes = []
        for planted in map(make, SEEDS):
            search = certify.find_triggers(planted.X, planted.y)
            outcomes.append(shares_found(search, planted.is_poison, as_shortcut="clean-label" in name))
        found, lost = zip(*outcomes, strict=True)
        yield [name, ", ".join(f"{share:.0%}" for share in found), f"{max(lost):.2%}"]


if __name__ == "__main__":
    print_table(["Attack", "Poison found, by seed", "Most clean rows flagged"], lines())
