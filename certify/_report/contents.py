"""What a report holds. Its fields are the JSON format, and one that has a default may be absent there."""

from dataclasses import dataclass

from certify._backdoors.triggers import TriggerSummary
from certify._threat import Scale, Threat
from certify_kernels import NormName

from .parts import (
    ClassShare,
    Conflicts,
    Coverage,
    Curve,
    Data,
    Embedding,
    Fault,
    Floor,
    ModelRisk,
    Noise,
    Pair,
    Row,
    Thumbnails,
    Tradeoff,
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Contents:
    radius: float
    radius_given: bool
    norm: NormName
    scale: Scale | None
    threat: Threat
    delta: float
    delta_shares: dict[str, float]
    seed: int
    data: Data
    embedding: Embedding | None = None
    warnings: tuple[str, ...]
    faults: tuple[Fault, ...] = ()
    coverage: Coverage | None = None
    floor: Floor
    curve: Curve
    tradeoff: Tradeoff | None = None
    conflicts: Conflicts
    noise: Noise | None
    model: ModelRisk | None
    triggers: tuple[TriggerSummary, ...] | None = None
    classes: tuple[ClassShare, ...]
    rows: tuple[Row, ...]
    pairs: tuple[Pair, ...] = ()
    thumbnails: tuple[Thumbnails, ...]
