"""A call's data, validated once.

arrays, frames, a Dataset
   | Source.table        table.py; frames.py, sparse.py and cluster.py know the containers
Table                    every cell as a number, and the way back to the caller's form
   | as_sample           sample.py; annotators.py takes several annotators' columns out first
Sample                   with labels, groups, test rows, and the threat applied to the columns
   | split_of            splits.py: which rows train, and which are counted
   | geometry_of         geometry.py
Geometry                 the columns that move and one key for all that is fixed, for the kernels
"""

from .annotators import warn_of_annotators, with_majority, without_annotators
from .dataset import Dataset
from .frames import as_frame, holds_objects
from .geometry import Geometry, column_divisors, geometry_of
from .images import within_image_range
from .model_inputs import (
    array_or_frame,
    cut_of_one_score,
    model_columns,
    model_input,
    trained_names,
)
from .sample import Sample, Spelling, as_sample, misordered
from .splits import (
    Split,
    as_seed,
    fittable,
    one_of_each_group,
    sample_of_rows,
    split_assumptions,
    split_of,
    split_rows,
)
from .table import Source, Table, is_inside, require_inside

__all__ = [
    "Dataset",
    "Geometry",
    "Sample",
    "Source",
    "Spelling",
    "Split",
    "Table",
    "array_or_frame",
    "as_frame",
    "as_sample",
    "as_seed",
    "column_divisors",
    "cut_of_one_score",
    "fittable",
    "geometry_of",
    "holds_objects",
    "is_inside",
    "misordered",
    "model_columns",
    "model_input",
    "one_of_each_group",
    "require_inside",
    "sample_of_rows",
    "split_assumptions",
    "split_of",
    "split_rows",
    "trained_names",
    "warn_of_annotators",
    "with_majority",
    "within_image_range",
    "without_annotators",
]
