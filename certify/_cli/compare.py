"""`certify compare`."""

from pathlib import Path
from typing import Annotated

import typer

from certify._core.arguments import as_fraction

from .console import conclude, say
from .flags import number_flag


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="What audit --json printed before.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="What it prints now.")],
    fail_rise: Annotated[
        float | None, number_flag("Exit with 1 if a risk rose by more, or a trigger appeared.", "SHARE")
    ] = None,
) -> None:
    """Show what changed between two audits."""
    from certify._report import Comparison, load_report

    limit = None if fail_rise is None else as_fraction(fail_rise, "--fail-rise", zero=True)
    comparison = Comparison(load_report(old), load_report(new))
    say(str(comparison))
    if limit is None:
        return
    conclude(comparison.regressions(limit), comparison.missing_evidence())
