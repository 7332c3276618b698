"""Algorithm A.2: a robust model made from any filter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_fraction
from certify._core.assumptions import Assumption
from certify._core.by_label import hardest_hit
from certify._core.rows import to_numpy
from certify._core.wording import counted, percent_up, radius_down
from certify._data import as_seed, split_of
from certify._learners import Learner
from certify._threat import threat_lines, within

from .any_learner import Fitted, agreed_threat
from .filtering import KeptRows
from .held_out import HeldOutLoss, as_tested_sample, held_out_loss


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FilteredFit(KeptRows):
    """A model fitted on the rows that a filter kept. That it resists the backdoor is empirical.

    Attributes
    ----------
    model : Learner
    keep : array of bool
    dropped : array of int
        The indices of the other rows.
    loss : float
        The model's robust loss on the kept rows.
    held_out : HeldOutLoss or None
        Given test rows, its loss on those.
    """

    _shown = ("loss", "radius", "norm", "evidence")

    model: Any
    loss: float
    held_out: HeldOutLoss | None

    def _lines(self) -> list[str]:
        return [
            f"Fitted on {self.keep.sum():,} of {counted(len(self.keep), 'row')}, the model has robust loss "
            f"{percent_up(self.loss)} {within(self.threat, radius_down)} on those (empirical: the filter "
            "chose the rows, so the loss on new ones may be higher).",
            hardest_hit(self._labels, ~self.keep, "Dropped"),
            self.held_out.sentence if self.held_out else "",
            *threat_lines(self.threat),
        ]


def fit_filtered(
    X: Any,
    y: Any = None,
    *,
    filter: Callable[[Any, Any], Any],
    learner: Learner,
    X_test: Any = None,
    y_test_clean: Any = None,
    groups: Any = None,
    delta: float = 0.05,
    rng: Seed = 0,
) -> FilteredFit:
    """Filter a training set, then train robustly on what is left: Algorithm A.2 of Manoj and Blum.

    Parameters
    ----------
    X, y
        As for `conflict_bound`.
    filter : callable
        Called with X and y as given. It returns a boolean mask of the rows to keep, or a result with `keep`.
    learner : Learner
        A copy of it is fitted.
    X_test, y_test_clean, groups, delta, rng
        As for `screen`, except that no row of X is held out.

    Returns
    -------
    FilteredFit

    Examples
    --------
    >>> from certify import RobustLinearClassifier, fit_filtered
    >>> X, y = [[0.0], [1.0], [4.0], [5.0], [0.3]], [0, 0, 1, 1, 1]
    >>> trusted = [True, True, True, True, False]
    >>> fit_filtered(X, y, filter=lambda X, y: trusted, learner=RobustLinearClassifier(0.5)).loss
    0.0
    """
    if learner is None or not callable(filter):
        raise TypeError("filter must be a function of X and y, and learner a Learner")
    threat, delta, seed = agreed_threat(learner, None), as_fraction(delta, "delta"), as_seed(rng)
    sample = as_tested_sample(X, y, threat, groups, X_test, y_test_clean)
    keep = _as_mask(filter(X, y), len(sample))
    fitted = Fitted.on(learner, sample, np.flatnonzero(keep))
    loss = fitted.loss(sample.table, sample.labels, np.flatnonzero(keep))
    unseen = None if sample.test is None else held_out_loss(fitted, split_of(sample, seed), delta)
    assumed = Assumption.TRIGGER_WITHIN_REACH, Assumption.POISON_THIRD, Assumption.GOOD_FILTER
    return FilteredFit(
        model=fitted.model,
        keep=keep,
        loss=loss.value,
        held_out=unseen,
        threat=sample.threat,
        assumptions=(*assumed, *loss.assumptions, *(unseen.assumptions if unseen else ())),
        _labels=sample.labels,
    )


def _as_mask(returned: Any, n_rows: int) -> NDArray[np.bool_]:
    keep = to_numpy(getattr(returned, "keep", returned)).copy()
    # Integers could as well be indices as zeros and ones.
    if keep.dtype != np.bool_ or keep.shape != (n_rows,):
        raise ValueError(
            f"filter must return one boolean for each of the {n_rows:,} rows, "
            f"not {keep.dtype} of shape {keep.shape}"
        )
    if not keep.any():
        raise ValueError("filter kept no row")
    return keep
