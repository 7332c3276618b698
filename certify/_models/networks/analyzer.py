"""Attacks and proofs for one network under one threat, in rounds that cost more and more."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify._core.arrays import Floats, Indices, Mask
from certify._core.rows import to_numpy
from certify._threat import Moves
from certify._threat.tensors import InputRegion

from ..problem import Unsupported
from ..timing import OutOfTime
from .attack import AttackRecord, AttackSettings, PGDAttack
from .branch_and_bound import PROOF_ROUNDS, prove_in_batches
from .classifier import TorchClassifier
from .estimators import predicted_numbers
from .inputs import as_batch_size, batches
from .modules import evaluating, seeded, without_autocast
from .tracing import Trace, traced

_ATTACKS = {
    0: AttackSettings(10, None, 1),
    1: AttackSettings(20, None, 4),
    2: AttackSettings(40, None, 15),
    4: AttackSettings(100, None, 30),
}
"""The settings of the rounds that attack."""
_MOST_COMPARED_VALUES = 2**23


class _TimeCheck:
    """Call it between pieces of work. It raises if another piece like the last would end too late."""

    def __init__(self, deadline: float) -> None:
        self.deadline, self.last = deadline, time.monotonic()

    def __call__(self) -> None:
        before, self.last = self.last, time.monotonic()
        if 2 * self.last - before > self.deadline:
            raise OutOfTime


class NetworkAnalyzer:
    """Attacks rows and proves them safe. Rows are flat, and labels are numbers of the network's outputs.

    The `moves` of a call stand in for the analyzer's own. They have the same radius, and may fix more
    columns.
    """

    n_rounds = len(PROOF_ROUNDS)

    def __init__(self, classifier: TorchClassifier, moves: Moves) -> None:
        self.classifier, self.moves = classifier, moves
        self.trace: Trace | None = None
        """It is made for the first proof, on that proof's rows."""
        self.obstacle: str | None = "a free column has no bounds" if moves.unbounded.any() else None
        """The reason why nothing can be proved, if any. One that appears late voids the earlier proofs."""

    @property
    def precision(self) -> str:
        return str(self.classifier.dtype).removeprefix("torch.")

    def outputs(self, rows: NDArray[Any]) -> Indices:
        with self._evaluating():
            return predicted_numbers(self.classifier, rows)

    def attack(
        self,
        rows: Floats,
        labels: Indices,
        round_index: int,
        rng: np.random.Generator,
        deadline: float = math.inf,
        moves: Moves | None = None,
    ) -> tuple[Mask, Floats]:
        """Return which rows PGD breaks by the deadline, and the examples."""
        broken, examples = np.zeros(len(rows), bool), rows.astype(np.float64)
        if round_index not in _ATTACKS:
            return broken, examples
        classifier = copy.copy(self.classifier)
        classifier.check_time = _TimeCheck(deadline)
        with self._evaluating(), seeded(rng, classifier.device) as generator, suppress(OutOfTime):
            # A slow model finishes a few rows at a time, since the deadline may come before it has seen all.
            for part in batches(np.arange(len(rows)), classifier.rows_per_pass or len(rows)):
                record = AttackRecord(classifier, rows[part], labels[part], moves or self.moves, [])
                attack = PGDAttack(record, _ATTACKS[round_index], generator)
                if classifier.rows_per_pass:
                    attack.most_rivals_ranked = 0
                try:
                    attack.run(np.array([self.moves.radius]), self._batch_size, lambda _: None)
                finally:
                    broken[part], examples[part] = np.isfinite(record.broken_at), record.examples
        return broken, examples

    def prove(
        self,
        rows: NDArray[Any],
        labels: Indices,
        round_index: int,
        deadline: float = math.inf,
        moves: Moves | None = None,
    ) -> tuple[Mask, Floats]:
        """Return which rows are proved safe by the deadline, and the point at which each bound was least."""
        safe, points, check_time = np.zeros(len(rows), bool), rows.astype(np.float64), _TimeCheck(deadline)
        if self.obstacle is not None or not len(rows):
            return safe, points
        region = InputRegion.around(rows, moves or self.moves, self.classifier.device)
        try:
            with self._evaluating(), suppress(OutOfTime):
                self.trace = self.trace or self._checked_trace(region, check_time)
                numbers = self.trace.network.constant(labels).long()
                for batch, proved, tightest in prove_in_batches(
                    self.trace.network, region, numbers, PROOF_ROUNDS[round_index], check_time
                ):
                    self._compare(self.trace, tightest[proved], check_time)
                    self._compare(self.trace, region.take(batch).take(proved).corners(2), check_time)
                    safe[batch], points[batch] = to_numpy(proved), to_numpy(tightest)
        except Unsupported as reason:
            self.obstacle, safe[:] = str(reason), False
        return safe, points

    def logits(self, points: Floats) -> tuple[Floats, Floats]:
        """Return each class's score as the proofs read it, and how far rounding may move it.

        Call it after a proof. It sets `obstacle` if the module's own scores differ.
        """
        assert self.trace is not None
        given = torch.tensor(points, device=self.classifier.device)
        with self._evaluating():
            try:
                self._compare(self.trace, given, _TimeCheck(math.inf))
            except Unsupported as reason:
                self.obstacle = str(reason)
            parts = map(self.trace.logits, torch.split(given, self._compared_at_once(self.trace)))
            logits, tolerance = (to_numpy(torch.cat(values)) for values in zip(*parts, strict=True))
        return logits, tolerance

    def _checked_trace(self, region: InputRegion, check_time: _TimeCheck) -> Trace:
        """Trace the module, and compare the two in the largest and the smallest batch.

        A module may read the size of its batch.
        """
        check_time()
        trace = traced(self.classifier, region.centers[:, 0].to(self.classifier.working_dtype), check_time)
        size = self._compared_at_once(trace)
        self._compare(trace, region.centers[:size, 0], check_time)
        self._compare(trace, region.corners(-(-size // len(region.centers)))[:size], check_time)
        with suppress(RuntimeError, IndexError, ValueError):  # A `squeeze()` can make it fail on one row.
            self._compare(trace, region.centers[:1, 0], check_time)
        return trace

    def _compare(self, trace: Trace, points: Tensor, check_time: _TimeCheck) -> None:
        for part in batches(np.arange(len(points)), self._compared_at_once(trace)):
            check_time()
            trace.require_same_scores(points[part])

    def _compared_at_once(self, trace: Trace) -> int:
        return max(2, min(self._batch_size, _MOST_COMPARED_VALUES // sum(trace.network.sizes)))

    @property
    def _batch_size(self) -> int:
        return self.classifier.rows_per_pass or as_batch_size(None, self.classifier.n_values)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with without_autocast(), evaluating(self.classifier.model):
            yield
