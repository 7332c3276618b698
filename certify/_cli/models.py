"""`--model FILE`: the data read as the model needs it, and the model's classes matched to the labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from certify._core.labels import as_labels, spelling
from certify._core.wording import counted, listed
from certify._inputs import Dataset, Source, model_input

from .console import complain
from .flags import Reading, flag, number_flag

if TYPE_CHECKING:
    from certify._models import StoredModel

_PANEL = "Your model"
_CHECKED_ROWS = 2000


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[
        Path | None, flag("An XGBoost, LightGBM, CatBoost, skops or ONNX file to attack.", "FILE", _PANEL)
    ] = None
    classes: Annotated[str | None, flag("The label of each of its classes, in order.", "A,B,C", _PANEL)] = (
        None
    )
    time_limit: Annotated[float | None, number_flag("For the search of the model.", "SECONDS", _PANEL)] = None


def model_and_data(
    flags: ModelFlags, reading: Reading, read: Callable[[Reading], Dataset]
) -> tuple["StoredModel | None", Dataset, Reading]:
    """The reading that is returned no longer ignores the columns that the model was trained on."""
    if flags.model is None:
        if flags.classes is not None or flags.time_limit is not None:
            raise ValueError("--classes and --time-limit are for the attack on a model; give --model FILE")
        return None, read(reading), reading
    from certify._models import deadline_after, read_model

    deadline_after(flags.time_limit)
    model, ignored = read_model(flags.model), reading.ignore or []
    if (names := model.feature_names) is not None:
        unseen = [name for name in ignored if name not in names and name.replace(" ", "_") not in names]
        reading = replace(reading, ignore=unseen or None)
    data = read(reading)
    if (names is None or data.columns is None) and _width(data) != model.n_features_in_:
        if _width(data) + len(ignored) != model.n_features_in_:
            raise ValueError(
                f"{flags.model} takes {counted(model.n_features_in_, 'column')} by position, and the data "
                f"has {_width(data):,}; leave out the others with --id, --group or --ignore"
            )
        data = read(reading := replace(reading, ignore=None))
    if model.takes_categories and hasattr(data.X, "iloc"):
        data = _with_categories(data)
    named = None if flags.classes is None else [name.strip() for name in flags.classes.split(",")]
    model = model.matched(data.y, named)
    _try_out(model, data, flags)
    for sentence in model.assumptions:
        complain(f"note: {sentence}")
    return model, data, reading


def _width(data: Dataset) -> int:
    return int(np.prod(data.X.shape[1:]))


def _with_categories(data: Dataset) -> Dataset:
    import pandas

    frames = [frame for frame in (data.X, data.X_test) if frame is not None]
    types = {
        name: pandas.concat([frame[name].astype(object) for frame in frames]).astype("category").dtype
        for name, column in data.X.items()
        if column.dtype.kind == "O"
    }
    return replace(data, X=data.X.astype(types), X_test=data.X_test.astype(types) if frames[1:] else None)


def _try_out(model: "StoredModel", data: Dataset, flags: ModelFlags) -> None:
    """Before any long work. Classes in the wrong order would pass for a high risk."""
    from scipy.optimize import linear_sum_assignment

    rows = np.arange(len(data.y))[:: -(-len(data.y) // _CHECKED_ROWS)]
    source = Source(data.X.iloc[rows] if hasattr(data.X, "iloc") else data.X[rows], "DATA", data.columns)
    inputs = model_input(model, source.table())
    try:
        answers = model.predict(inputs)
    except Exception as error:  # Each library refuses in its own way.
        reason = " ".join(str(error).split())[:300]
        raise ValueError(f"{flags.model} cannot predict on this data: {reason!r}") from None
    if flags.classes is not None or not model.assumptions:
        return
    classes: Any = as_labels(model.classes_, None)
    counts = np.zeros((len(classes.classes),) * 2, np.int64)
    np.add.at(counts, (*(classes.codes_of(side, len(rows), "y") for side in (answers, data.y[rows])),), 1)
    best = linear_sum_assignment(counts, maximize=True)
    if counts[best].sum() > np.trace(counts) + 3 * np.sqrt(len(rows)):
        order = ",".join(map(spelling, classes.classes[best[1]].tolist()))
        raise ValueError(
            f"with its classes taken for the labels in sorted order, {listed(model.classes_.tolist(), 6)}, "
            f"{flags.model} gets {np.trace(counts):,} of {len(rows):,} rows right, and in the order "
            f"{order!r} it gets {counts[best].sum():,}; say which is meant with --classes"
        )
