"""Writing rows: a part of the user's file, and tables meant for a spreadsheet."""

import csv
import gzip
import io
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify._core.saving import PathLike, write_text
from certify._inputs import Dataset

from .arrays import TEST_LABELS, TEST_ROWS, member, opened_npz
from .dataset import kind_of
from .frames import parquet_table
from .numbers import is_number
from .options import Options
from .text import TextFile

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_spreadsheet(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """CSV in which no text runs as a formula. The byte-order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_inert(cell) for cell in row] for row in rows)])
    write_text(path, "\ufeff" + text.getvalue())


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Before any long work: each output can be written, and takes the place of no other file in use."""
    taken, targets = list(filter(None, inputs)), list(filter(None, outputs))
    for path in (*taken, *targets):
        with suppress(FileNotFoundError):
            path.stat()  # Names any other fault in the path, such as a loop of links.
    for path in targets:
        if path == Path("-"):
            raise ValueError("cannot write -: name a file, since standard output carries the summary")
        if not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot write {path}: it is not a regular file")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"cannot write {path}: it is read-only")
        try:
            TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise ValueError(
                f"cannot write {path}: its folder takes no new file ({error.strerror})"
            ) from None
        for other in taken:
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(
                    f"cannot write {path}: this command also uses that file; choose another name"
                )
        taken.append(path)


def check_part_format(source: Path, target: Path, *, labels_apart: bool) -> None:
    """A part keeps its source's format, except that rows whose labels lie apart become an .npz."""
    if source.exists() and not source.is_file():
        raise ValueError(f"{source} is read twice, so it must be a regular file")
    if kind_of(target) != ("npz" if labels_apart else kind_of(source)):
        suffix = ".npz" if labels_apart else "".join(source.suffixes[-2:])
        raise ValueError(f"the rows of {source} keep their format, so {target} must end in {suffix}")


def write_part(
    source: Path, target: Path, chosen: NDArray[np.bool_], data: Dataset, options: Options
) -> None:
    """The chosen rows with every column that they have in `source`, ignored ones included."""
    kind = kind_of(target)
    if kind == "text":
        content = _text_part(source, chosen, options).encode(options.encoding)
        target.write_bytes(gzip.compress(content, mtime=0) if target.suffix.lower() == ".gz" else content)
    elif kind == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(parquet_table(source).filter(chosen), target)
    else:
        with target.open("wb") as file:
            np.savez_compressed(file, **_array_part(source, chosen, data))


def _text_part(source: Path, chosen: NDArray[np.bool_], options: Options) -> str:
    """Copied as written, so that the part reads as its source does, with the same options."""
    file = TextFile.read(source, options)
    texts = [file.verbatim(record) for record in file.records()]
    n_header = len(texts) - len(chosen)
    rows = (text for text, is_chosen in zip(texts[n_header:], chosen, strict=True) if is_chosen)
    return "".join([file.mark, *file.lines[: options.skip_lines], *texts[:n_header], *rows])


def _array_part(source: Path, chosen: NDArray[np.bool_], data: Dataset) -> dict[str, Any]:
    if kind_of(source) != "npz" or data.label_name is None:
        arrays = {"X": data.X, "y": data.y, "ids": data.ids}
        # Text is stored as text, since an array of objects would be pickled.
        return {
            name: array[chosen].astype(str) if array.dtype == object else array[chosen]
            for name, array in arrays.items()
            if array is not None
        }
    with opened_npz(source) as archive:
        members = {name: member(archive, source, [name]) for name in archive.files}
    return {
        name: array[chosen]
        if array.shape[:1] == chosen.shape and name not in TEST_ROWS + TEST_LABELS
        else array
        for name, array in members.items()
    }


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) and not is_number(cell):
        return f"'{cell}"
    return cell
