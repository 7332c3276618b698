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
    features_path,
    read_certificate,
    write_certificate,
)
from certify._core.options import option
from certify._core.terminal import printable, wrapped, wrapped_lines
from certify._data import Dataset
from certify._files import Options, read_data

from .console import ExitCode, complain, say
from .flags import DataFile, ReadingFlags, TestFlags, flag


def verify(
    *,
    certificate: Annotated[Path, typer.Argument(metavar="CERTIFICATE", help="A file from --certificate.")],
    data: DataFile,
    reading: ReadingFlags,
    test_set: TestFlags,
    encoder: Annotated[
        str | None, flag("Encode the texts or images again with this one, to check their features.", "NAME")
    ] = None,
) -> None:
    """Check a certificate against the data. Exit with 0 if it holds, and with 1 if not.

    The certificate remembers how DATA was read. Only other files, such as the test set, need naming again.
    """
    from certify import _verification

    try:
        document = read_certificate(certificate)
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
    # A stranger's certificate chooses these settings, so the reader must see them all.
    flags = " ".join(
        option(name, item)
        for name, value in ({"label": rows.label_name} | settings).items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    )
    source = f"{data}, read with {flags}" if flags else data
    # Line breaks in a setting are escaped with the rest, so none can start a line that looks like a finding.
    verified = f"Verified against the {rows.X.shape[0]:,} rows of {source}."
    if record is not None:
        verified += _about_features(certificate, record, is_encoded=encoder is not None)
    say(wrapped(verified) + "\n\n" + wrapped_lines(str(claim)))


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
