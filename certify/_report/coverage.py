"""How many probes the floor compared with a training row, and why, if that is next to none.

A probe with no training row within the threat cannot count against any labels. Where that is nearly all of
them, the floor would be 0 for shuffled labels too, and so is no evidence.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from certify._core.arrays import Indices
from certify._core.slices import nearest_rows, part_of
from certify._data import Sample, Table
from certify_kernels.execution import silent

from .checks import evenly_spaced, id_columns
from .neighbors import Neighbors, median_distance
from .parts import Coverage, Shortfall
from .setting import Setting

_PROBES_SAMPLED, _ROWS_SAMPLED, _VALUES_SAMPLED = 500, 20_000, 2**22
_FEWEST_PROBES = 10
_NEXT_TO_NONE = 0.05
_MOST_RADII_APART = 20
_CLEAR_KAPPA = 0.95
_MUCH_FURTHER = 3
_NOTABLE_SHARE = 0.2
_MOST_COLUMNS, _COLUMNS_KEPT = 200, 12


def measure_coverage(setting: Setting, neighbors: Neighbors) -> Coverage:
    sample, split, geometry = setting.sample, setting.scan.split, setting.scan.geometry
    probes = np.sort(np.random.default_rng(setting.seed).permutation(split.probes)[:_PROBES_SAMPLED])
    distances = np.full(len(probes), np.inf)
    if len(split.training):
        rows, execution = part_of(geometry.rows, split.training), replace(setting.execution, progress=silent)
        queries = replace(split, probes=probes).probe_rows(geometry)
        codes = setting.codes[split.training]
        distances = nearest_rows(rows, codes, queries, None, geometry.metric, execution).distances[:, 0]
    is_matched = distances < np.inf
    found = Coverage(
        n_sampled=len(probes),
        n_matched=int(is_matched.sum()),
        n_compared=int(np.sum(distances <= sample.threat.radius)),
        distance=median_distance(distances[is_matched]),
    )
    ids = id_columns(sample)
    shortfall = "id_column" if ids else _shortfall(found, sample, neighbors)
    places = _unshared_columns(sample, split.training, probes) if shortfall == "fixed_columns" else ids
    names = tuple(str(sample.table.columns[place].name) for place in places[:_COLUMNS_KEPT])
    return replace(found, shortfall=shortfall, columns=names)


def _shortfall(found: Coverage, sample: Sample, neighbors: Neighbors) -> Shortfall | None:
    if found.n_sampled < _FEWEST_PROBES:
        return "few_probes"
    matched, compared = found.n_matched / found.n_sampled, found.n_compared / found.n_sampled
    # The training rows agree with each other far more often if the test set spells a value in another way.
    is_unlike = (
        sample.test is not None and max(2 * matched, matched + _NOTABLE_SHARE) < neighbors.matched_share
    )
    if found.distance is None or is_unlike or (compared < _NEXT_TO_NONE and matched < 0.5):
        return "fixed_columns"
    if _is_under_one_step(sample):
        return "whole_numbers"
    if compared >= _NEXT_TO_NONE:
        return None
    if neighbors.distance is not None and found.distance > _MUCH_FURTHER * neighbors.distance:
        return "distant_test_rows"
    # Where neighbours nearly always share a label, a radius that reached them would find as little.
    is_separated = (
        neighbors.kappa >= _CLEAR_KAPPA and found.distance <= _MOST_RADII_APART * sample.threat.radius
    )
    return None if is_separated else "small_radius"


def _is_under_one_step(sample: Sample) -> bool:
    """Whether all that moves is whole numbers, which the threat moves by less than 1."""
    threat, table, moving = sample.threat, sample.table, sample.moves.budgeted
    if threat.scale or threat.free or threat.norm == "cosine":
        return False
    if not 0 < threat.radius * sample.moves.budgets[moving].max(initial=0) < 1:
        return False
    size = min(_ROWS_SAMPLED, max(1, _VALUES_SAMPLED // table.n_columns))
    values = table.values[evenly_spaced(len(table), size)][:, moving].astype(np.float64)
    return not (values % 1 > 0).any()


def _unshared_columns(sample: Sample, training: Indices, probes: Indices) -> list[int]:
    """List the columns in which many probes have a fixed value, or a blank, that no training row has."""
    table, tested, is_fixed = sample.table, sample.test or sample.table, sample.moves.fixed
    places = np.flatnonzero(is_fixed | (sample.moves.budgeted & (table.has_missing | tested.has_missing)))
    places, size = places[:_MOST_COLUMNS], max(1, _VALUES_SAMPLED // table.n_columns)

    def fixed_cells(side: Table, rows: Indices) -> NDArray[np.float64]:
        cells = side.comparable[rows[evenly_spaced(len(rows), size)]][:, places]
        return np.asarray(np.where(is_fixed[places], cells, np.isinf(cells)).T, np.float64)

    pairs = zip(fixed_cells(tested, probes), fixed_cells(table, training), strict=True)
    shares = np.array([np.mean(~np.isin(own, known)) for own, known in pairs])
    return [int(places[at]) for at in np.argsort(-shares, kind="stable") if shares[at] >= _NOTABLE_SHARE]
