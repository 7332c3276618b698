"""A vote of the training rows within a radius (Jia et al., "Certified robustness of nearest neighbors")."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas
from numpy.typing import NDArray

from certify._core.arguments import DEFAULT_NORM, NormLike
from certify._core.arrays import Codes, Indices
from certify._core.columns import Column
from certify._core.labels import Labels
from certify._core.saving import PathLike
from certify._core.wording import listed
from certify._data import Geometry, Sample, Table, column_divisors, geometry_of
from certify._threat import Ball, Moves, Threat, as_threat, threat_of_record
from certify_kernels import Execution, RowSubset, count_within, nearest_other

from .base import SuspectRows, TolerantClassifier
from .cells import RowCells
from .reading import Reading, sample_of
from .storing import Stored
from .votes import Votes

_RADII_TRIED, _PAIRS_MEASURED, _MOST_ROWS_TRIED = 24, 20_000, 2000


class RadiusVoteClassifier(TolerantClassifier):
    """A vote of all training rows within a radius, in which one row is one vote.

    `poison_tolerance` proves how many poisoned rows each prediction withstands, and one more changes it.
    It suits features in which classes form clusters, such as a frozen encoder's. **The proof is false if the
    radius or the features were fitted or chosen on the training rows.** See docs/poison-tolerance.md.

    Parameters
    ----------
    radius : float or Threat
        Fix it beforehand, or give None and call `tune`. A Threat's budgets give each column its unit. Its
        free and ignored columns are not looked at. Voters must agree on all words, blanks and fixed columns.
        An input with no voter gets the nearest row's label, of which nothing is proved.
    norm : {"inf", 1, 2, "cosine"}
        By default l-infinity, but the cosine with an encoder.
    text : str, optional
        The column of a table that holds texts. No other column is then an input.
    encoder : str or path, optional
        The frozen encoder for texts or images, as in `embed`; or "gradients", for small grey images.
    cache : bool
        As in `embed`.
    device, n_jobs
        As in `risk_floor`.

    Attributes
    ----------
    classes_ : array
        A tie goes to the earlier. Numbers come first, by value, also if they are written as text.

    Examples
    --------
    >>> import certify
    >>> model = RadiusVoteClassifier(2).fit([[0], [1], [2], [3], [9]], ["a", "a", "a", "b", "b"])
    >>> certify.poison_tolerance(model, [[1], [9], [20]]).tolerances
    array([ 2,  0, -1])
    """

    _row_cost = 1

    def __init__(
        self,
        radius: float | Threat | None,
        norm: NormLike | None = None,
        *,
        text: str | None = None,
        encoder: PathLike | None = None,
        cache: bool = True,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.text = text
        self.encoder = encoder
        self.cache = cache
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a copy of rows of any shape or of a table, or the features of texts or images."""
        if self.radius is None:
            raise ValueError("radius is None; give a number, or choose one on trusted rows with tune")
        self.__dict__.pop("_voters", None)
        training = self._ungrouped(X, y)
        self._threat, self._moves = self._resolved(self.radius, training.reading)
        self._remember(training)
        self._voters, self._codes = _voters_of(training, self._moves)
        return self

    def tune(self, X: Any, y: Any = None, *, accuracy: float | None = None) -> Self:
        """Set `radius` on trusted rows alone, each of which is voted on by the others. Call `fit` afterwards.

        The choice is the most tolerant that reaches `accuracy`, or by default that comes within two points
        of the best. A Threat that was given as the radius keeps its budgets.
        """
        trusted = self._ungrouped(X, y)
        threat, moves = self._resolved(1 if self.radius is None else self.radius, trusted.reading)
        voters, codes = _voters_of(trusted, moves)
        geometry, own = (
            _geometry(voters, voters.take(slice(_MOST_ROWS_TRIED)), threat, moves),
            codes[:_MOST_ROWS_TRIED],
        )
        pairs = np.random.default_rng(0).integers(len(codes), size=(2, _PAIRS_MEASURED))
        distances = geometry.ball.distances(*(RowSubset(geometry.rows, side) for side in pairs))
        if not len(distances := distances[(pairs[0] != pairs[1]) & (distances < np.inf)]):
            raise ValueError(
                "too few trusted rows agree on their words, blanks and fixed columns to choose a radius on"
            )
        quantiles = np.quantile(distances, np.geomspace(min(1 / len(codes), 0.1), 0.9, _RADII_TRIED))
        trials = []
        for radius in sorted({float(f"{quantile:.3g}") for quantile in quantiles}):
            counts = _counts(geometry, codes, len(trusted.labels.classes), radius, self._execution())
            counts[np.arange(len(own)), own] -= 1
            trials.append((radius, Votes(counts, counts).leads(own.astype(np.int64)).astype(np.float64)))
        radius = self._chosen(trusted, trials, accuracy)
        self.radius = replace(self.radius, radius=radius) if isinstance(self.radius, Threat) else radius
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_voters")

    @property
    def _compares_directions(self) -> bool:
        return self._moves.norm.by_direction

    def _ungrouped(self, X: Any, y: Any) -> SuspectRows:
        if (training := self._training_set(X, y)).groups is not None:
            raise ValueError(
                "a group has as many votes as rows, so only PartitionClassifier can count groups"
            )
        return training

    def _resolved(self, radius: float | Threat, reading: Reading) -> tuple[Threat, Moves]:
        """Apply the radius to the columns' names alone, as if all held numbers."""
        usual = "cosine" if reading.is_encoded and not isinstance(radius, Threat) else DEFAULT_NORM
        threat = as_threat(radius, usual if self.norm is None else self.norm)
        if threat.scale:
            raise ValueError(
                "a scale would be measured on the training rows, which poison can change; give each column "
                "its unit with Threat(budgets=...), from trusted rows or from what you know"
            )
        if threat._rules or threat.whole or threat.bounds is not None:
            raise ValueError("the votes' radius takes only a norm, budgets, and free or ignored columns")
        sample = sample_of(reading, RowCells(np.ones((1, int(np.prod(reading.shape))))), threat)
        return sample.threat, sample.moves

    def _counts(self, geometry: Geometry, radius: float, execution: Execution) -> Indices:
        return _counts(geometry, self._codes, len(self.classes_), radius, execution)

    def _votes(self, cells: RowCells, execution: Execution) -> Votes:
        geometry = _geometry(self._voters, cells, self._threat, self._moves)
        counts = self._counts(geometry, geometry.ball.radius, execution)
        return Votes(counts, counts)

    def _winners(self, cells: RowCells, votes: Votes, execution: Execution) -> Indices:
        winners = votes.least.argmax(axis=1)
        if len(alone := np.flatnonzero(~votes.least.any(axis=1))):
            geometry = _geometry(self._voters, cells.take(alone), self._threat, self._moves)
            assert geometry.test_rows is not None
            nearest = nearest_other(geometry.test_rows, geometry.rows, geometry.metric, execution)[1]
            winners[alone] = np.where(nearest < 0, np.bincount(self._codes).argmax(), self._codes[nearest])
        return np.asarray(winners)

    def _attacked_votes(
        self, cells: RowCells, sample: Sample, execution: Execution, time_limit: float | None
    ) -> tuple[Votes, Threat, tuple[str, ...]]:
        sample = sample.widened("A radius vote")
        geometry = _geometry(self._voters, cells, self._threat, self._moves)
        shift = self._longest_move(sample.moves.scaled(column_divisors(sample)))
        inner, outer = (_shifted(geometry.ball, shift, side, cells.n_columns) for side in (-1, 1))
        most = self._counts(geometry, max(outer, 0), execution)
        least = self._counts(geometry, inner, execution) if inner >= 0 else np.zeros_like(most)
        return Votes(least, most), sample.threat, ()

    def _longest_move(self, attack: Moves) -> float:
        """Bound the length of an attack, as the votes measure lengths."""
        own = self._moves
        jumps = (attack.free & ~own.free) | ((attack.half_widths > 0) & own.fixed)
        if own.norm.by_direction:  # A direction among some columns says nothing of that among others.
            jumps |= own.budgeted != attack.budgeted
        if attack.norm.by_direction != own.norm.by_direction:
            raise ValueError("the votes and the attack must both use the cosine distance, or neither")
        if jumps.any():
            names = self._reading.names or range(own.n_columns)
            raise ValueError(
                f"by changing {listed([names[at] for at in np.flatnonzero(jumps)])} the attacker gets other "
                "voters altogether; leave that out of the votes with Threat(ignore=...) as the model's radius"
            )
        if own.norm.by_direction or not own.budgeted.any():
            return float(attack.norm.length_of(attack.radius))
        units = own.with_radius(1).half_widths[own.budgeted]
        return attack.norm.longest_image(attack.half_widths[own.budgeted] / units, own.norm)

    def _stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        words = [[place, column.tolist()] for place, column in self._voters.words.items()]
        return {"radius": self._threat._record(), "words": words}, {
            "rows": self._voters.numbers,
            "labels": self._codes,
        }

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        model = cls(threat := threat_of_record(stored.settings["radius"]))
        model._threat, model._moves = model._resolved(threat, stored.reading)
        rows, codes = stored.arrays["rows"], stored.arrays["labels"].astype(np.int32, casting="safe")
        words = {int(place): np.array(column, object) for place, column in stored.settings["words"]}
        if (
            rows.shape != (len(codes), model._moves.n_columns)
            or rows.dtype.kind not in "iuf"
            or not 0 <= codes.min() <= codes.max() < len(stored.classes)
            or not all(0 <= at < rows.shape[1] and own.shape == codes.shape for at, own in words.items())
        ):
            raise ValueError("its rows and labels do not fit together")
        model._voters, model._codes = RowCells(RowCells.of_array(rows).numbers, words), codes
        model._voters.require_finite(range(rows.shape[1]))
        return model


