"""`--model FILE`: reading the data as the model needs it, and matching the model's classes to the labels."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from certify._core.columns import NOT_AVAILABLE
from certify._core.labels import spelling
from certify._core.wording import counted, listed
from certify._data import Dataset, Source, model_columns, model_input
from certify._files import UnknownLabel

from .console import complain
from .flags import ReadingFlags, flag, number_flag, switch

if TYPE_CHECKING:
    from certify._models import StoredModel

_PANEL = "Your model"
_CHECKED_ROWS, _CHECKED_VALUES = 5000, 2**21

Unseen = Annotated[
    bool, switch("--unseen", "It was neither trained nor chosen on DATA: add limits for new inputs.", _PANEL)
]


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[
        Path | None, flag("An XGBoost, LightGBM, CatBoost, skops or ONNX file.", "FILE", _PANEL)
    ] = None
    classes: Annotated[str | None, flag("The label of each of its classes, in order.", "A,B,C", _PANEL)] = (
        None
    )
    threshold: Annotated[
        float | None, number_flag("It predicts its second class from this probability up.", "P", _PANEL)
    ] = None
    time_limit: Annotated[float | None, number_flag("For the search of the model.", "SECONDS", _PANEL)] = None

    @property
    def named_classes(self) -> list[str] | None:
        return None if self.classes is None else [name.strip() for name in self.classes.split(",")]

    def require_model(self) -> None:
        """Refuse the other flags if there is no model."""
        if self.model is None and (self.classes is not None or self.time_limit is not None):
            raise ValueError("--classes and --time-limit are for the attack on a model; give --model FILE")
        if self.model is None and self.threshold is not None:
            raise ValueError("--threshold is a probability of a model's; give --model FILE")


def model_and_data(
    flags: ModelFlags, reading: ReadingFlags, read: Callable[[ReadingFlags], Dataset]
) -> tuple["StoredModel | None", Dataset, ReadingFlags]:
    """Read the model and the data.

    The reading that is returned has the model's categories, and ignores none of the model's columns.
    """
    if flags.model is None:
        flags.require_model()
        return None, read(reading), reading
    from certify._models import as_threshold, deadline_after, read_model

    as_threshold(flags.threshold)
    deadline_after(flags.time_limit)
    model, ignored = read_model(flags.model), reading.ignore or []
    if (names := model.feature_names) is not None:
        reading = replace(reading, ignore=_not_among(names, ignored) or None)
    try:
        data, reading = _read_for(model, reading, read)
    except UnknownLabel as error:
        if names is None or len(spare := _not_among(names, error.candidates)) != 1:
            raise
        complain(f"note: The labels are taken from {spare[0]!r}, the one column that the model does not use.")
        data, reading = _read_for(model, replace(reading, label=spare), read)
    if (names is None or data.columns is None) and _width(data) != model.n_features_in_:
        if _width(data) + len(ignored) != model.n_features_in_:
            raise ValueError(
                f"{flags.model} takes {counted(model.n_features_in_, 'column')} by position, and the data "
                f"has {_width(data):,}; leave out the others with --id, --group or --ignore"
            )
        data = read(reading := replace(reading, ignore=None))
    if data.columns is not None and (model.categories or model.needs_table):
        columns = _input_names(model, data)
        places = _categories_in(model, data, columns, flags.model)
        if (declared := _with_categories(reading, [columns[place] for place in places])) != reading:
            data = read(reading := declared)
        model = replace(model, categories=_categories_in(model, data, columns, flags.model))
        model = _with_unseen_noted(model, _inputs(data, columns), flags.model)
    elif model.needs_table or any(category.form == "pandas" for category in model.categories.values()):
        raise ValueError(f"{flags.model} has named categories, so the data must be a table with a header")
    model = model.matched(data.y, flags.named_classes)
    _try_out(model, data, flags)
    for sentence in model.assumptions:
        complain(f"note: {sentence}")
    return model, data, reading


def _not_among(inputs: Collection[str], columns: Sequence[str]) -> list[str]:
    return [name for name in columns if name not in inputs and name.replace(" ", "_") not in inputs]


def _read_for(
    model: "StoredModel", reading: ReadingFlags, read: Callable[[ReadingFlags], Dataset]
) -> tuple[Dataset, ReadingFlags]:
    names = model.feature_names
    declared = _with_categories(reading, [names[place] for place in model.categories] if names else [])
    if declared != reading:
        with suppress(ValueError):  # The data may spell a name in its own way, as with a space for a "_".
            return read(declared), declared
    return read(reading), reading


def _width(data: Dataset) -> int:
    return int(np.prod(data.X.shape[1:]))


def _with_categories(reading: ReadingFlags, columns: list[str]) -> ReadingFlags:
    added = [name for name in columns if name not in (reading.categories or ())]
    return replace(reading, categories=[*(reading.categories or ()), *added]) if added else reading


def _input_names(model: "StoredModel", data: Dataset) -> list[str]:
    table = Source(data.X.iloc[:1] if hasattr(data.X, "iloc") else data.X[:1], "DATA", data.columns).table()
    return [str(table.columns[place].name) for place in model_columns(model, table)]


def _inputs(data: Dataset, columns: list[str]) -> Any:
    """Gather the model's columns of the training and the test rows in one pandas frame."""
    import pandas

    parts = (part for part in (data.X, data.X_test) if part is not None)
    frames = (
        part if hasattr(part, "iloc") else pandas.DataFrame(part, columns=data.columns) for part in parts
    )
    return pandas.concat([frame[columns] for frame in frames], ignore_index=True)


