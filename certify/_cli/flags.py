"""The flags that several commands share. docs/command.md describes them."""

import csv
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass, replace
from enum import StrEnum
from fractions import Fraction
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from certify._core.settings import as_execution
from certify._threat import Threat, read_threat


def number(text: str | float) -> float:
    """Parse a decimal, a quotient such as 8/255, or a percentage."""
    written = str(text).strip()
    top, slash, bottom = written.removesuffix("%").partition("/")
    try:
        # float() comes first because Fraction would expand any exponent, however large.
        value = Fraction(str(float(top))) / Fraction(str(float(bottom if slash else 1)))
        return float(value / (100 if written.endswith("%") else 1))
    except (ValueError, ArithmeticError):
        raise typer.BadParameter(f"{written!r} is not a number such as 0.25, 8/255 or 10%") from None


def flag(help: str, metavar: str | None = None, panel: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=panel, **settings)


def number_flag(help: str, metavar: str, panel: str | None = None) -> Any:
    return flag(help, metavar, panel, parser=number)


def switch(name: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=help, rich_help_panel=panel)


LabelCase = StrEnum("LabelCase", ["merge", "keep"])

OUTPUT = "Output"
RADIUS_HELP = "The attack's radius, in the units of the data, such as 4 or 8/255."
DataFile = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="The training set: CSV, TSV, JSON, Parquet, .npz, .npy or IDX; or a folder or table of images.",
    ),
]
RowsFile = Annotated[Path | None, flag("Write the rows to re-check as CSV.", "FILE", OUTPUT)]
Delta = Annotated[float, number_flag("The chance allowed that any claim is false.", "SHARE")]
Seed = Annotated[int, flag("Decides the random split. Do not try several.", "N", min=0)]

Scale = StrEnum("Scale", ["range", "std"])

_THREAT = "Threat"


@dataclass(frozen=True)
class ThreatFlags:
    """What the attacker may do."""

    radius: Annotated[
        float | None, number_flag(f"{RADIUS_HELP} It multiplies any budgets.", "R", _THREAT)
    ] = None
    norm: Annotated[
        str | None,
        flag("The norm: 2, 1, cosine or inf. By default inf, but cosine with an encoder.", "NORM", _THREAT),
    ] = None
    budget: Annotated[
        list[str] | None,
        flag(
            "How far a column may move, such as age=2, or debt=-1000:0 for one way. Repeatable. Others are "
            "then fixed.",
            "COLUMN=AMOUNT",
            _THREAT,
        ),
    ] = None
    free: Annotated[
        list[str] | None, flag("A column that the attacker sets to anything. Repeatable.", "COLUMN", _THREAT)
    ] = None
    scale: Annotated[Scale | None, flag("Measure each column in units of its own spread.", None, _THREAT)] = (
        None
    )
    bounds: Annotated[
        list[str] | None,
        flag("The least and the greatest value, such as debt=0:. Repeatable.", "COLUMN=LOW:HIGH", _THREAT),
    ] = None
    whole: Annotated[
        list[str] | None,
        flag("A column that moves in whole steps. Repeatable. By default, integers do.", "COLUMN", _THREAT),
    ] = None
    no_whole: Annotated[bool, switch("--no-whole", "Let integers move by fractions too.", _THREAT)] = False
    max_changes: Annotated[int | None, flag("The most columns that one attack changes.", "N", _THREAT)] = None
    choices: Annotated[
        list[str] | None,
        flag("What a category may become, such as job=cook,nurse. Repeatable.", "COLUMN=A,B", _THREAT),
    ] = None
    derived: Annotated[
        list[str] | None,
        flag("A column that follows others, such as ratio=debt/income.", "COLUMN=FORMULA", _THREAT),
    ] = None
    source: Annotated[
        list[str] | None, flag("A label whose rows attack. Repeatable. By default all do.", "LABEL", _THREAT)
    ] = None
    target: Annotated[str | None, flag("The only answer that is a success.", "LABEL", _THREAT)] = None
    threat: Annotated[
        Path | None, flag("A TOML file with the threat. Other flags take precedence.", "FILE", _THREAT)
    ] = None

    @property
    def is_given(self) -> bool:
        """Whether it says how far anything moves."""
        return self.radius is not None or bool(self.budget or self.threat)

    def as_threat(self, usual_norm: str = "inf") -> Threat:
        base = Threat(norm=usual_norm) if self.threat is None else read_threat(self.threat)
        if self.whole and self.no_whole:
            raise ValueError("--whole and --no-whole contradict each other")
        return base._overridden(
            self.free or [],
            radius=self.radius,
            norm=self.norm,
            scale=self.scale and self.scale.value,
            budgets=_by_column(self.budget, "--budget", "COLUMN=AMOUNT, such as age=2", _budget),
            bounds=_by_column(self.bounds, "--bounds", "COLUMN=LOW:HIGH, such as age=0:120", _ends) or None,
            whole=False if self.no_whole else self.whole or None,
            max_changes=self.max_changes,
            choices=_by_column(self.choices, "--choices", "COLUMN=A,B, such as job=cook,nurse", _values),
            derived=_by_column(self.derived, "--derived", "COLUMN=FORMULA, such as ratio=debt/income", str),
            sources=self.source or None,
            target=self.target,
        )

    def required(self) -> Threat:
        if not self.is_given:
            raise ValueError(
                "say what the attacker may do, with --radius R, --budget COLUMN=AMOUNT or --threat FILE"
            )
        return self.as_threat()


