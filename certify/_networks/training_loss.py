"""Turning the loss that an attack found into a proved one."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .allowance import Mask
from .examiner import Examiner, Outputs

_FIRST_BATCH, _LARGEST_BATCH = 16, 1024
_LAST_EFFORT = 4


def proved_failures(
    examiner: Examiner,
    rows: NDArray[Any],
    labels: Outputs,
    broken: Mask,
    max_loss: float | None,
    seconds: float,
    rng: np.random.Generator,
) -> tuple[Mask, bool] | None:
    """The rows that are not proved safe, and whether each of them is broken.

    None if any is left undecided, unless they make a share of at most `max_loss` even so. The rows are taken
    in random order, so that the first few show when the proof is too loose or too slow to be worth going on.
    """
    started, broken, failed = time.monotonic(), broken.copy(), np.ones(len(rows), bool)
    waiting, size, deadline = rng.permutation(np.flatnonzero(~broken)), _FIRST_BATCH, started + seconds
    n_open, n_done, n_undecided = len(waiting), 0, 0
    spare = 0.0 if max_loss is None else max(0.0, max_loss * len(rows) - int(broken.sum()))
    while n_done < n_open and examiner.obstacle is None:
        batch = waiting[n_done : n_done + size]
        n_done, size = n_done + len(batch), min(2 * size, _LARGEST_BATCH)
        for effort in range(_LAST_EFFORT + 1):
            if effort > 1:  # The caller's attack stands for the first ones.
                found = examiner.attack(rows[batch], labels[batch], effort, rng, deadline)[0]
                broken[batch[found]], batch = True, batch[~found]
            safe = examiner.prove(rows[batch], labels[batch], effort, deadline)
            failed[batch[safe]], batch = False, batch[~safe]
        n_undecided += len(batch)
        expected = spare * n_done / n_open
        is_too_loose = n_undecided > min(spare, expected + 3 * math.sqrt(expected) + 1)
        is_too_slow = n_done > _FIRST_BATCH and (time.monotonic() - started) * n_open / n_done > 4 * seconds
        if is_too_loose or is_too_slow or time.monotonic() > deadline:
            break
    is_exact = np.array_equal(failed, broken)
    is_enough = max_loss is not None and int(failed.sum()) / len(rows) <= max_loss
    return (failed, is_exact) if is_exact or is_enough else None
