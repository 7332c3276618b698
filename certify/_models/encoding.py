"""Turning a checked table, a threat and a model into a `Problem` on plain arrays.

The table becomes float64 rows. The user's columns are followed through any pipeline, which gives the map from
them to the estimator's features, and shows which categories the model knows.
"""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from certify._core.arrays import Codes, Floats, Mask
from certify._core.columns import Column
from certify._core.labels import Labels, is_missing, spelling
from certify._core.slices import per_row, row_slices
from certify._core.wording import listed
from certify._data import Table, as_frame, holds_objects, model_columns, model_input
from certify._threat import Moves
from certify_kernels import Execution

from .expressions import Cut, Member
from .pipelines import ArrayColumns, ColumnTracer, UnknownStep, split_pipeline
from .predictor import Predictor
from .problem import FeatureMap, Problem, Unsupported, Wrapped, as_floats
from .stored import StoredModel
from .traces import ColumnTrace
from .trees import EXACT_IN_FLOAT32, is_lightgbm, native_categories
from .wrappers import Answer, Decision, read_decision

_CHECKED_ROWS = 64
_ROWS_TRANSFORMED = 4096


class NothingMoves(ValueError):
    """No cell can change. An interval would be that of the plain error, and would read as robustness."""


class EncodedTable:
    """A table as float64 rows with codes for categories, and the way back to what the model takes.

    `known` has the categories that the model knows in free columns. Where those are numbers, they are coded
    too. The rows are predicted at once, as far as there is time before `end`.
    """

    def __init__(
        self, predictor: Predictor, table: Table, free: Mask, known: dict[int, list[Any]], end: float
    ) -> None:
        self._predictor, values = predictor, np.asarray(table.values[:])
        self.rows: Floats = values.astype(np.float64)
        if values.dtype.kind in "iu" and np.abs(self.rows).max() >= 2**53:
            raise ValueError("X has whole numbers that a float would round; subtract a constant from them")
        self.table, self.known = _with_categories(table, self.rows, free, known), known
        self.n_categories = np.array([len(column.categories) for column in self.table.columns], np.int64)
        self.numbers: dict[int, Floats] = {}
        """For a column of numbers that is coded, the number of each code."""
        for column in (column for column in known if not self.n_categories[column]):
            given = self.rows[:, column]
            numbers = np.unique(np.concatenate([given, np.array(known[column], np.float64)]))
            self.numbers[column] = numbers = numbers[~np.isnan(numbers)]
            self.rows[:, column] = np.where(np.isnan(given), np.nan, np.searchsorted(numbers, given))
            self.n_categories[column] = len(numbers)
        self.predictions = predictor.predict_in_time(self.table, end, values=self.decoded(self.rows))

    @property
    def is_plain(self) -> bool:
        """Whether the model gets the very numbers of `rows`."""
        in_order = model_columns(self._predictor.model, self.table) == list(range(self.table.n_columns))
        return in_order and not self.n_categories.any() and "date" not in self.table.kinds

    def name_of(self, column: Any) -> str:
        return f"column {self.table.columns[column].name!r}"

    def predict(self, rows: Floats) -> Codes:
        if rows is self.rows:
            return self.predictions.copy()
        return self.predict_values(self.decoded(rows))

    def predict_values(self, values: Floats) -> Codes:
        return self._predictor.predict(self.table, np.zeros(len(values), np.int64), values)

    def restore(self, rows: Floats) -> Any:
        """Return the rows in the form that the model takes."""
        places = np.arange(len(rows)) if rows is self.rows else np.zeros(len(rows), np.int64)
        return self._predictor.inputs(self.table, places, self.decoded(rows))

    def decoded(self, rows: Floats) -> Floats:
        """Return the rows as values of `table`, with each coded number as that number again."""
        rows = rows.copy() if self.numbers else rows
        for column, numbers in self.numbers.items():
            rows[:, column] = np.append(numbers, np.nan)[np.nan_to_num(rows[:, column], nan=-1).astype(int)]
        return rows


