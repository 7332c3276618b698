"""The one form that every library's trees are read into, and the bounds on the rounding of their sums."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Floats, Indices, Mask

from ..expressions import Cut, Link
from ..problem import Unsupported

FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2.0**-24, 2.0**-53
EXACT_IN_FLOAT32 = 2**24
"""Every integer up to this size is exact in float32."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes:
    """The nodes of one tree or several. Each array has one entry per node."""

    feature: NDArray[Any]
    """The feature that the node tests. It is negative for a leaf."""
    threshold: NDArray[Any]
    missing_left: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    scores: Floats
    """What a leaf adds to its tree's first class and, with more columns, to the next ones."""
    listed: dict[int, NDArray[Any]] = field(default_factory=dict)
    """For a test of categories, those that go left."""

    def with_copies(self, tests: Indices) -> "Nodes":
        """Append a copy of each of these tests of numbers. The arrays are new, and may be written to."""
        source = np.append(np.arange(len(self.feature)), tests)
        arrays = {name: values[source] for name, values in vars(self).items() if name != "listed"}
        return Nodes(**arrays, listed=self.listed)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble:
    """Trees whose leaves add to the scores of classes. The class with the greatest sum wins."""

    trees: Sequence[Nodes]
    first_class: Indices
    base: Floats
    classes: NDArray[Any]
    raw_scores: Callable[[Any], Any] | None = None
    """The library's own sums for the estimator's input. Of two classes, it may give the second's lead."""
    edges_of: Callable[[Floats], Floats] = np.asarray
    """Maps thresholds to the greatest float64 values that go left."""
    rounding: float = FLOAT64_ROUNDING
    """The relative error of one addition in the library."""
    slack: float = 0.0
    """Any further error in a difference of two sums, on the way to the label."""
    is_vote: bool = False
    """Shares are added in float64 and divided by their number, and the first of equal classes wins."""
    skips_absent: bool = False
    """The cells that a sparse matrix leaves out are missing, not 0."""
    encode: Callable[[Any], Floats] | None = None
    """Maps the estimator's input to the features that the trees test, where that is more than a cast."""
    categories: dict[int, list[Any]] = field(default_factory=dict)
    """The values that a feature of categories had in training, where they are not its codes."""
    frame_categories: list[list[Any]] = field(default_factory=list)
    """Such lists, where the model knows only their order among a frame's columns of categories."""
    derived: dict[int, list[tuple[int, float]]] = field(default_factory=dict)
    """FeatureMap of 0 or 1 that only `encode` can compute. For each, the features that it comes from, with
    the edge at which a number matters, or NaN for a category."""
    has_all_categories: Callable[[int, Any], bool] | None = None
    """For a model that cannot list its categories, tells whether inputs hold all those of a feature."""
    link: Link | None = None
    """How a file's probability follows from the sums, if that is known."""
    cut: Cut | None = None
    """Where the lead of the second of two classes decides, if that is not at 0."""

    def joined(self) -> tuple[Nodes, Indices]:
        """Return the nodes of all trees together, and where each tree starts."""
        sizes = [len(tree.feature) for tree in self.trees]
        roots = np.cumsum([0, *sizes[:-1]])
        shifts = np.repeat(roots.astype(np.int32), sizes)

        def join(name: str, dtype: type) -> NDArray[Any]:
            return np.concatenate([getattr(tree, name) for tree in self.trees], dtype=dtype, casting="unsafe")

        nodes = Nodes(
            feature=join("feature", np.int32),
            threshold=join("threshold", np.float64),
            missing_left=join("missing_left", np.bool_),
            left=join("left", np.int32) + shifts,
            right=join("right", np.int32) + shifts,
            scores=join("scores", np.float64),
            listed={
                root + node: categories
                for root, tree in zip(roots.tolist(), self.trees, strict=True)
                for node, categories in tree.listed.items()
            },
        )
        return nodes, roots


def boosted_classes(n_trees: int, n_classes: int) -> Indices:
    """List each tree's class. Trees take the classes in turn, but with two all add to the second."""
    return np.ones(n_trees, np.int64) if n_classes == 2 else np.arange(n_trees) % n_classes


def base_scores(given: Any, n_classes: int) -> Floats:
    given = np.ravel(given).astype(np.float64)
    return np.concatenate([np.zeros(n_classes - len(given)), given])


def float32_at_most(thresholds: Floats) -> Floats:
    """Find the greatest float64 values x with float32(x) <= threshold."""
    return _last_rounding_to(thresholds, lambda rounded: rounded > thresholds)


