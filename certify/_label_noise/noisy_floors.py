"""The risk floor of the same rows under many draws of their noise, from one set of neighbour lists."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.arguments import Seed, as_count, as_fraction
from certify._core.assumptions import Assumption, applying
from certify._core.identical import first_identical
from certify._core.slices import Codes, Indices, part_of
from certify._core.statistics import lower_limits
from certify._inputs import (
    Sample,
    array_or_frame,
    as_seed,
    column_divisors,
    fittable,
    geometry_of,
    split_of,
)
from certify._noise_models import (
    LongTailNoise,
    as_transition,
    labels_among,
    tail_of,
    transition_draw,
    uniform_draw,
)
from certify_kernels import Execution, Pairs, Rows
from certify_kernels.coverage import count_disagreeing

from .balls import MOST_PAIRS
from .draws import Draws, require_rows_to_split

Draw = Callable[[np.random.Generator], Codes]

_USUAL_DRAWS, _MOST_UNASKED_DRAWS = 199, 100_000
_LEAST_NEIGHBORS_KEPT = 64


@dataclass(frozen=True, eq=False)
class NoisyFloors:
    draws: Draws
    """Its choosing rows are the anchors, and its counted rows the probes. The labels are the clean ones."""

    @classmethod
    def of(cls, sample: Sample, classes: Any, rng: Seed, execution: Execution) -> "NoisyFloors":
        """On the split and the scale that `risk_floor` would have for the clean labels."""
        if classes is not None:
            labels, tested = labels_among(sample.labels.values, classes), sample.test_labels
            tested = tested and labels.continued(tested.values, len(tested.codes), "y_test_clean")
            sample = replace(sample, labels=labels, test_labels=tested)
        if sample.test is None:
            require_rows_to_split(sample, len(sample) if sample.groups is None else sample.groups.max() + 1)
        split = split_of(sample, seed := as_seed(rng))
        divisors = sample.threat.scale and column_divisors(
            sample, fittable(sample, split.training)[0], split.training
        )
        draws = Draws(sample, geometry_of(sample, divisors), split.training, split.probes, seed, execution)
        draws.warn()
        return cls(draws)

    @cached_property
    def _copies(self) -> Indices:
        """For each row of X, the first that no model can tell from it."""
        return first_identical(self.draws.sample.table.comparable)

    def terms(self, delta: float) -> dict[str, Any]:
        """The fields of a forecast, with the words for the rows that a classifier must fit to be bound."""
        sample, held_out = self.draws.sample, self.draws.sample.test is None
        has_repeats = bool((self._copies != np.arange(len(sample))).any())
        assumed: dict[str, bool] = {
            Assumption.ROWWISE_NOISE: held_out,
            Assumption.NOISE_BLIND_TO_TEST_ROWS: not held_out,
            Assumption.TRUE_TEST_LABELS: sample.test_labels is not None,
            Assumption.FITS_EVERY_LABEL: not has_repeats,
            Assumption.FITS_AGREED_LABELS: has_repeats and not held_out,
            Assumption.FITS_REPEATED_ANCHORS: has_repeats and held_out,
        }
        return self.draws.terms(delta, *applying(assumed)) | {"_fitted": self.draws.fitted_rows()}

    def drawer(self, noise: Any) -> Draw:
        sample, anchors = self.draws.sample, self.draws.choosing
        codes, n_classes = sample.labels.codes[anchors], len(sample.labels.classes)
        if isinstance(noise, numbers.Real | LongTailNoise):
            if n_classes < 2:
                raise ValueError("y_clean has one class, so no label can change; name every class in classes")
            if isinstance(noise, LongTailNoise):
                if sample.test is None:
                    raise ValueError(
                        "LongTailNoise finds its tail by looking at every row of X, so none of them can "
                        "be held out; pass separate rows as X_test"
                    )
                is_open, rate = tail_of(noise, sample, self.draws.execution)
            else:
                is_open, rate = np.ones(len(codes), bool), as_fraction(noise, "noise", zero=True, one=True)
            return lambda rng: np.where(is_open, uniform_draw(codes, n_classes, rate, rng), codes)
        if callable(noise):
            inputs, name = array_or_frame(sample.table, anchors), "the result of noise"
            if isinstance(inputs, np.ndarray):
                inputs.flags.writeable = False
            # A class that only the test rows have must keep its code if the noise brings it into the anchors.
            known = sample.test_labels or sample.labels
            return lambda rng: known.codes_of(
                noise(inputs, sample.labels.classes[codes], rng), len(codes), name
            )
        if noise is None or isinstance(noise, str):
            raise TypeError(f"noise must be a rate, a transition matrix or a callable, not {noise!r}")
        matrix = as_transition(noise, n_classes, "noise")
        return lambda rng: transition_draw(codes, matrix, rng)

    def floors(
        self, noises: Sequence[Any], sizes: Sequence[int], n_draws: int, delta: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Floors at `delta`, of shape (noises, sizes, draws), and the share that each noise changed."""
        draws, drawers = self.draws, [self.drawer(noise) for noise in noises]
        clean, tested, rng = (
            draws.sample.labels.codes[draws.choosing],
            draws.sample.test_labels,
            draws.generator(),
        )
        truth = np.full(len(draws.counted), -1, np.int32) if tested is None else tested.codes[draws.counted]
        origins, groups = np.unique(self._copies[draws.choosing], return_inverse=True)
        graph = self._neighbors(part_of(draws.geometry.rows, origins))
        counts, changed = np.empty((len(noises), len(sizes), n_draws), np.int64), np.zeros(len(noises))
        with draws.execution.progress("Redrawing the noise") as advance:
            for i, draw in np.ndindex(len(noises), n_draws):
                codes = drawers[i](rng)
                changed[i] += (codes != clean).mean() / n_draws
                order = rng.permutation(len(codes)) if min(sizes) < len(codes) else slice(None)
                places, drawn = groups[order], codes[order]
                for j, size in enumerate(sizes):
                    labels = _agreed_labels(places[:size], drawn[:size], len(origins))
                    counts[i, j, draw] = count_disagreeing(*graph, truth, labels)
                advance(1 / (len(noises) * n_draws))
        return lower_limits(counts, len(truth), delta), changed

    def _neighbors(self, distinct: Rows) -> Pairs:
        """Too many to hold are thinned. That can only lower a floor, and the same lists serve every draw."""
        balls, probes = self.draws.balls, self.draws.counted_rows
        counts = balls.counts(probes, distinct)
        if counts.sum() <= MOST_PAIRS:
            return balls.pairs(probes, distinct, MOST_PAIRS)
        most = max(_LEAST_NEIGHBORS_KEPT, MOST_PAIRS // len(counts))
        kept = [
            near[:: max(1, math.ceil(len(near) / most))].copy()
            for near in balls.members(probes, distinct, counts)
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


def _agreed_labels(groups: Indices, codes: Codes, n_groups: int) -> Codes:
    """Per group of identical rows, their label; -1 if they have none or several."""
    labels = np.full(n_groups, -1, np.int32)
    labels[groups] = codes
    labels[groups[labels[groups] != codes]] = -1
    return labels
