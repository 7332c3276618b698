"""Reading Weka's ARFF files, and finding their rows and cells for the writer."""

import re
from pathlib import Path

from certify._core.extras import library

from .columns import FileTable, Wanted, table_of_columns
from .limits import require_cells
from .options import Options
from .text import TextFile

_ATTRIBUTE = re.compile(r"""(\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+))""", re.IGNORECASE)
_MEASURED = re.compile(rf"{_ATTRIBUTE.pattern}\s+(numeric|real|integer|date)\b", re.IGNORECASE)


def read_arff(file: TextFile, options: Options, wanted: Wanted) -> FileTable:
    import pandas

    arff, lines, rows = library("arff", "arff", Path(file.source)), file.lines(), arff_rows(file)
    require_cells(len(rows) * len(_attributes(file)), len(file.content), file.source)
    # Numbers and dates are taken as written, since the library rounds long integers and knows no dates.
    for number, line in lines.items():
        lines[number] = f"{found[1]} string" if (found := _MEASURED.match(line)) else line
    try:
        content = arff.load(lines.get(number, "") for number in range(1, len(file.starts)))
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"{file.source} is not a readable ARFF file ({error!s:.200})") from None
    frame = pandas.DataFrame(content["data"], None, [name for name, _ in content["attributes"]], object)
    nominal = {name: "category" for name, kind in content["attributes"] if isinstance(kind, list)}
    return table_of_columns([*frame.astype(nominal).items()], options, wanted, file.source, [*rows])


def arff_rows(file: TextFile) -> dict[int, str]:
    """Return the lines that hold rows, by their numbers."""
    lines = file.lines(comment="%")
    start = next((number for number, line in lines.items() if line[:5].lower() == "@data"), len(file.starts))
    return {number: line for number, line in lines.items() if number > start}


def has_sparse_rows(file: TextFile) -> bool:
    return any(row.startswith("{") for row in arff_rows(file).values())


def arff_position(file: TextFile, name: str) -> int:
    """Return where an attribute's value stands in each row."""
    return _attributes(file).index(name)


def _attributes(file: TextFile) -> list[str]:
    return [found[2].strip("'\"").strip() for found in map(_ATTRIBUTE.match, file.lines().values()) if found]
