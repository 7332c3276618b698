"""Images as rows: a folder with one subfolder for each class, or a table with a path in each row."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from certify._core.columns import Names
from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.saving import PathLike, add_inputs
from certify._core.wording import counted, listed
from certify._embedding import has_image_suffix

from .columns import FileTable, Wanted
from .json_rows import LABEL_STUDIO_NOTES
from .options import Options

# These only settle the folders whose shape could also be that of classes.
_SPLIT_NAMES = set(re.split(" ", "train training val valid validation dev eval holdout fold test testing"))
_STRAYS_NAMED = 5

# What labelling tools and image sets put beside a path, and no one would measure.
_NOTES = {"id", "comments", "agreement", *LABEL_STUDIO_NOTES}


def is_image_folder(path: Path) -> bool:
    """Whether it is a folder of mostly images. Any other is taken for the parts of a Parquet table."""
    if not path.is_dir():
        return False
    files = list(_files_in(path))
    n_parts = sum(file.suffix.lower() in (".parquet", ".pq") for file in files)
    return sum(map(has_image_suffix, files)) > n_parts


def read_folder(folder: Path, options: Options, wanted: Wanted) -> FileTable:
    """List the images in the order of their paths. Those in no subfolder count only if no label is wanted."""
    if options != Options(label_case=options.label_case, as_written=options.as_written, quote=options.quote):
        raise ValueError(
            f"{folder} is a folder of images, so it has no columns to name and no text to decode"
        )
    images, strays = list[Path](), list[Path]()
    for path in sorted(_files_in(folder), key=lambda path: path.parts):
        is_placed = path.parent != folder or not wanted.labels
        (images if is_placed and has_image_suffix(path) and path.is_file() else strays).append(path)
    if not images:
        raise ValueError(f"{folder} needs one subfolder for each class, with that class's images in it")
    names: NDArray[Any] = np.array([_name(path, folder) for path in images], object)
    labels: NDArray[Any] = np.array([name.partition("/")[0] for name in names], object)
    if wanted.labels and not options.as_written and _are_splits(names.tolist()):
        sizes = Counter(labels.tolist())
        largest, *others = (folder / name for name, _ in sizes.most_common())
        raise ValueError(
            f"the subfolders of {folder} look like splits, not classes: {listed(sorted(sizes))}. Give the "
            f"training one as the data (the largest is {largest}), and another as in "
            f"{option('test', str(others[0]) if others else 'FOLDER')}. If they are classes, use "
            f"{option('as_written')}"
        )
    if strays:
        warn(
            f"Skipped {counted(len(strays), 'file')} in {str(folder.resolve().name)!r}, as no image or in no "
            f"class's subfolder: {listed([_name(path, folder) for path in strays], _STRAYS_NAMED)}."
        )
    return FileTable(
        str(folder), np.array(images, object), labels=labels if wanted.labels else None, ids=names
    )


def _are_splits(names: list[str]) -> bool:
    """Whether the classes lie further down: the same ones in several subfolders, or all in just one."""
    inside: dict[str, set[tuple[str, ...]]] = {}
    for top, *below, _ in (name.split("/") for name in names):
        inside.setdefault(top, set()).add(tuple(part.casefold() for part in below))
    # An archive may have added a level, or a class keep its files in "images".
    folders = [
        {part for way in ways for part in way} - set.intersection(*map(set, ways)) for ways in inside.values()
    ]
    most, *others = sorted(folders, key=len, reverse=True)
    if len(most) > 1 and (not others or any(len(most & own) >= max(2, len(own) / 2) for own in others)):
        return True
    named_splits = (_SPLIT_NAMES.intersection(re.findall("[a-z]+", top.lower())) for top in inside)
    if len(most) > 1 and any(named_splits):  # As in Train_set/cat and Train_set/dog, beside Test_set/1.png.
        return True
    return bool(others or most) and {top.lower() for top in inside} <= _SPLIT_NAMES


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """List all files but the hidden ones. Links are followed, unless they lead back up."""
    inside = (*above, folder.resolve())
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir() and path.resolve() not in inside:
            yield from _files_in(path, inside)
        else:
            yield path


def _name(path: Path, folder: Path) -> str:
    return os.fsencode(path.relative_to(folder).as_posix()).decode(errors="replace")


def image_column(table: FileTable, options: Options, folder: PathLike | None) -> str | None:
    """Find the column of paths: the one that is named, or else one that is all there is to measure."""
    if options.images is not None:
        if table.columns is None:
            raise ValueError(f"{table.source} has no named columns, so none can hold the paths of images")
        return str(Names(table.columns, table.source).canonical(options.images))
    columns = dict(zip(table.columns, table.X, strict=True)) if table.columns else {}
    found = [name for name, cells in columns.items() if name not in table.categories and _are_paths(cells)]
    if len(found) == 1 and not options.as_written:
        if folder is not None or all(name.lower() in _NOTES for name in columns.keys() - found):
            return found[0]
        if any(os.path.isfile(path) for path in _candidate_paths(columns[found[0]].iloc[0], table, None)):
            warn(
                f"The column {found[0]!r} of {table.source} names image files, which are not read. To read "
                f"them in place of the other columns, use {option('images', found[0])}."
            )
    if folder is not None:
        raise ValueError(
            f"say which column of {table.source} names the images, with {option('images', 'NAME')}"
        )
    return None


def with_images(table: FileTable, column: str, folder: PathLike | None) -> FileTable:
    """Make the paths the table's rows. With no ids, a row is called as its cell is written."""
    assert table.columns is not None
    written = [cell.strip() if isinstance(cell, str) else "" for cell in table.X[table.columns.index(column)]]
    # The first row settles how all are read, so that no file is taken for another of its name.
    way = next(
        (at for at, path in enumerate(_candidate_paths(written[0], table, folder)) if os.path.isfile(path)), 0
    )
    paths = [_candidate_paths(cell, table, folder)[way] for cell in written]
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


def _candidate_paths(cell: str, table: FileTable, folder: PathLike | None) -> list[Path]:
    """List the files that a cell may mean, the likeliest first."""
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
