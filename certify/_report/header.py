"""The part of a report that every section may read: the threat, the confidence and the data."""

from dataclasses import dataclass
from typing import Any

from certify._embedding import HarmlessChange, Kind
from certify._threat import Threat

Name = bool | int | float | str
"""A label or an id, as a report stores it."""


def as_name(value: Any) -> Name:
    """Convert a label or an id. Any other kind of value, such as a tuple or a date, becomes its text."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_plain = isinstance(value, int | str) or (isinstance(value, float) and value - value == 0)
    return value if is_plain else str(value)


@dataclass(frozen=True)
class DataSummary:
    """The size of the data, how it was split, and the typical distances between its rows."""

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
    trusted: bool = True
    """False if the test rows are `labelled`, but nobody vouched for those labels."""

    @property
    def _test_row(self) -> str:
        """What a sentence calls one of the rows that the limits count."""
        return "held-out row" if self.held_out else "test row"


@dataclass(frozen=True)
class Embedding:
    """The encoder that measures nearness, where the rows are texts or images."""

    kind: Kind
    encoder: str
    revision: str
    column: str | None
    harmless: tuple[HarmlessChange, ...]


@dataclass(frozen=True, repr=False, kw_only=True)
class Header:
    threat: Threat
    radius_given: bool
    delta: float
    delta_shares: dict[str, float]
    seed: int
    data: DataSummary
    embedding: Embedding | None = None
    warnings: tuple[str, ...]

    @property
    def _has_probe_labels(self) -> bool:
        """Whether the floor reads the labels of test or held-out rows, as it must to tell which attack."""
        return self.data.labelled or self.threat._has_goal
