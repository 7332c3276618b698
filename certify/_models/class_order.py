"""Noticing a model whose classes stand for other labels than they were taken for."""

import numpy as np
from numpy.typing import NDArray

_STANDARD_ERRORS = 3


def better_order(
    answers: NDArray[np.integer], labels: NDArray[np.integer], n_classes: int, *, is_guessed: bool
) -> NDArray[np.int64] | None:
    """Return the label of each class in an order that fits the rows far better, if there is one.

    Each cycle of classes is judged on its own rows, so that two rare ones are noticed. Unless the given order
    `is_guessed`, the mean recall must rise too: a model that favours a rare class is only a poor one.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    used, places = np.unique(np.append(answers, labels), return_inverse=True)
    counts, own = np.zeros((len(used), len(used))), np.arange(len(used))
    np.add.at(counts, (places[: len(answers)], places[len(answers) :]), 1)
    best = linear_sum_assignment(counts + np.eye(len(used)) / 2, maximize=True)[1]
    cycles = connected_components(coo_array((own + 1, (own, best))), directed=False)[1]
    before, after = (np.bincount(cycles, counts[own, order]) for order in (own, best))
    # The best of many orders gains by chance too, and the more so the more classes it moves.
    errors_squared = _STANDARD_ERRORS**2 + np.bincount(cycles) * np.log(len(used))
    is_better = after - before > np.sqrt(errors_squared * (after + before))
    if not is_guessed:
        recalls = counts / np.maximum(counts.sum(axis=0), 1)
        is_better &= np.bincount(cycles, recalls[own, best] - recalls[own, own]) > 0
    if not is_better.any():
        return None
    order = np.arange(n_classes)
    order[used] = used[best]
    return order
