"""The door. A call's data becomes one Sample under one Threat here, and plain geometry for the kernels."""

from certify._core.arrays import Box
from certify._core.columns import Column, Names, UnknownColumn, field_of
from certify._threat import (
    Scale,
    Threat,
    UnderThreat,
    as_names,
    as_threat,
    as_unsized_threat,
    attack_assumptions,
    box_of,
    every_classifier,
    read_threat,
    threat_file,
    threat_lines,
    threat_of_record,
    within,
)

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
    "Box",
    "Column",
    "Dataset",
    "Geometry",
    "Learner",
    "Names",
    "RobustLoss",
    "Sample",
    "Scale",
    "Source",
    "Spelling",
    "Split",
    "Table",
    "Threat",
    "UnderThreat",
    "UnknownColumn",
    "array_or_frame",
    "as_frame",
    "as_names",
    "as_sample",
    "as_seed",
    "as_threat",
    "as_unsized_threat",
    "attack_assumptions",
    "box_of",
    "column_divisors",
    "cut_of_one_score",
    "every_classifier",
    "field_of",
    "fittable",
    "geometry_of",
    "holds_objects",
    "is_inside",
    "misordered",
    "model_columns",
    "model_input",
    "one_of_each_group",
    "predicted_codes",
    "read_threat",
    "require_inside",
    "split_assumptions",
    "split_of",
    "split_rows",
    "threat_file",
    "threat_lines",
    "threat_of_learner",
    "threat_of_record",
    "trained_names",
    "within",
    "within_image_range",
]