def encode_problem(
    predictor: Predictor,
    table: Table,
    labels: Labels | None,
    moves: Moves,
    execution: Execution,
    rng: np.random.Generator,
    end: float,
    training: Table | None,
) -> tuple[Problem, EncodedTable, str | None]:
    """Build the problem, and say what stands in the way of any proof, if anything does.

    Without labels, the model's own are taken. `end` is that of the time limit, and `training` has the
    model's training rows, if they are known.
    """
    model, tracer, free = predictor.model, ColumnTracer(), moves.free & ~moves.follows
    members, decision, obstacle = _members_of(predictor)
    paths: dict[tuple[Any, ...], _Path] = {}
    for member in members:
        if _key_of(member) not in paths:
            paths[_key_of(member)] = _Path.of(member.steps, model, table, tracer)
        if free.any():
            paths[_key_of(member)].note_categories(member.estimator, model, table, tracer)
    known = {column: values for column, values in tracer.categories.items() if free[column]}
    # CatBoost cannot list its categories. Those that are text come with the table, and numbers do not.
    unlisted = [column for column, values in known.items() if not values and table.kinds[column] == "number"]
    if training is not None and unlisted:
        cells = per_row(training.values, partial(np.take, indices=unlisted, axis=1))
        known |= {
            column: np.unique(values).tolist() for column, values in zip(unlisted, cells.T, strict=True)
        }
    is_flag = free & (table.kinds == "boolean") & (moves.low <= 0) & (moves.high >= 1)
    known |= {column: [0, 1] for column in np.flatnonzero(is_flag).tolist()}
    for column, values in moves.listed.items():
        known[column] = _with_choices(known.get(column, []), values, table.columns[column])

    # A scaler rounds in the type of its input, and only float64 can hold every attack. An attack on an array
    # changes the type of its fixed columns too, which any step may compute with.
    traces = [trace for path in paths.values() for trace in path.traces]
    is_opaque = table.frame is None and any(trace.opaque_step for trace in traces)
    given, is_scaled = table, is_opaque or any(trace.depends_on_type for trace in traces)
    table = _in_float64(table, integers=False) if is_scaled else table
    # LightGBM casts an array of integers to float32, so a label would depend on whether its batch is whole.
    were_integers = (
        any(
            is_lightgbm(member.estimator)
            and _is_integer_array(_through(member.steps, model_input(model, table, slice(1))))
            for member in members
        )
        and np.abs(table.values[:], dtype=np.float64).max()
        + (np.inf if moves.free.any() else moves.half_widths.max())
        > EXACT_IN_FLOAT32
    )
    table = _in_float64(table, integers=True) if were_integers else table
    encoded = EncodedTable(predictor, table, free, known, end)
    moves = _encoded_moves(encoded, moves)
    _require_movement(encoded, moves)
    restore = _remembering(encoded.restore) if len(members) > 1 else encoded.restore

    def features_of(path: _Path, *, is_followed: bool) -> FeatureMap:
        def feed(rows: Floats) -> Any:
            return _through(path.steps, restore(rows))

        features, traces = replace(FeatureMap.unchanged(moves), feed=feed), []
        if is_followed and (path.steps or not encoded.is_plain):
            traces = [path.unknown] * np.shape(feed(encoded.rows[:1]))[1] if path.unknown else path.traces
            features = _features(traces, feed, encoded, moves)
        features = replace(
            features,
            were_integers=bool(were_integers),
            short_type=_short_type(given) if is_scaled else None,
            feed_short=lambda rows: _through(path.steps, _shortened(restore(rows), given)),
            had_stored_zeros=issparse(table.source) and table.source.count_nonzero() < table.source.nnz,
        )
        opaque = [feature for feature, trace in enumerate(traces) if trace.opaque_step]
        if _differ_by_type(features, opaque, encoded.rows, moves):
            return replace(features, varies_by_type=True)
        return features

    def codes_of(own: Any) -> Codes:
        return predictor.codes_of(model.labels_of(own) if isinstance(model, StoredModel) else own)

    try:
        maps = {key: features_of(path, is_followed=obstacle is None) for key, path in paths.items()}
    except Unsupported as error:
        maps, obstacle = (
            {key: features_of(path, is_followed=False) for key, path in paths.items()},
            str(error),
        )
    features = {member: maps[_key_of(member)] for member in members}
    is_cut = decision is not None and len(members) == len(decision.scores) == 1
    problem = Problem(
        model=model,
        estimator=members[0].estimator,
        features=features[members[0]],
        rows=encoded.rows,
        row_shape=table.shape,
        labels=encoded.predictions if labels is None else labels.codes,
        moves=moves,
        predict=encoded.predict,
        codes_of=codes_of,
        restore=encoded.restore,
        execution=execution,
        rng=rng,
        timer=predictor.timer,
        cut=Cut.of(decision.scores[0]) if decision and is_cut else None,
        wrapped=None
        if decision is None
        else _wrapped(decision, codes_of(decision.classes), features, restore),
    )
    return problem, encoded, obstacle


