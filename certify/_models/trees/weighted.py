"""Several tree ensembles as one, whose search tells whether a weighted sum of their scores can pass a level.

The kernel has one head start for all rows. So a row's own level enters as a few more trees, each of which
tests one digit of it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from certify._core.arrays import Floats, Indices, Mask
from certify._threat import Parts
from certify_kernels.trees import Outcome, Searcher

from ..expressions import ROUNDING
from ..problem import FeatureMap, Problem, Unsupported, as_floats, side_by_side
from .ensemble import Ensemble, Nodes, sizes_and_errors
from .ramps import Ramps
from .variables import Resting, Variables

_DIGITS, _BASE = 4, 256
_STEP = 4 / _BASE**_DIGITS
"""The weighted sums are scaled to lie within 1 of 0, and a level is a multiple of this from -2 on."""
_UNITS = 2.0**56
_FEW_STEPS = 2**24


class WeightedTrees:
    """The raw scores of some ensembles: the second class's lead, or else one for each class."""

    def __init__(self, members: Sequence[tuple[Problem, Ensemble]], *, has_ramps: bool) -> None:
        self.members, problem = members, members[0][0]
        if any(not ensemble.trees for _, ensemble in members):
            raise Unsupported("a model within the ensemble has no trees")
        joint, features = _joined(members)
        # Its two classes are only the two sides of a level.
        problem = replace(problem, features=features, codes_of=lambda _: np.arange(2, dtype=np.int32))
        self.variables = Variables(joint, problem)
        self._digits = [self.variables.variable_of(len(features.source) - 1 - at) for at in range(_DIGITS)]
        plain, self._roots = self.variables.forest, self.variables.forest.roots.copy()
        self._ramps = Ramps(self.variables, problem, has_ramps)
        self.ramp_columns = self._ramps.columns
        self._forest = self._ramps.added_to(plain)._replace(
            units=_UNITS, leaf_doubt=0, head_start=np.array([[0, 2 * int(_UNITS) - 1], [0, 0]]), clear=2**62
        )
        # The leaves are weighed in place, for the search and for the sums at points alike.
        self.variables.forest = self._forest._replace(roots=self._forest.roots[: len(plain.roots)])
        self._searcher = Searcher(self._forest, problem.execution)
        is_leaf = np.flatnonzero(self._forest.splits["variable"] < 0)
        self._first_leaves = is_leaf[np.searchsorted(is_leaf, self._roots)]
        self._parts: list[tuple[slice, Floats, Indices]] = []
        """For each member, its trees, what each node adds to each score, and the places of those scores."""
        columns, n_trees, n_scores = [], 0, 0
        for _, ensemble in members:
            adds, *figures = _scores_of(ensemble)
            places = n_scores + np.arange(adds.shape[1])
            self._parts.append((slice(n_trees, n_trees + len(ensemble.trees)), adds, places))
            n_trees, n_scores = n_trees + len(ensemble.trees), n_scores + len(places)
            columns.append(figures)
        self.n_trees = n_trees
        self.base, self.sizes, self.errors = np.hstack(columns)
        """For each score, its start, a bound on the size of its leaves' sum, and the library's rounding."""

    def error_of(self, weights: Floats) -> float:
        """Bound how far the library's weighted sum may be from that which is searched."""
        is_plain = np.isin(weights, (-1, 0, 1)).all()
        return float(
            np.abs(weights) @ (self.errors + (0 if is_plain else ROUNDING * (self.sizes + abs(self.base))))
        )

    def sums_at(self, weights: Floats, resting: Floats, points: Floats) -> Floats:
        """Compute the weighted sum at points, whose fixed features have these `resting` values."""
        scale = self._weigh(weights)
        return np.asarray(self.variables.sums_at(resting, points)[:, 1] * scale + weights @ self.base)

    def rounded_up(self, weights: Floats, levels: Floats) -> Floats:
        """Raise levels to the next ones that the search can tell apart."""
        step, start = self._scale(weights) * _STEP, weights @ self.base
        return np.asarray(np.ceil((levels - start) / step) * step + start + step * 1e-3 * bool(start))

    def search(
        self,
        parts: Parts,
        resting: Resting,
        weights: Floats,
        levels: Floats,
        steps: int,
        deadline: float,
        slopes: Floats | None = None,
    ) -> tuple[Mask, Mask, Floats]:
        """Tell in which parts the sum stays at or below its level, and in which it passes, and at what point.

        Where it does not pass, the point is the nearest miss. For a single part, `slopes` add to the sum a
        linear function of the changes in the `ramp_columns`.
        """
        scale = self._weigh(
            weights, 0 if slopes is None else float(np.abs(slopes) @ parts.longest_steps()[0])
        )
        self._ramps.write(self._forest, parts, None if slopes is None else slopes / scale)
        shares = np.fmax((levels - weights @ self.base) / scale, -2).clip(max=1.5)
        numbers = np.floor(shares / _STEP).astype(np.int64) + _BASE**_DIGITS // 2
        queries = self.variables.queries(parts, resting, np.zeros(len(resting.values), np.int64), -1)
        digits = numbers[:, None] // _BASE ** np.arange(_DIGITS) % _BASE
        for values in (queries.rows, queries.lower, queries.upper):
            values[:, self._digits] = digits
        # A short search ends soon by itself, and an alarm for it would cost more than it does.
        deadline = deadline if len(parts) * steps > _FEW_STEPS else math.inf
        outcomes, points, n_points = self._searcher.search(queries, steps, deadline)
        examples = self.variables.rows_at(parts.rows, points[:, 0])
        if slopes is not None:
            self._ramps.climb(examples[0], parts, slopes)
        return outcomes == Outcome.SAFE, n_points > 0, examples

    def _scale(self, weights: Floats, more: float = 0) -> float:
        return 2.0 ** math.frexp(np.abs(weights) @ self.sizes + more)[1]

    def _weigh(self, weights: Floats, more: float = 0) -> float:
        """Write the weighted leaves into the forest, and return the power of two that divides them."""
        forest, scale = self._forest, self._scale(weights, more)
        for trees, adds, places in self._parts:
            start, own = self._roots[trees.start], weights[places] / scale
            if own.any():
                forest.roots[trees], forest.scores[start : start + len(adds), 0] = (
                    self._roots[trees],
                    adds @ own,
                )
            else:  # The trees of a member without weight are cut down to one leaf.
                forest.roots[trees] = self._first_leaves[trees]
                forest.scores[forest.roots[trees], 0] = 0
        return scale


