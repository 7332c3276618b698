"""A trained network's robust loss: what an attack finds, and a proof of it where there is one."""

import math
import time
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certify._core.assumptions import Assumption

from .allowance import Allowance, Mask
from .arguments import as_batch_size
from .attack.findings import Findings
from .attack.search import Plan, search_and_warn
from .classifier import Classifier
from .examiner import Examiner, Outputs
from .model_state import evaluating, seeded, without_autocast

Direction = Literal["exact", "upper", "lower"]

_FIRST_BATCH, _LARGEST_BATCH = 16, 1024
_ATTACKING_EFFORT, _LAST_EFFORT = 2, 4


def measured_loss(
    classifier: Classifier,
    rows: NDArray[Any],
    labels: Outputs,
    radius: float,
    allowance: Allowance,
    plan: Plan,
    proof_time: float,
    max_loss: float | None,
    rng: np.random.Generator,
    progress: bool | None,
) -> tuple[Mask, Direction, tuple[str, ...]]:
    """The rows that count against the network, the side on which they bound its loss, and the assumptions."""
    found = Findings(classifier, rows, labels, allowance, [])
    with without_autocast(), evaluating(classifier.model), seeded(rng, classifier.device) as generator:
        search_and_warn(
            found, plan, np.array([radius]), as_batch_size(None, rows.shape[1]), generator, progress
        )
    broken = np.isfinite(found.broken_at)
    is_hopeless = max_loss is not None and int(broken.sum()) / len(rows) > max_loss
    if proof_time and not is_hopeless:
        examiner = Examiner(classifier, radius, allowance)
        if proof := _proved_failures(examiner, rows, labels, broken, max_loss, proof_time, rng):
            return *proof, (Assumption.PLAIN_ARITHMETIC,)
    return broken, "lower", found.troubles()


def _proved_failures(
    examiner: Examiner,
    rows: NDArray[Any],
    labels: Outputs,
    broken: Mask,
    max_loss: float | None,
    seconds: float,
    rng: np.random.Generator,
) -> tuple[Mask, Direction] | None:
    """The rows that are not proved safe: an exact loss if each of them is broken.

    None if any is left undecided, unless they make a share of at most `max_loss` even so. The rows are taken
    in random order, so that the first few show when the proof is too loose or too slow to be worth going on.
    """
    started, broken, failed = time.monotonic(), broken.copy(), np.ones(len(rows), bool)
    waiting, size, deadline = rng.permutation(np.flatnonzero(~broken)), _FIRST_BATCH, started + seconds
    n_open, n_done, n_undecided = len(waiting), 0, 0
    spare = 0.0 if max_loss is None else max(0.0, max_loss * len(rows) - int(broken.sum()))
    while n_done < n_open:
        batch = waiting[n_done : n_done + size]
        n_done, size = n_done + len(batch), min(2 * size, _LARGEST_BATCH)
        for effort in range(_LAST_EFFORT + 1):
            if effort == _ATTACKING_EFFORT:  # The caller's attack was a quick one.
                found = examiner.attack(rows[batch], labels[batch], effort, rng, deadline)[0]
                broken[batch[found]], batch = True, batch[~found]
            safe = examiner.prove(rows[batch], labels[batch], effort, deadline)[0]
            if examiner.obstacle is not None:
                return None
            failed[batch[safe]], batch = False, batch[~safe]
        n_undecided += len(batch)
        expected = spare * n_done / n_open
        is_too_loose = n_undecided > min(spare, expected + 3 * math.sqrt(expected) + 1)
        is_too_slow = n_done > _FIRST_BATCH and (time.monotonic() - started) * n_open / n_done > 4 * seconds
        if is_too_loose or is_too_slow or time.monotonic() > deadline:
            break
    is_exact = np.array_equal(failed, broken)
    is_enough = max_loss is not None and int(failed.sum()) / len(rows) <= max_loss
    return (failed, "exact" if is_exact else "upper") if is_exact or is_enough else None
