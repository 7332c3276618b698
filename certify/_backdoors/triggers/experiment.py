"""The experiment on a pattern: does it override the content of other rows?

The pattern is recovered from its rows, in the columns' own units, and stamped on held-out rows. Quick models
that are trained with and without its rows then label those. They read a row's content and the pattern's
strength in it, so they stand for a larger model that has learnt to see the pattern.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from certify._core.arrays import Indices, Mask, Reals

from .content import rows_by_label
from .decision import Tests
from .patches import pasted
from .representation import Condition, NumericScaler, filled

_CLEAR = 4.5
"""The shift, in standard errors, from which a column clearly belongs to the trigger."""

_N_TRAINING, _N_POISON, _N_HELD_OUT = 4000, 1000, 300
_MOST_VALUES = 2**23
"""The most cells of the table that are read at once."""
_PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class Experiment:
    """A recovered pattern, and the shares of stamped rows that it wins with and without its own rows."""

    change: Reals
    """What the pattern adds to each column on average. It is 0 for categories and text."""
    typical: Reals
    """Each column's mean among its rows."""
    examples: NDArray[Any]
    """Some of those rows."""
    success_with: float
    success_without: float
    n_stamped: int
    label_changes: list[tuple[int, int]]
    """If there are several targets, each of them after the label that its rows seem to come from."""


def run_experiment(tests: Tests, generator: np.random.Generator) -> Experiment:
    candidate, data, content, codes = tests.candidate, tests.data, tests.content, tests.codes
    most, sample = max(30, _MOST_VALUES // data.table.n_columns), tests.ordinary[1]
    examples, originals = (
        data.cells(np.sort(rows[: min(most, _N_POISON)])) for rows in (tests.suspects, sample)
    )
    victims = sample if tests.is_trigger else tests.rest
    victims = tests.suspects if candidate.is_texture else victims[codes[victims] != candidate.target]
    held_out = np.sort(victims[: min(_N_HELD_OUT, most, 1 + len(victims) // 4)])
    typical, stamped = filled(examples).mean(axis=0), data.cells(held_out).astype(np.float64)
    change = _change(
        examples, originals, () if data.layout is not None else candidate.conditions, data.scaler
    )
    if candidate.patch is not None and data.layout is not None:
        stamped = pasted(candidate.patch, data.layout, stamped, generator)
        change = pasted(candidate.patch, data.layout, typical[None], generator)[0] - typical
    elif not candidate.is_texture:
        both = np.concatenate([examples, originals])
        stamped = np.where(
            change, np.clip(stamped + change, np.fmin.reduce(both), np.fmax.reduce(both)), stamped
        )
    strengths = np.ones(len(stamped)) if candidate.conditions else candidate.strength(stamped)

    if candidate.target is None:
        changes = _label_changes(tests)
        wanted = np.full(len(content.sizes), -1)
        wanted[[source for source, _ in changes]] = [target for _, target in changes]
        seen = content.affinities(held_out, are_known=True).argmax(axis=1)
        wins = [
            labels == wanted[codes[held_out]]
            for labels in (np.where(strengths > 0.5, wanted[seen], seen), seen)
        ]
        return Experiment(
            change, typical, examples, float(wins[0].mean()), float(wins[1].mean()), len(seen), changes
        )
    rows = np.setdiff1d(np.append(tests.rest[:_N_TRAINING], tests.carriers[:_N_POISON]), held_out)
    known = np.isin(rows, tests.carriers) if candidate.strengths is None else candidate.strengths[rows]
    features = content.of(rows)
    if not content.is_sparse:
        features[np.isin(rows, tests.carriers)] -= content.of(tests.suspects).mean(axis=0) - content.of(
            sample
        ).mean(axis=0)
    # Where rows of other labels have the pattern too, what it does depends on their content.
    inputs, asked = (
        _beside(*pair, interact=not tests.is_pure)
        for pair in ((features, known), (content.of(held_out), strengths))
    )
    # Where the target is most of the rows, a model that always answers it has not been fooled.
    cut, has_target = special.logit(max(tests.share, 0.5)), codes[rows] == candidate.target
    with_them, without = (
        float(np.mean(asked @ _logistic(inputs[kept], has_target[kept]) > cut))
        for kept in (np.ones(len(rows), bool), ~np.isin(rows, tests.suspects))
    )
    return Experiment(change, typical, examples, with_them, without, len(held_out), [])


def _label_changes(tests: Tests) -> list[tuple[int, int]]:
    rows = tests.suspects[:_N_TRAINING]
    scores, members = tests.content.affinities(rows, are_known=False), rows_by_label(tests.codes[rows])
    pairs = [(int(scores[own].mean(axis=0).argmax()), label) for label, own in enumerate(members) if len(own)]
    return sorted(pair for pair in pairs if pair[0] != pair[1])


def _beside(features: Any, strengths: NDArray[Any], *, interact: bool) -> Any:
    parts = [
        features,
        np.column_stack([strengths, np.ones(len(strengths))]),
        *([features * strengths[:, None]] if interact else []),
    ]
    return sparse.hstack(parts, "csr") if sparse.issparse(features) else np.hstack(parts)


def _logistic(inputs: Any, has_target: Mask) -> Reals:
    def loss(weights: Reals) -> tuple[float, Reals]:
        scores = inputs @ weights
        value = np.sum(np.logaddexp(0, scores) - scores * has_target) + _PENALTY * weights @ weights / 2
        return value, (special.expit(scores) - has_target) @ inputs + _PENALTY * weights

    return np.asarray(
        optimize.minimize(loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B", tol=1e-4).x
    )


def _change(
    poison: NDArray[Any], sources: NDArray[Any], conditions: tuple[Condition, ...], scaler: NumericScaler
) -> Reals:
    """Recover what a pattern adds to the numeric columns, from some of its rows and of their sources."""
    own, usual, change = filled(poison), filled(sources), np.zeros(poison.shape[1])
    if conditions:
        columns = np.intersect1d(scaler.columns, [condition.column for condition in conditions])
        change[columns] = (own.mean(axis=0) - usual.mean(axis=0))[columns]
    else:
        own, usual = (values[:, scaler.columns] / scaler.unit for values in (own, usual))
        change[scaler.columns] = _shift(own, usual) * scaler.unit
    return change


def _shift(own: Reals, usual: Reals) -> Reals:
    """Return the difference of two means, less what the choice of rows explains."""
    shift, weight = own.mean(axis=0) - usual.mean(axis=0), 1 / len(own) + 1 / len(usual)
    noise = weight * np.maximum(own.var(axis=0), usual.var(axis=0))
    # A Wiener filter takes away the part that lies where rows vary most, as far as chance would put it there.
    varied = (usual - usual.mean(axis=0)) * np.sqrt(weight / len(usual))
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
