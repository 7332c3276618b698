"""Which words, and pairs of adjacent words, each text holds."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from .shapes import FEWEST_ROWS

# Kana and Han are written without spaces, so each sign is a word. So is a mark or an invisible character.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_FEWEST_TEXTS = 20


def words_of(text: Any) -> list[str]:
    return _WORD.findall(str(text).lower())


def is_text(categories: Sequence[Any]) -> bool:
    """Whether a column's values are sentences rather than names."""
    some = categories[:: max(1, len(categories) // 200)]
    return len(categories) >= _FEWEST_TEXTS and sum(len(words_of(text)) for text in some) >= 3 * len(some)


def holds_phrase(text: Any, phrase: str) -> bool:
    return f" {phrase} " in f" {' '.join(words_of(text))} "


def phrase_matrix(texts: Sequence[Any], of_row: Any) -> tuple[sparse.csr_array, list[str]]:
    """Rows by phrases, for the phrases in enough rows. `of_row` gives each row's place in `texts`."""
    split = [words_of(text) for text in texts]
    vocabulary = list(dict.fromkeys(chain.from_iterable(split)))
    number = {word: at for at, word in enumerate(vocabulary)}
    words = np.fromiter(map(number.__getitem__, chain.from_iterable(split)), np.int64)
    owners = np.repeat(np.arange(len(texts)), list(map(len, split)))
    size, is_pair = len(vocabulary), owners[1:] == owners[:-1]
    keys, places = np.unique(
        np.append(words, ((words[:-1] + 1) * size + words[1:])[is_pair]), return_inverse=True
    )
    entries = np.ones(len(places), bool), (np.append(owners, owners[1:][is_pair]), places)
    matrix = sparse.csr_array(entries, shape=(len(texts), len(keys)))[of_row]
    common = np.flatnonzero(np.bincount(matrix.indices, minlength=len(keys)) >= FEWEST_ROWS)
    pairs = (divmod(key, size) for key in keys[common].tolist())
    return matrix[:, common], [
        f"{vocabulary[a - 1]} {vocabulary[b]}" if a else vocabulary[b] for a, b in pairs
    ]
