"""The commands for a set that may hold a backdoor: `triggers`, `screen` and `filter`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from certify._core.saving import Output, replacing
from certify._core.terminal import wrapped_lines
from certify._core.wording import counted
from certify._data import Dataset, as_sample
from certify._files import check_outputs, check_target_name, read_data
from certify._threat import Threat

from .console import ExitCode, printing_afterwards, say
from .flags import (
    OUTPUT,
    DataFile,
    Delta,
    MachineFlags,
    ReadingFlags,
    Seed,
    TestFlags,
    ThreatFlags,
    flag,
    number_flag,
    switch,
)
from .plots import check_plot_name, save_plot
from .rows import check_copy, copy_rows, listing, save_rows
from .verifying import save_certificate

Learner = StrEnum("Learner", ["auto", "linear", "trees", "none"])

_EXIT_CODES = {"accept": 0, "reject": ExitCode.REFUSED, "inconclusive": ExitCode.INCONCLUSIVE}


def triggers(
    *,
    data: DataFile,
    rows: Annotated[Path | None, flag("Write the flagged rows' numbers as CSV.", "FILE", OUTPUT)] = None,
    kept: Annotated[Path | None, flag("Write DATA without the flagged rows.", "FILE", OUTPUT)] = None,
    plot: Annotated[Path | None, flag("Draw the triggers, as PNG, SVG or PDF.", "FILE", OUTPUT)] = None,
    json: Annotated[bool, switch("--json", "Print the result as JSON.", OUTPUT)] = False,
    seed: Seed = 0,
    reading: ReadingFlags,
    machine: MachineFlags,
) -> None:
    """Search for backdoor triggers. It needs no radius and no model, and DATA is never changed.

    Exit with 1 if it finds one, 0 if it finds none, and 2 for an error.
    """
    from certify._backdoors.triggers import find_triggers

    check_outputs({Output.ROWS: rows, Output.KEPT: kept, Output.PLOT: plot}, [data, reading.labels_file])
    if kept:
        check_target_name(data, kept, labels_apart=reading.labels_file is not None)
    check_plot_name(plot)
    table = read_data(data, **reading.given())
    if kept:
        check_copy(data, table, reading)
    result = find_triggers(table, rng=seed, **asdict(machine))
    flagged = np.flatnonzero(result.flagged)
    lines = [str(result), *listing(table, flagged)]
    for number, shortcut in enumerate(result.shortcuts, 1):
        lines += listing(table, shortcut.rows, f"with shortcut {number}", "--json gives")
    with printing_afterwards(result.to_json() if json else wrapped_lines("\n".join(lines))):
        if rows:
            descriptions = np.empty(result.n_rows, object)
            for trigger in result.triggers:
                descriptions[trigger.rows] = trigger.description
            save_rows(rows, table, flagged, trigger=descriptions)
        if kept:
            with replacing(kept, Output.KEPT) as scratch:
                copy_rows(data, scratch, ~result.flagged, table, reading)
        if plot:
            save_plot(plot, result)
    raise typer.Exit(ExitCode.REFUSED if result.found else 0)


def screen(
    *,
    data: DataFile,
    threat_flags: ThreatFlags,
    max_loss: Annotated[float, number_flag("The most robust loss to accept.", "SHARE")],
    learner: Annotated[Learner, flag("With none, it can only reject.")] = Learner.auto,
    delta: Delta = 0.05,
    seed: Seed = 0,
    certificate: Annotated[Path | None, flag("Write the conflict bound's proof.", "FILE", OUTPUT)] = None,
    rows: Annotated[Path | None, flag("Write the rows concerned as CSV.", "FILE", OUTPUT)] = None,
    reading: ReadingFlags,
    test_set: TestFlags,
    machine: MachineFlags,
) -> None:
    """Decide whether to train on a set that may hold a backdoor.

    Exit with 0 for accept, 1 for reject, 3 for inconclusive and 2 for an error.
    """
    from certify import _backdoors

    inputs = [data, reading.labels_file, test_set.test, test_set.test_labels_file, threat_flags.threat]
    check_outputs({Output.CERTIFICATE: certificate, Output.ROWS: rows}, inputs)
    if test_set.test and not test_set.trust_test_labels:
        raise ValueError("--test measures the model on correct labels; if they are, add --trust-test-labels")
    if test_set.trust_test_labels and learner == Learner.none:
        raise ValueError("test rows measure a fitted model, so they need a learner")
    threat = threat_flags.required()
    table = _read_with_warnings(data, threat, reading, test_set)
    result = _backdoors.screen(
        table,
        radius=threat,
        max_loss=max_loss,
        learner=_learner(learner, threat, machine),
        delta=delta,
        rng=seed,
        **asdict(machine),
    )
    with printing_afterwards(wrapped_lines("\n".join([str(result), *listing(table, result.rows)]))):
        if certificate:
            save_certificate(certificate, result.conflicts._document(), reading)
        if rows:
            save_rows(rows, table, result.rows)
    raise typer.Exit(_EXIT_CODES[result.verdict])


def filter(
    *,
    data: DataFile,
    threat_flags: ThreatFlags,
    kept: Annotated[Path, flag("Where to write the rows that stay.", "FILE", OUTPUT)],
    dropped: Annotated[Path, flag("Where to write the others.", "FILE", OUTPUT)],
    max_loss: Annotated[
        float | None, number_flag("Screen first, and keep an accepted set whole.", "SHARE")
    ] = None,
    learner: Annotated[Learner, flag("With none, it drops every row that is in a conflict.")] = Learner.auto,
    seed: Seed = 0,
    reading: ReadingFlags,
    machine: MachineFlags,
) -> None:
    """Split a set that may hold a backdoor into rows to keep and rows to drop. DATA is never changed."""
    from certify import _backdoors

    check_outputs(
        {Output.KEPT: kept, Output.DROPPED: dropped}, [data, reading.labels_file, threat_flags.threat]
    )
    for target in (kept, dropped):
        check_target_name(data, target, labels_apart=reading.labels_file is not None)
    if learner == Learner.none and max_loss is not None:
        raise ValueError("--max-loss needs a learner, since only a fitted model can accept a set")
    threat = threat_flags.required()
    rows = _read_with_warnings(data, threat, reading, TestFlags())
    check_copy(data, rows, reading)
    result = _backdoors.filter_backdoors(
        rows,
        learner=_learner(learner, threat, machine),
        threat=threat,
        max_loss=max_loss,
        rng=seed,
        **asdict(machine),
    )
    keep = result.keep
    with replacing(kept, Output.KEPT) as kept_scratch, replacing(dropped, Output.DROPPED) as dropped_scratch:
        copy_rows(data, kept_scratch, keep, rows, reading)
        copy_rows(data, dropped_scratch, ~keep, rows, reading)
    say(wrapped_lines(str(result)))
    say(f"Wrote {counted(int(keep.sum()), 'row')} to {kept} and {np.sum(~keep):,} to {dropped}.")


def _learner(kind: Learner, threat: Threat, machine: MachineFlags) -> Any:
    from certify import _learners

    if kind == Learner.trees:
        return _learners.RobustTreeClassifier(threat, n_jobs=machine.n_jobs, progress=machine.progress)
    if kind == Learner.linear:
        return _learners.RobustLinearClassifier(threat)
    return "auto" if kind == Learner.auto else None


def _read_with_warnings(data: Path, threat: Threat, reading: ReadingFlags, test_set: TestFlags) -> Dataset:
    """Read the data with the audit's warnings, since an id among the columns would hide every conflict."""
    from certify._report import warn_about

    rows = read_data(data, **reading.given(), **asdict(test_set))
    warn_about(as_sample(rows, None, threat))
    return rows
