"""A folder of images, with one subfolder for each class."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.data_warnings import warn
from certify._core.options import option
from certify._core.wording import counted, listed
from certify._embedding import has_image_suffix

from .columns import Table, Wanted
from .options import Options

# Only for splits with at most one subfolder, which have the shape of classes.
_SPLIT_NAMES = {
    "train",
    "training",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "holdout",
    "test",
    "testing",
}
_STRAYS_NAMED = 5


def is_image_folder(path: Path) -> bool:
    """Any other folder is taken for the parts of a Parquet table."""
    if not path.is_dir():
        return False
    files = list(_files_in(path))
    n_parts = sum(file.suffix.lower() in (".parquet", ".pq") for file in files)
    return sum(map(has_image_suffix, files)) > n_parts


def read_folder(folder: Path, options: Options, wanted: Wanted) -> Table:
    """The rows are paths, in the order of their names. Images with no class count only if none is wanted."""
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
    return Table(str(folder), np.array(images, object), labels=labels if wanted.labels else None, ids=names)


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
    return bool(others or most) and {top.lower() for top in inside} <= _SPLIT_NAMES


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """All but what systems and editors hide there. Links are followed, unless they lead back up."""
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
