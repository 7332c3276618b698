"""Fitting a model from a file to the columns and labels of a sample."""

from dataclasses import replace
from typing import Any

from certify._core.labels import spelling
from certify._data import Sample, Table, model_columns

from ..stored import StoredModel


def matched_to(model: StoredModel, sample: Sample, classes: Any = None) -> StoredModel:
    """Complete what the file leaves open about its categories, and give its classes the sample's labels."""
    table = sample.table
    if (model.feature_names is None or table.names is None) and table.n_columns != model.n_features_in_:
        raise ValueError(
            f"the model takes {model.n_features_in_:,} columns by position, and X has {table.n_columns:,}"
        )
    if table.names is not None and model.complete_categories and (model.categories or model.needs_table):
        import pandas

        inputs = pandas.concat([_inputs(model, each) for each in (table, sample.test) if each is not None])
        model = replace(model, categories=model.complete_categories(inputs.reset_index(drop=True)))
    elif table.names is None and (
        model.needs_table or any(own.form == "pandas" for own in model.categories.values())
    ):
        raise ValueError("the model has named categories, so X must be a table with named columns")
    named = None if classes is None else [spelling(label) for label in classes]
    return model.matched((sample.test_labels or sample.labels).classes, named)


def _inputs(model: StoredModel, table: Table) -> Any:
    import pandas

    places = model_columns(model, table)
    if table.frame is None:
        return pandas.DataFrame(table.values[:][:, places], columns=[table.columns[at].name for at in places])
    return table.frame.select([table.columns[at].key for at in places]).to_pandas()
