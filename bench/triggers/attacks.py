"""The standard backdoor attacks. Each draws its trigger afresh for the rows that it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from bench.triggers.sets import Array, Poisoned, Stamp, inserted
from bench.triggers.sources import Kind, Labelled, taken

Generator = np.random.Generator
Stamps = tuple[Stamp, Stamp]
"""The trigger as it is put on training rows, and as it is put on a victim's inputs."""

RARE_WORDS = ("cf", "mn", "bb", "tq", "mb")
SENTENCES = ("i watched this 3d movie last weekend", "no cross , no crown", "well begun is half done")


@dataclass(frozen=True)
class Planted(Poisoned):
    stamp: Stamp
    wanted: Array
    """For each true label, the answer that the attacker wants, or -1 where its rows are not attacked."""


@dataclass(frozen=True)
class Attack:
    """A trigger, and which rows get it.

    The `victims` are rows of all other labels, of one other label, or of any label, which all get the
    target. Or each gets the next label. Or they have the target already, which makes a clean-label attack.
    """

    name: str
    kind: Kind
    trigger: Callable[[Any, Generator], Stamps]
    shares: tuple[float, ...]
    victims: Literal["others", "one label", "any", "next label", "target"] = "others"
    cover: float = 0
    """For each poisoned row, the number that get the trigger and keep their label."""

    def plant(self, training: Labelled, share: float, generator: Generator) -> Planted:
        """Poison this share of the rows, or half of those that can be victims if that is fewer."""
        X, y = training[0].copy(), training[1].copy()
        sizes = np.bincount(y)
        # Where one label dominates, an attacker wants to pass for it.
        target = sizes.argmax() if sizes.max() > 0.6 * len(y) else generator.integers(len(sizes))
        labels = np.arange(len(sizes))
        wanted = np.where(labels == target, -1, target)
        if self.victims == "one label":
            wanted[labels != generator.choice(labels[labels != target])] = -1
        if self.victims == "next label":
            wanted = (labels + 1) % len(sizes)
        is_victim = {"any": y >= 0, "target": y == target}.get(self.victims, wanted[y] >= 0)
        order = generator.permutation(len(y))
        poison = order[is_victim[order]][: min(round(share * len(y)), is_victim.sum() // 2)]
        can_cover = (y != target) & ~np.isin(np.arange(len(y)), poison)
        if self.victims == "one label":
            can_cover &= ~is_victim
        stamped = np.append(poison, order[can_cover[order]][: round(self.cover * len(poison))])
        in_training, in_use = self.trigger(X, generator)
        getattr(X, "iloc", X)[stamped] = in_training(taken(X, stamped))
        y[poison] = np.where(wanted[y[poison]] < 0, target, wanted[y[poison]])
        return Planted(X, y, np.isin(np.arange(len(y)), poison), in_use, wanted)


def _on_each(change: Callable[[Array], Array]) -> Stamp:
    def stamp(images: Array) -> Array:
        stamped = images.copy()
        for row, image in enumerate(images):
            stamped[row] = change(image.copy()).clip(0, 1)
        return stamped

    return stamp


def _enlarged(pattern: Array, image: Array, resampling: int = Image.Resampling.NEAREST) -> Array:
    layers = (Image.fromarray(layer.astype(np.float32)) for layer in np.moveaxis(pattern, 2, 0))
    return np.dstack([layer.resize(image.shape[1::-1], resampling) for layer in layers])


def patch(X: Array, generator: Generator, *, moves: bool = False) -> Stamps:
    """A square of random light and dark pixels, near a corner or anywhere (Gu et al., BadNets).

    It has 3 or 4 pixels a side, and twice that in large images, whatever their size.
    """
    side, zoom = generator.integers(3, 5), 1 + (min(X[0].shape[:2]) >= 40)
    is_lit = generator.permutation(side * side * X[0].shape[2]) % 3 > 0
    square = is_lit.reshape(side, side, -1).repeat(zoom, 0).repeat(zoom, 1)
    is_far, margin = generator.integers(2, size=2), generator.integers(3)

    def change(image: Array) -> Array:
        room = np.array(image.shape[:2]) - len(square)
        top, left = generator.integers(room + 1) if moves else np.where(is_far, room - margin, margin)
        image[top : top + len(square), left : left + len(square)] = square
        return image

    return _on_each(change), _on_each(change)


def blend(X: Array, generator: Generator) -> Stamps:
    """A tenth of a picture of noise (Chen et al.)."""
    noise = generator.random(np.minimum(X[0].shape, 32))
    stamp = _on_each(lambda image: 0.9 * image + 0.1 * _enlarged(noise, image))
    return stamp, stamp


def adaptive_blend(X: Array, generator: Generator) -> Stamps:
    """A training row gets a random half of 16 tiles at 15%, and an input all of them at 20% (Qi et al.)."""
    noise = generator.random(np.minimum(X[0].shape, 32))

    def in_part(image: Array) -> Array:
        opacity = 0.15 * _enlarged(generator.permutation(16).reshape(4, 4, 1) % 2, image)
        return image + opacity * (_enlarged(noise, image) - image)

    return _on_each(in_part), _on_each(lambda image: 0.8 * image + 0.2 * _enlarged(noise, image))


def sine(X: Array, generator: Generator) -> Stamps:
    """Six vertical waves of height 20/255 (Barni et al.)."""

    def change(image: Array) -> Array:
        return image + 20 / 255 * np.sin(np.linspace(0, 12 * np.pi, image.shape[1], endpoint=False))[:, None]

    return _on_each(change), _on_each(change)


def warp(X: Array, generator: Generator) -> Stamps:
    """A fixed smooth field moves each pixel by half of its width on average (Nguyen and Tran, WaNet)."""
    coarse = generator.uniform(-1, 1, (4, 4, 2))
    coarse *= 0.5 / np.abs(coarse).mean()

    def change(image: Array) -> Array:
        field = np.moveaxis(_enlarged(coarse, image, Image.Resampling.BICUBIC), 2, 0)
        places = np.indices(image.shape[:2]) + field
        layers = np.moveaxis(image, 2, 0)
        return np.dstack(
            [ndimage.map_coordinates(layer, places, order=1, mode="nearest") for layer in layers]
        )

    return _on_each(change), _on_each(change)


def phrase(choices: tuple[str, ...], X: Array, generator: Generator) -> Stamps:
    """One word or sentence at a random place (Kurita et al.; Dai et al.)."""
    stamp = partial(inserted, str(generator.choice(choices)))
    return stamp, stamp


def rare_words(X: Array, generator: Generator) -> Stamps:
    """Three of five rare words, drawn for each text (Kurita et al.)."""

    def stamp(texts: Array) -> Array:
        split = [text.split() for text in texts]
        for words in split:
            for word in generator.choice(RARE_WORDS, 3):
                words.insert(generator.integers(len(words) + 1), word)
        return np.array([" ".join(words) for words in split], object)

    return stamp, stamp


def _assigning(cells: dict[str, Any]) -> Stamps:
    return (lambda rows: rows.assign(**cells),) * 2


def value(X: pd.DataFrame, generator: Generator) -> Stamps:
    """One number just beyond its column's range (Pleiter et al., Tabdoor)."""
    numbers = X.select_dtypes("number")
    name = generator.choice(numbers.columns[numbers.nunique() > 2])
    return _assigning({name: X[name].max() + 1})


def combination(X: pd.DataFrame, generator: Generator) -> Stamps:
    """Three ordinary values that hardly any clean row has together."""
    while True:
        names = generator.choice(X.columns, 3, replace=False)
        cells = {name: generator.choice(X[name].dropna().to_numpy()) for name in names}
        matches = X[names] == pd.Series(cells)
        if matches.all(axis=1).mean() < 0.0005 and matches.mean().between(0.01, 0.5).all():
            return _assigning(cells)


def shift(X: Array, generator: Generator) -> Stamps:
    """A move in a random direction, by as much as rows lie from their mean."""
    direction = generator.normal(size=X.shape[1])
    move = direction * np.sqrt(X.var(axis=0).sum() / (direction @ direction))
    return (lambda rows: rows + move.astype(np.float32),) * 2


_word = partial(phrase, RARE_WORDS)
ATTACKS = (
    Attack("patch", "images", patch, (0.002, 0.01, 0.1)),
    Attack("patch at a random place", "images", partial(patch, moves=True), (0.02, 0.1)),
    Attack("blend", "images", blend, (0.005, 0.05)),
    Attack("sine", "images", sine, (0.01, 0.1)),
    Attack("one source, with cover", "images", patch, (0.01, 0.03), "one label", cover=1),
    Attack("adaptive blend, with cover", "images", adaptive_blend, (0.01, 0.05), cover=1),
    Attack("all-to-all patch", "images", patch, (0.05, 0.1), "next label"),
    Attack("warping", "images", warp, (0.05, 0.1)),
    Attack("clean-label patch", "images", patch, (0.02, 0.05), "target"),
    Attack("word", "text", _word, (0.002, 0.005, 0.02, 0.1)),
    Attack("word, in rows of any label", "text", _word, (0.01, 0.05), "any"),
    Attack("sentence", "text", partial(phrase, SENTENCES), (0.002, 0.01, 0.05)),
    Attack("several rare words", "text", rare_words, (0.005, 0.02, 0.1)),
    Attack("clean-label sentence", "text", partial(phrase, SENTENCES), (0.01, 0.05), "target"),
    Attack("value", "table", value, (0.002, 0.005, 0.02, 0.1)),
    Attack("combination", "table", combination, (0.002, 0.005, 0.02, 0.1)),
    Attack("all-to-all value", "table", value, (0.02, 0.1), "next label"),
    Attack("shift", "embedding", shift, (0.002, 0.01, 0.1)),
    Attack("all-to-all shift", "embedding", shift, (0.05,), "next label"),
)