def _categories_in(model: "StoredModel", data: Dataset, columns: list[str], path: Path) -> dict[int, Any]:
    from certify._models import Refused

    if model.complete_categories is None:
        return model.categories
    try:
        return model.complete_categories(_inputs(data, columns))
    except Refused as error:
        raise ValueError(f"{path}: {error}") from None


def _with_unseen_noted(model: "StoredModel", inputs: Any, path: Path) -> "StoredModel":
    """Refuse a column of which the model knows no value, since that is spelt in another way."""
    from certify._models import as_number

    notes = []
    for place, category in model.categories.items():
        name, cells = inputs.columns[place], inputs.iloc[:, place].dropna().unique().tolist()
        unseen = [cell for cell in cells if not category.knows(cell)] if len(category.values) else []
        blanked = [word for word in NOT_AVAILABLE if word in list(category.values) and word not in cells]
        if blanked and inputs.iloc[:, place].hasnans:
            raise ValueError(
                f"{path} knows {blanked[0]!r} as a category of {name!r}, but in a file that marks a missing "
                "cell; load the data and the model in Python, and call certify.audit"
            )
        if unseen and len(unseen) == len(cells):
            known = [value if isinstance(value, str) else as_number(value) for value in category.values]
            raise ValueError(
                f"{path} knows {name!r} as {listed(known, 4)}, and the data has {listed(cells, 4)}; write "
                "them in the same way"
            )
        if unseen:
            effect = ", and takes that for a blank" if category.form == "pandas" else ""
            notes.append(f"The model has never seen {listed(unseen, 4)} in the column {name!r}{effect}.")
    return replace(model, assumptions=(*model.assumptions, *notes))


def _try_out(model: "StoredModel", data: Dataset, flags: ModelFlags) -> None:
    """Try the model on some rows before any long work. Misordered classes would pass for a high risk."""
    from certify._models import Refused, as_number, better_order

    size = max(1, min(_CHECKED_ROWS, _CHECKED_VALUES // _width(data)))
    rows = np.sort(np.random.default_rng(0).permutation(len(data.y))[:size])
    source = Source(data.X.iloc[rows] if hasattr(data.X, "iloc") else data.X[rows], "DATA", data.columns)
    inputs = model_input(model, table := source.table())
    try:
        answers = model.tried_on(inputs)
    except Refused as error:
        for place, column in enumerate(table.columns[at] for at in model_columns(model, table)):
            words = [cell for cell in column.categories if as_number(cell) is None]
            category = model.categories.get(place)
            if words and (category is None or category.has_numbers):
                raise ValueError(
                    f"{flags.model} takes numbers in the column {column.name!r}, which has text such as "
                    f"{words[0]!r:.40}; encode it as for training"
                ) from None
        raise ValueError(f"{flags.model}: {error}") from None
    own, labels = ([*map(spelling, side)] for side in (model.own_classes, model.classes_.tolist()))
    # Only numbers from 0 can be the positions of other labels.
    if flags.classes is not None or own != [str(number) for number in range(len(own))]:
        return
    place_of = {label: place for place, label in enumerate(labels)}
    if not place_of.keys() >= set(map(spelling, data.y[rows].tolist())):
        return  # Its file names its classes, and the data has more.
    said, truth = (
        np.array([place_of[spelling(label)] for label in side.tolist()]) for side in (answers, data.y[rows])
    )
    if (order := better_order(said, truth, len(own), is_guessed=own != labels)) is not None:
        raise ValueError(
            f"with its classes taken for the labels {listed(model.classes_.tolist(), 6)}, {flags.model} gets "
            f"{np.sum(said == truth):,} of {len(rows):,} rows right, and in the order "
            f"{','.join(labels[place] for place in order)!r} it gets {np.sum(order[said] == truth):,}; say "
            "which is meant with --classes"
        )