def _members_of(predictor: Predictor) -> tuple[list[Member], Decision | None, str | None]:
    """Find the estimators within a model, how any wrappers decide from them, and any obstacle to that."""
    members = [Member((), predictor.model)]
    try:
        steps, estimator = split_pipeline(predictor.model)
        members = [Member(tuple(steps), estimator)]
        decision = read_decision(predictor.model, predictor.given_threshold)
    except Unsupported as error:
        return members, None, str(error)
    return members if decision is None else decision.members, decision, None


def _key_of(member: Member) -> tuple[Any, ...]:
    """Return a key that members share if the very same steps lead to them."""
    return tuple(step if isinstance(step, ArrayColumns) else id(step) for step in member.steps)


@dataclass(frozen=True)
class _Path:
    """The steps before an estimator, and the columns that come out of them."""

    steps: Sequence[Any]
    traces: list[ColumnTrace]
    unknown: ColumnTrace | None
    """If a step cannot be followed, what is known of each column in their place."""

    @classmethod
    def of(cls, steps: Sequence[Any], model: Any, table: Table, tracer: ColumnTracer) -> "_Path":
        traces = [
            ColumnTrace(frozenset([place]), is_sparse=issparse(table.source))
            for place in model_columns(model, table)
        ]
        try:
            return cls(steps, tracer.through(steps, traces), None)
        except UnknownStep as step:
            return cls(steps, traces, step.trace(traces))

    def note_categories(self, estimator: Any, model: Any, table: Table, tracer: ColumnTracer) -> None:
        """Tell the tracer the categories that the estimator itself knows."""
        if self.unknown:
            return
        stored = model.categories if isinstance(model, StoredModel) else {}
        as_codes = {place for place, category in stored.items() if category.form == "code"}
        named = [
            feature
            for feature, trace in enumerate(self.traces)
            if not trace.opaque_step
            and table.kinds[min(trace.sources)] == "category"
            and feature not in as_codes
        ]
        for feature, categories in native_categories(estimator, named).items():
            tracer.note(self.traces[feature], categories)


def _through(steps: Sequence[Any], data: Any) -> Any:
    for step in steps:
        data = step.transform(data)
    return data


def _remembering(restore: Callable[[Floats], Any]) -> Callable[[Floats], Any]:
    """Keep the last result, since each member asks for the same rows and a frame is slow to build."""
    last: list[Any] = []

    def remembered(rows: Floats) -> Any:
        if not (last and np.array_equal(last[0], rows, equal_nan=True)):
            last[:] = rows.copy(), restore(rows)
        return copy.deepcopy(last[1])  # A step may change its input.

    return remembered


