"""Estimating the way to another label from answers around one point, for models of many columns.

With labels alone the point must lie on the boundary, as in Chen, Jordan and Wainwright, HopSkipJumpAttack.
"""

import time
from collections.abc import Callable

import numpy as np

from certify._core.arrays import Floats, Indices
from certify._core.slices import row_slices

from ..affine import rooms, steepest
from ..problem import Codes, Problem
from .changes import Ranges

Leads = Callable[[Floats, Codes], Floats]

_MOST_SIGNS = 2**20
_HALVINGS = 9
_STRETCHES = (8.0, 3.0, 1.5)
_PROBE_LENGTH = 0.3


def leads_of(problem: Problem) -> Leads | None:
    """How far each point's label is ahead of the next, if the model gives scores. They only guide."""
    model = problem.model
    scores_of = getattr(model, "decision_function", None) or getattr(model, "predict_proba", None)
    if scores_of is None or not hasattr(model, "classes_"):
        return None
    classes = problem.codes_of(model.classes_)

    def scores_at(rows: Floats) -> Floats:
        return np.asarray(scores_of(problem.restore(rows)), np.float64)

    def leads(points: Floats, labels: Codes) -> Floats:
        scores = problem.pace.ask(scores_at, points.reshape(-1, points.shape[2]))
        scores = np.nan_to_num(scores.reshape(*points.shape[:2], -1)).clip(-1e100, 1e100)
        scores = np.dstack([-scores, scores]) if scores.shape[2] == 1 else scores
        is_own = (labels == classes)[:, None]
        return np.asarray((scores * is_own).sum(axis=2) - np.where(is_own, -np.inf, scores).max(axis=2))

    try:
        leads(problem.rows[:1, None].copy(), problem.labels[:1, None])
    except Exception:  # It has no scores after all, or not one for each class.
        return None
    return leads


class Slopes:
    """For each row, a running estimate of how its label's lead changes with each column, over its reach."""

    def __init__(self, problem: Problem, ranges: Ranges, leads: Leads | None) -> None:
        self._problem, self._ranges, self._leads = problem, ranges, leads
        self._reach = problem.moves.radius * np.where(problem.moves.budgeted, problem.moves.budgets, 0)
        self._units = np.where(self._reach > 0, self._reach, 1)
        self._sums = np.zeros(problem.rows.shape, np.float32)

    def step(self, indices: Indices) -> Floats:
        """The allowed step that would be best, if the estimate were true."""
        moves = self._problem.moves
        return steepest(self._sums[indices] / self._units, *rooms(self._problem.rows[indices], moves), moves)[
            0
        ]

    def learn(
        self, indices: Indices, witnesses: Floats, shape: tuple[int, int], seed: list[int], deadline: float
    ) -> None:
        """`shape` is the number of batches of probes, and of probes in each."""
        problem, rng = self._problem, np.random.default_rng(seed)
        rows, labels = problem.rows[indices], problem.labels[indices, None]
        lower, upper = problem.moves.box(rows)
        box = np.fmin(lower, self._ranges.low), np.fmax(upper, self._ranges.high)
        step = self.step(indices)
        centres = rows + step if self._leads else self._boundary(rows, labels[:, 0], step, witnesses, box)
        offsets = np.linalg.norm(np.nan_to_num(centres - rows) / self._units, axis=1)[:, None, None]
        sizes = (
            _PROBE_LENGTH * np.maximum(offsets, 0.1) * self._reach / np.sqrt(np.count_nonzero(self._reach))
        )
        n_pairs = min(shape[0] * shape[1] // 2, max(shape[1], _MOST_SIGNS // rows.shape[1]))
        signs, changes = rng.choice([-1.0, 1.0], (n_pairs, rows.shape[1])) * (self._reach > 0), []
        for part in row_slices(signs, shape[1] // 2):
            if time.monotonic() >= deadline:
                return
            probes = centres[:, None] + sizes * np.vstack([signs[part], -signs[part]])
            ahead, behind = np.hsplit(self._values(probes.clip(box[0][:, None], box[1][:, None]), labels), 2)
            changes.append(ahead - behind)
        # Labels are a noisy measure, so the directions that the probes hardly span are left out.
        slopes = np.linalg.lstsq(signs, np.hstack(changes).T, 0.01 if self._leads else 0.2)[0].T
        self._sums[indices] += n_pairs * slopes / np.maximum(np.linalg.norm(slopes, axis=1)[:, None], 1e-300)

    def _values(self, probes: Floats, labels: Codes) -> Floats:
        if self._leads:
            return self._leads(probes, labels)
        answers = self._problem.predict(probes.reshape(-1, probes.shape[2]))
        return np.asarray(answers.reshape(len(probes), -1) == labels, np.float64)

    def _boundary(
        self, rows: Floats, labels: Codes, step: Floats, witnesses: Floats, box: tuple[Floats, Floats]
    ) -> Floats:
        """A line search: along the best step so far if that reaches another label, else to the witness."""
        outer = np.where((self._reach > 0) & ~np.isnan(witnesses - rows), witnesses, rows)
        for times in _STRETCHES:
            further = np.clip(rows + times * step, *box)
            outer = np.where((self._problem.predict(further) != labels)[:, None], further, outer)
        inner = rows
        for _ in range(_HALVINGS):
            middle = inner + (outer - inner) / 2
            is_other = (self._problem.predict(middle) != labels)[:, None]
            inner, outer = np.where(is_other, inner, middle), np.where(is_other, middle, outer)
        return outer
