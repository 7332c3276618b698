"""Noticing rows that come in groups of near copies, which no random split keeps apart."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from certify._core.doubts import warn
from certify._core.options import option
from certify._core.slices import nearest_rows, part_of, per_row
from certify_kernels import Execution, Metric, Rows
from certify_kernels.execution import silent

_MOST_PROBES, _LEAST_PROBES, _LEAST_ANCHORS = 256, 30, 256
_THINNING, _LEAST_THINNED, _MOST_THINNED, _FURTHER = 32, 32, 2**15, 4
_RARITY, _LEAST_RATIO, _SHARE_THAT_WARNS = 50, 3, 0.2


class NearCopies:
    """Thinning the anchors pushes the nearest one away, at a rate that the data's dimension sets.

    That rate is measured between a thin sample and its parts, which hold few copies. Among independent rows
    about one probe in `_RARITY` has an anchor so much nearer than the rate explains.
    """

    def __init__(self, anchors: Rows, probes: Rows, metric: Metric, execution: Execution) -> None:
        rng, self._metric, self._n_anchors = np.random.default_rng(0), metric, len(anchors)
        self.asked = np.sort(rng.permutation(len(probes))[:_MOST_PROBES])
        self._n_thin = min(_MOST_THINNED, max(_LEAST_THINNED, len(anchors) // _THINNING))
        self._queries, execution = part_of(probes, self.asked), replace(execution, progress=silent)
        parts = np.array_split(rng.permutation(len(anchors))[: self._n_thin], _FURTHER)
        self._to_parts = (
            _nearest(part_of(anchors, np.sort(part)), self._queries, metric, execution) for part in parts
        )
        self._to_first_part = next(self._to_parts)

    @staticmethod
    def can_be_seen(anchors: Rows, probes: Rows) -> bool:
        return len(anchors) >= _LEAST_ANCHORS and len(probes) >= _LEAST_PROBES

    @property
    def reaches(self) -> NDArray[np.float64]:
        """No anchor further from an asked probe than this counts as its copy."""
        return self._to_first_part / (0.99 * _LEAST_RATIO) ** (2 if self._metric.norm == "cosine" else 1)

    def warn(self, distances: NDArray[np.float64]) -> None:
        """`distances` lead from each probe to its nearest anchor."""
        metric, n_thin, thinner = self._metric, self._n_thin, np.full((_FURTHER, len(self.asked)), np.inf)
        as_length = np.sqrt if metric.norm == "cosine" else np.asarray  # It grows as the square of the angle.
        nearest = as_length(distances[self.asked])
        n_that_warn = max(_SHARE_THAT_WARNS * len(nearest), _LEAST_PROBES / 3)
        for place, to_part in enumerate(chain([self._to_first_part], self._to_parts)):
            thinner[place] = as_length(to_part)
            if np.sum(_LEAST_RATIO * nearest < thinner.min(axis=0)) < n_that_warn:
                return  # More parts would only lower the count.
        thin, is_compared = thinner.min(axis=0), np.isfinite(thinner).all(axis=0)
        if is_compared.sum() < _LEAST_PROBES or not (usual := np.quantile(thin[is_compared], 0.75)):
            return
        # Half a step allows for distances that a grid has rounded, and the last term for a small sample.
        step = _coarsest_step(self._queries, metric)
        rate = (
            math.log((np.quantile(thinner[:, is_compared], 0.75) + step / 2) / usual, _FURTHER) + n_thin**-0.5
        )
        ratio = max(_LEAST_RATIO, math.exp(min(100, rate * math.log(_RARITY * self._n_anchors / n_thin))))
        nearest = np.where(nearest > 0, nearest, step)
        n_copied = int(np.sum(is_compared & (ratio * nearest < thin)))
        if n_copied >= n_that_warn:
            warn(
                f"At least {n_copied / len(nearest):.0%} of the probes have a near copy among the training "
                "rows, far more than the spacing of the rows explains. If rows come in groups (one patient, "
                "one customer, augmented copies), a bound that treats them as independent can be false for "
                f"new groups: give {option('groups', 'COLUMN', flag='group')}, or a test set of new groups."
            )


def _nearest(rows: Rows, queries: Rows, metric: Metric, execution: Execution) -> NDArray[np.float64]:
    return nearest_rows(rows, np.zeros(len(rows), np.int32), queries, None, metric, execution).distances[:, 0]


def _coarsest_step(rows: Rows, metric: Metric) -> float:
    """Where values lie on a grid, an exact copy is no more surprising than a row one step away."""
    values = per_row(rows, np.asarray)[:, : -1 if metric.keyed else None].astype(np.float64)
    gaps = np.diff(np.sort(values, axis=0), axis=0) / (metric.budgets or 1)
    steps = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    return 0.0 if metric.norm == "cosine" else float(steps[steps < np.inf].max(initial=0))
