"""A table that names an image file in each row."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from certify._core.columns import Names
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.saving import PathLike, add_inputs
from certify._embedding import has_image_suffix

from .columns import Table
from .json_rows import LABEL_STUDIO_NOTES
from .options import Options

# What labelling tools and image sets put beside a path, and no one would measure.
_NOTES = {"id", "comments", "agreement", *LABEL_STUDIO_NOTES}


def image_column(table: Table, options: Options, folder: PathLike | None) -> str | None:
    """The one that is named, or else a column of paths that is all there is to measure."""
    if options.images is not None:
        if table.columns is None:
            raise ValueError(f"{table.source} has no named columns, so none can hold the paths of images")
        return str(Names(table.columns, table.source).canonical(options.images))
    columns = dict(zip(table.columns, table.X, strict=True)) if table.columns else {}
    found = [name for name, cells in columns.items() if name not in table.categories and _are_paths(cells)]
    if len(found) == 1 and not options.as_written:
        if folder is not None or all(name.lower() in _NOTES for name in columns.keys() - found):
            return found[0]
        if any(os.path.isfile(path) for path in _readings(columns[found[0]].iloc[0], table, None)):
            warn(
                f"The column {found[0]!r} of {table.source} names image files, which are not read. To read "
                f"them in place of the other columns, use {option('images', found[0])}."
            )
    if folder is not None:
        raise ValueError(
            f"say which column of {table.source} names the images, with {option('images', 'NAME')}"
        )
    return None


def with_images(table: Table, column: str, folder: PathLike | None) -> Table:
    """The rows become paths. With no ids, a row is called as its cell is written."""
    assert table.columns is not None
    written = [cell.strip() if isinstance(cell, str) else "" for cell in table.X[table.columns.index(column)]]
    # The first row settles how all are read, so that no file is taken for another of its name.
    way = next(
        (at for at, path in enumerate(_readings(written[0], table, folder)) if os.path.isfile(path)), 0
    )
    paths = [_readings(cell, table, folder)[way] for cell in written]
    if missing := [row for row, path in enumerate(paths) if not os.path.isfile(path)]:
        row = missing[0]
        fault = f"there is no file {str(paths[row])!r:.200}" if written[row] else "the path is empty"
        if "://" in written[row] and folder is None:
            fault = f"{written[row]!r:.200} is an address, and no image is downloaded"
        raise ValueError(
            f"{table.place(row)}, column {column!r}: {fault}. {len(missing):,} of the {len(paths):,} images "
            f"are missing; name their folder with {option('image_folder', 'FOLDER')}, or compare the column "
            f"as text with {option('categories', column)}"
        )
    add_inputs(paths)
    ids = np.array(written, object) if table.ids is None else table.ids
    return replace(table, X=np.array(paths, object), columns=None, ids=ids)


def _are_paths(cells: Any) -> bool:
    first = cells.iloc[0]
    if cells.dtype.kind not in "OU" or not isinstance(first, str) or not has_image_suffix(first.strip()):
        return False
    return all(has_image_suffix(cell.strip()) for cell in cells if isinstance(cell, str) and cell.strip())


def _readings(cell: str, table: Table, folder: PathLike | None) -> list[Path]:
    """The files that a cell may mean, the likeliest first."""
    path = cell.strip().replace("\\", "/")
    if folder is None:
        return [Path(table.source).parent / path, Path(path)]
    # Label Studio gives a file's address on its own server.
    served = unquote(path.removeprefix("/data/local-files/?d="))
    return [
        Path(folder, path.lstrip("/")),
        Path(folder, served.lstrip("/")),
        Path(folder, served.rpartition("/")[2]),
    ]
