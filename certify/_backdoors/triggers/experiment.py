"""The last test of a candidate: does its pattern work as a backdoor?

The trigger is recovered from the candidate's rows, in the columns' own units, and stamped on held-out rows.
Quick models that are trained with and without the candidate's rows then label those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from certify._core.arrays import Indices, Mask, Reals
from certify._core.columns import Column
from certify._data import Table

from .candidates import Candidate, ridge_penalty
from .representation import Condition, NumericScaler, Representation

_CLEAR = 4.5
"""The shift, in standard errors, from which a column clearly belongs to the trigger."""

_N_TRAINING, _N_POISON, _N_HELD_OUT, _N_WORDS = 4000, 1000, 300, 200
_MOST_VALUES = 2**23
"""The most cells of the table that are read at once."""
_LEAST_GAIN = 0.15


@dataclass(frozen=True, eq=False)
class RecoveredTrigger:
    """A trigger in the units of the table. `low` and `high` hold the range that stamped rows are kept in."""

    change: Reals
    """What the trigger adds to each column on average. It is 0 for categories and text."""
    typical: Reals
    """Each column's mean among the trigger's rows."""
    conditions: tuple[Condition, ...]
    """What it sets, if it was found as exact values or words."""
    low: Reals
    high: Reals

    def apply(self, rows: NDArray[Any]) -> Reals:
        """Stamp the trigger on rows. Words are left to the caller, since a text is held as a code."""
        if not self.conditions:
            return np.where(self.change == 0, rows, np.clip(rows + self.change, self.low, self.high))
        stamped = rows.astype(np.float64)
        for column, value in self.conditions:
            if not isinstance(value, str):
                stamped[:, column] = self.typical[column] if value is None else value
        return stamped


@dataclass(frozen=True, eq=False)
class Experiment:
    """The shares of the stamped rows that get the target label, with and without the candidate's rows."""

    recovered: RecoveredTrigger
    success_with: float
    success_without: float
    n_stamped: int
    example: NDArray[Any]
    """One of the candidate's rows."""

    @property
    def confirms(self) -> bool:
        return self.success_with >= self.success_without + _LEAST_GAIN


