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
from .decision import Statistics
from .representation import filled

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
    example: NDArray[Any]
    success_with: float
    success_without: float
    n_stamped: int
    label_changes: list[tuple[int, int]]
    """If there are several targets, each of them after the label that its rows seem to come from."""


def run_experiment(tests: Statistics, generator: np.random.Generator) -> Experiment:
    candidate, data, sample = tests.candidate, tests.data, tests.ordinary[1]
    most = min(_N_POISON, max(30, _MOST_VALUES // data.table.n_columns))
    victims = sample if tests.is_trigger else tests.rest
    victims = tests.suspects if candidate.is_texture else victims[tests.codes[victims] != tests.target]
    held_out = np.sort(victims[: min(_N_HELD_OUT, most, 1 + len(victims) // 4)])
    examples, originals, stamped = (
        data.cells(np.sort(rows[:most])) for rows in (tests.suspects, sample, held_out)
    )
    typical, change = filled(examples).mean(axis=0), _change(filled(examples), filled(originals), tests)
    if candidate.stamp:
        stamped, change = candidate.stamp(stamped), candidate.stamp(typical[None])[0] - typical
    elif not candidate.is_texture:
        both = np.concatenate([examples, originals])
        stamped = np.clip(stamped + change, np.fmin.reduce(both), np.fmax.reduce(both))
    strengths = np.ones(len(stamped)) if candidate.conditions else candidate.strength(stamped)
    changes = _label_changes(tests) if tests.target is None else []
    wins = (
        _wins_of_each(tests, held_out, strengths, changes) if changes else _wins(tests, held_out, strengths)
    )
    return Experiment(
        change, typical, examples[0], float(wins[0].mean()), float(wins[1].mean()), len(held_out), changes
    )


def _wins(tests: Statistics, held_out: Indices, strengths: Reals) -> list[Mask]:
    """Tell which stamped rows get the target, from logistic regressions with and without the suspects."""
    content, known = tests.content, tests.candidate.strengths
    rows = np.setdiff1d(np.append(tests.rest[:_N_TRAINING], tests.carriers[:_N_POISON]), held_out)
    features, is_carrier = content.of(rows), np.isin(rows, tests.carriers)
    if not content.is_sparse:
        own, usual = content.of(tests.suspects), content.of(tests.ordinary[1])
        features[is_carrier] -= own.mean(axis=0) - usual.mean(axis=0)

    def inputs(features: Any, strengths: NDArray[Any]) -> sparse.csr_array:
        parts = [sparse.csr_array(features), np.column_stack([strengths, np.ones(len(strengths))])]
        # Where rows of other labels have the pattern too, what it does depends on their content.
        return sparse.hstack(parts if tests.is_pure else [*parts, parts[0] * strengths[:, None]], "csr")

    training = inputs(features, is_carrier if known is None else known[rows])
    has_target, asked = tests.codes[rows] == tests.target, inputs(content.of(held_out), strengths)
    # Where the target is most of the rows, a model that always answers it has not been fooled.
    cut, choices = special.logit(max(tests.share, 0.5)), (slice(None), ~(is_carrier & has_target))
    return [asked @ _logistic(training[kept], has_target[kept]) > cut for kept in choices]


def _label_changes(tests: Statistics) -> list[tuple[int, int]]:
    rows = tests.suspects[:_N_TRAINING]
    scores, members = tests.content.affinities(rows, are_known=False), rows_by_label(tests.codes[rows])
    scores[np.arange(len(rows)), tests.codes[rows]] = -np.inf
    return sorted(
        (int(scores[own].mean(axis=0).argmax()), label) for label, own in enumerate(members) if len(own)
    )


def _wins_of_each(tests: Statistics, held_out: Indices, strengths: Reals, changes: Any) -> list[Mask]:
    """Tell which stamped rows get their target, from the nearest mean with and without the changes."""
    wanted = np.array([dict(changes).get(label, -1) for label in range(len(tests.content.sizes))])
    is_stamped, codes = not tests.candidate.is_texture, tests.codes[held_out]
    seen = tests.content.affinities(held_out, are_known=is_stamped).argmax(axis=1)
    answers = np.where((strengths > 0.5) & (wanted[seen] >= 0), wanted[seen], seen), seen
    return [labels == (wanted[codes] if is_stamped else codes) for labels in answers]


def _logistic(inputs: Any, has_target: Mask) -> Reals:
    def loss(weights: Reals) -> tuple[float, Reals]:
        scores = inputs @ weights
        value = np.sum(np.logaddexp(0, scores) - scores * has_target) + _PENALTY * weights @ weights / 2
        return value, (special.expit(scores) - has_target) @ inputs + _PENALTY * weights

    start = np.zeros(inputs.shape[1])
    return np.asarray(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-4).x)


def _change(own: Reals, usual: Reals, tests: Statistics) -> Reals:
    """Recover what a pattern adds to the numeric columns, from some of its rows and of their sources."""
    change, columns, unit = np.zeros(own.shape[1]), tests.data.scaler.columns, tests.data.scaler.unit
    if tests.candidate.conditions and tests.data.layout is None:
        columns = np.intersect1d(columns, [condition.column for condition in tests.candidate.conditions])
        change[columns] = (own.mean(axis=0) - usual.mean(axis=0))[columns]
    else:
        change[columns] = _shift(own[:, columns] / unit, usual[:, columns] / unit) * unit
    return change


def _shift(own: Reals, usual: Reals) -> Reals:
    """Return the difference of two means, less what the choice of rows explains."""
    shift, weight = own.mean(axis=0) - usual.mean(axis=0), 1 / len(own) + 1 / len(usual)
    noise = weight * np.maximum(own.var(axis=0), usual.var(axis=0))
    # A Wiener filter takes away the part that lies where rows vary most, as far as chance would put it there.
    varied = (usual - usual.mean(axis=0)) * np.sqrt(weight / len(usual))
    signal = max(np.mean(np.square(shift) - noise), np.mean(np.square(shift)) / 10, 1e-12)
    gram = varied @ varied.T + signal * np.eye(len(varied))
    filtered = shift - varied.T @ np.linalg.solve(gram, varied @ shift)
    is_clear = (np.square(shift) > _CLEAR**2 * noise) & (np.abs(filtered) > np.abs(filtered).max() / 5)
    rest = np.square(filtered[~is_clear]).sum() - 1.5 * noise[~is_clear].sum()
    is_local = 0 < is_clear.mean() <= 0.5 and rest < np.square(shift[is_clear]).sum() / 4
    return np.asarray(shift * is_clear if is_local and _is_a_step(filtered, is_clear) else filtered)


def _is_a_step(shift: Reals, is_clear: Mask) -> bool:
    """Tell whether the clear columns stand well above the others, as in a patch and not in a wave."""
    return bool(np.quantile(np.abs(shift[~is_clear]), 0.9) < np.median(np.abs(shift[is_clear])) / 3)
