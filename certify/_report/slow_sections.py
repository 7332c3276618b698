"""The sections that take most of an audit's time. None needs another or a model, so they run side by side."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from certify._bounds import RiskTradeoff, blame_scores
from certify._core.arrays import Floats
from certify._core.side_by_side import side_by_side
from certify_kernels import Execution

from .context import AuditContext
from .sections.conflicts import ConflictSummary, measure_conflicts
from .sections.rows import Row, measure_rows
from .sections.tradeoff import TradeoffSummary, measure_tradeoff
from .sections.triggers import measure_triggers


class SlowSections(NamedTuple):
    blame: Floats
    rows: tuple[Row, ...]
    conflicts: ConflictSummary
    tradeoff: TradeoffSummary | None
    exact_tradeoff: RiskTradeoff | None
    triggers: dict[str, Any]
    beside: list[Any]
    """The answers of the other work that ran with them."""


def measure_slow_sections(
    context: AuditContext, beside: Sequence[Callable[[Execution], Any]] = ()
) -> SlowSections:
    def measured_by(measure: Callable[[AuditContext], Any], execution: Execution) -> Any:
        return measure(context.running(execution))

    measures = _blamed_rows, measure_conflicts, measure_tradeoff, measure_triggers
    parts: list[Callable[[Execution], Any]] = [*beside, *(partial(measured_by, each) for each in measures)]
    *others, (blame, rows), conflicts, (tradeoff, exact), triggers = side_by_side(
        parts, context.sample.table.values, context.execution
    )
    return SlowSections(blame, rows, conflicts, tradeoff, exact, triggers, others)


def _blamed_rows(context: AuditContext) -> tuple[Floats, tuple[Row, ...]]:
    sample, geometry = context.sample, context.scan.geometry
    blame = blame_scores(
        geometry, sample.labels.codes, sample.threat.radius, context.execution, context.near_pairs()
    )
    return blame, measure_rows(context, blame)
