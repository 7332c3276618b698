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
from certify._threat.tensors import InputRegion, RegionParts

from ..problem import Unsupported
from ..timing import OutOfTime
from .attack import AttackRecord, AttackSettings, PGDAttack
from .classifier import TorchClassifier
from .estimators import predicted_numbers
from .inputs import as_batch_size, batches
from .modules import evaluating, seeded, without_autocast
from .proofs import PROOF_ROUNDS, Proofs, ProofSettings, prove_in_batches
from .tracing import Trace, traced

_ATTACKS = {
    0: AttackSettings(10, None, 1),
    1: AttackSettings(20, None, 4),
    2: AttackSettings(40, None, 15),
    4: AttackSettings(100, None, 30),
}
"""The settings of the rounds that attack."""
_HOPS_TOGETHER = 4
_MOST_COMPARED_VALUES = 2**23
_FIRST_BOX_SPLITS, _MOST_BOX_CELLS = 32, 2**21
_TINY = 1e-100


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
    columns. With a `target`, only that output is a success.
    """

    n_rounds = len(PROOF_ROUNDS)

    def __init__(self, classifier: TorchClassifier, moves: Moves, target: int | None = None) -> None:
        self.classifier, self.moves, self.target = classifier, moves, target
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
                record = AttackRecord(
                    classifier, rows[part], labels[part], moves or self.moves, [], self.target
                )
                attack = PGDAttack(record, _ATTACKS[round_index], generator)
                if classifier.rows_per_pass:
                    attack.most_rivals_ranked = 0
                else:
                    attack.most_hops_together = _HOPS_TOGETHER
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
        """Return which rows are proved safe by the deadline, and the point at which each bound was least.

        A proof may come upon an attack, which is then the row's point.
        """
        safe, points, check_time = np.zeros(len(rows), bool), rows.astype(np.float64), _TimeCheck(deadline)
        if self.obstacle is not None or not len(rows):
            return safe, points
        moves = moves or self.moves
        try:
            with self._evaluating(), suppress(OutOfTime):
                if moves.has_rules:
                    self._prove_parts(
                        RegionParts.around(rows, moves), labels, round_index, check_time, safe, points
                    )
                else:
                    region = InputRegion.around(rows, moves, self.classifier.device)
                    for batch, proofs in self._proofs(region, labels, PROOF_ROUNDS[round_index], check_time):
                        safe[batch], points[batch] = to_numpy(proofs.proved), to_numpy(proofs.tightest)
        except Unsupported as reason:
            self.obstacle, safe[:] = str(reason), False
        if not moves.has_rules and not safe.all():
            points[~safe] = moves.pulled_in(rows[~safe].astype(np.float64), np.nan_to_num(points[~safe]))
        return safe, points

    def are_attacks(self, rows: Floats, labels: Indices, points: Floats, moves: Moves | None = None) -> Mask:
        """Tell which of the points are allowed for their rows, and succeed."""
        record = AttackRecord(self.classifier, rows, labels, moves or self.moves, [], self.target)
        with self._evaluating():
            for batch in batches(np.flatnonzero((points != rows).any(axis=1)), self._batch_size):
                record.offer(batch, points[batch], record.moves)
        return np.asarray(np.isfinite(record.broken_at))

    def _proofs(
        self, region: InputRegion, labels: Indices, settings: ProofSettings, check_time: _TimeCheck
    ) -> Iterator[tuple[slice, Proofs]]:
        """Yield proofs in batches, each once the module has agreed with its trace where it matters."""
        self.trace = self.trace or self._checked_trace(region, check_time)
        network = self.trace.network
        numbers = network.constant(labels).long()
        for batch, proofs in prove_in_batches(network, region, numbers, settings, check_time, self.target):
            self._compare(self.trace, proofs.tightest[proofs.proved], check_time)
            self._compare(self.trace, region.take(batch).take(proofs.proved).corners(2), check_time)
            yield batch, proofs

    def _prove_parts(
        self,
        whole: RegionParts,
        labels: Indices,
        round_index: int,
        check_time: _TimeCheck,
        safe: Mask,
        points: Floats,
    ) -> None:
        """Fill in `safe` and `points` under rules: first by splitting the rows' boxes, then the ReLUs."""
        device, settings = self.classifier.device, PROOF_ROUNDS[round_index]
        is_open = np.ones(len(labels), bool)
        if round_index and RegionParts.are_worth_splitting(whole.moves):
            n_splits = _FIRST_BOX_SPLITS * 4 ** (round_index - 1)
            size = max(1, _MOST_BOX_CELLS // (n_splits * whole.moves.n_columns))
            for rows in batches(np.arange(len(labels)), size):
                parts = whole.take(np.isin(whole.owners, rows))
                is_open[self._split_boxes(parts, labels, n_splits, check_time, safe, points)] = False
            if settings.n_splits is None:
                return
        if len(parts := whole.take(is_open[whole.owners] & whole.is_covered)):
            for batch, proofs in self._proofs(
                parts.region(device), labels[parts.owners], settings, check_time
            ):
                rows = parts.owners[batch]
                safe[rows], points[rows] = to_numpy(proofs.proved), to_numpy(proofs.tightest)

    def _split_boxes(
        self,
        parts: RegionParts,
        labels: Indices,
        n_splits: int,
        check_time: _TimeCheck,
        safe: Mask,
        points: Floats,
    ) -> Indices:
        """Split each box that is not proved, up to `n_splits` for a row. Return the rows that are decided."""
        moves, rows, spent = parts.moves, parts.owners, np.zeros(len(labels))
        is_broken = np.zeros(len(labels), bool)
        while len(parts):
            region, own = parts.region(self.classifier.device), labels[parts.owners]
            found = [proofs for _, proofs in self._proofs(region, own, PROOF_ROUNDS[1], check_time)]
            proved, tightest, slopes = (to_numpy(torch.cat(part)) for part in zip(*found, strict=True))
            is_open = ~(proved & parts.is_covered)
            if not spent.any():
                points[rows] = tightest
            parts, tried = parts.take(is_open), parts.take(is_open).allowed_near(tightest[is_open])
            if len(parts) and (hits := self.are_attacks(parts.rows, own[is_open], tried, moves)).any():
                is_broken[parts.owners[hits]], points[parts.owners[hits]] = True, tried[hits]
            spent += np.bincount(parts.owners, minlength=len(spent))
            spent[is_broken] = np.inf
            kept = spent[parts.owners] <= n_splits
            parts, stuck = parts.take(kept).split(self._importances(slopes[is_open][kept]))
            spent[stuck] = np.inf
            safe[rows] = (spent[rows] <= n_splits) & ~np.isin(rows, parts.owners)
        return rows[safe[rows] | is_broken[rows]]

    def _importances(self, slopes: Floats) -> Floats:
        """Rate each column for a split. One with no slope in the bound may still loosen many ReLUs' lines."""
        assert self.trace is not None
        paths = to_numpy(self.trace.network.path_weights(0))
        sizes = np.nan_to_num(np.abs(slopes), posinf=0)
        scales = sizes.sum(axis=1, keepdims=True) / (paths.sum() + _TINY)
        return np.asarray(sizes + np.nan_to_num(scales * paths) + _TINY)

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
