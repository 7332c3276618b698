"""The door. A call's data becomes one Sample under one Threat here, and plain geometry for the kernels."""

from .dataset import Dataset
from .frames import as_frame
from .geometry import Geometry, geometry_of
from .images import within_image_range
from .learner import Learner, RobustLoss, threat_of_learner
from .predictions import (
    array_or_frame,
    cut_of_one_score,
    model_columns,
    model_input,
    predicted_codes,
    trained_names,
)
from .reach import is_inside, require_inside
from .rewriting import holds_objects
from .sample import Sample, Spelling, as_sample, misordered
from .scaling import column_divisors
from .splits import Split, as_seed, fittable, one_of_each_group, split_assumptions, split_of, split_rows
from .table import Source, Table

__all__ = [
    "Dataset",
    "Geometry",
    "Learner",
    "RobustLoss",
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
    "predicted_codes",
    "require_inside",
    "split_assumptions",
    "split_of",
    "split_rows",
    "threat_of_learner",
    "trained_names",
    "within_image_range",
]
