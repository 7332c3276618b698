"""A trained network's robust loss: what an attack finds, and a proof of it where there is one."""

import math
import time
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices, Mask
from certify._core.assumptions import Assumption
from certify._threat import Moves

from .analyzer import NetworkAnalyzer
from .attack import AttackRecord, AttackSettings, attack_and_warn
from .classifier import TorchClassifier
from .inputs import as_batch_size
from .modules import evaluating, seeded, without_autocast

Direction = Literal["exact", "upper", "lower"]

_FIRST_BATCH, _LARGEST_BATCH = 16, 1024
_ATTACKING_ROUND, _LAST_ROUND = 2, 4


def measured_loss(
    classifier: TorchClassifier,
    rows: NDArray[Any],
    labels: Indices,
    moves: Moves,
    settings: AttackSettings,
    proof_time: float,
    max_loss: float | None,
    rng: np.random.Generator,
    progress: bool | None,
    target: int | None,
    attacks: Mask,
) -> tuple[Mask, Direction, tuple[str, ...]]:
    """Return the rows that count as errors, the side on which they bound the loss, and the assumptions.

    `max_loss` is a share of the rows that `attacks` marks. The others count if they are wrong as they are.
    """
    record = AttackRecord(classifier, rows, labels, moves, [], target, attacks)
    with without_autocast(), evaluating(classifier.model), seeded(rng, classifier.device) as generator:
        attack_and_warn(
            record,
            settings,
            np.array([moves.radius]),
            as_batch_size(None, rows.shape[1]),
            generator,
            progress,
        )
    broken = np.isfinite(record.broken_at)
    is_hopeless = max_loss is not None and int(broken[attacks].sum()) / attacks.sum() > max_loss
    if proof_time and not is_hopeless:
        analyzer = NetworkAnalyzer(classifier, moves, target)
        moving = (
            (rows, labels, broken) if attacks.all() else (rows[attacks], labels[attacks], broken[attacks])
        )
        if proof := _proved_failures(analyzer, *moving, max_loss, proof_time, rng):
            broken[attacks] = proof[0]
            return broken, proof[1], (Assumption.PLAIN_ARITHMETIC,)
    return broken, "lower", record.warnings()


def _proved_failures(
    analyzer: NetworkAnalyzer,
    rows: NDArray[Any],
    labels: Indices,
    broken: Mask,
    max_loss: float | None,
    seconds: float,
    rng: np.random.Generator,
) -> tuple[Mask, Direction] | None:
    """Return the rows that are not proved safe. They give the exact loss if each of them is broken.

    Return None if any is left undecided, unless they make a share of at most `max_loss` even so. The rows are
    taken in random order, so that the first few show when the proof is too loose or too slow to be worth
    going on.
    """
    started, broken, failed = time.monotonic(), broken.copy(), np.ones(len(rows), bool)
    waiting, size, deadline = rng.permutation(np.flatnonzero(~broken)), _FIRST_BATCH, started + seconds
    n_open, n_done, n_undecided = len(waiting), 0, 0
    spare = 0.0 if max_loss is None else max(0.0, max_loss * len(rows) - int(broken.sum()))
    while n_done < n_open:
        batch = waiting[n_done : n_done + size]
        n_done, size = n_done + len(batch), min(2 * size, _LARGEST_BATCH)
        for round_index in range(_LAST_ROUND + 1):
            if round_index == _ATTACKING_ROUND:  # The caller's attack was a quick one.
                found = analyzer.attack(rows[batch], labels[batch], round_index, rng, deadline)[0]
                broken[batch[found]], batch = True, batch[~found]
            safe, points = analyzer.prove(rows[batch], labels[batch], round_index, deadline)
            if analyzer.obstacle is not None:
                return None
            if len(batch):
                broken[batch] = analyzer.are_attacks(rows[batch], labels[batch], points)
            failed[batch[safe]], batch = False, batch[~safe & ~broken[batch]]
        n_undecided += len(batch)
        expected = spare * n_done / n_open
        is_too_loose = n_undecided > min(spare, expected + 3 * math.sqrt(expected) + 1)
        is_too_slow = n_done > _FIRST_BATCH and (time.monotonic() - started) * n_open / n_done > 4 * seconds
        if is_too_loose or is_too_slow or time.monotonic() > deadline:
            break
    is_exact = np.array_equal(failed, broken)
    is_enough = max_loss is not None and int(failed.sum()) / len(rows) <= max_loss
    return (failed, "exact" if is_exact else "upper") if is_exact or is_enough else None
