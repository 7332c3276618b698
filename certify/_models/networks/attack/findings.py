"""The record of an attack, and the checks that a point passes to enter it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import to_numpy
from certify._core.wording import counted

from ..allowance import Allowance
from ..classifier import Classifier
from .ascent import Run
from .losses import DRAWS_OF_A_RANDOM_MODEL
from .rounding import rounded_inwards

Indices = NDArray[np.intp]


class Findings:
    """Rows are flat and stay in host memory. `labels` are the model's outputs; -1 stands for none of them."""

    def __init__(
        self,
        classifier: Classifier,
        rows: NDArray[Any],
        labels: NDArray[np.int64],
        allowance: Allowance,
        starts: list[NDArray[Any]],
    ) -> None:
        self.classifier, self.rows, self.labels = classifier, rows, labels
        self.allowance, self.starts = allowance, starts
        working_type = to_numpy(classifier.tensor(rows[:1])).dtype
        self.examples = rows.astype(np.result_type(working_type, rows, *starts))
        self.broken_at = np.full(len(rows), np.inf)
        self.best_moves, self.best_margins = np.zeros(rows.shape, working_type), np.full(len(rows), -np.inf)
        self.flat, self.overflowed, self.undefined = np.zeros((3, len(rows)), bool)

    def unbroken(self) -> Indices:
        return np.flatnonzero(np.isinf(self.broken_at))

    def judge_unmoved(self, batch_size: int, *, single_draw: bool) -> None:
        # A row that a random model gets wrong only now and then is still worth attacking.
        draws = 1 if single_draw or self.classifier.is_steady else DRAWS_OF_A_RANDOM_MODEL
        wrong = np.tile(self.labels < 0, (draws, 1))
        for batch in batches(np.arange(len(self.rows)), batch_size):
            wrong[:, batch] |= [self._is_wrong(batch, self.rows[batch]) for _ in range(draws)]
        self.clean_error, self.broken_at[wrong.all(0)] = float(wrong.mean()), 0

    def record(self, batch: Indices, run: Run, radius: float) -> None:
        self.flat[batch] |= to_numpy(run.flat)
        self.overflowed[batch] |= to_numpy(run.overflowed.bool())
        moves, margins = to_numpy(run.moves), to_numpy(run.margins)
        better = margins > self.best_margins[batch]
        self.best_moves[batch[better]], self.best_margins[batch[better]] = moves[better], margins[better]
        if (leading := margins >= 0).any():
            rows, dtype = self.rows[batch[leading]], self.classifier.dtype
            points = rounded_inwards(rows, moves[leading], radius, self.allowance, dtype)
            self.offer(batch[leading], points.astype(self.examples.dtype), radius)

    def offer(self, batch: Indices, points: NDArray[Any], radius: float) -> None:
        """The only way for a moved row to count: ball, box and label are checked on the point as stored."""
        proven = self.allowance.allows(self.rows[batch], points, radius) & self._is_wrong(batch, points)
        self.examples[batch[proven]], self.broken_at[batch[proven]] = points[proven], radius

    def judge_afresh(self, batch_size: int) -> None:
        """Of many moves against a random model some succeed by luck, so one new draw decides."""
        for batch in batches(np.flatnonzero((self.examples != self.rows).any(1)), batch_size):
            lucky = batch[~self._is_wrong(batch, self.examples[batch])]
            self.examples[lucky], self.broken_at[lucky] = self.rows[lucky], np.inf

    def troubles(self) -> tuple[str, ...]:
        marked = {
            "Gradients vanished at {}, so a random search was added there": self.flat,
            "Gradients were not finite at {}, so a random search was added there": self.overflowed,
            "The model returned NaN at {}, which does not count as a success": self.undefined,
        }
        serious = [
            text.format(counted(int(rows.sum()), "row")) for text, rows in marked.items() if rows.any()
        ]
        if not self.classifier.is_steady:
            serious.append(
                "The model's outputs are random, or depend on the other rows of a batch, so gradients were "
                "averaged and each example was judged on one fresh draw"
            )
        troubles = [f"{trouble}. The true risk may be far higher." for trouble in serious]
        if self.classifier.is_saturated:
            troubles.append("Gradients vanish in the final softmax or sigmoid, so the attack used its input.")
        return tuple(troubles)

    def _is_wrong(self, batch: Indices, points: NDArray[Any]) -> NDArray[np.bool_]:
        predicted = to_numpy(self.classifier.predict(self.classifier.tensor(points)))
        self.undefined[batch] |= predicted < 0
        wrong: NDArray[np.bool_] = (predicted >= 0) & (predicted != self.labels[batch])
        return wrong


def batches(indices: Indices, size: int) -> list[Indices]:
    """Of nearly one size, and none larger than `size`."""
    return np.array_split(indices, -(-len(indices) // size)) if len(indices) else []
