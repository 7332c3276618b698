"""`certify train`. It chooses a kind of model, a `_report.ModelKind`, and `audit_training` does the rest."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from certify._core.arguments import as_fraction
from certify._core.data_warnings import DataWarning, collected_warnings
from certify._core.saving import Output
from certify._core.settings import as_execution
from certify._files import check_outputs, is_image_folder

from .console import printing_afterwards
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
)
from .reports import AttacksFile, Explain, FailAbove, Html, Json, gate, summary
from .rows import read_with_test_labels
from .verifying import remembered_settings
from .votes import VoteFlags, train_votes

if TYPE_CHECKING:
    from certify._data import Dataset

_PANEL = "The model"
_NO_ITEMS = "robust trees take a table or an array; for text or images, give --parts or --vote-radius"


def train(
    *,
    data: DataFile,
    out: Annotated[Path, flag("Write the model here, as XGBoost's JSON; votes as .npz.", "FILE", OUTPUT)],
    threat_flags: ThreatFlags,
    robustness: Annotated[
        float | None, number_flag("From 0 to 1. Less buys clean accuracy with risk.", "SHARE", _PANEL)
    ] = None,
    threshold: Annotated[
        float | None, number_flag("You will predict the second class from this probability up.", "P", _PANEL)
    ] = None,
    false_positives: Annotated[
        float | None, number_flag("With --source: set the threshold for this rate.", "SHARE", _PANEL)
    ] = None,
    time_limit: Annotated[
        float | None, number_flag("For the search of each model.", "SECONDS", _PANEL)
    ] = None,
    delta: Delta = 0.05,
    seed: Seed = 0,
    html: Html = None,
    json: Json = False,
    attacks: AttacksFile = None,
    explain: Explain = False,
    certificate: Annotated[
        Path | None, flag("Write the proof of the model's risk, for verify --model.", "FILE", OUTPUT)
    ] = None,
    fail_above: FailAbove = None,
    votes: VoteFlags,
    reading: ReadingFlags,
    items: EncoderFlags,
    test_set: TestFlags,
    machine: MachineFlags,
) -> None:
    """Train a model against the attacker, and prove its risk on rows that it never saw.

    With --parts or --vote-radius, train a vote that poisoned rows of DATA provably cannot change.
    """
    if votes.is_given:
        others = {
            "robustness": robustness,
            "threshold": threshold,
            "false-positives": false_positives,
            "time-limit": time_limit,
            "html": html,
            "attacks": attacks,
            "explain": explain or None,
            "certificate": certificate,
            "fail-above": fail_above,
        }
        if unused := [name for name, value in others.items() if value is not None]:
            raise ValueError(f"--{unused[0]} is for robust trees, and not for a model of votes")
        return train_votes(
            data,
            out,
            votes,
            threat_flags,
            reading,
            items,
            test_set,
            machine,
            delta=delta,
            seed=seed,
            json=json,
        )
    if items != EncoderFlags():
        raise ValueError(_NO_ITEMS)
    check_outputs(
        {
            Output.MODEL: out,
            Output.PAGE: html,
            Output.ATTACKS: attacks,
            Output.MODEL_CERTIFICATE: certificate,
        },
        [data, reading.labels_file, test_set.test, test_set.test_labels_file, threat_flags.threat],
    )
    threat, execution = threat_flags.required(), as_execution(**asdict(machine))
    delta = as_fraction(delta, "delta")
    if fail_above is not None:
        as_fraction(fail_above, "--fail-above", zero=True)
    if false_positives is not None:
        as_fraction(false_positives, "--false-positives")
        if threshold is not None:
            raise ValueError("--false-positives chooses the threshold, so give no --threshold")
    machine.start_compiling()
    from certify._models import as_threshold, deadline_after

    from .tree_training import TreeKind

    as_threshold(threshold)
    deadline_after(time_limit)
    kind = TreeKind(out, robustness)
    if not json:
        warnings.simplefilter("ignore", DataWarning)  # The summary has them.
    with collected_warnings() as notes:
        dataset = _read(data, reading, test_set)
    from certify._report import audit_training

    report = audit_training(
        kind,
        dataset,
        threat,
        trusted_labels=test_set.trust_test_labels,
        threshold=threshold,
        false_positives=false_positives,
        time_limit=time_limit,
        delta=delta,
        seed=seed,
        execution=execution,
    )
    report = replace(report, warnings=(*notes, *report.warnings))
    hints = {"--html FILE for a page": not html, "--certificate FILE for the proof": not certificate}
    with printing_afterwards(
        report.to_json().removesuffix("\n") if json else summary(report, explain, hints)
    ):
        if html:
            report._save_page(html)
        if attacks:
            report.save_attacks(attacks)
        if certificate:
            report._save_model_certificate(certificate, remembered_settings(reading))
    if fail_above is not None:
        gate(report, fail_above)


def _read(data: Path, reading: ReadingFlags, test_set: TestFlags) -> "Dataset":
    from certify._embedding import holds_items

    if is_image_folder(data):
        raise ValueError(_NO_ITEMS)
    dataset = read_with_test_labels(data, reading, test_set)
    if holds_items(dataset.X):
        raise ValueError(_NO_ITEMS)
    return dataset
