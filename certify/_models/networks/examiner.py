"""Attacks and proofs for one network under one threat, at an effort that the caller raises."""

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

from certify._core.rows import to_numpy

from .allowance import Allowance, Floats, Mask
from .arguments import as_batch_size
from .attack.findings import Findings, batches
from .attack.search import Search
from .classifier import Classifier
from .model_state import evaluating, seeded, without_autocast
from .predictions import predicted_numbers
from .proof.efforts import EFFORTS, proofs
from .proof.network import Unsupported
from .proof.region import Region
from .proof.tracing import Trace, traced

Outputs = NDArray[np.int64]

_ATTACKS = {0: (10, 1), 1: (20, 4), 2: (40, 15), 4: (100, 30)}
"""Steps and restarts, at the efforts that attack."""
_MOST_COMPARED_VALUES = 2**23


class _OutOfTime(Exception):
    pass


class _Timer:
    """Called between pieces of work. It raises if another piece like the last would end too late."""

    def __init__(self, deadline: float) -> None:
        self.deadline, self.last = deadline, time.monotonic()

    def __call__(self) -> None:
        before, self.last = self.last, time.monotonic()
        if 2 * self.last - before > self.deadline:
            raise _OutOfTime


class Examiner:
    """Rows are flat, and labels are the numbers of the network's outputs."""

    n_efforts = len(EFFORTS)

    def __init__(self, classifier: Classifier, radius: float, allowance: Allowance) -> None:
        self.classifier, self.radius, self.allowance = classifier, radius, allowance
        self.trace: Trace | None = None
        """Made for the first proof, on its rows."""
        self.obstacle: str | None = "a free column has no bounds" if allowance.unbounded.any() else None
        """Why nothing can be proved, if so. One that appears later also voids the proofs before it."""

    @property
    def precision(self) -> str:
        return str(self.classifier.dtype).removeprefix("torch.")

    def outputs(self, rows: NDArray[Any]) -> Outputs:
        with self._evaluating():
            return predicted_numbers(self.classifier, rows)

    def attack(
        self,
        rows: Floats,
        labels: Outputs,
        effort: int,
        rng: np.random.Generator,
        deadline: float = math.inf,
        allowance: Allowance | None = None,
    ) -> tuple[Mask, Floats]:
        """Return which rows PGD breaks, and the examples. An `allowance` stands in for the examiner's."""
        broken, examples = np.zeros(len(rows), bool), rows.astype(np.float64)
        if effort not in _ATTACKS:
            return broken, examples
        classifier, (steps, restarts) = copy.copy(self.classifier), _ATTACKS[effort]
        classifier.checkpoint = _Timer(deadline)
        with self._evaluating(), seeded(rng, classifier.device) as generator, suppress(_OutOfTime):
            # A slow model finishes a few rows at a time, since the deadline may come before it has seen all.
            for part in batches(np.arange(len(rows)), classifier.rows_per_pass or len(rows)):
                found = Findings(classifier, rows[part], labels[part], allowance or self.allowance, [])
                search = Search(found, steps, None, restarts, generator)
                if classifier.rows_per_pass:
                    search.most_rivals_ranked = 0
                try:
                    search.run(np.array([self.radius]), self._batch_size, lambda _: None)
                finally:
                    broken[part], examples[part] = np.isfinite(found.broken_at), found.examples
        return broken, examples

    def prove(
        self,
        rows: NDArray[Any],
        labels: Outputs,
        effort: int,
        deadline: float = math.inf,
        allowance: Allowance | None = None,
    ) -> tuple[Mask, Floats]:
        """Return which rows are shown by the deadline to keep their label wherever the attacker moves them,
        and for those the point at which the bound was tightest."""
        safe, points, timer = np.zeros(len(rows), bool), rows.astype(np.float64), _Timer(deadline)
        if self.obstacle is not None or not len(rows):
            return safe, points
        region = Region.around(rows, self.radius, allowance or self.allowance, self.classifier.device)
        try:
            with self._evaluating(), suppress(_OutOfTime):
                self.trace = self.trace or self._checked_trace(region, timer)
                numbers = self.trace.network.constant(labels).long()
                for batch, proved, tightest in proofs(
                    self.trace.network, region, numbers, EFFORTS[effort], timer
                ):
                    self._compare(self.trace, tightest[proved], timer)
                    self._compare(self.trace, region.take(batch).take(proved).corners(2), timer)
                    safe[batch], points[batch] = to_numpy(proved), to_numpy(tightest)
        except Unsupported as reason:
            self.obstacle, safe[:] = str(reason), False
        return safe, points

    def logits(self, points: Floats) -> tuple[Floats, Floats]:
        """After a proof: each class's score as the proof reads it, and how far rounding may move it.

        Sets the obstacle if the module's own scores are others.
        """
        assert self.trace is not None
        given = torch.tensor(points, device=self.classifier.device)
        with self._evaluating():
            try:
                self._compare(self.trace, given, _Timer(math.inf))
            except Unsupported as reason:
                self.obstacle = str(reason)
            parts = map(self.trace.logits, torch.split(given, self._compared_at_once(self.trace)))
            logits, tolerance = (to_numpy(torch.cat(values)) for values in zip(*parts, strict=True))
        return logits, tolerance

    def _checked_trace(self, region: Region, timer: _Timer) -> Trace:
        """The module is also asked in the largest and the smallest batch, whose size it may read."""
        timer()
        trace = traced(self.classifier, region.centers[:, 0].to(self.classifier.working_dtype), timer)
        size = self._compared_at_once(trace)
        self._compare(trace, region.centers[:size, 0], timer)
        self._compare(trace, region.corners(-(-size // len(region.centers)))[:size], timer)
        with suppress(RuntimeError, IndexError, ValueError):  # A `squeeze()` can make it fail on one row.
            self._compare(trace, region.centers[:1, 0], timer)
        return trace

    def _compare(self, trace: Trace, points: Tensor, timer: _Timer) -> None:
        for part in batches(np.arange(len(points)), self._compared_at_once(trace)):
            timer()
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
