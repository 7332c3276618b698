"""`certify repair`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from certify._core.options import option
from certify._core.saving import Output, replacing
from certify._core.terminal import wrapped_lines
from certify._core.wording import counted, listed
from certify._data import as_sample, without_annotators
from certify._files import check_outputs, check_target_name, read_data, write_spreadsheet

from .console import printing_afterwards, say
from .flags import (
    OUTPUT,
    DataFile,
    Delta,
    EncoderFlags,
    MachineFlags,
    ReadingFlags,
    Seed,
    TestFlags,
    ThreatFlags,
    flag,
    number_flag,
    switch,
)
from .rows import check_copy, copy_rows

_ANNOTATORS_NAMED = 6


def repair(
    *,
    data: DataFile,
    out: Annotated[Path, typer.Option(help="The repaired set.", metavar="FILE", rich_help_panel=OUTPUT)],
    changes: Annotated[
        Path | None, flag("The list of changes. By default NAME.changes.csv, beside --out.", "FILE", OUTPUT)
    ] = None,
    threat_flags: ThreatFlags,
    drop_only: Annotated[bool, switch("--drop-only", "Change no label.")] = False,
    drop_suspects: Annotated[
        bool,
        switch("--drop-suspects", "Also drop the rows that would be kept and listed in NAME.review.csv."),
    ] = False,
    no_compare: Annotated[bool, switch("--no-compare", "Do not measure before and after.")] = False,
    time_limit: Annotated[float | None, number_flag("For the search of each forest.", "SECONDS")] = None,
    delta: Delta = 0.05,
    seed: Seed = 0,
    reading: ReadingFlags,
    items: EncoderFlags,
    test_set: TestFlags,
    machine: MachineFlags,
) -> None:
    """Drop triggers, fix or drop wrong labels, and show what that gains. DATA is never changed."""
    from certify import _repair
    from certify._embedding import holds_items
    from certify._report import warn_about

    name = Path(out.name.removesuffix(".gz")).stem
    changes, review = changes or out.with_name(f"{name}.changes.csv"), out.with_name(f"{name}.review.csv")
    check_outputs(
        {Output.REPAIRED: out, Output.CHANGES: changes, Output.REVIEW: review},
        [data, reading.labels_file, test_set.test, test_set.test_labels_file, threat_flags.threat],
    )
    check_target_name(data, out, labels_apart=reading.labels_file is not None)
    threat, reading = threat_flags.required(), reading.with_text(items.text)
    table = read_data(data, **reading.given(), **asdict(test_set))
    if items.text is not None or holds_items(table.X):
        threat = threat_flags.as_threat("cosine")
    else:
        warn_about(as_sample(*without_annotators(table, None)[:2], threat))
    check_copy(data, table, reading, relabel=not drop_only or table._annotations is not None)
    result = _repair.repair(
        table,
        radius=threat,
        relabel=not drop_only,
        drop_suspects=drop_suspects,
        compare=not no_compare,
        time_limit=time_limit,
        delta=delta,
        rng=seed,
        **asdict(items),
        **asdict(machine),
    )
    # The lists are written inside, so that no repaired file is left without them.
    with printing_afterwards(wrapped_lines(str(result))), replacing(out, Output.REPAIRED) as scratch:
        added = copy_rows(data, scratch, result.keep, table, reading, result.labels)
        _write_list(changes, result.to_dataframe(), Output.CHANGES)
        if result.n_to_review or review.exists():  # An earlier run's list must not pass for this one's.
            _write_list(review, result.to_dataframe(review=True), Output.REVIEW)
    n_kept, n_changes = int(result.keep.sum()), result.n_relabelled + result.n_dropped
    say(f"Wrote {counted(n_kept, 'row')} to {out}, and {counted(n_changes, 'change')} to {changes}.")
    if added is not None and table._annotations is not None:
        say(wrapped_lines(_about_consensus(added, table._annotations.names, reading)))
    if result.n_to_review:
        say(f"Listed {counted(result.n_to_review, 'row')} to review in {review}.")


def _about_consensus(column: str, annotators: tuple[str, ...], reading: ReadingFlags) -> str:
    old = annotators if reading.annotator is None else reading.label or ["label"]
    return (
        f"The annotators' labels are as they were, and the new column {column!r} has the result. Use "
        f"{option('label', column)}, and keep {listed(old, _ANNOTATORS_NAMED)} out of the features."
    )


def _write_list(path: Path, frame: Any, kind: Output) -> None:
    from certify._report import as_name

    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    lines = [["" if cell is None else as_name(cell) for cell in line] for line in cells]
    write_spreadsheet(path, list(frame), lines, kind)
