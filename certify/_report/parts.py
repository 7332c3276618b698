"""The parts of a report. They hold plain values only, and their fields are the JSON format.

docs/report.md describes each field.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, Literal

from certify._core.arguments import as_radius
from certify._core.wording import Evidence

Name = bool | int | float | str
"""A label or an id."""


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


@dataclass(frozen=True)
class Bound:
    lower_bound: float
    evidence: Evidence
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class Floor(Bound):
    estimate: float
    n_vulnerable: int
    n_probes: int
    positive_from: float | None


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
class ModelRisk:
    risk: float
    lower_bound: float | None
    evidence: Evidence
    assumptions: tuple[str, ...]
    attack: Literal["pgd", "witnesses"]
    n_attacked: int
    fitted_share: float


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
    witness_index: int
    witness_id: Name | None
    witness_label: Name
    witness_distance: float


@dataclass(frozen=True)
class Thumbnails:
    """PNG files in base64, of one of the first rows and of its witness."""

    row: str
    witness: str
