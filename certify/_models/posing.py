"""From a checked table, a threat and a model to the problem on plain arrays."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Floats, Mask
from certify._core.labels import Labels, is_missing
from certify._core.wording import listed
from certify._data import Table, model_columns, model_input
from certify._threat import Moves as SampleMoves
from certify._threat import Threat
from certify_kernels import Execution

from .asking import Asker, in_float64, short_type, shortened
from .features import Features, as_floats
from .moves import Moves
from .pipelines import Track, Tracker, UnknownStep, taken_apart
from .problem import Problem, Unsupported
from .stored import StoredModel
from .trees import EXACT_IN_FLOAT32, is_lightgbm, native_categories

_CHECKED_ROWS = 64


class NothingMoves(ValueError):
    """An interval would be that of the plain error, and would read as robustness."""


def pose(
    model: Any,
    table: Table,
    labels: Labels | None,
    threat: Threat,
    reach: SampleMoves,
    execution: Execution,
    rng: np.random.Generator,
    end: float = np.inf,
) -> tuple[Problem, Asker, str | None]:
    """Also returns what stands in the way of any proof. Without labels, the model's own are taken.

    `end` is that of the time limit.
    """
    tracker, obstacle = Tracker(), None
    try:
        steps, estimator = taken_apart(model)
    except Unsupported as error:
        steps, estimator, obstacle = [], model, str(error)
    tracks = [
        Track(frozenset([place]), is_sparse=issparse(table.source)) for place in model_columns(model, table)
    ]
    free, unknown = np.isinf(reach.budgets), None
    try:
        tracks = tracker.through(steps, tracks)
    except UnknownStep as step:
        unknown = step.track(tracks)
    if free.any() and not unknown:
        stored = model.categories if isinstance(model, StoredModel) else {}
        as_codes = {place for place, category in stored.items() if category.form == "code"}
        named = [
            feature
            for feature, track in enumerate(tracks)
            if not track.obscured_by
            and table.kinds[min(track.sources)] == "category"
            and feature not in as_codes
        ]
        for feature, categories in native_categories(estimator, named).items():
            tracker.note(tracks[feature], categories)
    known = {column: values for column, values in tracker.categories.items() if free[column]}

    def through_steps(data: Any) -> Any:
        for step in steps:
            data = step.transform(data)
        return data

    def feed(rows: Floats) -> Any:
        return through_steps(asker.restore(rows))

    # A scaler rounds in the type of its input, and only float64 can hold every attack. An attack on an array
    # changes the type of its fixed columns too, which any step may compute with.
    is_obscured = table.frame is None and any(track.obscured_by for track in tracks)
    given, is_scaled = table, is_obscured or any(track.scalings for track in tracks)
    table = in_float64(table, integers=False) if is_scaled else table
    # LightGBM casts an array of integers to float32, so a label would depend on whether its batch is whole.
    were_integers = (
        is_lightgbm(estimator)
        and _is_integer_array(through_steps(model_input(model, table, slice(1))))
        and np.abs(table.values[:], dtype=np.float64).max() + threat.radius * float(reach.budgets.max())
        > EXACT_IN_FLOAT32
    )
    asker = Asker(
        model, in_float64(table, integers=True) if were_integers else table, labels, free, known, end
    )
    moves = _moves(asker, threat, reach)
    _require_movement(asker, moves)
    features = replace(Features.unchanged(moves), feed=feed)
    if obstacle is None and (steps or not asker.is_plain):
        try:
            tracks = [unknown] * np.shape(feed(asker.rows[:1]))[1] if unknown else tracks
            features = _features(tracks, feed, asker, moves)
        except Unsupported as error:
            obstacle = str(error)
    problem = Problem(
        model=model,
        estimator=estimator,
        features=replace(
            features,
            were_integers=bool(were_integers),
            short_type=short_type(given) if is_scaled else None,
            feed_short=lambda rows: through_steps(shortened(asker.restore(rows), given)),
            had_stored_zeros=issparse(table.source) and table.source.count_nonzero() < table.source.nnz,
        ),
        rows=asker.rows,
        row_shape=table.shape,
        labels=asker.labels,
        moves=moves,
        predict=asker.predict,
        codes_of=lambda own: asker.codes_of(model.labels_of(own) if isinstance(model, StoredModel) else own),
        restore=asker.restore,
        execution=execution,
        rng=rng,
        pace=asker.pace,
    )
    return problem, asker, obstacle


def _is_integer_array(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind in "iu"


def _require_movement(asker: Asker, moves: Moves) -> None:
    """A radius of 0 asks for the plain error."""
    has_room = np.where(moves.n_categories > 0, moves.n_categories > 1, moves.low < moves.high)
    is_present = ~np.isnan(asker.rows).all(axis=0)
    can_move = (moves.budgeted & is_present & has_room) | (moves.free & (has_room | moves.may_blank))
    if moves.radius > 0 and not can_move.any():
        names = listed([column.name for column in asker.table.columns], 4)
        raise NothingMoves(
            f"no cell of X can change under this threat, so there is no attack to bound: each column "
            f"({names}) is fixed or blank. Text and categories are fixed unless the Threat makes them free; "
            "to attack texts, give their features and a model of those"
        )


def _moves(asker: Asker, threat: Threat, reach: SampleMoves) -> Moves:
    is_number, rows = asker.n_categories == 0, asker.rows
    low, high = reach.bounds or (-np.inf, np.inf)
    if reach.bounds:  # A float32 row may lie a rounding outside.
        low, high = np.fmin(low, np.fmin.reduce(rows)), np.fmax(high, np.fmax.reduce(rows))
    return Moves(
        radius=threat.radius,
        norm=threat._norm,
        budgets=reach.budgets,
        low=np.where(is_number, low, -np.inf),
        high=np.where(is_number, high, np.inf),
        n_categories=asker.n_categories,
        may_blank=_blankable(asker, np.isinf(reach.budgets)),
    )


def _blankable(asker: Asker, free: Mask) -> Mask:
    """A blank is an input only in a table, and only where the model answers for it."""
    may_blank: Mask = free & (asker.table.frame is not None or asker.table.has_missing.any())
    # A blank that is among the categories is tried as one of those.
    may_blank &= [not any(map(is_missing, column.categories)) for column in asker.table.columns]
    for column in np.flatnonzero(may_blank & ~np.isnan(asker.rows).any(axis=0)):
        probe = asker.rows[:2].copy()
        probe[0, column] = np.nan
        try:
            with warnings.catch_warnings(action="ignore"):
                asker.predict(probe)
        except Exception:  # Each library refuses in its own way.
            may_blank[column] = False
    return may_blank


def _features(tracks: list[Track], feed: Callable[[Floats], Any], asker: Asker, moves: Moves) -> Features:
    def transform(rows: Floats) -> Floats:
        return as_floats(feed(rows))

    first_blanks = np.isnan(asker.rows).argmax(axis=0)
    sample = transform(rows := asker.rows[np.union1d(range(len(asker.rows))[:_CHECKED_ROWS], first_blanks)])
    if sample.shape[1] != len(tracks):
        raise Unsupported("the pipeline gives other columns than its steps suggest")
    source = np.array([_moving_source(track, asker, moves) for track in tracks])
    slope, offset, if_missing = np.zeros(len(tracks)), np.zeros(len(tracks)), np.full(len(tracks), np.nan)
    levels, curves = {}, {}
    for column in np.flatnonzero(moves.free & (moves.n_categories > 0)):
        probes = np.repeat(rows[:1], moves.n_categories[column] + moves.may_blank[column], axis=0)
        probes[:, column] = [*range(moves.n_categories[column]), np.nan][: len(probes)]
        values = transform(probes)
        for feature in np.flatnonzero(source == column).tolist():
            levels[feature] = values[: moves.n_categories[column], feature]
            if_missing[feature] = values[-1, feature] if moves.may_blank[column] else np.nan
    for feature in np.flatnonzero((source >= 0) & (moves.n_categories[source] == 0)).tolist():
        track, given = tracks[feature], rows[:, source[feature]]
        slope[feature] = np.prod([factor / divisor for _, divisor, factor, _ in track.scalings])
        offset[feature], if_missing[feature] = track(np.zeros(1))[0], track.if_missing
        expected = np.where(np.isnan(given), track.if_missing, track(given))
        if not np.array_equal(expected, sample[:, feature], equal_nan=True):
            raise Unsupported(
                f"the pipeline changes {asker.name_of(source[feature])} in a way that is not known"
            )
        if track.scalings:
            curves[feature] = partial(track)
    return Features(
        transform=transform,
        source=source,
        slope=slope,
        offset=offset,
        shifts=np.where(slope != 0, [track.shift for track in tracks], 0),
        if_missing=if_missing,
        levels=levels,
        curves=dict(curves),
        feed=feed,
    )


def _moving_source(track: Track, asker: Asker, moves: Moves) -> int:
    moving = [column for column in sorted(track.sources) if moves.budgets[column] > 0]
    if not moving:
        return -1
    if track.obscured_by and (len(track.sources) > 1 or not moves.n_categories[moving[0]]):
        raise Unsupported(f"{asker.name_of(moving[0])} can move, and goes through {track.obscured_by}")
    return moving[0]