def _by_column(given: list[str] | None, name: str, form: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Parse a flag's COLUMN=VALUE entries. A category may hold "=", as in ">=50", and an amount may not."""
    values = {}
    for text in given or ():
        column, equals, value = text.partition("=") if parse is _values else text.rpartition("=")
        if not equals or not column.strip():
            raise ValueError(f"{name} must be {form}, not {text!r}")
        if column.strip() in values:
            raise ValueError(f"{name} names one column twice")
        values[column.strip()] = parse(value)
    return values


def _budget(text: str) -> Any:
    return tuple(map(number, text.split(":"))) if ":" in text else number(text)


def _ends(text: str) -> tuple[float | None, ...]:
    return tuple(number(end) if end.strip() else None for end in text.split(":"))


def _values(text: str) -> list[str]:
    return [value.strip() for value in next(csv.reader([text])) if value.strip()]


_ITEMS = "Text and images"
_COLUMNS, _TEST, _TEXT, _MACHINE = "Columns", "Test set", "Text files", "Machine"


@dataclass(frozen=True)
class ReadingFlags:
    """The settings of `read_data`. None, and False, stand for its defaults."""

    label: Annotated[
        list[str] | None,
        flag(
            "The column, or .npz array, with the labels. Repeat it, or list A,B,C, for several annotators.",
            "NAME",
            _COLUMNS,
        ),
    ] = None
    annotator: Annotated[
        str | None,
        flag("The column that says who gave the label, if an item has a line for each.", "NAME", _COLUMNS),
    ] = None
    id: Annotated[str | None, flag("The column that names the rows.", "NAME", _COLUMNS)] = None
    ignore: Annotated[list[str] | None, flag("A column to leave out. Repeatable.", "NAME", _COLUMNS)] = None
    group: Annotated[
        str | None, flag("The column that says whose row it is, such as a patient.", "NAME", _COLUMNS)
    ] = None
    categories: Annotated[
        list[str] | None, flag("A column to read as categories. Repeatable.", "NAME", _COLUMNS)
    ] = None
    keep_index: Annotated[
        bool, switch("--keep-index", "Measure a first column that has no name.", _COLUMNS)
    ] = False
    labels_file: Annotated[Path | None, flag("The labels, if DATA has none.", "FILE", _COLUMNS)] = None
    label_case: Annotated[LabelCase | None, flag("Are Cat and cat one class, or two?", None, _COLUMNS)] = None
    encoding: Annotated[str | None, flag("The encoding, if not UTF-8.", "NAME", _TEXT)] = None
    delimiter: Annotated[str | None, flag("If not a comma, semicolon or tab.", "CHAR", _TEXT)] = None
    quote: Annotated[
        str | None, flag("The mark around cells, or none if quotes are text.", "CHAR", _TEXT)
    ] = None
    decimal: Annotated[str | None, flag("The decimal mark, where that is in doubt.", "CHAR", _TEXT)] = None
    skip_lines: Annotated[int | None, flag("Lines above the table, such as a title.", "N", _TEXT)] = None
    no_header: Annotated[bool, switch("--no-header", "Name the columns column1, column2, ...", _TEXT)] = False
    names: Annotated[str | None, flag("The columns' names, for a file that has none.", "A,B,C", _TEXT)] = None
    images: Annotated[str | None, flag("The column with the paths of images.", "NAME", _ITEMS)] = None
    image_folder: Annotated[Path | None, flag("Where those paths start.", "FOLDER", _ITEMS)] = None
    as_written: Annotated[
        bool,
        switch(
            "--as-written",
            "Take no label for a list, no subfolder for a split, no cell for a path.",
            _COLUMNS,
        ),
    ] = False

    def with_text(self, column: str | None) -> "ReadingFlags":
        """Read this column as categories, so that a text that looks like a number stays as it is."""
        return self if column is None else replace(self, categories=[*(self.categories or ()), column])

    def given(self) -> dict[str, Any]:
        settings = asdict(self) | ({"delimiter": "\t"} if self.delimiter == r"\t" else {})
        if self.label is not None:
            settings["label"] = self.label[0] if len(self.label) == 1 else self.label or None
        return {name: value for name, value in settings.items() if value is not None and value is not False}


@dataclass(frozen=True)
class TestFlags:
    test: Annotated[Path | None, flag("Test rows. An .npz's own X_test needs no flag.", "FILE", _TEST)] = None
    test_labels_file: Annotated[Path | None, flag("Their labels, if kept apart.", "FILE", _TEST)] = None
    trust_test_labels: Annotated[
        bool, switch("--trust-test-labels", "Use the test labels. Wrong ones make the bounds false.", _TEST)
    ] = False


@dataclass(frozen=True)
class EncoderFlags:
    text: Annotated[str | None, flag("The column of text to read, through an encoder.", "NAME", _ITEMS)] = (
        None
    )
    encoder: Annotated[
        str | None, flag("A model on the Hugging Face hub, or a folder with one.", "NAME", _ITEMS)
    ] = None
    cache: Annotated[
        bool, flag("Keep the encoder's features on the disk, for the next run.", None, _ITEMS)
    ] = True


@dataclass(frozen=True)
class MachineFlags:
    """None of these changes an answer."""

    device: Annotated[str, flag("Where the scans run: auto, cpu, cuda or cuda:N.", "DEVICE", _MACHINE)] = (
        "auto"
    )
    n_jobs: Annotated[int | None, flag("Threads. By default one for each core.", "N", _MACHINE)] = None
    memory_limit: Annotated[
        str | None, flag("Working memory of a scan, such as 500MB.", "SIZE", _MACHINE)
    ] = None
    progress: Annotated[bool | None, flag("By default on in a terminal.", None, _MACHINE)] = None

    def start_compiling(self) -> bool:
        """Let a spare core compile the search of trees, if no earlier run has. Say whether it started."""
        from certify_kernels.trees import compile_search_ahead  # Numba takes a while to import.

        return as_execution(n_jobs=self.n_jobs).n_threads > 1 and compile_search_ahead()


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of flags as one parameter, where typer wants one for each flag."""
    groups = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            members = inspect.signature(parameter.annotation).parameters  # type: ignore[arg-type]
            groups[name] = parameter.annotation, list(members)
            parameters += members.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def flattened(**values: Any) -> None:
        for name, (group, members) in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members})  # type: ignore[operator]
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    flattened.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    flattened.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}
    return flattened
