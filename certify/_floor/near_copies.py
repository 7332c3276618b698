"""Noticing rows that come in groups of near copies, which no random split keeps apart."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from certify._core.doubts import warn
from certify._core.options import option
from certify._core.slices import Indices, nearest_rows, part_of, per_row
from certify_kernels import Execution, Metric, Rows
from certify_kernels.execution import silent

_MOST_PROBES, _LEAST_PROBES, _LEAST_ANCHORS = 256, 30, 256
_THINNING, _LEAST_THINNED, _MOST_THINNED, _FURTHER = 32, 32, 2**15, 4
_RARITY, _LEAST_RATIO, _SHARE_THAT_WARNS = 50, 3, 0.2


def probes_asked(n_probes: int) -> Indices:
    return _drawn(n_probes)[0]


def _drawn(n_probes: int) -> tuple[Indices, np.random.Generator]:
    rng = np.random.default_rng(0)
    return np.sort(rng.permutation(n_probes)[:_MOST_PROBES]), rng


def warn_of_near_copies(
    anchors: Rows, probes: Rows, distances: NDArray[np.float64], metric: Metric, execution: Execution
) -> None:
    """`distances` lead from the probes to their nearest anchors. Only those of `probes_asked` are read.

    Thinning the anchors pushes the nearest one away, at a rate that the data's dimension sets. That rate is
    measured between a thin sample and its parts, which hold few copies. Among independent rows about one
    probe in `_RARITY` has an anchor so much nearer than the rate explains.
    """
    if len(anchors) < _LEAST_ANCHORS or len(probes) < _LEAST_PROBES:
        return
    (asked, rng), execution = _drawn(len(probes)), replace(execution, progress=silent)
    n_thin = min(_MOST_THINNED, max(_LEAST_THINNED, len(anchors) // _THINNING))
    order, queries = rng.permutation(len(anchors)), part_of(probes, asked)
    as_length = np.sqrt if metric.norm == "cosine" else np.asarray  # It grows as the square of the angle.
    nearest, thinner = as_length(distances[asked]), np.full((_FURTHER, len(asked)), np.inf)
    n_that_warn = max(_SHARE_THAT_WARNS * len(asked), _LEAST_PROBES / 3)
    for place, part in enumerate(np.array_split(order[:n_thin], _FURTHER)):
        thinner[place] = as_length(_nearest(part_of(anchors, np.sort(part)), queries, metric, execution))
        if np.sum(_LEAST_RATIO * nearest < thinner.min(axis=0)) < n_that_warn:  # More parts only lower it.
            return
    thin, is_compared = thinner.min(axis=0), np.isfinite(thinner).all(axis=0)
    if is_compared.sum() < _LEAST_PROBES or not (usual := np.quantile(thin[is_compared], 0.75)):
        return
    # Half a step allows for distances that a grid has rounded, and the last term for a small sample.
    step = _coarsest_step(queries, metric)
    rate = math.log((np.quantile(thinner[:, is_compared], 0.75) + step / 2) / usual, _FURTHER) + n_thin**-0.5
    ratio = max(_LEAST_RATIO, math.exp(min(100, rate * math.log(_RARITY * len(anchors) / n_thin))))
    nearest = np.where(nearest > 0, nearest, step)
    n_copied = int(np.sum(is_compared & (ratio * nearest < thin)))
    if n_copied >= n_that_warn:
        warn(
            f"At least {n_copied / len(asked):.0%} of the probes have a near copy among the training rows, "
            "far more than the spacing of the rows explains. If rows come in groups (one patient, one "
            "customer, augmented copies), a bound that treats them as independent can be false for new "
            f"groups: give {option('groups', 'COLUMN', flag='group')}, or a test set of new groups."
        )


def _nearest(rows: Rows, queries: Rows, metric: Metric, execution: Execution) -> NDArray[np.float64]:
    return nearest_rows(rows, np.zeros(len(rows), np.int32), queries, None, metric, execution).distances[:, 0]


def _coarsest_step(rows: Rows, metric: Metric) -> float:
    """Where values lie on a grid, an exact copy is no more surprising than a row one step away."""
    values = per_row(rows, np.asarray)[:, : -1 if metric.keyed else None].astype(np.float64)
    gaps = np.diff(np.sort(values, axis=0), axis=0) / (metric.budgets or 1)
    steps = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    return 0.0 if metric.norm == "cosine" else float(steps[steps < np.inf].max(initial=0))