def _scores_of(ensemble: Ensemble) -> tuple[Floats, Floats, Floats, Floats]:
    """Find what each node adds to each score, and each score's start, size and rounding."""
    nodes, roots = ensemble.joined()
    sizes, errors = sizes_and_errors(ensemble, nodes.scores, roots)
    adds = np.zeros((len(nodes.feature), len(ensemble.base)))
    first = np.repeat(ensemble.first_class, np.diff(roots, append=len(adds)))
    adds[np.arange(len(adds))[:, None], first[:, None] + np.arange(nodes.scores.shape[1])] = nodes.scores
    adds[nodes.feature >= 0], errors = 0, 2 * errors + ensemble.slack
    if ensemble.is_vote:  # Multiples of 2**-20 add up with no error, so ties among them are real ones.
        uneven = len(roots) * np.abs(adds[nodes.feature < 0].sum(axis=1) - 1).max()
        errors = errors + uneven if (adds * 2**20 % 1).any() else 0 * errors
    if len(ensemble.base) > 2:
        return adds, ensemble.base, sizes, errors
    return np.diff(adds), np.diff(ensemble.base), sizes.sum(keepdims=True), errors.sum(keepdims=True)


def _joined(members: Sequence[tuple[Problem, Ensemble]]) -> tuple[Ensemble, FeatureMap]:
    """Put all the trees over the members' features side by side, and add the trees of the digits."""
    maps = [_own_features(problem.features, ensemble) for problem, ensemble in members]
    features, starts = side_by_side(maps)
    features = features.padded(_DIGITS)
    width = len(features.source)
    placed = [(start, ensemble) for start, (_, ensemble) in zip(starts, members, strict=True)]
    firsts = list(dict(placed).items())

    def encode(inputs: list[Any]) -> Floats:
        parts = [
            (ensemble.encode or as_floats)(part) for (_, ensemble), part in zip(firsts, inputs, strict=True)
        ]
        return np.hstack([*parts, np.zeros((len(parts[0]), _DIGITS))])

    def has_all_categories(feature: int, inputs: list[Any]) -> bool:
        place = int(np.searchsorted([start for start, _ in firsts], feature, "right")) - 1
        start, ensemble = firsts[place]
        return ensemble.has_all_categories is None or ensemble.has_all_categories(
            feature - start, inputs[place]
        )

    trees = [
        replace(
            tree,
            feature=np.where(tree.feature < 0, -1, tree.feature + start),
            threshold=ensemble.edges_of(tree.threshold.astype(np.float64)),
            scores=np.zeros((len(tree.feature), 1)),
        )
        for start, ensemble in placed
        for tree in ensemble.trees
    ] + [_digit_tree(width - 1 - at, _STEP * _BASE**at) for at in range(_DIGITS)]
    joint = Ensemble(
        trees=trees,
        first_class=np.ones(len(trees), np.int64),
        base=np.zeros(2),
        classes=np.arange(2),
        encode=encode,
        categories={start + at: known for start, each in firsts for at, known in each.categories.items()},
        derived={
            start + at: [(start + part, edge) for part, edge in parts]
            for start, each in firsts
            for at, parts in each.derived.items()
        },
        has_all_categories=has_all_categories,
    )
    return joint, features


def _own_features(features: FeatureMap, ensemble: Ensemble) -> FeatureMap:
    """Return features that no other member shares, if this one codes them in its own way or adds to them."""
    if (
        ensemble.encode is None
        and not ensemble.categories
        and not any(tree.listed for tree in ensemble.trees)
    ):
        return features
    return features.padded(len(ensemble.derived))


def _digit_tree(feature: int, step: float) -> Nodes:
    """Lay out as a heap the tree that takes away so many steps as the feature says."""
    places = np.arange(1, 2 * _BASE)
    spans = _BASE >> np.log2(places).astype(np.int64)
    firsts = places * spans - _BASE
    return Nodes(
        feature=np.where(places < _BASE, feature, -1),
        threshold=firsts + spans / 2 - 0.5,
        missing_left=np.zeros(len(places), bool),
        left=2 * places - 1,
        right=2 * places,
        scores=-step * firsts[:, None],
    )