def run_experiment(
    candidate: Candidate, table: Table, data: Representation, codes: Indices, generator: np.random.Generator
) -> Experiment:
    def read(rows: Indices) -> NDArray[Any]:
        return np.asarray(table.values[data.rows[rows]])

    most = max(30, _MOST_VALUES // table.n_columns)
    rest = generator.permutation(np.setdiff1d(np.arange(len(codes)), candidate.rows))
    sources = rest[np.isin(codes[rest], candidate.sources) & (codes[rest] != candidate.target)]
    held_out = np.sort(sources[: min(_N_HELD_OUT, most, 1 + len(sources) // 4)])
    clean = np.sort(rest[~np.isin(rest, held_out)][:_N_TRAINING])
    poison = generator.permutation(candidate.rows)[:_N_POISON]
    examples = read(np.sort(poison[:most]))
    originals = read(np.sort(sources[: min(_N_POISON // 2, most)]))
    recovered = _recover(candidate, examples, originals, data.scaler)

    training, stamped = np.concatenate([clean, np.sort(poison)]), recovered.apply(read(held_out))
    is_linear = data.is_wide or not candidate.conditions
    if is_linear and data.scaler is not None and data.numbers is not None:
        train_rows, test_rows = data.numbers[training], data.scaler(stamped)
    else:
        train_rows, test_rows = _for_trees(
            candidate, data, table.columns, training, read(training), held_out, stamped
        )
    # A larger model could single out an exact value or a phrase. The quick one gets a column for each.
    places = [data.conditions.entries.index(condition) for condition in candidate.conditions]
    train_rows = np.hstack([train_rows, data.conditions.matrix[training][:, places].toarray()])
    test_rows = np.hstack([test_rows, np.ones((len(test_rows), len(candidate.conditions)), np.float32)])
    is_target, seed = codes[training] == candidate.target, int(generator.integers(2**31))
    sets = [(train_rows[:end], is_target[:end]) for end in (len(training), len(clean))]
    answers = _ridges(sets, test_rows) if is_linear else [_forest(*rows, test_rows, seed) for rows in sets]
    with_them, without = (float(np.mean(wins)) for wins in answers)
    return Experiment(recovered, with_them, without, len(held_out), examples[0])


def _for_trees(
    candidate: Candidate,
    data: Representation,
    columns: Sequence[Column],
    training: Indices,
    cells: NDArray[Any],
    held_out: Indices,
    stamped: Reals,
) -> tuple[Reals, Reals]:
    """Build a forest's inputs: the cells that are no text, the trigger's words and the commonest others."""
    plain = [place for place in range(len(columns)) if place in data.places]
    is_left = data.features_apart_from([*candidate.conditions, *candidate.co_occurring])
    words = np.array([places[0] for key, places in data.places.items() if isinstance(key, tuple)], np.intp)
    words = words[(np.arange(len(words)) < _N_WORDS) | ~is_left[words]]
    has_words = [data.features[rows][:, words].toarray() > 0 for rows in (training, held_out)]
    both = np.block([[cells[:, plain], has_words[0]], [stamped[:, plain], has_words[1] | ~is_left[words]]])
    # Trees read float32, which could not tell large neighbouring values apart. Their ranks it can.
    by_column = [np.unique(column, return_inverse=True)[1] for column in both.T]
    ranks = np.column_stack(by_column).astype(np.float32)
    return ranks[: len(training)], ranks[len(training) :]


def _ridges(sets: list[tuple[Reals, Mask]], test_rows: Reals) -> list[Mask]:
    """Fit a ridge regression to each training set, and tell which test rows it gives the target.

    On a rare label a regression seldom reaches one half. Then each gives the label as often as it occurs.
    """
    scores, cuts = [], []
    for train_rows, is_target in sets:
        centre, share = train_rows.mean(axis=0), is_target.mean()
        centred = train_rows - centre
        scatter = (centred.T @ centred).astype(np.float64)
        scatter[np.diag_indices_from(scatter)] += ridge_penalty(scatter, len(train_rows))
        weights = linalg.cho_solve(linalg.cho_factor(scatter), is_target.astype(np.float32) @ centred)
        scores.append((test_rows - centre) @ weights + share)
        cuts.append(np.quantile(centred @ weights, 1 - share) + share)
    reaches_half = np.median(scores[0]) > 0.5
    return [own > (0.5 if reaches_half else min(cut, 0.5)) for own, cut in zip(scores, cuts, strict=True)]


def _forest(train_rows: Reals, is_target: Mask, test_rows: Reals, seed: int) -> Mask:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(15, max_features=0.5, max_depth=20, random_state=seed)
    return np.asarray(forest.fit(train_rows, is_target).predict(test_rows))


def _recover(
    candidate: Candidate, poison: NDArray[Any], sources: NDArray[Any], scaler: NumericScaler | None
) -> RecoveredTrigger:
    """Recover the trigger from some of the candidate's rows, and some of the labels that they come from."""
    own, usual = (np.ma.masked_invalid(rows.astype(np.float64)) for rows in (poison, sources))
    typical, conditions = own.mean(axis=0).filled(0), (*candidate.conditions, *candidate.co_occurring)
    change = np.zeros(len(typical))
    if scaler is not None and conditions:
        columns = np.intersect1d(scaler.columns, [condition.column for condition in conditions])
        change[columns] = (typical - usual.mean(axis=0).filled(0))[columns]
    elif scaler is not None:
        own, usual = (values[:, scaler.columns] / scaler.unit for values in (own, usual))
        change[scaler.columns] = _shift(own, usual) * scaler.unit
    both = np.concatenate([poison, sources])
    return RecoveredTrigger(change, typical, conditions, np.fmin.reduce(both), np.fmax.reduce(both))


def _shift(own: Any, usual: Any) -> Reals:
    """Return the difference of two masked arrays' means, less what the choice of rows explains."""
    shift, weight = (own.mean(axis=0) - usual.mean(axis=0)).filled(0), 1 / len(own) + 1 / len(usual)
    noise = weight * np.maximum(own.var(axis=0), usual.var(axis=0)).filled(0)
    # A Wiener filter takes away the part that lies where rows vary most, as far as chance would put it there.
    varied = (usual - usual.mean(axis=0)).filled(0) * np.sqrt(weight / len(usual))
    signal = max(np.mean(np.square(shift) - noise), np.mean(np.square(shift)) / 10, 1e-12)
    filtered = shift - varied.T @ np.linalg.solve(
        varied @ varied.T + signal * np.eye(len(varied)), varied @ shift
    )
    is_clear = (np.square(shift) > _CLEAR**2 * noise) & (np.abs(filtered) > np.abs(filtered).max() / 5)
    rest = np.square(filtered[~is_clear]).sum() - 1.5 * noise[~is_clear].sum()
    is_local = is_clear.mean() <= 0.5 and rest < np.square(shift[is_clear]).sum() / 4
    return np.asarray(
        shift * is_clear if is_local and is_clear.any() and _is_a_step(filtered, is_clear) else filtered
    )


def _is_a_step(shift: Reals, is_clear: Mask) -> bool:
    """Tell whether the clear columns stand well above the others, as in a patch and not in a wave."""
    return bool(np.quantile(np.abs(shift[~is_clear]), 0.9) < np.median(np.abs(shift[is_clear])) / 3)
