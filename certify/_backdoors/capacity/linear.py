"""The memorization capacity of linear classifiers on the caller's rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from certify._core.arguments import Seed, as_fraction, as_generator
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.rows import as_rows, as_rows_like
from certify._core.statistics import upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_up, with_assumptions
from certify_kernels import RowSubset

from .span import Floats, Span

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..learners.linear import RobustLinearClassifier

_ASSUMPTIONS = (
    "A direction is unused if the rows leave it by no more than the rounding of their stored values.",
    "The limit on the inputs outside the span is statistical: it needs rows that are independent draws.",
)


@dataclass(frozen=True, eq=False)
class MemorizationCapacity:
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

    n_unused_directions: int
    rank: int
    upper_bound: int
    outside_mass: float
    directions: Floats = field(repr=False)
    n_outside: int = field(repr=False)
    n_held_out: int = field(repr=False)
    delta: float = field(repr=False)
    evidence: Evidence = field(default="proved", repr=False)
    assumptions: tuple[str, ...] = field(default=_ASSUMPTIONS, repr=False)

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

    def __str__(self) -> str:
        span = f"These rows span {self.rank:,} of {counted(self.upper_bound, 'dimension')}"
        if self.n_unused_directions:
            finding = (
                f"{span}, so a linear classifier can memorise at least "
                f"{counted(self.n_unused_directions, 'backdoor')} and label every row as before (proved)."
            )
        else:
            finding = f"{span}, so no direction is unused. That does not show that the capacity is 0."
        lines = [
            finding,
            f"The capacity is at most the VC dimension: {self.upper_bound:,}, or one more with an intercept.",
            self.n_unused_directions
            and f"With {confidence(self.delta)} confidence, at most {percent_up(self.outside_mass)} of new "
            f"inputs leave that span ({self.n_outside:,} of {counted(self.n_held_out, 'held-out row')} did).",
        ]
        return with_assumptions(lines, self.assumptions)


def memorization_capacity(
    X: Any, *, X_test: Any = None, delta: float = 0.05, rng: Seed = 0
) -> MemorizationCapacity:
    """Count the directions that no row uses, in each of which a linear classifier can hide a backdoor.

    This is Example 27 of Manoj and Blum, on a sample. A sample can span less than its distribution does, so
    the result also limits the share of new inputs that fall outside the span.

    Parameters
    ----------
    X : array-like
        Rows of any shape.
    X_test : array-like, optional
        Further draws, for that limit. By default a random fifth of X is tested against the span of the rest.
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
    rows, delta, generator = as_rows(X), as_fraction(delta, "delta"), as_generator(rng)
    test_rows = None if X_test is None else as_rows_like(X_test, "X_test", X)
    span = Span.of(rows)
    if test_rows is not None:
        n_outside, n_held_out = span.n_outside(test_rows), len(test_rows)
    else:
        # The span of the rest lies within that of all rows, so its limit holds for both.
        n_held_out = len(rows) // 5
        held_out, rest = (
            RowSubset(rows, np.sort(part))
            for part in np.split(generator.permutation(len(rows)), [n_held_out])
        )
        n_outside = Span.of(rest).n_outside(held_out)
    directions = span.unused_directions()
    outside_mass = upper_limit(n_outside, n_held_out, delta) if len(directions) else 0.0
    return MemorizationCapacity(
        len(directions),
        len(span.basis),
        rows.shape[1],
        outside_mass,
        directions,
        n_outside,
        n_held_out,
        delta,
    )
