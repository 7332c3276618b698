"""Attacks and proofs for one network under one threat, at an effort that the caller raises."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.rows import to_numpy

from .allowance import Allowance, Floats, Mask
from .arguments import as_batch_size
from .attack.findings import Findings
from .attack.search import Search
from .classifier import Classifier
from .model_state import evaluating, seeded, without_autocast
from .predictions import predicted_numbers
from .proof.efforts import EFFORTS, proofs
from .proof.network import Network, Unsupported
from .proof.region import Region
from .proof.tracing import traced

Outputs = NDArray[np.int64]

_ATTACKS = {0: (10, 1), 1: (20, 4), 2: (40, 15), 4: (100, 30)}
"""Steps and restarts, at the efforts that attack."""


class _OutOfTime(Exception):
    pass


class Examiner:
    """Rows are flat, and labels are the numbers of the network's outputs."""

    n_efforts = len(EFFORTS)

    def __init__(self, classifier: Classifier, radius: float, allowance: Allowance) -> None:
        self.classifier, self.radius, self.allowance = classifier, radius, allowance
        self.network: Network | None = None
        self.obstacle: str | None = None
        """Why nothing can be proved, if so."""
        try:
            if allowance.unbounded.any():
                raise Unsupported("a free column has no bounds")
            with self._evaluating():
                self.network = traced(classifier)
        except Unsupported as reason:
            self.obstacle = str(reason)

    @property
    def precision(self) -> str:
        return str(self.classifier.dtype).removeprefix("torch.")

    def outputs(self, rows: NDArray[Any]) -> Outputs:
        with self._evaluating():
            return predicted_numbers(self.classifier, rows)

    def attack(
        self, rows: Floats, labels: Outputs, effort: int, rng: np.random.Generator, deadline: float = math.inf
    ) -> tuple[Mask, Floats]:
        """Which rows PGD breaks, and the examples."""
        found = Findings(self.classifier, rows, labels, self.allowance, [])
        if effort in _ATTACKS and len(rows):
            (steps, restarts), batch_size = _ATTACKS[effort], as_batch_size(None, rows.shape[1])
            with self._evaluating(), seeded(rng, self.classifier.device) as generator, suppress(_OutOfTime):
                search = Search(found, steps, None, restarts, generator)
                search.run(np.array([self.radius]), batch_size, lambda _: _require_time(deadline))
        return np.isfinite(found.broken_at), found.examples.astype(np.float64)

    def prove(self, rows: NDArray[Any], labels: Outputs, effort: int, deadline: float = math.inf) -> Mask:
        """Which rows are shown by the deadline to keep their label, wherever the attacker moves them."""
        safe = np.zeros(len(rows), bool)
        if self.network is not None and len(rows):
            with without_autocast(), suppress(_OutOfTime):
                region = Region.around(rows, self.radius, self.allowance, self.network.device)
                numbers = self.network.constant(labels).long()
                parts = proofs(
                    self.network, region, numbers, EFFORTS[effort], lambda: _require_time(deadline)
                )
                for batch, proved in parts:
                    safe[batch] = to_numpy(proved)
        return safe

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with without_autocast(), evaluating(self.classifier.model):
            yield


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise _OutOfTime
