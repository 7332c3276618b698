"""`certify screen` and `certify filter`."""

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
from certify._files import check_outputs, check_part_format, read_data
from certify._threat import Threat

from .console import ExitCode, say, saying_afterwards
from .flags import (
    OUTPUT,
    Attack,
    DataFile,
    Delta,
    Machine,
    Reading,
    Seed,
    TestSet,
    flag,
    number_flag,
)
from .listing import check_copy, copy_rows, listing, save_rows
from .verifying import save_certificate

Learner = StrEnum("Learner", ["linear", "none"])

_EXIT_CODES = {"accept": 0, "reject": ExitCode.REFUSED, "inconclusive": ExitCode.INCONCLUSIVE}


def screen(
    *,
    data: DataFile,
    attack: Attack,
    max_loss: Annotated[float, number_flag("The most robust loss to accept.", "SHARE")],
    learner: Annotated[Learner, flag("With none, it can only reject.")] = Learner.linear,
    delta: Delta = 0.05,
    seed: Seed = 0,
    certificate: Annotated[Path | None, flag("Write the conflict bound's proof.", "FILE", OUTPUT)] = None,
    rows: Annotated[Path | None, flag("Write the rows concerned as CSV.", "FILE", OUTPUT)] = None,
    reading: Reading,
    test_set: TestSet,
    machine: Machine,
) -> None:
    """Decide whether to train on a set that may hold a backdoor.

    Exit with 0 for accept, 1 for reject, 3 for inconclusive and 2 for an error.
    """
    from certify import _backdoors

    inputs = [data, reading.labels_file, test_set.test, test_set.test_labels_file, attack.threat]
    check_outputs({Output.CERTIFICATE: certificate, Output.ROWS: rows}, inputs)
    if test_set.test and not test_set.trust_test_labels:
        raise ValueError("--test measures the model on correct labels; if they are, add --trust-test-labels")
    if test_set.trust_test_labels and learner == Learner.none:
        raise ValueError("test rows measure a fitted model, so they need --learner linear")
    threat = attack.required()
    table = read_warily(data, threat, reading, test_set)
    result = _backdoors.screen(
        table,
        radius=threat,
        max_loss=max_loss,
        learner=_learner(learner, threat),
        delta=delta,
        rng=seed,
        **asdict(machine),
    )
    with saying_afterwards(wrapped_lines("\n".join([str(result), *listing(table, result.rows)]))):
        if certificate:
            save_certificate(certificate, result.conflicts._document(), reading)
        if rows:
            save_rows(rows, table, result.rows)
    raise typer.Exit(_EXIT_CODES[result.verdict])


def filter(
    *,
    data: DataFile,
    attack: Attack,
    kept: Annotated[Path, flag("Where to write the rows that stay.", "FILE", OUTPUT)],
    dropped: Annotated[Path, flag("Where to write the others.", "FILE", OUTPUT)],
    max_loss: Annotated[
        float | None, number_flag("Screen first, and keep an accepted set whole.", "SHARE")
    ] = None,
    learner: Annotated[
        Learner, flag("With none, it drops every row that is in a conflict.")
    ] = Learner.linear,
    seed: Seed = 0,
    reading: Reading,
    machine: Machine,
) -> None:
    """Split a set that may hold a backdoor into rows to keep and rows to drop. DATA is never changed."""
    from certify import _backdoors

    check_outputs({Output.KEPT: kept, Output.DROPPED: dropped}, [data, reading.labels_file, attack.threat])
    for target in (kept, dropped):
        check_part_format(data, target, labels_apart=reading.labels_file is not None)
    if learner == Learner.none and max_loss is not None:
        raise ValueError("--max-loss needs a learner, since only a fitted model can accept a set")
    threat = attack.required()
    rows = read_warily(data, threat, reading, TestSet())
    check_copy(data, rows, reading)
    result = _backdoors.filter_backdoors(
        rows, learner=_learner(learner, threat), threat=threat, max_loss=max_loss, rng=seed, **asdict(machine)
    )
    keep = result.keep
    with replacing(kept, Output.KEPT) as kept_scratch, replacing(dropped, Output.DROPPED) as dropped_scratch:
        copy_rows(data, kept_scratch, keep, rows, reading)
        copy_rows(data, dropped_scratch, ~keep, rows, reading)
    say(wrapped_lines(str(result)))
    say(f"Wrote {counted(int(keep.sum()), 'row')} to {kept} and {np.sum(~keep):,} to {dropped}.")


def _learner(kind: Learner, threat: Threat) -> Any:
    from certify import _learners

    return _learners.RobustLinearClassifier(threat) if kind == Learner.linear else None


def read_warily(data: Path, threat: Threat, reading: Reading, test_set: TestSet) -> Dataset:
    """An id left among the columns would hide every conflict, so the audit's warnings apply here too."""
    from certify._report import warn_about

    rows = read_data(data, **reading.given(), **asdict(test_set))
    warn_about(as_sample(rows, None, threat))
    return rows