def _wrapped(
    decision: Decision, classes: Codes, features: dict[Member, FeatureMap], restore: Callable[[Floats], Any]
) -> Wrapped:
    def own_values(answer: Answer, rows: Floats) -> Any:
        return answer.own(_through(answer.steps, restore(rows)))

    answers = [(partial(own_values, answer), answer.expressions) for answer in decision.answers]
    return Wrapped(decision.scores, classes, answers, features)


def _with_choices(known: list[Any], choices: tuple[Any, ...], column: Column) -> list[Any]:
    """Add a column's choices to the categories that the model knows. If it lists some, it must know them."""
    if column.kind != "category":
        return [*known, *choices]
    spelt = {spelling(category).strip() for category in [*column.categories, *known]}
    new = [choice for choice in choices if spelling(choice).strip() not in spelt]
    if new and known:
        raise ValueError(
            f"the choices of {column.name!r} have {listed(new, 6)}, which neither the rows nor the model "
            f"know; the model has {listed(known, 6)}"
        )
    return [*known, *new]


def _is_integer_array(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind in "iu"


def _require_movement(encoded: EncodedTable, moves: Moves) -> None:
    """Refuse a threat under which nothing moves, unless a radius of 0 asks for the plain error."""
    has_room = np.where(moves.n_categories > 0, moves.n_categories > 1, moves.low < moves.high)
    is_present = ~np.isnan(encoded.rows).all(axis=0)
    can_move = (moves.budgeted & is_present & has_room) | (moves.free & (has_room | moves.may_blank))
    if moves.radius > 0 and not (can_move & moves.movable).any():
        if (can_move & moves.budgeted).any():
            raise NothingMoves(
                "no cell of X can change under this threat, so there is no attack to bound: the columns "
                "move in whole steps, and no budget reaches one. Raise one, or give the Threat whole=False"
            )
        names = listed([column.name for column in encoded.table.columns], 4)
        raise NothingMoves(
            f"no cell of X can change under this threat, so there is no attack to bound: each column "
            f"({names}) is fixed or blank. Text and categories are fixed unless the Threat makes them free; "
            "to attack texts, give their features and a model of those"
        )


def _encoded_moves(encoded: EncodedTable, moves: Moves) -> Moves:
    """Add the categories and the blanks that the model takes. A category has no bounds."""
    is_number, rows = encoded.n_categories == 0, encoded.rows
    # A float32 row may lie a rounding outside the bounds.
    low, high = np.fmin(moves.low, np.fmin.reduce(rows)), np.fmax(moves.high, np.fmax.reduce(rows))
    return replace(
        moves.recoded(encoded.table.columns, encoded.numbers),
        low=np.where(is_number, low, -np.inf),
        high=np.where(is_number, high, np.inf),
        n_categories=encoded.n_categories,
        may_blank=_blankable(encoded, moves.free & ~moves.has_choices),
    )


def _blankable(encoded: EncodedTable, free: Mask) -> Mask:
    """Find the free columns that may be blank: only in a table, and only if the model answers for that."""
    # A file's table of numbers comes as an array with names, and must get the verdicts of the same frame.
    may_blank: Mask = free & (encoded.table.names is not None or encoded.table.has_missing.any())
    # A blank that is among the categories is tried as one of those.
    may_blank &= [not any(map(is_missing, column.categories)) for column in encoded.table.columns]
    for column in np.flatnonzero(may_blank & ~np.isnan(encoded.rows).any(axis=0)):
        probe = encoded.rows[:2].copy()
        probe[0, column] = np.nan
        try:
            with warnings.catch_warnings(action="ignore"):
                encoded.predict(probe)
        except Exception:  # Each library refuses in its own way.
            may_blank[column] = False
    return may_blank


def _features(
    traces: list[ColumnTrace], feed: Callable[[Floats], Any], encoded: EncodedTable, moves: Moves
) -> FeatureMap:
    """Turn the traces into a feature map, and check it against the pipeline on some rows."""

    def transform(rows: Floats) -> Floats:
        return as_floats(feed(rows))

    first_blanks = np.isnan(encoded.rows).argmax(axis=0)
    sample = transform(
        rows := encoded.rows[np.union1d(range(len(encoded.rows))[:_CHECKED_ROWS], first_blanks)]
    )
    if sample.shape[1] != len(traces):
        raise Unsupported("the pipeline gives other columns than its steps suggest")
    source = np.array([_moving_source(trace, encoded, moves) for trace in traces])
    slope, offset, if_missing = np.zeros(len(traces)), np.zeros(len(traces)), np.full(len(traces), np.nan)
    levels, curves, bent = {}, {}, {}
    for column in np.flatnonzero(moves.free & (moves.n_categories > 0)):
        has_blank = moves.may_blank[column] or np.isnan(encoded.rows[:, column]).any()
        probes = np.repeat(rows[:1], moves.n_categories[column] + has_blank, axis=0)
        probes[:, column] = [*range(moves.n_categories[column]), np.nan][: len(probes)]
        values = transform(probes)
        for feature in np.flatnonzero(source == column).tolist():
            levels[feature] = values[: moves.n_categories[column], feature]
            if_missing[feature] = values[-1, feature] if has_blank else np.nan
    for feature in np.flatnonzero((source >= 0) & (moves.n_categories[source] == 0)).tolist():
        trace, given = traces[feature], rows[:, source[feature]]
        slope[feature] = trace.slope
        offset[feature], if_missing[feature] = trace(np.zeros(1))[0], trace.if_missing
        expected = np.where(np.isnan(given), trace.if_missing, trace(given))
        if trace.bend is not None:
            bent[feature] = trace
            expected = np.where(
                np.isnan(given), expected, sample[:, feature].clip(*trace.enclose(given, given, float))
            )
        if not np.array_equal(expected, sample[:, feature], equal_nan=True):
            raise Unsupported(
                f"the pipeline changes {encoded.name_of(source[feature])} in a way that is not known"
            )
        if trace.scalings:
            curves[feature] = partial(trace)
    return FeatureMap(
        transform=transform,
        source=source,
        slope=slope,
        offset=offset,
        shifts=np.where(slope != 0, [trace.shift for trace in traces], 0),
        if_missing=if_missing,
        levels=levels,
        curves=dict(curves),
        bent=bent,
        varies_by_type=any(trace.bend for trace in traces),
        feed=feed,
    )


def _differ_by_type(features: FeatureMap, opaque: list[int], rows: Floats, moves: Moves) -> bool:
    """Tell whether a step that is not followed gives the user's short floats other values than float64.

    Its features are fixed or follow one category, so the rows and the categories show all of their values.
    """
    if features.short_type is None or not opaque or features.varies_by_type:
        return False
    batches = [rows[part] for part in row_slices(rows, _ROWS_TRANSFORMED)]
    for column in set(features.source[opaque].tolist()) - {-1}:
        states = [*range(moves.n_categories[column]), *[np.nan] * int(moves.may_blank[column])]
        batches.append(np.repeat(rows[:1], len(states), axis=0))
        batches[-1][:, column] = states
    # The margins of the proofs have room for a scaler's four roundings.
    share = 2 * float(np.finfo(features.short_type).eps)
    for batch in batches:
        try:
            short = as_floats(features.feed_short(batch))[:, opaque]
        except ValueError:  # An encoder may not know a category once it is rounded.
            return True
        if not np.allclose(short, features.transform(batch)[:, opaque], share, 0, equal_nan=True):
            return True
    return False


def _moving_source(trace: ColumnTrace, encoded: EncodedTable, moves: Moves) -> int:
    """Find the one column that can move and that a feature follows, or return -1 if there is none."""
    moving = [column for column in sorted(trace.sources) if not moves.fixed[column]]
    if not moving:
        return -1
    if trace.opaque_step and (len(trace.sources) > 1 or not moves.n_categories[moving[0]]):
        raise Unsupported(f"{encoded.name_of(moving[0])} can move, and goes through {trace.opaque_step}")
    return moving[0]


def _in_float64(table: Table, *, integers: bool) -> Table:
    """Widen the table's shorter floats to float64 and, if asked, its integers too."""
    if table.frame is None:
        if issparse(table.source):
            return table
        whole = table._whole and _in_float64(table._whole, integers=integers)
        is_short = table.values.dtype in (np.float16, np.float32) or (
            integers and table.values.dtype.kind in "iu"
        )
        return (
            replace(table, values=np.asarray(table.values[:], np.float64), _whole=whole)
            if is_short
            else table
        )
    import narwhals.stable.v2 as nw

    numbers = {column.key for column in table.columns if column.kind == "number"}
    integer_keys = [key for key, dtype in table.frame.schema.items() if dtype.is_integer() and key in numbers]
    short = _short_keys(table.frame) + (integer_keys if integers else [])
    return replace(table, frame=table.frame.with_columns(nw.col(short).cast(nw.Float64))) if short else table


def _short_type(table: Table) -> np.dtype[Any] | None:
    """Return the type of the floats that `_in_float64` widens, if there are any."""
    if table.frame is None:
        is_short = table.values.dtype in (np.float16, np.float32) and not issparse(table.source)
        return table.values.dtype if is_short else None
    return np.dtype(np.float32) if _short_keys(table.frame) else None


def _shortened(data: Any, table: Table) -> Any:
    """Round a model's input to floats as short as the table has."""
    if (frame := as_frame(data, "X")) is None:
        return np.asarray(data, _short_type(table))
    import narwhals.stable.v2 as nw

    keys = [key for key in frame.columns if table.frame is None or key in _short_keys(table.frame)]
    return frame.with_columns(nw.col(keys).cast(nw.Float32)).to_native() if keys else data


def _short_keys(frame: Any) -> list[Any]:
    import narwhals.stable.v2 as nw

    return [key for key, dtype in frame.schema.items() if dtype == nw.Float32]


def _key(cell: Any) -> Any:
    """Return a dictionary key for a cell. A blank needs its own, since NaN does not equal itself."""
    return type(cell) if is_missing(cell) else cell


def _with_categories(table: Table, rows: Floats, free: Mask, known: dict[int, list[Any]]) -> Table:
    """Add the categories that the model knows to the table, and recode `rows` in place.

    A model tells apart more spellings than the table does, also of a blank.
    """
    if table.frame is None or not any(column.categories for column in table.columns):
        return table
    import narwhals.stable.v2 as nw

    columns, frame = list(table.columns), table.frame
    for place, column in enumerate(columns):
        if not column.categories:
            continue
        series = frame.get_column(column.key)
        cells, has_list = series.to_list(), series.dtype in (nw.Categorical, nw.Enum)
        more = known.get(place) or (series.cat.get_categories().to_list() if has_list and free[place] else [])
        by_key = {_key(cell): cell for cell in [*column.categories, *cells, *more]}
        categories = tuple(cell for cell in by_key.values() if holds_objects(series) or not is_missing(cell))
        code_of = {_key(cell): code for code, cell in enumerate(categories)}
        rows[:, place] = [code_of.get(_key(cell), np.nan) for cell in cells]
        columns[place] = replace(column, categories=categories)
        if has_list and frame.implementation.is_pandas_like():
            native = frame.to_native().copy(deep=False)
            listing = native[column.key].cat
            native[column.key] = listing.add_categories(
                [cell for cell in categories if cell not in listing.categories]
            )
            frame = nw.from_native(native)
    return replace(table, values=rows.copy(), frame=frame, _columns=tuple(columns))
