"""`certify verify`, and the note that a certificate keeps of how its data was read."""

import codecs
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from certify._certificates import (
    Document,
    EncoderRecord,
    InvalidCertificate,
    as_malformed,
    features_path,
    read_certificate,
    require,
    write_certificate,
)
from certify._core.options import option
from certify._core.terminal import printable, wrapped, wrapped_lines
from certify._data import Dataset
from certify._files import Options, read_data

from .console import ExitCode, complain, conclude, say
from .flags import DataFile, ReadingFlags, TestFlags, flag
from .models import ModelFlags


def verify(
    *,
    certificate: Annotated[
        Path, typer.Argument(metavar="CERTIFICATE", help="A file from --certificate or --model-certificate.")
    ],
    data: DataFile,
    reading: ReadingFlags,
    test_set: TestFlags,
    model_flags: ModelFlags,
    encoder: Annotated[
        str | None, flag("Encode the texts or images again with this one, to check their features.", "NAME")
    ] = None,
) -> None:
    """Check a certificate against the data. Exit with 0 if it holds, and with 1 if not.

    The certificate remembers how DATA was read. Only other files, such as the test set, need naming again.
    For a model's, give --model, and its test rows as DATA. It exits with 3 if safe rows stay unconfirmed.
    """
    from certify import _verification

    try:
        document = read_certificate(certificate)
        _verification.require_model_if_needed(document, model_flags.model is not None)
        model_flags.require_model()
        if model_flags.model is not None:
            return _verify_model(certificate, document, data, reading, test_set, model_flags, encoder)
        used = document["data"] if isinstance(document.get("data"), dict) else {}
        # Whether test labels count was settled when the certificate was made; its assumptions say so.
        files: dict[str, Any] = asdict(test_set) | {"trust_test_labels": "y_test_clean" in used}
        if "y_test_clean" not in used:
            files["test_labels_file"] = None
        settings = _remembered(document) | reading.given()
        if (record := EncoderRecord.stored_in(document)) and record.column is not None:
            settings["categories"] = [record.column]

        def checked(settings: dict[str, Any]) -> tuple[Dataset, Any, dict[str, Any]]:
            # Version 1 measured the unnamed column in which pandas saves its index.
            rows = read_data(data, **{"keep_index": document["version"] == 1} | settings, **files)
            if "X_test" in used and rows.X_test is None:
                raise ValueError("the certificate was made with a test set; give it with --test FILE")
            return rows, _verification.verify(certificate, rows, encoder=encoder), settings

        try:
            rows, claim, settings = checked(settings)
        except (ValueError, TypeError) as error:
            # A stored certificate may be about labels, paths and quotes just as they are written.
            try:
                rows, claim, settings = checked({"as_written": True, "quote": '"'} | settings)
            except (ValueError, TypeError):
                raise error from None
    except InvalidCertificate as error:
        complain(printable(f"invalid: {error}"))
        raise typer.Exit(ExitCode.REFUSED) from None
    verified = f"Verified against {_rows_read(data, rows, settings)}."
    if record is not None:
        verified += _about_features(certificate, record, is_encoded=encoder is not None)
    say(wrapped(verified) + "\n\n" + wrapped_lines(str(claim)))


def _verify_model(
    certificate: Path,
    document: Document,
    data: Path,
    reading: ReadingFlags,
    test_set: TestFlags,
    flags: ModelFlags,
    encoder: str | None,
) -> None:
    from certify import _verification

    with as_malformed():
        _require_same_flags(document, flags)
        is_labelled = "y" in document["data"]
    settings = _remembered(document) | reading.given()

    def read(*, trust: bool) -> Dataset:
        labels = test_set.test_labels_file if trust else None
        return read_data(
            data, **settings, test=test_set.test, test_labels_file=labels, trust_test_labels=trust
        )

    rows = read(trust=is_labelled and test_set.test is not None)
    if is_labelled and rows.X_test is not None and rows.y_test_clean is None:  # An .npz brought them.
        rows = read(trust=True)
    source, doubts = _rows_read(data, rows, settings), []
    if rows.X_test is not None:
        source = f"the {rows.X_test.shape[0]:,} test rows that go with {source}"
    try:
        claim = _verification.verify(
            certificate, rows, model=flags.model, time_limit=flags.time_limit, encoder=encoder
        )
        verdict = f"Verified against {flags.model} and {source}."
    except InvalidCertificate as error:
        if error.claim is None:
            raise
        claim, doubts = error.claim, [str(error)]
        verdict = f"NOT verified in full. Only this weaker claim holds for {flags.model} and {source}."
    say(wrapped(verdict) + "\n\n" + wrapped_lines(str(claim)))
    conclude([], doubts)


def _require_same_flags(document: Document, flags: ModelFlags) -> None:
    """A reviewer may give the threshold and the classes that he expects. The claim must be about those."""
    threshold, classes = document["claim"]["threshold"], document["model"]["classes"]
    require(
        flags.threshold in (None, threshold),
        f"the certificate is about the threshold {threshold!r:.30}, and not {flags.threshold}",
    )
    require(
        flags.named_classes in (None, classes),
        f"the certificate takes the model's classes for {classes!r:.200}, and not for {flags.classes!r}",
    )


def _rows_read(data: Path, rows: Dataset, settings: dict[str, Any]) -> str:
    """Name the data and its settings. A stranger's certificate chooses those, so the reader must see all."""
    flags = " ".join(
        option(name, item)
        for name, value in ({"label": rows.label_name} | settings).items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    )
    # Line breaks in a setting are escaped with the rest, so none can start a line that looks like a finding.
    return f"the {rows.X.shape[0]:,} rows of {data}" + (f", read with {flags}" if flags else "")


def _about_features(certificate: Path, record: EncoderRecord, *, is_encoded: bool) -> str:
    items = "rows" if record.column is None else f"texts in {record.column!r}"
    checked = (
        f" The {items} and the labels are those that the certificate names, and its claim holds for the "
        f"features in {features_path(certificate)}."
    )
    if is_encoded:
        return f"{checked} Encoding them again gave those features."
    return (
        f"{checked} It was NOT checked that the features belong to them. To check that, add "
        f"{option('encoder', 'NAME')}; the certificate says that it used {record.name!r:.100}."
    )


def save_certificate(path: Path, document: Document, reading: ReadingFlags) -> None:
    write_certificate(path, document, reading=remembered_settings(reading))


def remembered_settings(reading: ReadingFlags) -> Document:
    """Return the flags that a certificate stores. They name no file, so checking it opens no other."""
    names = {field.name for field in fields(Options)}
    return {key: value for key, value in reading.given().items() if key in names}


def _remembered(document: Document) -> dict[str, Any]:
    settings = document.get("reading", {})
    try:
        encoding = codecs.lookup(Options(**settings).encoding).name  # In Python's own spelling.
    except (TypeError, ValueError, LookupError) as error:
        raise InvalidCertificate(
            f'the certificate is malformed: its "reading" is not valid ({str(error)!r:.80})'
        ) from None
    return dict(settings) | ({"encoding": encoding} if "encoding" in settings else {})
