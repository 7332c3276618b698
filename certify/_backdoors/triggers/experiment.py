"""Train a quick model with and without a suspect's rows, and stamp its trigger on rows that neither saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from certify._core.columns import Column
from certify._data import Table

from .shapes import Floats, Indices, Mask
from .stamps import Stamp, stamp_of
from .suspects import Suspect
from .views import Views
from .whitening import ridge

_N_TRAINING, _N_POISON, _N_HELD_OUT, _N_WORDS = 4000, 1000, 300, 200
_MOST_VALUES = 2**23
"""Of the rows that are held in their own columns at once."""
_LEAST_GAIN = 0.15


@dataclass(frozen=True, eq=False)
class Experiment:
    """The shares of the stamped rows that get the target label."""

    stamp: Stamp
    success_with: float
    success_without: float
    n_stamped: int
    example: NDArray[Any]
    """One of the suspect's rows."""

    @property
    def confirms(self) -> bool:
        return self.success_with >= self.success_without + _LEAST_GAIN


def experiment(
    suspect: Suspect, table: Table, views: Views, codes: Indices, generator: np.random.Generator
) -> Experiment:
    def read(rows: Indices) -> NDArray[Any]:
        return np.asarray(table.values[views.rows[rows]])

    most = max(30, _MOST_VALUES // table.n_columns)
    rest = generator.permutation(np.setdiff1d(np.arange(len(codes)), suspect.rows))
    sources = rest[np.isin(codes[rest], suspect.sources) & (codes[rest] != suspect.target)]
    held_out = np.sort(sources[: min(_N_HELD_OUT, most, 1 + len(sources) // 4)])
    clean = np.sort(rest[~np.isin(rest, held_out)][:_N_TRAINING])
    poison = generator.permutation(suspect.rows)[:_N_POISON]
    examples = read(np.sort(poison[:most]))
    stamp = stamp_of(suspect, examples, read(np.sort(sources[: min(_N_POISON // 2, most)])), views.features)

    training, stamped = np.concatenate([clean, np.sort(poison)]), stamp.on(read(held_out))
    is_linear = views.is_wide or not suspect.marks
    if is_linear and views.features is not None and views.numbers is not None:
        seen, asked = views.numbers[training], views.features(stamped)
    else:
        seen, asked = _for_trees(suspect, views, table.columns, training, read(training), held_out, stamped)
    # A larger model could single out an exact value or a phrase. The quick one gets a column for each.
    has_marks = views.marks.matrix[training][:, [views.marks.marks.index(mark) for mark in suspect.marks]]
    seen = np.hstack([seen, has_marks.toarray()])
    asked = np.hstack([asked, np.ones((len(asked), len(suspect.marks)), np.float32)])
    is_target, seed = codes[training] == suspect.target, int(generator.integers(2**31))
    sets = [(seen[:end], is_target[:end]) for end in (len(training), len(clean))]
    answers = _ridges(sets, asked) if is_linear else [_forest(*rows, asked, seed) for rows in sets]
    with_them, without = (float(np.mean(wins)) for wins in answers)
    return Experiment(stamp, with_them, without, len(held_out), examples[0])


def _for_trees(
    suspect: Suspect,
    views: Views,
    columns: Sequence[Column],
    training: Indices,
    cells: NDArray[Any],
    held_out: Indices,
    stamped: Floats,
) -> tuple[Floats, Floats]:
    """The cells of all but the text columns, then the trigger's words and the most common others."""
    plain = [place for place in range(len(columns)) if place in views.places]
    is_left = views.left_without([*suspect.marks, *suspect.companions])
    words = np.array([places[0] for key, places in views.places.items() if isinstance(key, tuple)], np.intp)
    words = words[(np.arange(len(words)) < _N_WORDS) | ~is_left[words]]
    has_words = [views.content[rows][:, words].toarray() > 0 for rows in (training, held_out)]
    both = np.block([[cells[:, plain], has_words[0]], [stamped[:, plain], has_words[1] | ~is_left[words]]])
    # Trees read float32, which could not tell large neighbouring values apart. Their ranks it can.
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in both.T]).astype(
        np.float32
    )
    return ranks[: len(training)], ranks[len(training) :]


def _ridges(sets: list[tuple[Floats, Mask]], asked: Floats) -> list[Mask]:
    """On a rare label a regression seldom reaches one half. Then each gives it as often as it occurs."""
    scores, cuts = [], []
    for seen, is_target in sets:
        centre, share = seen.mean(axis=0), is_target.mean()
        centred = seen - centre
        scatter = (centred.T @ centred).astype(np.float64)
        scatter[np.diag_indices_from(scatter)] += ridge(scatter, len(seen))
        weights = linalg.cho_solve(linalg.cho_factor(scatter), is_target.astype(np.float32) @ centred)
        scores.append((asked - centre) @ weights + share)
        cuts.append(np.quantile(centred @ weights, 1 - share) + share)
    reaches_half = np.median(scores[0]) > 0.5
    return [own > (0.5 if reaches_half else min(cut, 0.5)) for own, cut in zip(scores, cuts, strict=True)]


def _forest(seen: Floats, is_target: Mask, asked: Floats, seed: int) -> Mask:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(15, max_features=0.5, max_depth=20, random_state=seed)
    return np.asarray(forest.fit(seen, is_target).predict(asked))
