"""`certify triggers`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from certify._core.saving import Output, replacing
from certify._core.terminal import wrapped_lines
from certify._files import check_outputs, check_part_format, read_data

from .console import ExitCode, saying_afterwards
from .flags import OUTPUT, DataFile, Machine, Reading, Seed, flag, switch
from .listing import check_copy, copy_rows, listing, save_rows

if TYPE_CHECKING:
    from certify._backdoors.triggers import TriggerSearch

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def triggers(
    *,
    data: DataFile,
    rows: Annotated[Path | None, flag("Write the flagged rows' numbers as CSV.", "FILE", OUTPUT)] = None,
    kept: Annotated[Path | None, flag("Write DATA without the flagged rows.", "FILE", OUTPUT)] = None,
    plot: Annotated[Path | None, flag("Draw the triggers, as PNG, SVG or PDF.", "FILE", OUTPUT)] = None,
    json: Annotated[bool, switch("--json", "Print the result as JSON.", OUTPUT)] = False,
    seed: Seed = 0,
    reading: Reading,
    machine: Machine,
) -> None:
    """Search for backdoor triggers. It needs no radius and no model, and DATA is never changed.

    Exit with 1 if it finds one, 0 if it finds none, and 2 for an error.
    """
    from certify._backdoors.triggers import find_triggers

    check_outputs({Output.ROWS: rows, Output.KEPT: kept, Output.PLOT: plot}, [data, reading.labels_file])
    if kept:
        check_part_format(data, kept, labels_apart=reading.labels_file is not None)
    if plot and plot.suffix.lower() not in _PLOT_FORMATS:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_FORMATS)}, not {plot.name!r}")
    table = read_data(data, **reading.given())
    if kept:
        check_copy(data, table, reading)
    result = find_triggers(table, rng=seed, **asdict(machine))
    flagged = np.flatnonzero(result.flagged)
    lines = [str(result), *listing(table, flagged)]
    with saying_afterwards(result.to_json() if json else wrapped_lines("\n".join(lines))):
        if rows:
            told = np.empty(result.n_rows, object)
            for trigger in result.triggers:
                told[trigger.rows] = trigger.description
            save_rows(rows, table, flagged, trigger=told)
        if kept:
            with replacing(kept, Output.KEPT) as scratch:
                copy_rows(data, scratch, ~result.flagged, table, reading)
        if plot:
            _save_plot(plot, result)
    raise typer.Exit(ExitCode.REFUSED if result.found else 0)


def _save_plot(path: Path, result: "TriggerSearch") -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), dpi=150, layout="constrained")
    result.plot(figure.subplots())
    with replacing(path, Output.PLOT) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower())
