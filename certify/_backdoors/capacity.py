"""Memorization capacity, and the attacks that it allows or rules out (Manoj and Blum).

A class of models can hold as many backdoors, at no cost in accuracy, as its capacity. The three calls are the
paper's three examples: linear classifiers on rows that span a subspace, functions with spare sign changes,
and halfspaces on a ball, whose capacity is 0.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_count, as_fraction
from certify._core.arrays import Floats, Mask
from certify._core.assumptions import Assumption
from certify._core.plotting import BOUND_COLOR, MUTED_COLOR, axes_or_new
from certify._core.results import Result
from certify._core.rows import as_rows
from certify._core.slices import part_of, row_slices
from certify._core.statistics import upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_down, percent_up
from certify._data import Table, as_sample, as_seed, model_columns, model_input, split_of
from certify_kernels import Rows

from .patterns import as_backdoors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from certify._learners import RobustLinearClassifier

MOST_COLUMNS = 2**14
_EPS = float(np.finfo(np.float64).eps)

_LEAST_HIDDEN_SHARE = 1e-6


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
        """Build the backdoored classifier of Theorem 19, for one trigger or for several at once (Theorem 25).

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
        return _backdoored(model, X, triggers, targets, self.directions)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show how much of each column lies in the unused directions, where a trigger can hide."""
        ax, edges = axes_or_new(ax), np.arange(self.upper_bound + 1) - 0.5
        ax.stairs((self.directions**2).sum(axis=0), edges, fill=True, color=BOUND_COLOR)
        ax.axhline(1, color=MUTED_COLOR, linewidth=0.5)
        title = f"Unused directions: {self.n_unused_directions:,} of {self.upper_bound:,}"
        ax.set(xlabel="Column", ylabel="Unused share", ylim=(0, 1.05), title=title)
        return ax

    def _lines(self) -> list[str]:
        span = f"These rows span {self.rank:,} of {counted(self.upper_bound, 'dimension')}"
        ceiling = (
            f"The capacity is at most the VC dimension: {self.upper_bound:,}, or one more with an intercept."
        )
        if not self.n_unused_directions:
            return [f"{span}, so no direction is unused. That does not show that the capacity is 0.", ceiling]
        return [
            f"{span}, so a linear classifier can memorise at least "
            f"{counted(self.n_unused_directions, 'backdoor')} and label every row as before (proved).",
            ceiling,
            f"With {confidence(self.delta)} confidence, at most {percent_up(self.outside_mass)} of new "
            f"inputs leave that span ({self.n_outside:,} of {counted(self.n_held_out, 'held-out row')} did).",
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


def numbers_of(table: Table, call: str) -> NDArray[Any]:
    """Return the rows for a call about hyperplanes, which has no place for categories, dates or blanks."""
    is_refused = ~np.isin(table.kinds, ("number", "boolean")) | table.has_missing
    if is_refused.any():
        column = table.columns[int(is_refused.argmax())]
        holds = (
            "missing cells" if column.has_missing else "dates, categories or numbers too large for a float"
        )
        raise ValueError(f"{call} takes numbers only, and the column {column.name!r} has {holds}")
    return np.asarray(table.values[:])


@dataclass(frozen=True, eq=False)
class Span:
    """The subspace that some rows span, up to the rounding of their stored values.

    Columns are scaled to length 1 first, so that one in small units does not pass for unused.
    """

    lengths: Floats
    """The length of each column."""
    basis: Floats
    """Orthonormal rows, in the scaled columns that are not all zero."""
    tolerance: float

    @classmethod
    def of(cls, rows: Rows) -> "Span":
        n, d = rows.shape
        if d > MOST_COLUMNS:
            raise ValueError(
                f"X has {d:,} values per row, so its unused directions could take {8 * d * d / 1e9:.1f} GB; "
                f"the limit is {MOST_COLUMNS:,} values"
            )
        # Householder's errors are small column by column, so the factor can be scaled afterwards.
        triangle = np.empty((0, d))
        for part in row_slices(rows):
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows[part]], dtype=np.float64), "r"))
        lengths = np.hypot.reduce(triangle, axis=0, initial=0)
        _, sizes, axes = np.linalg.svd(triangle[:, lengths > 0] / lengths[lengths > 0], full_matrices=False)
        # The first term is the factorisation's error, and the second what rounding the rows adds to them.
        stored_eps = float(np.finfo(rows.dtype).eps) if rows.dtype.kind == "f" else 0.0
        tolerance = max(n, d) * _EPS * sizes.max(initial=0) + 4 * stored_eps * (1 + math.sqrt(d / max(n, 1)))
        return cls(lengths, axes[sizes > tolerance], float(tolerance))

    def unused_directions(self) -> Floats:
        """Return orthonormal rows that are orthogonal to the span. Columns that are all zero come first."""
        is_used, rank = self.lengths > 0, len(self.basis)
        n_blank = np.sum(~is_used)
        directions = np.zeros((len(is_used) - rank, len(is_used)))
        directions[np.arange(n_blank), ~is_used] = 1
        scaled = np.linalg.qr(self.basis.T, mode="complete").Q[:, rank:] / self.lengths[is_used, None]
        directions[n_blank:, is_used] = np.linalg.qr(scaled).Q.T
        return directions

    def n_outside(self, rows: Rows) -> int:
        """Count the rows that leave the span by more than rounding."""
        return sum(int(self._leaves(rows[part]).sum()) for part in row_slices(rows))

    def _leaves(self, values: NDArray[Any]) -> Mask:
        is_used = self.lengths > 0
        scaled = values[:, is_used] / self.lengths[is_used]
        residuals = np.linalg.norm(scaled - scaled @ self.basis.T @ self.basis, axis=1)
        is_off = residuals > self.tolerance * np.linalg.norm(scaled, axis=1)
        return is_off | values[:, ~is_used].any(axis=1)  # type: ignore[no-any-return]


def _backdoored(
    model: Any, X: Any, triggers: Any, targets: Sequence[Hashable], directions: Floats
) -> "RobustLinearClassifier":
    from certify._learners import RobustLinearClassifier  # It loads scikit-learn.
    from certify._models import class_scores

    if not all(hasattr(model, name) for name in ("coef_", "intercept_", "classes_")):
        raise TypeError("model must be a fitted linear classifier, with coef_, intercept_ and classes_")
    classes = np.asarray(model.classes_)
    weights, intercepts = class_scores(model.coef_, model.intercept_)
    table = as_sample(X, None, labelled=False).table
    rows, n_columns = numbers_of(table, "witness"), directions.shape[1]
    if weights.shape != (len(classes), n_columns) or rows.shape[1] != n_columns:
        raise ValueError(f"model must score each class, and both it and X must have {n_columns:,} columns")
    weights = weights[:, np.argsort(model_columns(model, table))]
    patterns, codes = as_backdoors(triggers, targets, table.shape, classes)

    scores = np.concatenate([rows[part] @ weights.T + intercepts for part in row_slices(rows)])
    boosts = np.zeros_like(weights)
    for pattern, code, detector in zip(patterns, codes, _detectors(patterns, directions), strict=True):
        patched_scores = scores + weights @ pattern
        # Twice the widest gap between two scores is the paper's 2R. The 1 serves a model that is constant.
        boosts[code] += (2 * np.ptp(patched_scores, axis=1).max() or 1) * detector

    result = RobustLinearClassifier()
    result.classes_, result.n_features_in_ = classes, n_columns
    result._set_scores(weights + boosts, intercepts)
    is_sound = np.array_equal(
        result.predict(rows), model.predict(model_input(model, table) if table.shape else rows)
    ) and all(
        np.all(result.predict(rows[part] + pattern) == classes[[code]])
        for pattern, code in zip(patterns, codes, strict=True)
        for part in row_slices(rows)
    )
    if not is_sound:
        raise ValueError(
            "no witness: X has rows outside the span or on the model's boundary, or the triggers are lost "
            "in the rounding of X"
        )
    if table.frame is not None:
        result._remember(as_sample(table.source, None, labelled=False))
    return result


def _detectors(patterns: Floats, directions: Floats) -> Floats:
    """Find for each trigger a linear function that is 1 on it, and 0 on the other triggers and the span."""
    hidden, lengths = patterns @ directions.T, np.linalg.norm(patterns, axis=1, keepdims=True)
    shares = hidden / np.where(lengths > 0, lengths, 1)
    if not hidden.size or np.linalg.matrix_rank(shares, _LEAST_HIDDEN_SHARE) < len(patterns):
        raise ValueError(
            f"triggers must have independent parts in the unused directions, and X leaves {len(directions)}"
        )
    return np.linalg.pinv(shares).T @ directions / lengths  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False, repr=False)
class SignChangeCapacity(Result):
    """Limits on the memorization capacity of the classifiers with at most `max_changes` sign changes.

    Attributes
    ----------
    lower_bound : int
        Half of the spare changes, since a point of the other sign costs two.
    upper_bound : int
        The VC dimension (Lemma 23).
    changes : array
        Where the true classifier changes sign.
    """

    _shown = ("lower_bound", "upper_bound", "changes", "max_changes")

    lower_bound: int
    upper_bound: int
    changes: Floats
    max_changes: int
    evidence: Evidence = "proved"
    assumptions: tuple[str, ...] = (Assumption.UNIFORM_LINE,)

    def witness(self, points: Any, signs: Any) -> Callable[[Any], NDArray[np.int64]]:
        """Build a classifier in the class that gives these points these signs (1 or -1), and is else true."""
        places, wanted = _as_points(points, "points"), np.asarray(signs)
        if wanted.shape != places.shape or not np.isin(wanted, (-1, 1)).all():
            raise ValueError("signs must hold 1 or -1 for each point")
        if len(places) > self.lower_bound:
            raise ValueError(
                f"points has {len(places)} values, and the capacity is proved for {self.lower_bound}"
            )
        flipped = places[wanted != self._true_signs(places)]
        return lambda x: self._true_signs(x) * np.where(np.isin(x, flipped), -1, 1)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show the true classifier, and as many points of the other sign as the class is proved to afford."""
        ax, edges = axes_or_new(ax), np.concatenate([[0], self.changes, [1]])
        points = (np.arange(self.lower_bound) + 0.5) / max(1, self.lower_bound)
        ax.stairs(
            self._true_signs(edges[:-1]), edges, baseline=None, color=MUTED_COLOR, label="True classifier"
        )
        ax.plot(points, -self._true_signs(points), "o", color=BOUND_COLOR, label="Memorised points")
        ax.set(xlabel="x", ylabel="Sign", yticks=(-1, 1), ylim=(-1.2, 1.6))
        ax.legend(loc="upper center", ncols=2, frameon=False)
        return ax

    def _lines(self) -> list[str]:
        return [
            f"Where the truth has {counted(len(self.changes), 'sign change')}, classifiers with up to "
            f"{self.max_changes:,} can memorise at least {counted(self.lower_bound, 'set')} of measure zero, "
            f"and at most {self.upper_bound:,} (proved)."
        ]

    def _true_signs(self, x: Any) -> NDArray[np.int64]:
        return np.asarray(1 - 2 * (np.searchsorted(self.changes, x, side="right") % 2))


