"""Reading data as people keep it, and writing rows back."""

from .folders import is_image_folder
from .labels import usual_spellings
from .options import Options
from .parts import check_part, check_part_format, write_part
from .reading import read_data
from .writing import check_outputs, write_spreadsheet

__all__ = [
    "Options",
    "check_outputs",
    "check_part",
    "check_part_format",
    "is_image_folder",
    "read_data",
    "usual_spellings",
    "write_part",
    "write_spreadsheet",
]
