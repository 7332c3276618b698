"""Algorithm A.2: a robust model made from any filter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import Labels
from certify._core.rows import to_numpy
from certify._core.wording import NORM_NAMES, Evidence, counted, percent_up, with_assumptions
from certify._inputs import Learner
from certify_kernels import Norm

from .held_out import HeldOutLoss, HeldOutRows
from .presenting import hardest_hit, plot_by_label
from .training import Examples, ball_of, fitted_copy, measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ASSUMPTIONS = (
    "At most a third of the rows are poison, and each trigger is within the learner's radius.",
    "For some ε of at most 10%, the filter keeps all but ε of the clean rows, and leaves rows whose least "
    "robust loss is of the order of ε. Nothing can check this.",
)


@dataclass(frozen=True, eq=False)
class FilteredFit:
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

    model: Any = field(repr=False)
    keep: NDArray[np.bool_] = field(repr=False)
    loss: float
    radius: float
    norm: Norm
    held_out: HeldOutLoss | None = field(repr=False)
    assumptions: tuple[str, ...] = field(repr=False)
    _labels: Labels = field(repr=False)
    evidence: Evidence = "empirical"

    @property
    def dropped(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.keep)

    def __str__(self) -> str:
        claim = (
            f"Fitted on {self.keep.sum():,} of {counted(len(self.keep), 'row')}, the model has robust loss "
            f"{percent_up(self.loss)} on those at {NORM_NAMES[self.norm]} radius {self.radius:g} (empirical: "
            "the filter chose the rows, so the loss on new ones may be higher)."
        )
        return with_assumptions(
            [claim, hardest_hit(self._labels, ~self.keep, "Dropped"), self.held_out], self.assumptions
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of each label's rows that was dropped."""
        return plot_by_label(ax, self._labels, ~self.keep, "that were dropped")


def fit_filtered(
    X: Any,
    y: Any,
    *,
    filter: Callable[[Any, Any], Any],
    learner: Learner,
    X_test: Any = None,
    y_test_clean: Any = None,
    delta: float = 0.05,
) -> FilteredFit:
    """Filter a training set, then train robustly on what is left: Algorithm A.2 of Manoj and Blum.

    Parameters
    ----------
    X, y : array-like
        Rows of any shape, and their labels.
    filter : callable
        Called as `filter(X, y)`. It returns a boolean mask of the rows to keep, or a result with `keep`.
    learner : Learner
        A copy of it is fitted.
    X_test, y_test_clean, delta
        As for `screen`.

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
    ball, examples = ball_of(learner), Examples.of(X, y)
    test_rows = HeldOutRows.of(X_test, y_test_clean, delta, examples)
    if not callable(filter):
        raise TypeError(f"filter must be a function of X and y, not {type(filter).__name__}")
    keep = _as_mask(filter(X, y), len(examples.rows))
    kept = examples.take(keep)
    model = fitted_copy(learner, *kept)
    loss = measure(model, *kept)
    held_out = None if test_rows is None else test_rows.loss_of(model)
    assumptions = (*_ASSUMPTIONS, *loss.assumptions, *(held_out.assumptions if held_out else ()))
    return FilteredFit(model, keep, loss.value, *ball, held_out, assumptions, examples.labels)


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
