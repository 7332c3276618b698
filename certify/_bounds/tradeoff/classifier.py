"""A real classifier at one point of the trade-off, made without the probes and then measured on them."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from certify._certificates import reachable_errors
from certify._core.arrays import Codes, Floats, Indices, Mask
from certify._core.assumptions import Assumption
from certify._core.identical import Distinct, first_identical
from certify._core.results import Result
from certify._core.settings import Settings, as_execution, takes_settings
from certify._core.slices import part_of
from certify._core.statistics import lower_limit, upper_limit
from certify._core.wording import Evidence, confidence, counted, percent_down, percent_up
from certify._data import Geometry, Sample, Source, Split, geometry_of
from certify._threat import Threat, attack_assumptions, threat_lines, within
from certify_kernels import Execution, Rows, nearest_other, nearest_two
from certify_kernels.storage import common_storage

from ..balls import BallSearch
from .charges import ChargeSearch, Neighborhoods
from .error_sets import ErrorSets, blame_and_forced

_MOST_STAND_INS = 2**15
_SLACK = 1 + 1e-9
"""This factor is far above the rounding of three distances."""


@dataclass(frozen=True, eq=False)
class _DecisionRule:
    """A kept row has its own label. Any other input has that of the nearest prototype."""

    sample: Sample
    divisors: Floats | None
    kept: Indices
    prototypes: Indices

    def applied(
        self, inputs: Rows, points: Rows, geometry: Geometry, execution: Execution
    ) -> tuple[Codes, Mask]:
        """Label the rows, and tell whether the prototypes give each one's label to its whole ball.

        `inputs` are the rows as a model sees them, and `points` the same rows in the geometry.
        """
        codes = self.sample.labels.codes[self.prototypes]
        found = nearest_two(
            points, part_of(geometry.rows, self.prototypes), codes, geometry.metric, execution
        )
        smooth = np.append(codes, np.bincount(codes).argmax())[found.indices[:, 0]]
        # The triangle inequality holds for lengths, and not for the cosine distance itself.
        length_of = geometry.ball.norm.length_of
        (nearest, rival), reach = length_of(found.distances.T), length_of(geometry.ball.radius)
        is_clear = (rival > (nearest + 2 * reach) * _SLACK) | np.isinf(rival)

        known = part_of(self.sample.table.comparable, self.kept)[:]
        twins = first_identical(np.concatenate(common_storage(known, inputs[:])))[len(known) :]
        answers: Codes = np.append(self.sample.labels.codes[self.kept], smooth).astype(np.int32)[twins]
        return answers, is_clear & (answers == smooth)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MemorizingClassifier(Result):
    """A classifier that fits every training row but `given_up`, and else follows the nearest unblamed one.

    Attributes
    ----------
    given_up : ndarray
        Rows of X. They were chosen without looking at the test or held-out rows.
    n_fooled, n_steady : int
        The test or held-out rows on which it can be fooled, and those on whose whole ball it is proved to
        give one answer (with `y_test_clean`, the true one). The others are undecided.
    lower_bound, upper_bound : float
        Its risk lies between them, with probability at least `1 - delta`. Without `y_test_clean` the upper
        one is None, since a steady answer may be wrong.
    """

    evidence: ClassVar[Evidence] = "statistical"
    _shown = ("train_error", "lower_bound", "upper_bound", "n_probes")

    threat: Threat
    delta: float
    assumptions: tuple[str, ...]
    labelled: bool
    given_up: Indices
    n_anchors: int
    n_probes: int
    n_fooled: int
    n_steady: int
    _rule: _DecisionRule

    @property
    def train_error(self) -> float:
        """The share of the training rows that it gave up. It gets no other wrong."""
        return len(self.given_up) / self.n_anchors

    @property
    def lower_bound(self) -> float:
        return lower_limit(self.n_fooled, self.n_probes, self.delta / 2)

    @property
    def upper_bound(self) -> float | None:
        return self._unsteady if self.labelled else None

    @property
    def _unsteady(self) -> float:
        return upper_limit(self.n_probes - self.n_steady, self.n_probes, self.delta / 2)

    @takes_settings
    def predict(self, X: Any, **settings: Unpack[Settings]) -> NDArray[Any]:
        """Label rows that have the columns of the training rows."""
        sample = self._rule.sample
        table = Source(X, "X").table_like(sample.table)
        geometry = geometry_of(replace(sample, test=table), self._rule.divisors)
        assert geometry.test_rows is not None
        codes, _ = self._rule.applied(
            table.comparable, geometry.test_rows, geometry, as_execution(**settings)
        )
        return sample.labels.classes[codes]

    def _lines(self) -> list[str]:
        steady = "the true answer" if self.labelled else "one answer"
        return [
            f"With {confidence(self.delta)} confidence, this classifier, which fits all but "
            f"{len(self.given_up):,} of {counted(self.n_anchors, 'row')}, can be fooled "
            f"{within(self.threat)} on {percent_down(self.lower_bound)} to "
            f"{percent_up(self._unsteady)} of inputs"
            + ("." if self.labelled else ", and on any others that it gets wrong with no attack."),
            f"Of {counted(self.n_probes, 'row')} that played no part in making it, it can be fooled on "
            f"{self.n_fooled:,}, and is proved to give {steady} all around {self.n_steady:,}.",
            *threat_lines(self.threat),
        ]


def memorizing_classifier(
    split: Split,
    divisors: Floats | None,
    train_error: float,
    delta: float,
    execution: Execution,
) -> MemorizingClassifier:
    sample = split.sample
    geometry, codes, radius = geometry_of(sample, divisors), sample.labels.codes, sample.threat.radius
    training = split.training
    blame, is_forced = blame_and_forced(sample, geometry, training, execution)
    n_errors = reachable_errors(train_error, len(training), int(is_forced.sum()))
    others, stand_ins = training[~is_forced], np.random.default_rng(0).permutation(training)[:_MOST_STAND_INS]
    near = Neighborhoods(
        Distinct.of(part_of(geometry.rows, others), codes[others]),
        Distinct.of(part_of(geometry.rows, np.sort(stand_ins))),
        BallSearch(geometry.ball, execution),
    )
    given_up = ErrorSets.of(
        training[is_forced], others, ChargeSearch.levelled(near.sampled()), n_errors
    ).rows(n_errors)
    kept = np.setdiff1d(training, given_up)
    rule = _DecisionRule(sample, divisors, kept, training[blame == blame.min()])

    points, truth = split.probe_rows(geometry), split.probe_codes
    inputs = part_of((sample.table if sample.test is None else sample.test).comparable, split.probes)
    answers, is_clear = rule.applied(inputs, points, geometry, execution)
    labels: dict[str, Any] = {"query_labels": answers, "row_labels": codes[kept]}
    rivals, _ = nearest_other(points, part_of(geometry.rows, kept), geometry.metric, execution, **labels)
    is_fooled = (rivals <= radius) | (answers != (answers if truth is None else truth))
    return MemorizingClassifier(
        threat=sample.threat,
        delta=delta,
        assumptions=(
            *split.assumptions(),
            *attack_assumptions(sample.threat),
            Assumption.BLIND_RADIUS,
            Assumption.BLIND_TRAIN_ERROR,
        ),
        labelled=truth is not None,
        given_up=given_up,
        n_anchors=len(training),
        n_probes=len(points),
        n_fooled=int(is_fooled.sum()),
        n_steady=int(np.sum(is_clear & ~is_fooled)),
        _rule=rule,
    )
