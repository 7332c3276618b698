"""How many test rows the floor compared with a training row, and why, if that is next to none.

A test row with no training row within the threat cannot count against any labels. Where that is nearly all
of them, the floor would be 0 for shuffled labels too, and so is no evidence.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from certify._bounds import BallSearch
from certify._core.arrays import Floats, Indices
from certify._core.slices import nearest_rows, part_of
from certify._core.wording import counted, listed
from certify._data import Sample, Table, geometry_of
from certify._threat import Goal, inputs_of
from certify_kernels.execution import silent

from ..checks import evenly_spaced, id_columns
from ..context import AuditContext, NeighborStatistics, median_distance
from ..header import Header
from . import Difference, Headline, Section, Topic

Shortfall = Literal[
    "few_probes",
    "id_column",
    "fixed_columns",
    "whole_numbers",
    "distant_test_rows",
    "small_radius",
    "narrow_rules",
]
"""Why the floor compared next to nothing."""

_PROBES_SAMPLED, _ROWS_SAMPLED, _VALUES_SAMPLED = 500, 20_000, 2**22
_FEWEST_PROBES = 10
_NEXT_TO_NONE = 0.05
_MOST_RADII_APART = 20
_CLEAR_KAPPA = 0.95
_MUCH_FURTHER = 3
_NOTABLE_SHARE = 0.2
_MOST_COLUMNS, _COLUMNS_KEPT, _COLUMNS_NAMED = 200, 12, 4


@dataclass(frozen=True)
class CoverageSummary:
    """How near a sample of the test rows comes to the training rows, whatever their labels."""

    n_sampled: int
    n_matched: int
    n_compared: int
    distance: float | None
    shortfall: Shortfall | None = None
    columns: tuple[str, ...] = ()

    @property
    def _is_likely_mistake(self) -> bool:
        """Images at a small radius, and a wide table of fixed columns, compare little with no mistake."""
        if self.shortfall == "fixed_columns":
            return len(self.columns) == 1
        return self.shortfall not in ("small_radius", "narrow_rules")


def measure_coverage(context: AuditContext, neighbors: NeighborStatistics) -> CoverageSummary:
    """Sample the probes that attack. Only `n_compared` heeds the rules."""
    sample, split, geometry = context.sample, context.scan.split, context.scan.geometry.enclosing
    probes = np.sort(np.random.default_rng(context.seed).permutation(split.probes)[:_PROBES_SAMPLED])
    distances = np.full(len(probes), np.inf)
    if len(split.training):
        rows, execution = part_of(geometry.rows, split.training), replace(context.execution, progress=silent)
        queries = replace(split, probes=probes).probe_rows(geometry)
        codes = sample.labels.codes[split.training]
        distances = nearest_rows(rows, codes, queries, None, geometry.metric, execution).distances[:, 0]
    is_matched = distances < np.inf
    in_reach = probes[distances <= sample.threat.radius]
    found = CoverageSummary(
        n_sampled=len(probes),
        n_matched=int(is_matched.sum()),
        n_compared=_n_reaching(context, in_reach)
        if len(in_reach) and sample.threat._rules
        else len(in_reach),
        distance=median_distance(distances[is_matched]),
    )
    ids = id_columns(sample)
    shortfall = "id_column" if ids else _shortfall(found, sample, neighbors)
    places = _unshared_columns(sample, split.training, probes) if shortfall == "fixed_columns" else ids
    names = tuple(str(sample.table.columns[place].name) for place in places[:_COLUMNS_KEPT])
    return replace(found, shortfall=shortfall, columns=names)


def _n_reaching(context: AuditContext, probes: Indices) -> int:
    """Count the probes that the rules let become a training row, whatever its label."""
    sample, split = replace(context.sample, goal=Goal()), replace(context.scan.split, probes=probes)
    geometry = geometry_of(sample, context.scan.geometry.divisors)
    search = BallSearch(geometry.ball, replace(context.execution, progress=silent))
    counts = search.counts(split.probe_rows(geometry), part_of(geometry.rows, split.training))
    return int(np.count_nonzero(counts))


def _shortfall(found: CoverageSummary, sample: Sample, neighbors: NeighborStatistics) -> Shortfall | None:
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
    if sample.threat._rules and found.distance <= sample.threat.radius:
        return "narrow_rules"
    if neighbors.distance is not None and found.distance > _MUCH_FURTHER * neighbors.distance:
        return "distant_test_rows"
    # Where neighbours nearly always share a label, a radius that reached them would find as little.
    is_separated = (
        neighbors.kappa >= _CLEAR_KAPPA and found.distance <= _MOST_RADII_APART * sample.threat.radius
    )
    return None if is_separated else "small_radius"


def _is_under_one_step(sample: Sample) -> bool:
    """Tell whether all that moves is whole numbers, which the threat moves by less than 1."""
    threat, table, moving = sample.threat, sample.table, sample.moves.budgeted
    if threat.scale or threat.free or sample.moves.norm.by_direction:
        return False
    if threat.choices or not 0 < sample.moves.half_widths.max(initial=0) < 1:
        return False
    size = min(_ROWS_SAMPLED, max(1, _VALUES_SAMPLED // table.n_columns))
    values = table.values[evenly_spaced(len(table), size)][:, moving].astype(np.float64)
    return not (values % 1 > 0).any()


def _unshared_columns(sample: Sample, training: Indices, probes: Indices) -> list[int]:
    """List the columns in which many probes have a fixed value, or a blank, that no training row has."""
    table, tested, is_fixed = sample.table, sample.test or sample.table, sample.moves.fixed
    places = np.flatnonzero(is_fixed | (sample.moves.budgeted & (table.has_missing | tested.has_missing)))
    places, size = places[:_MOST_COLUMNS], max(1, _VALUES_SAMPLED // table.n_columns)

    def fixed_cells(side: Table, rows: Indices) -> Floats:
        cells = side.comparable[rows[evenly_spaced(len(rows), size)]][:, places]
        return np.asarray(np.where(is_fixed[places], cells, np.isinf(cells)).T, np.float64)

    pairs = zip(fixed_cells(tested, probes), fixed_cells(table, training), strict=True)
    shares = np.array([np.mean(~np.isin(own, known)) for own, known in pairs])
    return [int(places[at]) for at in np.argsort(-shares, kind="stable") if shares[at] >= _NOTABLE_SHARE]


def shortfall_line(header: Header, coverage: CoverageSummary | None) -> str:
    """Say why the floor compared next to nothing, if it did."""
    if coverage is None or coverage.shortfall is None:
        return ""
    row, names, threat = header.data._test_row, listed(coverage.columns[:_COLUMNS_NAMED]), header.threat
    if coverage.shortfall == "narrow_rules":
        return f"The rules let hardly any {row} become a training row, though the budgets alone would."
    if coverage.shortfall == "few_probes":
        return f"It rests on only {inputs_of(threat, counted(coverage.n_sampled, row))}."
    if coverage.shortfall == "id_column":
        return f"The column {coverage.columns[0]!r} looks like a row id, which keeps all rows apart."
    if coverage.shortfall == "whole_numbers":
        return "The values are whole numbers, and the threat moves each by less than 1. Check its units."
    if coverage.shortfall == "fixed_columns":
        unshared = f": many have a value in {names} that no training row has" if names else ""
        if not coverage.n_matched:
            return f"No {row} agrees with a training row on the fixed columns{unshared}."
        share = max(0.01, coverage.n_matched / coverage.n_sampled)
        return (
            f"Only about {share:.0%} of the {row}s agree with a training row on the fixed columns{unshared}."
        )
    distance = coverage.distance or 0
    if threat._has_budgets and threat.radius:
        gap = f"{distance / threat.radius:.3g} times the budgets away"
    else:
        gap = f"at distance {distance:.3g}"
    if coverage.shortfall == "distant_test_rows":
        return (
            f"A test row's nearest training row is typically {gap}, far more than between training rows. "
            "Check that both sets have the same units."
        )
    return f"Hardly any {row} has a training row within so small a radius; the nearest is typically {gap}."


@dataclass(frozen=True)
class CoverageSection(Section):
    coverage: CoverageSummary | None
    floor: float
    has_model_proofs: bool
    """Whether a model's upper end is evidence enough without the floor."""

    @property
    def _cause(self) -> str:
        return shortfall_line(self.header, self.coverage)

    def headlines(self) -> list[Headline]:
        if not (self.coverage and self._cause and self.header.radius_given):
            return []
        topic = Topic.LIKELY_MISTAKE if self.coverage._is_likely_mistake else Topic.FEW_COMPARED
        return [Headline(topic, "This audit compared next to nothing.", detail=self._cause)]

    def warnings(self) -> list[str]:
        # An id has a warning of its own, and a floor of 0 gives its cause.
        is_unsaid = self.floor and self.coverage and self.coverage.shortfall != "id_column"
        if is_unsaid and self._cause and self.header.radius_given:
            return [f"The floor may be far too low. {self._cause}"]
        return []

    def difference(self, old: Self) -> Difference:
        return Difference(
            notes=[f"The new floor rests on next to nothing. {self._cause}"] if self._cause else []
        )

    def missing_evidence(self, limit: float) -> list[str]:
        if self.has_model_proofs or not self._cause:
            return []
        return [f"the audit compared next to nothing. {self._cause}"]
