"""`certify train` with --parts or --vote-radius, and `certify predict`, which applies such a model."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from certify._core.arguments import as_count, as_fraction
from certify._core.saving import Output
from certify._core.terminal import wrapped_lines
from certify._core.wording import counted, radius_in_full
from certify._data import Dataset, as_sample, split_of
from certify._files import check_outputs, is_image_folder, read_data, read_inputs, write_spreadsheet
from certify._threat import Threat, read_threat

from .console import printing_afterwards, say
from .flags import (
    OUTPUT,
    Delta,
    EncoderFlags,
    MachineFlags,
    ReadingFlags,
    TestFlags,
    ThreatFlags,
    flag,
    number,
    number_flag,
    switch,
)
from .plots import check_plot_name, save_plot
from .rows import options_of, read_with_test_labels

_PANEL = "Against poison"
_AUTO = "auto"


@dataclass(frozen=True)
class VoteFlags:
    parts: Annotated[str | None, flag("Train a vote of so many parts of the rows; or auto.", "N", _PANEL)] = (
        None
    )
    vote_radius: Annotated[
        str | None, flag("Train a vote of all rows within this radius; or auto.", "R", _PANEL)
    ] = None
    vote_norm: Annotated[
        str | None, flag("Its norm. By default inf, but cosine with an encoder.", "NORM", _PANEL)
    ] = None
    vote_units: Annotated[Path | None, flag("A threat file whose budgets are its units.", "FILE", _PANEL)] = (
        None
    )
    trusted: Annotated[Path | None, flag("Rows free of poison, on which auto chooses.", "FILE", _PANEL)] = (
        None
    )
    accuracy: Annotated[float | None, number_flag("What auto must reach on them.", "SHARE", _PANEL)] = None
    expected_rows: Annotated[
        int | None, flag("For --parts auto: about how many rows DATA should have.", "N", _PANEL, min=1)
    ] = None

    @property
    def is_given(self) -> bool:
        return any(value is not None for value in asdict(self).values())

    def model(self, items: EncoderFlags, machine: MachineFlags) -> Any:
        """Build the classifier. A setting that is to be chosen is None."""
        from certify._tolerance import PartitionClassifier, RadiusVoteClassifier

        if (self.parts is None) == (self.vote_radius is None):
            raise ValueError("give either --parts N or --vote-radius R")
        if (is_auto := _AUTO in (self.parts, self.vote_radius)) and self.trusted is None:
            raise ValueError(
                "auto needs --trusted FILE, since a setting chosen on DATA is one that poison can change"
            )
        if not is_auto and (self.trusted, self.accuracy) != (None, None):
            raise ValueError("--trusted and --accuracy are for --parts auto or --vote-radius auto")
        if (self.parts == _AUTO) != (self.expected_rows is not None):
            raise ValueError(
                "--parts auto and --expected-rows N go together: poison changes the number of rows in DATA"
            )
        if self.accuracy is not None:
            as_fraction(self.accuracy, "--accuracy", one=True)
        if self.parts is not None:
            if (self.vote_norm, self.vote_units) != (None, None):
                raise ValueError("--vote-norm and --vote-units are for --vote-radius")
            return PartitionClassifier(
                n_parts=None if is_auto else as_count(number(self.parts), "--parts"), **asdict(items)
            )
        radius: Any = None if is_auto else number(str(self.vote_radius))
        if self.vote_units is not None:
            radius = replace(read_threat(self.vote_units), radius=1 if is_auto else radius)
        return RadiusVoteClassifier(
            radius, self.vote_norm, **asdict(items), device=machine.device, n_jobs=machine.n_jobs
        )


def train_votes(
    data: Path,
    out: Path,
    votes: VoteFlags,
    threat_flags: ThreatFlags,
    reading: ReadingFlags,
    items: EncoderFlags,
    test_set: TestFlags,
    machine: MachineFlags,
    *,
    delta: float,
    seed: int,
    json: bool,
) -> None:
    """Train on all rows of DATA. With no test set, a trial model of four fifths of them gives the figures."""
    from sklearn.base import clone

    inputs = [data, reading.labels_file, test_set.test, test_set.test_labels_file, threat_flags.threat]
    check_outputs({Output.MODEL: out}, [*inputs, votes.trusted, votes.vote_units])
    if out.suffix != ".npz":
        raise ValueError(f"a model of votes is an .npz file; give --out {out.with_suffix('.npz')}")
    _threat_of(threat_flags, "inf")
    model, reading = votes.model(items, machine), reading.with_text(items.text)
    dataset = read_with_test_labels(data, reading, test_set)
    if votes.trusted is not None:
        if votes.trusted.samefile(data):
            raise ValueError("--trusted must be other rows than DATA, which poison can change")
        trusted = read_data(votes.trusted, **replace(reading, labels_file=None, group=None).given())
        model.tune(
            trusted, accuracy=votes.accuracy, **({"n_rows": votes.expected_rows} if votes.parts else {})
        )
    model.fit(dataset)
    measured, note = model, ""
    if dataset.X_test is None:
        measured = clone(model).fit(trial := _with_rows_held_out(dataset, seed))
        note = (
            f"The figures are of a trial model that did not see these {len(trial.X_test):,} rows of DATA, "
            "which may hold poison. --test FILE measures the saved one on rows that you trust."
        )
    result = _tolerance(
        measured, dataset if measured is model else trial, threat_flags, machine, delta=delta, rng=seed
    )
    with printing_afterwards(result.to_json() if json else wrapped_lines(f"{result}\n{note}".rstrip())):
        model.save(out)
    if not json:
        voters = (
            counted(model.n_parts, "part")
            if votes.parts
            else f"the rows within radius {radius_in_full(model._threat.radius)}"
        )
        say(f"Wrote a vote of {voters}, trained on {counted(len(dataset.y), 'row')}, to {out}.")
        say("certify predict applies it, and gives each prediction's tolerance.")


def _with_rows_held_out(dataset: Dataset, seed: int) -> Dataset:
    if len(dataset.y) < 2:
        raise ValueError("DATA has one row, so none can be held out; give --test FILE")
    split = split_of(as_sample(np.zeros(len(dataset.y)), dataset.y, groups=dataset.groups), seed)
    kept, held, rows = split.training, split.probes, getattr(dataset.X, "iloc", dataset.X)
    groups = None if dataset.groups is None else dataset.groups[kept]
    return replace(
        dataset,
        X=rows[kept],
        y=dataset.y[kept],
        groups=groups,
        X_test=rows[held],
        y_test_clean=dataset.y[held],
    )


def _threat_of(flags: ThreatFlags, usual_norm: str) -> Threat | None:
    if flags == ThreatFlags():
        return None
    flags.required()
    return flags.as_threat(usual_norm)


def _tolerance(
    model: Any, rows: Dataset, threat_flags: ThreatFlags, machine: MachineFlags, **options: Any
) -> Any:
    from certify._tolerance import poison_tolerance

    threat = _threat_of(threat_flags, "cosine" if model._compares_directions else "inf")
    return poison_tolerance(model, rows, radius=threat, **options, **asdict(machine))


def predict(
    *,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From train --parts or --vote-radius.")],
    data: Annotated[
        Path, typer.Argument(metavar="DATA", help="The inputs. With --label, also their labels.")
    ],
    out: Annotated[
        Path | None, flag("Write each row's prediction and tolerance as CSV.", "FILE", OUTPUT)
    ] = None,
    plot: Annotated[Path | None, flag("Draw the curve, as PNG, SVG or PDF.", "FILE", OUTPUT)] = None,
    json: Annotated[bool, switch("--json", "Print JSON.", OUTPUT)] = False,
    encoder: Annotated[str | None, flag("The model's encoder, if that is not the default.", "NAME")] = None,
    delta: Delta = 0.05,
    threat_flags: ThreatFlags,
    reading: ReadingFlags,
    machine: MachineFlags,
) -> None:
    """Predict with a model of votes, and prove how many poisoned rows each prediction withstands."""
    from certify._report import as_name
    from certify._tolerance import load_votes

    check_outputs(
        {Output.PREDICTIONS: out, Output.PLOT: plot}, [model, data, reading.labels_file, threat_flags.threat]
    )
    check_plot_name(plot)
    voter = load_votes(model, encoder)
    text, names = voter._reading.column, voter._reading.names
    reading = reading.with_text(text)
    if reading.labels_file is not None or (is_image_folder(data) and reading.label is not None):
        rows = replace(read_data(data, **replace(reading, label=None).given()), X_test=None)
    else:
        columns = (text,) if text is not None else None if names is None else tuple(map(str, names))
        rows = read_inputs(data, options_of(reading), columns, reading.image_folder)
    result = _tolerance(voter, rows, threat_flags, machine, delta=delta)
    with printing_afterwards(result.to_json() if json else wrapped_lines(str(result))):
        if out:
            found = {
                "row": np.arange(len(result.predictions)),
                "id": rows.ids,
                "prediction": result.predictions,
                "tolerance": result.tolerances,
                "label_tolerance": result.label_tolerances,
            }
            cells = {name: map(as_name, own.tolist()) for name, own in found.items() if own is not None}
            write_spreadsheet(out, list(cells), zip(*cells.values(), strict=True), Output.PREDICTIONS)
        if plot:
            save_plot(plot, result)
