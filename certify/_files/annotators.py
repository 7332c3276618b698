"""The votes in a file of several annotators, who have a column each, or a line for each item."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.annotations import SKIPPED, votes_in
from certify._core.data_warnings import warn
from certify._core.labels import as_labels, spelling
from certify._core.options import option

from .columns import FileTable, FileVotes, leave_out
from .options import Options


def with_votes(table: FileTable, options: Options) -> FileTable:
    """Give a table of several annotators one row for each item, and list all of their labels in `labels`."""
    if table.annotators is not None:
        return _gathered(table, table.annotators, by_id=options.id is not None and table.ids is not None)
    if not table.label_columns:
        return table
    for name, column in table.label_columns.items():
        if column.shape[:1] != (len(table),):
            raise ValueError(f"{table.source} has {len(table):,} rows, but {name!r} has shape {column.shape}")
    rows, annotators, labels = votes_in(
        table.label_columns, frozenset([""]) if options.as_written else SKIPPED
    )
    if not (counts := np.bincount(rows, minlength=len(table))).all():
        raise ValueError(
            f"{table.place(int(counts.argmin()))}: no annotator gave a label; fill one in or remove the row"
        )
    votes = FileVotes(tuple(table.label_columns), rows, annotators, lambda at: table.place(rows[at]))
    return replace(table, labels=labels, votes=votes)


def _gathered(table: FileTable, annotators: NDArray[Any], *, by_id: bool) -> FileTable:
    """Join the lines of each item: those with one id or, with no ids, those whose features are the same."""
    import pandas

    assert table.columns is not None
    cells = {name: _codes(column) for name, column in zip(table.columns, table.X, strict=True)}
    if by_id:
        items = _codes(pandas.Series(table.ids))
        if (is_blank := pandas.Series(table.ids).isna().to_numpy() | (table.ids == "")).any():
            raise ValueError(f"{table.place(is_blank.argmax())}: the id is empty, so the item is unknown")
    else:
        items = np.zeros(len(table), np.int64)
        for codes in cells.values():
            items = pandas.factorize(items * len(table) + codes)[0]
    firsts = np.unique(items, return_index=True)[1]
    for name, codes in cells.items():
        if (differs := codes != codes[firsts][items]).any():
            raise ValueError(
                f"{table.place(differs.argmax())}: the column {name!r} differs from an earlier line of the "
                f"same item; correct it, or {leave_out(name)}"
            )
    if table.groups is not None and (differs := table.groups != table.groups[firsts][items]).any():
        raise ValueError(f"{table.place(differs.argmax())}: an earlier line puts this item in another group")
    who = as_labels(annotators, None, "the annotator column")
    if (is_repeat := pandas.Series(items * len(who.classes) + who.codes).duplicated().to_numpy()).any():
        row = int(is_repeat.argmax())
        raise ValueError(
            f"{table.place(row)}: the row has several labels from the annotator {annotators[row]!r:.40}, but "
            "it must have one. Keep one"
            + (
                ""
                if by_id
                else f" or, if these are different items, name their ids with {option('id', 'NAME')}"
            )
        )
    if len(firsts) == len(table) and not by_id:
        warn(
            f"No two lines of {table.source} have the same features, so each is an item of its own. If a "
            f"column names the items, give it with {option('id', 'NAME')}."
        )
    names = tuple(map(spelling, who.classes.tolist()))
    return replace(
        table,
        X=[column.iloc[firsts].reset_index(drop=True) for column in table.X],
        ids=None if table.ids is None else table.ids[firsts],
        groups=None if table.groups is None else table.groups[firsts],
        lines=None if table.lines is None else np.asarray(table.lines)[firsts],
        votes=None
        if table.labels is None
        else FileVotes(names, items, who.codes.astype(np.int64), table.place),
    )


def _codes(column: Any) -> NDArray[np.int64]:
    """Number the distinct cells in the order in which they appear."""
    column = column.map(str) if column.dtype == object else column
    return np.asarray(column.factorize(use_na_sentinel=False)[0], np.int64)
