"""The parts of a report. They hold plain values only, and their fields are the JSON format.

docs/report.md describes each field.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from certify._core.arguments import as_fraction, as_radius
from certify._core.results import Result
from certify._core.wording import Evidence
from certify._embedding import HarmlessChange, Kind
from certify._models import ClassRisk
from certify._threat import Threat

Name = bool | int | float | str
"""A label or an id."""
Assumptions = Annotated[tuple[str, ...], "codes"]
Fault = Literal["one_class", "shuffled_labels", "contradictory_rows", "constant_model", "untested_class"]
"""What makes a low risk meaningless."""
Shortfall = Literal[
    "few_probes", "id_column", "fixed_columns", "whole_numbers", "distant_test_rows", "small_radius"
]
"""Why the floor compared next to nothing."""


def as_name(value: Any) -> Name:
    """Any other kind of value, such as a tuple or a date, is kept as its text."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_plain = isinstance(value, int | str) or (isinstance(value, float) and value - value == 0)
    return value if is_plain else str(value)


@dataclass(frozen=True)
class Data:
    n_rows: int
    row_shape: tuple[int, ...]
    columns: tuple[str, ...] | None
    label_name: str | None
    n_anchors: int
    n_left_out: int
    n_probes: int
    held_out: bool
    labelled: bool
    neighbor_distance: float | None
    rival_distance: float | None
    n_groups: int | None = None


@dataclass(frozen=True)
class Coverage:
    """How near a sample of the probes comes to the training rows, whatever their labels."""

    n_sampled: int
    n_matched: int
    n_compared: int
    distance: float | None
    shortfall: Shortfall | None = None
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Embedding:
    """What measures nearness, where the rows are texts or images."""

    kind: Kind
    encoder: str
    revision: str
    column: str | None
    harmless: tuple[HarmlessChange, ...]


@dataclass(frozen=True)
class Part(Result):
    _sentence: str = field(default="", init=False, repr=False, compare=False)
    """The report words it, from its own numbers. So no sentence of a finding is ever read from a file."""

    def _lines(self) -> list[str]:
        return [self._sentence]


@dataclass(frozen=True)
class Bound(Part):
    lower_bound: float
    evidence: Evidence
    assumptions: Assumptions


@dataclass(frozen=True)
class Floor(Bound):
    estimate: float
    n_vulnerable: int
    n_probes: int
    positive_from: float | None
    train_error: float | None = None


@dataclass(frozen=True)
class Tradeoff(Bound):
    train_errors: tuple[float, ...]
    lower_bounds: tuple[float, ...]
    upper_ends: tuple[float, ...]
    target_risk: float | None
    error_needed: float | None

    def at(self, train_error: float) -> float:
        """The floor for the classifiers with at most this training error, which may be picked afterwards."""
        return (*self.lower_bounds, 0.0)[
            bisect_left(self.train_errors, as_fraction(train_error, "train_error", zero=True, one=True))
        ]


@dataclass(frozen=True)
class Curve:
    radii: tuple[float, ...]
    lower_bounds: tuple[float, ...]
    estimates: tuple[float, ...]

    def at(self, radius: float) -> float:
        """The floor at any radius, also one that was picked after seeing the curve."""
        return (0.0, *self.lower_bounds)[bisect_right(self.radii, as_radius(radius))]


@dataclass(frozen=True)
class Conflicts(Bound):
    upper_bound: float


@dataclass(frozen=True)
class NoiseBound(Bound):
    target_risk: float
    required_samples: int | None


@dataclass(frozen=True)
class FrontierPoint:
    n_balls: int
    risk: float
    required_samples: int


@dataclass(frozen=True)
class Noise:
    noise_rate: float
    n_train: int
    sharp: NoiseBound | None
    theorem2: NoiseBound
    frontier: tuple[FrontierPoint, ...]
    forecast: Bound | None


@dataclass(frozen=True)
class ModelRisk(Part):
    risk: float
    lower_bound: float | None
    evidence: Evidence
    assumptions: Assumptions
    attack: Literal["pgd", "witnesses", "search"]
    n_attacked: int
    fitted_share: float
    most_risk: float = 1.0
    upper_bound: float | None = None
    train_error: float | None = None
    floor: float | None = None
    columns_used: dict[str, int] = field(default_factory=dict, hash=False)
    obstacle: str | None = None
    out_of_time: bool = False
    threat: Threat | None = None
    by_class: dict[Name, ClassRisk] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        # The keys of a JSON object are text, while each entry keeps its label as it was.
        object.__setattr__(self, "by_class", {risk.label: risk for risk in self.by_class.values()})


@dataclass(frozen=True)
class ClassShare:
    label: Name
    n_rows: int
    n_probes: int
    n_vulnerable: int
    blame: float


@dataclass(frozen=True, slots=True)
class Row:
    index: int
    id: Name | None
    label: Name
    blame: float
    witness_index: int | None
    witness_id: Name | None
    witness_label: Name | None
    witness_distance: float | None
    score: float | None = None
    suggested: Name | None = None


@dataclass(frozen=True)
class Pair:
    """The cells of one of the first rows and of its witness, in the order of `Data.columns`.

    A row that has no witness has no cells for one.
    """

    row: tuple[Name | None, ...]
    witness: tuple[Name | None, ...]


@dataclass(frozen=True)
class Thumbnails:
    """PNG files in base64, of one of the first rows and of its witness."""

    row: str
    witness: str | None
