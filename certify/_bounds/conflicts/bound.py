"""The least robust loss of any classifier on the given rows, and the floor that follows for new inputs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._certificates import ConflictClaim, Document, Provable, conflict_claim, data_record
from certify._core.arguments import DEFAULT_NORM, NormLike, Seed, as_fraction
from certify._core.assumptions import Assumption
from certify._core.by_label import hardest_hit, plot_by_label
from certify._core.labels import Labels
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import part_of
from certify._core.statistics import lower_limit
from certify._core.wording import Evidence, confidence, counted, percent_down, percent_up, radius_up
from certify._data import Geometry, Sample, as_sample, as_seed, geometry_of, one_of_each_group
from certify._threat import (
    Threat,
    UnderThreat,
    as_threat,
    attack_assumptions,
    every_classifier,
    lost_rows_line,
    threat_lines,
    within,
)
from certify_kernels import Execution

from .cover import bracket_cover
from .graph import ConflictGraph

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class ConflictFloor(UnderThreat, Result):
    """A lower bound on the robust loss of every classifier on new inputs, whatever it was trained on.

    The best classifier does not depend on the rows, so its losses on them are binomial. They are at least
    `n_lost` of `n_rows`. It is a loss against labels as noisy as these, and not against the true ones.
    """

    _shown = ("lower_bound", "delta", "n_lost", "n_rows")

    threat: Threat
    n_lost: int
    n_rows: int
    delta: float
    grouped: bool
    evidence: Evidence = "statistical"

    @property
    def lower_bound(self) -> float:
        return lower_limit(self.n_lost, self.n_rows, self.delta)

    @property
    def assumptions(self) -> tuple[str, ...]:
        independent = Assumption.INDEPENDENT_GROUPS if self.grouped else Assumption.DRAWN_ROWS
        return (*attack_assumptions(self.threat), independent, Assumption.BLIND_SETTINGS)

    def _lines(self) -> list[str]:
        unit = "group" if self.grouped else "row"
        return [
            f"If the {counted(self.n_rows, unit)} are independent draws, then with {confidence(self.delta)} "
            f"confidence {every_classifier(self.threat)} can be fooled {within(self.threat, radius_up)} "
            f"on at least {percent_down(self.lower_bound)} of new inputs, against labels as noisy as these "
            "(statistical).",
            lost_rows_line(self.threat),
            *threat_lines(self.threat, write=radius_up),
        ]


def _conflict_floor(
    sample: Sample, geometry: Geometry, n_lost: int, delta: float, seed: int, execution: Execution
) -> ConflictFloor | None:
    """Turn `n_lost`, the count on all rows, into a floor on new inputs.

    There is none under a scale, since the best classifier would then depend on the rows.
    """
    if sample.threat.scale is not None:
        return None
    drawn = one_of_each_group(sample.groups, len(sample), seed)
    if len(drawn) < len(sample):
        rows, codes = part_of(geometry.rows, drawn), sample.labels.codes[drawn]
        graph = ConflictGraph.of(rows, codes, geometry.meeting_ball, execution)
        n_lost = bracket_cover(graph)[0].n_lost
    grouped = sample.groups is not None
    return ConflictFloor(threat=sample.threat, n_lost=n_lost, n_rows=len(drawn), delta=delta, grouped=grouped)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConflictBound(Provable, ConflictClaim):
    """Proved limits on the least robust loss that any classifier can have on the rows.

    Attributes
    ----------
    lower_bound, upper_bound : float
        No classifier has less than the first, and some classifier has the second. Under a threat with no
        rules, `PrunedNearestNeighbor` does.
    n_lost, n_rows : int
        `lower_bound` is their ratio.
    n_conflicts : int
        The pairs of rows whose labels differ and whose balls meet. Where there are too many even to count,
        it is those that were found, and the printed result says "at least".
    pairs : array of shape (pairs, 2)
        Conflicts that share no row. With two classes there are `n_lost` of them. With more, odd cycles,
        cliques and small components solved exactly raise `n_lost` further.
    cover : array of int
        Rows without which no conflict is left. `upper_bound` is their share.
    is_partial : bool
        Whether the conflicts were too many to list, so that the matching comes from a part of them.
        Both limits hold all the same.
    floor : result or None
        The statistical bound that follows for every classifier on new inputs, against labels as noisy as
        these. It has `lower_bound`, `delta` and `assumptions`, and is no part of the certificate. None under
        a `scale`, which is measured on these same rows.
    """

    n_conflicts: int
    pairs: NDArray[np.integer]
    cover: NDArray[np.integer]
    is_partial: bool
    floor: ConflictFloor | None = None
    _is_counted: bool
    _is_exact: bool
    _has_integers: bool
    _labels: Labels
    _proof: Document

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def upper_bound(self) -> float:
        return len(self.cover) / self.n_rows

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the share of each label's rows that is in `pairs`. A backdoor's target label stands out."""
        return plot_by_label(ax, self._labels, self.pairs.ravel(), "in matched conflicts")

    def _lines(self) -> list[str]:
        if self.n_lost == len(self.cover):
            upper = "Some classifier does that well, so the bound is exact."
        else:
            upper = (
                f"Some classifier is fooled on at most {len(self.cover):,} ({percent_up(self.upper_bound)})."
            )
        if self.scale:
            beyond = (
                "No bound for new inputs follows, since the scale comes from these rows; budgets give one."
            )
        else:
            beyond = self.floor.sentence if self.floor and self.n_lost else ""
        return [*super()._lines(), upper, beyond, *self._details()]

    def _details(self) -> list[str]:
        count = f"{'' if self._is_counted else 'at least '}{counted(self.n_conflicts, 'pair')} of rows"
        lines = [f"In conflict: {count}, of which {len(self.pairs):,} that share no row are matched."]
        if self.is_partial:
            lines.append(
                "That is too many to list, so the matching comes from a part of the graph. It is still a "
                "proof."
            )
        if not self._is_exact:
            lines.append(
                "Outside l-infinity, these rules hide some conflicts from the search. So the lower limit is "
                "for a smaller threat than yours and the upper for a larger, and both hold for yours."
            )
        if len(self._labels.classes) > 2:
            lines.append(hardest_hit(self._labels, self.pairs.ravel(), "Matched"))
        if len(self._labels.classes) == 1:
            lines.append("All rows have the same label, so nothing can conflict.")
        if self._has_integers and 0 < self.radius < 0.5:
            lines.append(
                "X holds integers, so at this radius only identical rows conflict. A radius is in the units "
                "of X."
            )
        return lines


