"""Algorithm A.3: a filter made from a learner that withstands outliers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_generator
from certify._core.labels import Labels
from certify._core.settings import as_execution
from certify._core.wording import Evidence, counted, with_assumptions
from certify._inputs import Learner
from certify_kernels import Norm
from certify_kernels.execution import Device

from .presenting import hardest_hit, plot_by_label, shares_by_label
from .screening import Screening, screened
from .training import Examples, ball_of, fitted_copy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_EXPLAINED = 1 / 6 + 1 / 10
"""The poison and the clean error that the theorem allows. Dropping more belies its assumptions."""
_ASSUMPTIONS = (
    "At most a sixth of the rows are poison, and each trigger is within the learner's radius.",
    "Fitted on half of the rows, the learner reaches a robust loss of at most 10% on clean inputs, even if "
    "the poison's share of that half is twice its share of the whole. Nothing can check this.",
)


@dataclass(frozen=True, eq=False)
class Filtering:
    """Which rows a filter keeps. Its evidence is empirical: it may keep poison, and drop clean rows.

    Attributes
    ----------
    keep : array of bool
    dropped : array of int
        The indices of the other rows.
    error : float or None
        The share of the rows that the other half's model gets wrong; None if the set was accepted whole.
    predictions : array or None
        For each row, the label that the other half's model gives it.
    screening : Screening or None
        Given `max_loss`, the verdict that came first, with its losses and threshold.
    """

    keep: NDArray[np.bool_] = field(repr=False)
    error: float | None
    radius: float
    norm: Norm
    predictions: NDArray[Any] | None = field(repr=False)
    screening: Screening | None = field(repr=False)
    assumptions: tuple[str, ...] = field(repr=False)
    _labels: Labels = field(repr=False)
    evidence: Evidence = "empirical"

    @property
    def dropped(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.keep)

    def __str__(self) -> str:
        screening = [] if self.screening is None else self.screening._finding()
        if self.error is None:
            return with_assumptions(
                [f"Kept all {counted(len(self.keep), 'row')} unfiltered.", *screening], self.assumptions
            )
        emptied = self._labels.classes[shares_by_label(self._labels, ~self.keep) == 1].tolist()
        lines = [
            f"Dropped {len(self.dropped):,} of {counted(len(self.keep), 'row')} ({self.error:.1%}), which a "
            "model fitted on the other half gets wrong (empirical: poison may remain, and clean rows may be "
            "lost).",
            hardest_hit(self._labels, ~self.keep, "Dropped"),
            emptied and f"No row is left of {counted(len(emptied), 'label')}, such as {emptied[0]!r}.",
            self.error > MOST_EXPLAINED
            and "That is more than the assumptions allow: the learner may not suit these rows or radius.",
            "A little poison can be enough for ordinary training, so train robustly on what is left.",
            *screening[:1],
        ]
        return with_assumptions(lines, self.assumptions)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The share of each label's rows that was dropped."""
        return plot_by_label(ax, self._labels, ~self.keep, "that were dropped")


def filter_backdoors(
    X: Any,
    y: Any,
    *,
    learner: Learner,
    max_loss: float | None = None,
    rng: Seed = 0,
    device: Device = "auto",
    n_jobs: int | None = None,
    progress: bool | None = None,
    memory_limit: int | str | None = None,
) -> Filtering:
    """Find the rows to drop from a set that may hold a backdoor: Algorithm A.3 of Manoj and Blum.

    The rows are split into halves at random, a copy of the learner is fitted on each, and a row is dropped
    if the other half's model gets its label wrong.

    Parameters
    ----------
    X, y : array-like
        Rows of any shape, and their labels. They are not changed.
    learner : Learner
        Its radius should reach the largest trigger to guard against.
    max_loss : float, optional
        If given, `screen` runs first, and an accepted set is returned whole, with any poison that it holds.
    rng : int or numpy.random.Generator
        Chooses the halves.
    device, n_jobs, progress, memory_limit
        For `screen`.

    Returns
    -------
    Filtering

    Examples
    --------
    >>> import numpy as np
    >>> from certify import RobustLinearClassifier, filter_backdoors
    >>> X, y = np.repeat([[0.0], [5.0], [0.3]], [20, 20, 2], axis=0), np.repeat([0, 1, 1], [20, 20, 2])
    >>> filter_backdoors(X, y, learner=RobustLinearClassifier(0.5)).dropped
    array([40, 41])
    """
    ball, examples, generator = ball_of(learner), Examples.of(X, y), as_generator(rng)
    execution = as_execution(device, n_jobs, progress, memory_limit)
    labels, n_rows = examples.labels, len(examples.rows)
    if n_rows < 2:
        raise ValueError("X must have at least 2 rows, one for each half")
    screening = None if max_loss is None else screened(examples, ball, max_loss, learner, None, execution)
    if screening is not None and screening.verdict == "accept":
        return Filtering(np.ones(n_rows, bool), None, *ball, None, screening, screening.assumptions, labels)

    is_left = generator.permutation(n_rows) < n_rows // 2
    predicted = np.empty(n_rows, np.int32)
    for half in (is_left, ~is_left):
        model = fitted_copy(learner, *examples.take(half))
        X_other, y_other = examples.take(~half)
        predicted[~half] = labels.codes_of(model.predict(X_other), len(y_other), "the learner's prediction")
    keep = predicted == labels.codes
    is_known = predicted < len(labels.classes)
    predictions = labels.classes[np.where(is_known, predicted, 0)]
    if not is_known.all():  # A network may have outputs that no row of y stands for.
        predictions = np.where(is_known, predictions.astype(object), None)  # type: ignore[call-overload]
    return Filtering(keep, int(np.sum(~keep)) / n_rows, *ball, predictions, screening, _ASSUMPTIONS, labels)
