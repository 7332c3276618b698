"""The risk floor of the same rows under many draws of their noise, from one set of neighbour lists."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_count, as_fraction
from certify._core.identical import first_identical
from certify._core.labels import Labels, as_labels
from certify._core.rows import as_rows, as_rows_like, row_shape
from certify._core.slices import Indices
from certify._core.statistics import lower_limits
from certify._inputs import as_seed, split_rows
from certify.corrupt._long_tail import LongTailNoise
from certify.corrupt._noise import Codes, _labels_among, as_transition, transition_draw, uniform_draw
from certify_kernels import Pairs, Rows
from certify_kernels.coverage import count_disagreeing

from .balls import Balls, part_of
from .claims import FIXED_SETTINGS, INDEPENDENT_ROWS, INDEPENDENT_TEST_ROWS, require_rows_to_split

Draw = Callable[[np.random.Generator], Codes]

_USUAL_DRAWS, _MOST_UNASKED_DRAWS = 199, 100_000
_LEAST_NEIGHBORS_KEPT = 64


@dataclass(frozen=True, eq=False)
class Redrawing:
    anchors: Rows
    shape: tuple[int, ...]
    """Of one row, as the caller has it."""
    clean: Labels
    probes: Rows
    probe_labels: Labels
    """Codes are -1 where the true label is not given. The classes go on from those of `clean`."""
    is_split: bool
    balls: Balls
    assumptions: tuple[str, ...]

    @classmethod
    def of(
        cls, X: Any, y_clean: Any, X_test: Any, y_test_clean: Any, classes: Any, balls: Balls, rng: Seed
    ) -> "Redrawing":
        rows = as_rows(X)
        labels = as_labels(y_clean, len(rows), "y_clean")
        labels = labels if classes is None else _labels_among(y_clean, classes)
        if X_test is not None:
            anchors, probes = np.arange(len(rows)), as_rows_like(X_test, "X_test", X)
        elif y_test_clean is not None:
            raise ValueError("y_test_clean was given without X_test")
        else:
            require_rows_to_split(len(rows))
            anchors, held_out = split_rows(len(rows), as_seed(rng))
            probes = rows[held_out]
        probe_labels = Labels(np.full(len(probes), -1, np.int32), labels.classes)
        if y_test_clean is not None:
            probe_labels = _continued(labels, y_test_clean, len(probes))
        blindness = "labels each row without looking at others" if X_test is None else "ignores the test rows"
        assumptions = (
            INDEPENDENT_ROWS if X_test is None else INDEPENDENT_TEST_ROWS,
            f"The real labels are one more draw of this noise on the clean labels. The noise {blindness}.",
            *([] if y_test_clean is None else ["Every test label is the true one."]),
            "The classifier fits every label, except on identical rows whose labels differ.",
            FIXED_SETTINGS,
        )
        kept, clean = part_of(rows, anchors), Labels(labels.codes[anchors], labels.classes)
        return cls(kept, row_shape(X), clean, probes, probe_labels, X_test is None, balls, assumptions)

    def drawer(self, noise: Any) -> Draw:
        codes, n_classes = self.clean.codes, len(self.clean.classes)
        if isinstance(noise, numbers.Real | LongTailNoise):
            if n_classes < 2:
                raise ValueError("y_clean has one class, so no label can change; name every class in classes")
            if isinstance(noise, LongTailNoise):
                if self.is_split:
                    raise ValueError(
                        "LongTailNoise finds its tail by looking at every row of X, so none of them can "
                        "be held out; pass separate rows as X_test"
                    )
                is_open, rate = noise._tail(self.anchors, self.balls.execution)
            else:
                is_open, rate = np.ones(len(codes), bool), as_fraction(noise, "noise", zero=True, one=True)
            return lambda rng: np.where(is_open, uniform_draw(codes, n_classes, rate, rng), codes)
        if callable(noise):
            inputs = self.anchors[:].reshape(len(codes), *self.shape)
            inputs.flags.writeable = False
            name = "the result of noise"
            return lambda rng: self.probe_labels.codes_of(
                noise(inputs, self.clean.classes[codes], rng), len(codes), name
            )
        if noise is None or isinstance(noise, str):
            raise TypeError(f"noise must be a rate, a transition matrix or a callable, not {noise!r}")
        matrix = as_transition(noise, n_classes, "noise")
        return lambda rng: transition_draw(codes, matrix, rng)

    def floors(
        self,
        draws: Sequence[Draw],
        sizes: Sequence[int],
        n_draws: int,
        delta: float,
        rng: np.random.Generator,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Floors at `delta`, of shape (noises, sizes, draws), and the share that each noise changed."""
        origins, groups = np.unique(first_identical(self.anchors), return_inverse=True)
        graph = self._neighbors(part_of(self.anchors, origins))
        counts, changed = np.empty((len(draws), len(sizes), n_draws), np.int64), np.zeros(len(draws))
        with self.balls.execution.progress("Redrawing the noise") as advance:
            for i, draw in np.ndindex(len(draws), n_draws):
                codes = draws[i](rng)
                changed[i] += (codes != self.clean.codes).mean() / n_draws
                order = rng.permutation(len(codes)) if min(sizes) < len(codes) else slice(None)
                places, drawn = groups[order], codes[order]
                for j, size in enumerate(sizes):
                    labels = _agreed_labels(places[:size], drawn[:size], len(origins))
                    counts[i, j, draw] = count_disagreeing(*graph, self.probe_labels.codes, labels)
                advance(1 / (len(draws) * n_draws))
        return lower_limits(counts, len(self.probes), delta), changed

    def _neighbors(self, distinct: Rows) -> Pairs:
        """Too many to hold are thinned. That can only lower a floor, and the same lists serve every draw."""
        counts = self.balls.counts(self.probes, distinct)
        if counts.sum() <= self.balls.most_pairs:
            return self.balls.pairs(self.probes, distinct, self.balls.most_pairs)
        most = max(_LEAST_NEIGHBORS_KEPT, self.balls.most_pairs // len(counts))
        kept = [
            near[:: max(1, math.ceil(len(near) / most))].copy()
            for _, (offsets, indices) in self.balls.strips(self.probes, distinct, counts)
            for near in np.split(indices, offsets[1:-1])
        ]
        return Pairs(np.cumsum([0, *map(len, kept)]), np.concatenate(kept))


def draws_and_rank(n_draws: int | None, delta: float) -> tuple[int, int]:
    """A further draw falls below the rank-th smallest with probability at most half of delta."""
    share = Fraction(str(delta)) / 2
    least = math.ceil(1 / share) - 1
    if n_draws is None and least > _MOST_UNASKED_DRAWS:
        raise ValueError(
            f"delta {delta:g} needs {least:,} draws of the noise; raise delta, or pass that n_draws"
        )
    count = max(_USUAL_DRAWS, least) if n_draws is None else as_count(n_draws, "n_draws")
    if count < least:
        raise ValueError(f"n_draws must be at least {least:,} for delta {delta:g}, not {count:,}")
    return count, math.floor(share * (count + 1))


def _continued(labels: Labels, y_test_clean: Any, n_probes: int) -> Labels:
    """A class that only the test rows have must keep its code if a noise model brings it into the anchors."""
    codes = labels.codes_of(y_test_clean, n_probes, "y_test_clean")
    given = as_labels(y_test_clean, n_probes)
    found, firsts = np.unique(codes, return_index=True)
    unseen = given.classes[given.codes[firsts[found >= len(labels.classes)]]]
    return Labels(codes, np.fromiter([*labels.classes.tolist(), *unseen.tolist()], object))


def _agreed_labels(groups: Indices, codes: Codes, n_groups: int) -> Codes:
    """Per group of identical rows, their label; -1 if they have none or several."""
    labels = np.full(n_groups, -1, np.int32)
    labels[groups] = codes
    labels[groups[labels[groups] != codes]] = -1
    return labels
