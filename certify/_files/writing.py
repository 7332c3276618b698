"""Files that a command writes: checking their names, and tables meant for a spreadsheet."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from certify._core.saving import Output, PathLike, require_replaceable, set_inputs, write_text

from .numbers import is_number

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_spreadsheet(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], kind: Output
) -> None:
    """CSV in which no text runs as a formula. The byte-order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows([header, *([_inert(cell) for cell in row] for row in rows)])
    write_text(path, "\ufeff" + text.getvalue(), kind)


def check_outputs(outputs: Mapping[Output, Path | None], inputs: Iterable[Path | None]) -> None:
    """Before any long work: each output can be written, and takes the place of no file but an earlier output.

    From here on, the command's outputs get no wider permissions than these inputs.
    """
    taken, targets = list(filter(None, inputs)), [(kind, path) for kind, path in outputs.items() if path]
    set_inputs(taken)
    for path in (*taken, *(path for _, path in targets)):
        with suppress(FileNotFoundError):
            path.stat()  # Names any other fault in the path, such as a loop of links.
    for kind, path in targets:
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
            if other.is_dir() and path.resolve().is_relative_to(other.resolve()):
                raise ValueError(f"cannot write {path}: it would become part of the data in {other}")
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(
                    f"cannot write {path}: this command also uses that file; choose another name"
                )
        require_replaceable(path, kind)
        taken.append(path)


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) and not is_number(cell):
        return f"'{cell}"
    return cell
