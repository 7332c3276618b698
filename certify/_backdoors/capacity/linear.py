"""The memorization capacity of linear classifiers on the caller's rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from certify._core.arguments import Seed, as_fraction
from certify._core.assumptions import Assumption
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.slices import part_of
from certify._core.statistics import upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_up
from certify._data import as_sample, as_seed, split_of

from .span import Floats, Span, numbers_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from certify._learners import RobustLinearClassifier


@dataclass(frozen=True, eq=False, repr=False)
class MemorizationCapacity(Result):
    """How many backdoors a linear classifier can learn without changing its answer on any of the rows.

    Attributes
    ----------
    n_unused_directions : int
        The number of columns less the `rank`: a lower bound on the capacity.
    directions : array of shape (n_unused_directions, columns)
        Orthonormal, and orthogonal to every (flattened) row.
    upper_bound : int
        The VC dimension of halfspaces through the origin (Lemma 23). An intercept adds 1.
    outside_mass : float
        With probability 1 - `delta`, at most this share of new inputs lies outside the rows' span.
    n_outside, n_held_out : int
        The counts behind that limit.
    """

    _shown = ("n_unused_directions", "rank", "upper_bound", "outside_mass")

    n_unused_directions: int
    rank: int
    upper_bound: int
    outside_mass: float
    directions: Floats
    n_outside: int
    n_held_out: int
    delta: float
    assumptions: tuple[str, ...]
    evidence: Evidence = "proved"

    def witness(
        self, model: Any, X: Any, triggers: Any, targets: Sequence[Hashable]
    ) -> "RobustLinearClassifier":
        """The backdoored classifier of Theorem 19, for one trigger or for several at once (Theorem 25).

        Parameters
        ----------
        model : fitted linear classifier
            With scikit-learn's `coef_`, `intercept_` and `classes_`. It is not changed.
        X : array-like
            Rows in the span.
        triggers : sequence of arrays
            Additive patterns, such as rows of `directions`. Their parts outside the span must be independent.
        targets : sequence of labels
            One for each trigger.

        Returns
        -------
        RobustLinearClassifier
            It labels the rows of X as `model` does, and gives each trigger's target to every one of them that
            carries that trigger. Both are checked before it is returned.
        """
        from .witness import backdoored  # It loads scikit-learn.

        return backdoored(model, X, triggers, targets, self.directions)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """How much of each column lies in the unused directions: where a trigger can hide."""
        ax, edges = axes_or_new(ax), np.arange(self.upper_bound + 1) - 0.5
        ax.stairs((self.directions**2).sum(axis=0), edges, fill=True, color=BOUND_COLOR)
        ax.axhline(1, color=MUTED_COLOR, linewidth=0.5)
        title = f"Unused directions: {self.n_unused_directions:,} of {self.upper_bound:,}"
        ax.set(xlabel="Column", ylabel="Unused share", ylim=(0, 1.05), title=title)
        return ax

    def _lines(self) -> list[str]:
        span = f"These rows span {self.rank:,} of {counted(self.upper_bound, 'dimension')}"
        if self.n_unused_directions:
            finding = (
                f"{span}, so a linear classifier can memorise at least "
                f"{counted(self.n_unused_directions, 'backdoor')} and label every row as before (proved)."
            )
        else:
            finding = f"{span}, so no direction is unused. That does not show that the capacity is 0."
        return [
            finding,
            f"The capacity is at most the VC dimension: {self.upper_bound:,}, or one more with an intercept.",
            f"With {confidence(self.delta)} confidence, at most {percent_up(self.outside_mass)} of new "
            f"inputs leave that span ({self.n_outside:,} of {counted(self.n_held_out, 'held-out row')} did)."
            * (self.n_unused_directions > 0),
        ]


def memorization_capacity(
    X: Any, *, X_test: Any = None, groups: Any = None, delta: float = 0.05, rng: Seed = 0
) -> MemorizationCapacity:
    """Count the directions that no row uses, in each of which a linear classifier can hide a backdoor.

    This is Example 27 of Manoj and Blum, on a sample. A sample can span less than its distribution does, so
    the result also limits the share of new inputs that fall outside the span.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
        Numbers only.
    X_test : array-like, optional
        Further draws, for that limit. By default a random fifth of X is tested against the span of the rest.
    groups : array-like or the name of a column, optional
        As in `risk_floor`.
    delta : float
        The probability with which the limit may fail.
    rng : int or numpy.random.Generator
        Chooses that fifth.

    Returns
    -------
    MemorizationCapacity

    Examples
    --------
    >>> from certify import RobustLinearClassifier, memorization_capacity
    >>> X, y = [[-2.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [2.0, 0.0]], ["no", "no", "yes", "yes"]
    >>> capacity = memorization_capacity(X)
    >>> capacity.directions
    array([[0., 1.]])
    >>> model = capacity.witness(RobustLinearClassifier().fit(X, y), X, [[0, 0.01]], ["yes"])
    >>> model.predict([[-2, 0], [-2, 0.01]]).tolist()
    ['no', 'yes']
    """
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    sample = as_sample(X, None, X_test=X_test, groups=groups, labelled=False)
    rows, split = numbers_of(sample.table, "memorization_capacity"), split_of(sample, seed)
    unseen = rows if sample.test is None else numbers_of(sample.test, "memorization_capacity")
    span = Span.of(rows)
    # The span of the rest lies within that of all rows, so its limit holds for both.
    tested = Span.of(part_of(rows, split.training)) if split.held_out else span
    n_outside, n_held_out = tested.n_outside(part_of(unseen, split.probes)), len(split.probes)
    directions = span.unused_directions()
    outside_mass = upper_limit(n_outside, n_held_out, delta) if len(directions) else 0.0
    assumed = split.assumptions(uses_labels=False)
    figures = len(directions), len(span.basis), rows.shape[1], outside_mass, directions, n_outside, n_held_out
    return MemorizationCapacity(*figures, delta, (Assumption.UNUSED_UP_TO_ROUNDING, *assumed))
