"""What was audited, and the warnings about it."""

from dataclasses import dataclass
from typing import Self

from certify._core.terminal import wrapped
from certify._core.wording import counted

from ..context import AuditContext, NeighborStatistics
from ..header import DataSummary
from . import Difference, Section


def measure_data(context: AuditContext, neighbors: NeighborStatistics) -> DataSummary:
    sample, scan = context.sample, context.scan
    return DataSummary(
        n_rows=len(sample),
        row_shape=sample.table.shape,
        columns=sample.table.names,
        label_name=sample.label_name,
        n_anchors=len(scan.anchors),
        n_left_out=len(scan.left_out),
        n_probes=len(context.split.probes),
        held_out=scan.split.held_out,
        labelled=sample.test_labels is not None,
        neighbor_distance=neighbors.distance,
        rival_distance=neighbors.rival_distance,
        n_groups=None if sample.groups is None else int(sample.groups.max()) + 1,
    )


def distances_line(data: DataSummary) -> str:
    neighbor, rival = data.neighbor_distance, data.rival_distance
    if neighbor is None or rival is None:
        return ""
    return f"A typical row has a neighbour at distance {neighbor:.4g}, and two labels within {rival:.4g}."


@dataclass(frozen=True)
class DataSection(Section):
    template = "data.html"

    n_classes: int
    is_model_on_all_rows: bool

    def description(self) -> str:
        data, embedding, shape = self.header.data, self.header.embedding, self.header.data.row_shape
        if embedding:
            values = "text" if embedding.kind == "text" else f"{embedding.kind}s"
        elif len(shape) < 2:
            values = counted((*shape, 1)[0], "column")
        else:
            values = f"{' x '.join(map(str, shape))} values"
        classes = "1 class" if self.n_classes == 1 else f"{self.n_classes:,} classes"
        source = "" if data.label_name is None else f" (labels from {data.label_name!r})"
        groups = "" if data.n_groups is None else f" in {counted(data.n_groups, 'group')}"
        tested = (
            f"{data.n_probes:,} held out at random" if data.held_out else counted(data.n_probes, "test row")
        )
        tested += " for the floor" if self.is_model_on_all_rows else ""
        trusted = " with trusted labels" if data.labelled and data.trusted else ""
        return f"{counted(data.n_rows, 'row')} of {values}, {classes}{source}{groups}; {tested}{trusted}"

    def warnings(self) -> list[str]:
        return list(self.header.warnings)

    def explanation(self) -> list[str]:
        return [wrapped(f"Data: {self.description()}. {distances_line(self.header.data)}")]

    def difference(self, old: Self) -> Difference:
        was, now = old.header, self.header
        return Difference(
            figures=[("rows", f"{was.data.n_rows:,}", f"{now.data.n_rows:,}")],
            notes=[f"New warning: {warning}" for warning in now.warnings if warning not in was.warnings],
            unlike={
                "confidence levels": was.delta != now.delta,
                "uses of test labels": was.data.labelled != now.data.labelled,
            },
        )