@takes_settings
def conflict_bound(
    X: Any,
    y: Any = None,
    radius: float | Threat | None = None,
    *,
    groups: Any = None,
    norm: NormLike = DEFAULT_NORM,
    delta: float = 0.05,
    rng: Seed = 0,
    **settings: Unpack[Settings],
) -> ConflictBound:
    """Prove how much robust loss every classifier must have on these rows.

    Two rows conflict if their labels differ and they are at most twice the radius apart. Their balls then
    meet, so any classifier can be fooled on one of them. The least possible loss is a least vertex cover of
    the conflicts. With two classes that is a maximum matching; with more it is bracketed.

    Parameters
    ----------
    X : array-like of shape (rows, ...), DataFrame or Dataset
    y : array-like of shape (rows,), or the name of a column
    radius : float or Threat
        The attack's radius, in the units of X. Under a plain radius the attacker may use any real value, also
        in a column of whole numbers. Where only some labels attack, a row of another is lost if it is
        misclassified, and the loss is a share of all rows.
    groups, delta, rng
        For `floor` alone, which fails with probability at most `delta`. It takes a random row of each group.
    norm, device, n_jobs, progress, memory_limit
        As in `risk_floor`.

    Returns
    -------
    ConflictBound

    Examples
    --------
    >>> bound = conflict_bound([0.0, 0.5, 4.0, 9.0], ["cat", "dog", "cat", "dog"], radius=0.25)
    >>> bound.lower_bound, bound.upper_bound, bound.pairs
    (0.25, 0.25, array([[0, 1]]))
    """
    threat, execution = as_threat(radius, norm), as_execution(**settings)
    delta, seed = as_fraction(delta, "delta"), as_seed(rng)
    sample = as_sample(X, y, threat, groups=groups, rules="kept")
    geometry = geometry_of(sample)
    bound = bound_of(sample, geometry, execution)
    return replace(bound, floor=_conflict_floor(sample, geometry, bound.n_lost, delta, seed, execution))


def bound_of(sample: Sample, geometry: Geometry, execution: Execution) -> ConflictBound:
    """Compute `conflict_bound` on a checked sample, without its floor for new inputs."""
    rows, labels = geometry.rows, sample.labels
    graph = ConflictGraph.of(rows, labels.codes, geometry.meeting_ball, execution)
    found, is_partial = bracket_cover(graph)
    cover = found.cover
    if not graph.ball.meet_is_exact:  # A cover must leave no conflict, even one that was not found.
        cover = bracket_cover(replace(graph, ball=graph.ball.loosened()))[0].cover
    n_conflicts = graph.n_conflicts() if is_partial else found.n_conflicts
    document = data_record(replace(sample, test=None, test_labels=None, groups=None, test_groups=None)) | {
        "divisors": geometry.divisors,
        "pairs": found.chains.chosen(~found.chains.is_odd).pairs(),
        "cycles": found.chains.cycles(),
        "clusters": found.clusters,
        "cliques": found.packing.cliques,
        "charges": found.packing.charges,
    }
    # The verifier's own check, so that no proof rests on the search or on a solver's tolerances.
    if (claim := conflict_claim(document, sample, geometry)).n_lost != found.n_lost:
        raise RuntimeError(f"the witnesses do not prove the {found.n_lost:,} lost rows that the search found")
    return ConflictBound(
        **vars(claim),
        n_conflicts=found.n_conflicts if n_conflicts is None else n_conflicts,
        pairs=found.matching.pairs(),
        cover=np.flatnonzero(cover[graph.vertex_of_row]),
        is_partial=is_partial,
        _is_counted=n_conflicts is not None and graph.ball.meet_is_exact,
        _is_exact=graph.ball.meet_is_exact,
        _has_integers=rows.dtype.kind != "f" and sample.threat._is_even,
        _labels=labels,
        _proof=document,
    )
