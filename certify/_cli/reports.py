"""The commands that make or open a report: `audit`, `show` and `compare`."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from certify._certificates import features_path
from certify._core.arguments import as_count, as_fraction
from certify._core.data_warnings import DataWarning, collected_warnings
from certify._core.saving import Output
from certify._core.terminal import wrapped
from certify._files import check_outputs, is_image_folder, read_data

from .console import conclude, printing_afterwards, say
from .flags import (
    OUTPUT,
    DataFile,
    Delta,
    EncoderFlags,
    MachineFlags,
    ReadingFlags,
    RowsFile,
    Seed,
    TestFlags,
    ThreatFlags,
    flag,
    number_flag,
    switch,
)
from .models import ModelFlags, Unseen, model_and_data
from .verifying import remembered_settings

if TYPE_CHECKING:
    from certify._data import Dataset
    from certify._report import Report

Html = Annotated[Path | None, flag("Write the report as one page.", "FILE", OUTPUT)]
Explain = Annotated[
    bool, switch("--explain", "Print every bound, the first rows and all assumptions.", OUTPUT)
]
Json = Annotated[bool, switch("--json", "Print the report as JSON, not as a summary.", OUTPUT)]
AttacksFile = Annotated[
    Path | None, flag("Write the model's verdict and attack on each row as CSV.", "FILE", OUTPUT)
]
FailAbove = Annotated[
    float | None,
    number_flag("Exit with 1 if a risk is higher, and with 3 if there is no evidence.", "SHARE", OUTPUT),
]

_NOISE = "Label noise"
_NO_MODEL_OF_ITEMS = "--model takes a table or an array, and not text or images that are embedded here"


def audit(
    *,
    data: DataFile,
    threat_flags: ThreatFlags,
    train_error: Annotated[
        float | None,
        number_flag("Bound the models that get at most this share of the labels wrong.", "SHARE"),
    ] = None,
    delta: Delta = 0.05,
    seed: Seed = 0,
    html: Html = None,
    json: Json = False,
    rows: RowsFile = None,
    attacks: AttacksFile = None,
    explain: Explain = False,
    certificate: Annotated[Path | None, flag("Write the floor's proof, for verify.", "FILE", OUTPUT)] = None,
    model_certificate: Annotated[
        Path | None, flag("Write the proof of the model's risk, for verify --model.", "FILE", OUTPUT)
    ] = None,
    fail_above: FailAbove = None,
    reading: ReadingFlags,
    items: EncoderFlags,
    test_set: TestFlags,
    model_flags: ModelFlags,
    unseen: Unseen = False,
    noise_rate: Annotated[
        float | None,
        number_flag("Add the bounds for a fresh set with this share of wrong labels.", "SHARE", _NOISE),
    ] = None,
    n_train: Annotated[
        float | None, number_flag("The size of that set. By default, that of DATA.", "M", _NOISE)
    ] = None,
    clean_labels: Annotated[
        bool, switch("--clean-labels", "DATA's labels are correct: forecast what noise would do.", _NOISE)
    ] = False,
    machine: MachineFlags,
) -> None:
    """Bound the risk that the labels force and that your model has, and list rows to re-check."""
    from certify._embedding import holds_items

    is_embedded = items.text is not None or items.encoder is not None or is_image_folder(data)
    check_outputs(
        {
            Output.PAGE: html,
            Output.ROWS: rows,
            Output.ATTACKS: attacks,
            Output.CERTIFICATE: certificate,
            Output.MODEL_CERTIFICATE: model_certificate,
            Output.FEATURES: features_path(certificate) if certificate else None,
        },
        [
            data,
            reading.labels_file,
            test_set.test,
            test_set.test_labels_file,
            threat_flags.threat,
            model_flags.model,
        ],
    )
    if model_certificate and not model_flags.model:
        raise ValueError("--model-certificate is about a model; give --model FILE")
    if attacks and not model_flags.model:
        raise ValueError("--attacks lists the attacks on a model; give --model FILE")
    if fail_above is not None:
        as_fraction(fail_above, "--fail-above", zero=True)
        if not threat_flags.is_given:
            raise ValueError(
                "--fail-above needs --radius, --budget or --threat: where the floor must stay low"
            )
        if model_flags.model and not (test_set.trust_test_labels or unseen):
            raise ValueError(
                "with --model, --fail-above judges the upper end of the model's risk, which needs test rows "
                "with correct labels: give --test FILE and --trust-test-labels, or --unseen if DATA has them"
            )
    if threat_flags.free and not threat_flags.is_given:
        raise ValueError("--free needs --radius, --budget or --threat, to say how far the other columns move")
    threat = threat_flags.as_threat("cosine" if is_embedded else "inf")
    reading = reading.with_text(items.text)
    if not json:
        warnings.simplefilter("ignore", DataWarning)  # The summary has them.

    def read(reading: ReadingFlags) -> "Dataset":
        dataset = read_data(data, **reading.given(), **asdict(test_set))
        if model_flags.model and holds_items(dataset.X):
            raise ValueError(_NO_MODEL_OF_ITEMS)
        return dataset

    if model_flags.model and is_embedded:
        raise ValueError(_NO_MODEL_OF_ITEMS)
    is_compiling = model_flags.model is not None and machine.start_compiling()
    with collected_warnings() as notes:
        ignored = reading.ignore or []
        model, dataset, reading = model_and_data(model_flags, reading, read)
    if holds_items(dataset.X):  # Only reading shows that a table lists images.
        threat = threat_flags.as_threat("cosine")
    if needed := [name for name in ignored if name not in (reading.ignore or [])]:
        threat = replace(threat, ignore=[*threat.ignore, *needed])
    if model_certificate and dataset.X_test is None and not unseen:
        raise ValueError(
            "--model-certificate needs rows that the model has not seen; give --test FILE, or --unseen"
        )
    from certify import _report  # Only now, so that a bad file is refused without the wait.

    if is_compiling:
        _compile_tradeoff()
    report = _report.audit(
        dataset,
        **asdict(items),
        radius=threat if threat_flags.is_given else None,
        model=model,
        threshold=model_flags.threshold,
        unseen=unseen,
        time_limit=model_flags.time_limit,
        ignore=threat.ignore,
        norm=threat.norm,
        scale=threat.scale,
        train_error=train_error,
        noise_rate=noise_rate,
        n_train=None if n_train is None else as_count(n_train, "--n-train"),
        clean_labels=clean_labels,
        delta=delta,
        rng=seed,
        **asdict(machine),
    )
    report = replace(report, warnings=(*notes, *report.warnings))
    offers_attacks = model is not None and not attacks
    with printing_afterwards(
        report.to_json().removesuffix("\n") if json else _summary(report, html, rows, explain, offers_attacks)
    ):
        _save(report, html, rows)
        if attacks:
            report.save_attacks(attacks)
        if certificate:
            report._save_certificate(certificate, remembered_settings(reading))
        if model_certificate:
            report._save_model_certificate(model_certificate, remembered_settings(reading))
    if fail_above is not None:
        gate(report, fail_above)


def gate(report: "Report", limit: float) -> None:
    from certify._report import failures, missing_evidence

    conclude(failures(report, limit), missing_evidence(report, limit))


def show(
    report: Annotated[Path, typer.Argument(metavar="REPORT", help="What audit --json printed.")],
    html: Html = None,
    rows: RowsFile = None,
    explain: Explain = False,
) -> None:
    """Open a stored report: print its summary, or make its page or its list of rows."""
    from certify._report import load_report

    check_outputs({Output.PAGE: html, Output.ROWS: rows}, [report])
    stored = load_report(report)
    with printing_afterwards(_summary(stored, html, rows, explain)):
        _save(stored, html, rows)


def _compile_tradeoff() -> None:
    """Compile the trade-off's kernels on a few rows, in time that would go to waiting for the search."""
    from certify._bounds import risk_tradeoff

    with collected_warnings():
        risk_tradeoff([[row / 7] for row in range(60)], [0, 1, 1] * 20, 0.5, device="cpu", progress=False)


def _summary(
    report: "Report", html: Path | None, rows: Path | None, explain: bool, offers_attacks: bool = False
) -> str:
    hints = {
        "--html FILE for a page": not html,
        "--attacks FILE for each row's verdict and attack": offers_attacks,
        f"--rows FILE for the rows{' to re-check' if offers_attacks else ''}": not rows,
    }
    return summary(report, explain, hints)


def summary(report: "Report", explain: bool, hints: dict[str, bool]) -> str:
    """Word the report, and end with those of the hints that apply."""
    from certify._report import editable_threat

    unused = [hint for hint, applies in (hints | {"--explain for the rest": not explain}).items() if applies]
    next_step = wrapped(f"Add {', '.join(unused)}.", "Next:     ", 10) if unused else ""
    text = "\n".join(filter(None, [report.explain() if explain else str(report), next_step]))
    return "\n\n".join(filter(None, [text, editable_threat(report)]))


def _save(report: "Report", html: Path | None, rows: Path | None) -> None:
    if html:
        report._save_page(html)
    if rows:
        report._save_rows(rows)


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
