"""`certify repair`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from certify._core.saving import Output, replacing
from certify._core.terminal import wrapped_lines
from certify._core.wording import counted
from certify._files import check_outputs, check_part_format, read_data, write_spreadsheet

from .console import say, saying_afterwards
from .flags import (
    OUTPUT,
    Attack,
    DataFile,
    Delta,
    Encoding,
    Machine,
    Reading,
    Seed,
    TestSet,
    flag,
    number_flag,
    switch,
)
from .listing import check_copy, copy_rows
from .screening import read_warily


def repair(
    *,
    data: DataFile,
    out: Annotated[Path, typer.Option(help="The repaired set.", metavar="FILE", rich_help_panel=OUTPUT)],
    changes: Annotated[
        Path | None, flag("The list of changes. By default NAME.changes.csv, beside --out.", "FILE", OUTPUT)
    ] = None,
    attack: Attack,
    drop_only: Annotated[bool, switch("--drop-only", "Change no label.")] = False,
    no_compare: Annotated[bool, switch("--no-compare", "Do not measure before and after.")] = False,
    time_limit: Annotated[float | None, number_flag("For the search of each forest.", "SECONDS")] = None,
    delta: Delta = 0.05,
    seed: Seed = 0,
    reading: Reading,
    items: Encoding,
    test_set: TestSet,
    machine: Machine,
) -> None:
    """Drop triggers, fix or drop wrong labels, and show what that gains. DATA is never changed."""
    from certify import _repair
    from certify._report import as_name

    changes = changes or out.with_name(f"{Path(out.name.removesuffix('.gz')).stem}.changes.csv")
    check_outputs(
        {Output.REPAIRED: out, Output.CHANGES: changes},
        [data, reading.labels_file, test_set.test, test_set.test_labels_file, attack.threat],
    )
    check_part_format(data, out, labels_apart=reading.labels_file is not None)
    threat = attack.required()
    if items.text is None:
        table = read_warily(data, threat, reading, test_set)
    else:
        threat, reading = attack.as_threat("cosine"), reading.with_text(items.text)
        table = read_data(data, **reading.given(), **asdict(test_set))
    check_copy(data, table, reading, relabel=not drop_only)
    result = _repair.repair(
        table,
        radius=threat,
        relabel=not drop_only,
        compare=not no_compare,
        time_limit=time_limit,
        delta=delta,
        rng=seed,
        **asdict(items),
        **asdict(machine),
    )
    n_kept = int(result.keep.sum())
    listed = result.to_dataframe().astype(object)
    lines = [
        ["" if cell is None else as_name(cell) for cell in line]
        for line in listed.where(listed.notna(), None).to_numpy().tolist()
    ]
    # The list is written inside, so that no repaired file is left without it.
    with saying_afterwards(wrapped_lines(str(result))), replacing(out, Output.REPAIRED) as scratch:
        copy_rows(data, scratch, result.keep, table, reading, result.labels)
        write_spreadsheet(changes, list(listed), lines, Output.CHANGES)
    say(f"Wrote {counted(n_kept, 'row')} to {out}, and {counted(len(lines), 'change')} to {changes}.")