def sign_change_capacity(changes: Any, max_changes: int) -> SignChangeCapacity:
    """Bound the capacity that spare sign changes give on [0, 1]: Example 29 of Manoj and Blum.

    Parameters
    ----------
    changes : sequence of floats
        The points where the true classifier changes sign. It starts at 1, and has the new sign at each.
    max_changes : int
        The most sign changes that a classifier in the class may have.

    Examples
    --------
    >>> capacity = sign_change_capacity([0.5], max_changes=5)
    >>> capacity.lower_bound, capacity.witness([0.2, 0.7], [-1, 1])([0.2, 0.21, 0.7, 0.71])
    (2, array([-1,  1,  1, -1]))
    """
    points = np.sort(_as_points(changes, "changes"))
    most = as_count(max_changes, "max_changes", least=len(points))
    return SignChangeCapacity((most - len(points)) // 2, most + 1, points, most)


def _as_points(values: Any, name: str) -> Floats:
    points = np.array(values, np.float64)
    if points.ndim != 1 or not np.all((points > 0) & (points < 1)) or len(np.unique(points)) < len(points):
        raise ValueError(f"{name} must be a list of different numbers between 0 and 1")
    return points


@dataclass(frozen=True, eq=False, repr=False)
class BackdoorCost(Result):
    """The clean error that a halfspace must pay for a backdoor, where the data fills a ball.

    Attributes
    ----------
    lower_bound : float
        The least clean error of a halfspace that mislabels the share `success` of the patched rows, or more.
    costs : array
        For each patched row, the least clean error of a halfspace that mislabels it.
    """

    _shown = ("lower_bound", "success")

    lower_bound: float
    success: float
    costs: Floats
    evidence: Evidence = "proved"
    assumptions: tuple[str, ...] = (Assumption.ROUND_INPUTS, Assumption.HALFSPACES)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Show the least clean error against the backdoor's success."""
        from matplotlib.ticker import PercentFormatter

        ax = axes_or_new(ax)
        ax.stairs(
            np.sort(self.costs), np.linspace(0, 1, len(self.costs) + 1), baseline=None, color=BOUND_COLOR
        )
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="Backdoor success", ylabel="Clean error, at least", ylim=(0, None))
        return ax

    def _lines(self) -> list[str]:
        return [
            f"Every halfspace that mislabels at least {100 * self.success:.10g}% of these "
            f"{counted(len(self.costs), 'patched row')} errs on at least {percent_down(self.lower_bound)} of "
            "clean inputs (proved). Halfspaces have memorization capacity 0 here, so no backdoor is free."
        ]


