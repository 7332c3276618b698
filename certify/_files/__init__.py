"""Reading data as people save it, and writing rows back with nothing lost.

    read_data (reading.py) picks a reader by the file's name (formats.py), and gives it the options.py
       |   text.py decodes for   delimited.py, json_rows.py, arff.py    written by text_writing.py
       |   workbooks.py, with workbook_archive.py                       written by workbook_writing.py
       |   arrays.py (NumPy, IDX, libsvm), arrow.py (Parquet, Feather)  these also write
       |   images.py (folders, and tables of paths)
    FileTable   one file's untyped cells, and each column's role        columns.py, headers.py
       |   several annotators' labels become a list of votes            annotators.py
       |   the training and the test file are typed together            cells.py, numbers.py, labels.py
    Dataset

`write_rows` (writing.py) edits a copy of the source, and never rebuilds it from the Dataset. A file that
could be misread is refused with the place and the option that settles it, and limits.py bounds its size.
"""

from .columns import UnknownLabel
from .images import is_image_folder
from .labels import usual_spellings
from .options import Options
from .reading import read_data, read_inputs
from .writing import check_outputs, check_target_name, check_writable, write_rows, write_spreadsheet

__all__ = [
    "Options",
    "UnknownLabel",
    "check_outputs",
    "check_target_name",
    "check_writable",
    "is_image_folder",
    "read_data",
    "read_inputs",
    "usual_spellings",
    "write_rows",
    "write_spreadsheet",
]