def float32_below(thresholds: Floats) -> Floats:
    """Find the greatest float64 values x with float32(x) < threshold."""
    return _last_rounding_to(thresholds, lambda rounded: rounded >= thresholds)


def _last_rounding_to(thresholds: Floats, goes_right: Callable[[NDArray[Any]], Mask]) -> Floats:
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        last = np.where(goes_right(nearest), np.nextafter(nearest, np.float32(-np.inf)), nearest)
        middle = (last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) > last, np.nextafter(middle, -np.inf), middle)


def is_instance(model: Any, module: str, name: str) -> bool:
    """Test a class without importing its module. If that is not loaded, the model is not from it."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


class Margins(NamedTuple):
    """The fields of a `Forest` that allow for the library's rounding, in the search's whole units."""

    units: float
    leaf_doubt: int
    head_start: Indices
    clear: int


def sizes_and_errors(ensemble: Ensemble, scores: Floats, roots: Indices) -> tuple[Floats, Floats]:
    """Bound, for each class, the size of its sum and the rounding of that sum.

    A sum of m numbers in any order, each step rounded by a share u, errs by at most m u / (1 - m u) times
    the sum of their sizes (Higham, Accuracy and Stability of Numerical Algorithms, section 4.2). For m u
    below 1/4, `errors` exceeds that, with room for a weight on each leaf and a division at the end.
    """
    n_trees, n_classes = len(roots), len(ensemble.base)
    largest = np.ones(n_trees) if ensemble.is_vote else np.maximum.reduceat(np.abs(scores).max(axis=1), roots)
    sizes, counts = np.abs(ensemble.base), np.zeros(n_classes)
    for position in range(scores.shape[1]):
        sizes = sizes + np.bincount(ensemble.first_class + position, largest, n_classes)
        counts += np.bincount(ensemble.first_class + position, minlength=n_classes)
    if not np.isfinite(sizes).all() or counts.max() * ensemble.rounding > 1 / 4:
        raise Unsupported("the sums of the model's leaves have no useful bound")
    return sizes, 2 * (counts + 4) * ensemble.rounding * sizes


def margins_of(ensemble: Ensemble, sizes: Floats, errors: Floats) -> Margins:
    n_trees, n_classes = len(ensemble.trees), len(ensemble.base)
    error = errors[:, None] + errors + ensemble.slack
    if ensemble.cut is not None:
        return _margins_at_cut(ensemble, ensemble.cut, float(sizes.sum()), float(error[0, 1]))
    units = 2.0 ** (58 - math.frexp(sizes.max() + error.max() + 1)[1])
    most_error = math.ceil(error.max() * units) + 2
    if ensemble.is_vote:
        # Multiples of 2**-20 add up with no error, and stay apart when divided. So ties among them are real
        # ones, and only other leaves bring an error. Each of those is charged the whole bound.
        loses_ties = np.triu(np.ones((n_classes, n_classes), np.int64), 1)
        return Margins(units, most_error, -loses_ties, (n_trees + 1) * (most_error + 2))
    lead = ensemble.base - ensemble.base[:, None]
    head_start = np.ceil(lead * units).astype(np.int64) + np.ceil(error * units).astype(np.int64)
    return Margins(units, 0, head_start, 2 * (most_error + n_trees))


def _margins_at_cut(ensemble: Ensemble, cut: Cut, size: float, error: float) -> Margins:
    """Let the second class win anywhere above the cut's low end, and the first below its high end."""
    if ensemble.is_vote:  # A probability is one share, and the lead is the difference of two.
        totals = (np.abs(tree.scores[tree.feature < 0].sum(axis=1) - 1).max() for tree in ensemble.trees)
        error += sum(totals)
    # No lead is beyond this, so a cut that lies further out may as well lie here.
    reach = size + error + 1
    units = 2.0 ** (58 - math.frexp(reach)[1])
    low, high = (Fraction(min(max(end, -reach), reach)) * Fraction(units) for end in (cut.low, cut.high))
    start = Fraction(ensemble.base[1]) * Fraction(units) - Fraction(ensemble.base[0]) * Fraction(units)
    most_error = math.ceil(error * units) + 2
    doubt = 0 if ensemble.is_vote else most_error
    starts = math.ceil(start - low) - 1 + doubt, math.ceil(high - start) - 1 + doubt
    clear = math.ceil(high - low) + (len(ensemble.trees) + 2) * (most_error + 2)
    return Margins(units, most_error - doubt, np.array([[0, starts[0]], [starts[1], 0]]), clear)