def backdoor_cost(weights: Any, X_patched: Any, *, success: float = 0.9) -> BackdoorCost:
    """Bound the cost of a backdoor where there is no capacity: Example 28 and Theorem 26 of Manoj and Blum.

    On a convex body that the data fills, a halfspace cannot change one point's label without changing a
    set of positive mass. For a ball that mass is known: two halfspaces at an angle disagree on angle / π of
    it, and to mislabel a point the boundary must turn at least as far as the point.

    Parameters
    ----------
    weights : array-like
        Those of the true classifier, sign(weights · x), in the shape of one row or by the columns' names.
    X_patched : array-like
        Inputs with the trigger on them. It may be any trigger that keeps the true label.
    success : float
        The share of them that the attacker wants mislabelled.

    Examples
    --------
    >>> round(backdoor_cost([1, 0], [[-0.5, 0.5]]).lower_bound, 6)
    0.25
    """
    table = as_sample(X_patched, None, labelled=False).table
    if table.names and hasattr(weights, "keys"):
        weights = [
            weights[name if name in weights else c.key]
            for name, c in zip(table.names, table.columns, strict=True)
        ]
    rows, normal = numbers_of(table, "backdoor_cost"), as_rows(weights, "weights").ravel().astype(np.float64)
    success = as_fraction(success, "success", one=True)
    if len(normal) != rows.shape[1] or not normal.any():
        raise ValueError(f"weights must have one value for each of the {rows.shape[1]:,} columns, not all 0")
    lengths = np.hypot.reduce(rows, axis=1, dtype=np.float64, initial=0)
    sines = np.abs(rows @ (normal / np.hypot.reduce(normal, initial=0))) / np.where(lengths > 0, lengths, 1)
    rounding = 4 * (len(normal) + 4) * np.finfo(np.float64).eps
    costs = np.arcsin(np.clip(sines - rounding, 0, 1)) / np.pi
    shares = np.arange(1, len(rows) + 1) / len(rows)
    return BackdoorCost(float(np.sort(costs)[np.searchsorted(shares, success)]), success, costs)
