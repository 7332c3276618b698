"""Noticing rows that come in groups of near copies, which no random split keeps apart."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from certify._core.arrays import Floats
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.slices import nearest_rows, part_of, per_row
from certify._threat import Ball
from certify_kernels import Execution, Metric, Rows
from certify_kernels.execution import silent

_MOST_PROBES, _LEAST_PROBES, _LEAST_ANCHORS = 256, 30, 256
_THINNING, _LEAST_THINNED, _MOST_THINNED, _FURTHER = 32, 32, 2**15, 4
_RARITY, _LEAST_RATIO, _SHARE_THAT_WARNS = 50, 3, 0.2


class NearCopies:
    """A test of whether many probes have an anchor far nearer than the spacing of the anchors explains.

    Thinning the anchors pushes the nearest one away, at a rate that the data's dimension sets. That rate is
    measured between a thin sample and its parts, which hold few copies. Among independent rows, about one
    probe in `_RARITY` has an anchor so much nearer than the rate predicts.
    """

    def __init__(self, anchors: Rows, probes: Rows, ball: Ball, execution: Execution) -> None:
        rng, self._ball, self._n_anchors = np.random.default_rng(0), ball, len(anchors)
        self.sampled = np.sort(rng.permutation(len(probes))[:_MOST_PROBES])
        self._n_thin = min(_MOST_THINNED, max(_LEAST_THINNED, len(anchors) // _THINNING))
        self._queries, execution = part_of(probes, self.sampled), replace(execution, progress=silent)
        parts = np.array_split(rng.permutation(len(anchors))[: self._n_thin], _FURTHER)
        self._to_parts = (
            _nearest(part_of(anchors, np.sort(part)), self._queries, ball.metric, execution) for part in parts
        )
        self._to_first_part = next(self._to_parts)

    @staticmethod
    def can_be_seen(anchors: Rows, probes: Rows) -> bool:
        return len(anchors) >= _LEAST_ANCHORS and len(probes) >= _LEAST_PROBES

    @property
    def max_distances(self) -> Floats:
        """For each sampled probe, the distance beyond which no anchor counts as its copy."""
        return self._to_first_part / self._ball.norm.distance_ratio(0.99 * _LEAST_RATIO)

    def warn(self, distances: Floats) -> None:
        """Warn if there are many near copies, given the distance from each probe to its nearest anchor."""
        n_thin, thinner = self._n_thin, np.full((_FURTHER, len(self.sampled)), np.inf)
        as_length = self._ball.norm.length_of
        nearest = as_length(distances[self.sampled])
        n_that_warn = max(_SHARE_THAT_WARNS * len(nearest), _LEAST_PROBES / 3)
        for place, to_part in enumerate(chain([self._to_first_part], self._to_parts)):
            thinner[place] = as_length(to_part)
            if np.sum(_LEAST_RATIO * nearest < thinner.min(axis=0)) < n_that_warn:
                return  # More parts would only lower the count.
        thin, is_compared = thinner.min(axis=0), np.isfinite(thinner).all(axis=0)
        if is_compared.sum() < _LEAST_PROBES or not (usual := np.quantile(thin[is_compared], 0.75)):
            return
        # Half a step allows for distances that a grid has rounded, and the last term for a small sample.
        step = self._ball.grid_step(per_row(self._queries, np.asarray).astype(np.float64))
        rate = (
            math.log((np.quantile(thinner[:, is_compared], 0.75) + step / 2) / usual, _FURTHER) + n_thin**-0.5
        )
        ratio = max(_LEAST_RATIO, math.exp(min(100, rate * math.log(_RARITY * self._n_anchors / n_thin))))
        # On a grid, an exact copy is no more surprising than a row one step away.
        nearest = np.where(nearest > 0, nearest, step)
        n_copied = int(np.sum(is_compared & (ratio * nearest < thin)))
        if n_copied >= n_that_warn:
            warn(
                f"At least {n_copied / len(nearest):.0%} of the test or held-out rows have a near copy among "
                "the training rows, far more than the spacing of the rows explains. If rows come in groups "
                "(one patient, one customer, augmented copies), a bound that treats them as independent can "
                f"be false for new groups: give {option('groups', 'COLUMN', flag='group')}, or a test set of "
                "new groups."
            )


def _nearest(rows: Rows, queries: Rows, metric: Metric, execution: Execution) -> Floats:
    return nearest_rows(rows, np.zeros(len(rows), np.int32), queries, None, metric, execution).distances[:, 0]