def _voters_of(training: SuspectRows, moves: Moves) -> tuple[RowCells, Codes]:
    rows = training.order
    if moves.norm.by_direction:  # A row with no direction is near nothing.
        rows = rows[np.nan_to_num(training.cells.numbers[:, moves.budgeted]).any(axis=1)[rows]]
        if not len(rows):
            raise ValueError("every row of X is all zeros, so none has a direction for the cosine distance")
    return training.cells.take(rows), training.labels.codes[rows]


def _geometry(voters: RowCells, queries: RowCells, threat: Threat, moves: Moves) -> Geometry:
    """Give the words of each column a further column of codes, which is fixed."""
    worded = [place for place in sorted({*voters.words, *queries.words}) if not moves.free[place]]
    sides, tables = (voters, queries), []
    words = [
        np.concatenate([side.words.get(at, np.full(len(side), None)) for side in sides]) for at in worded
    ]
    codes = np.array([pandas.factorize(column)[0] for column in words], np.float64).reshape(
        -1, sum(map(len, sides))
    )
    for side, own in zip(sides, np.split(codes.T, [len(voters)]), strict=True):
        values = np.hstack([side.numbers, own]) if worded else side.numbers
        has_missing = np.isnan(values.max(axis=0)).tolist()
        columns = tuple(Column(at, at, has_missing=is_gappy) for at, is_gappy in enumerate(has_missing))
        tables.append(Table(values, values.shape[1:], None, _columns=columns))
    moves = moves.take(np.array([*range(moves.n_columns), *[-1] * len(worded)]))
    no_labels = Labels(np.zeros(len(voters), np.int32), np.zeros(1))
    return geometry_of(Sample(tables[0], no_labels, threat, moves, test=tables[1]))


def _counts(geometry: Geometry, codes: Codes, n_classes: int, radius: float, execution: Execution) -> Indices:
    assert geometry.test_rows is not None
    return count_within(
        geometry.test_rows,
        geometry.rows,
        radius,
        geometry.metric,
        execution,
        row_labels=codes,
        n_labels=n_classes,
    )


def _shifted(ball: Ball, shift: float, side: int, n_columns: int) -> float:
    """Find the radius of a ball inside (-1) or around (1) all those whose centre has moved by `shift`.

    It is -1 if there is none. Lengths obey the triangle inequality, which cosine distances do not.
    """
    norm = ball.norm
    move = replace(ball, radius=norm.distance_of(shift)).past_rounding(2 * n_columns, 1)
    length = norm.length_of(ball.past_rounding(n_columns, side).radius) + side * norm.length_of(move.radius)
    return (
        replace(ball, radius=float(norm.distance_of(length))).past_rounding(n_columns, side).radius
        if length > 0
        else -1
    )
