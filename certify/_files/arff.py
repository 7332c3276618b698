"""Weka's ARFF files."""

import re
from pathlib import Path

from certify._core.extras import library

from .columns import Table, Wanted
from .frames import table_of_columns
from .options import Options
from .text import Span, TextFile

_ATTRIBUTE = re.compile(r"""(\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+))""", re.IGNORECASE)
_MEASURED = re.compile(rf"{_ATTRIBUTE.pattern}\s+(numeric|real|integer|date)\b", re.IGNORECASE)


def read_arff(file: TextFile, options: Options, wanted: Wanted) -> Table:
    import pandas

    arff, spans = library("arff", "arff", Path(file.source)), arff_rows(file)
    # Numbers and dates are taken as written, since the library rounds long integers and knows no dates.
    lines = (f"{found[1]} string" if (found := _MEASURED.match(line)) else line for line in file.lines)
    try:
        content = arff.load(line.strip() for line in lines)
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"{file.source} is not a readable ARFF file ({error!s:.200})") from None
    frame = pandas.DataFrame(content["data"], None, [name for name, _ in content["attributes"]], object)
    nominal = {name: "category" for name, kind in content["attributes"] if isinstance(kind, list)}
    return table_of_columns(
        [*frame.astype(nominal).items()], options, wanted, file.source, [line for line, _ in spans]
    )


def arff_rows(file: TextFile) -> list[Span]:
    starts = (number for number, line in enumerate(file.lines, 1) if line.lstrip()[:5].lower() == "@data")
    return file.filled_lines(next(starts, len(file.lines)), "%")


def arff_position(file: TextFile, name: str) -> int:
    """Where an attribute's value stands in each row."""
    if any(file.verbatim(span).lstrip().startswith("{") for span in arff_rows(file)):
        raise ValueError(f"{file.source} has sparse rows, whose labels cannot be replaced; save it as dense")
    declared = (found[2].strip("'\"").strip() for found in map(_ATTRIBUTE.match, file.lines) if found)
    return list(declared).index(name)
