"""A certificate about texts or images. Its claim is about their features, which lie in a file beside it."""

import re
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from certify._core.assumptions import Assumption
from certify._core.limits import PastLimit, require_count, require_zip_expansion
from certify._core.saving import Output, PathLike, replacing, require_replaceable
from certify._core.settings import as_execution
from certify._data import Dataset
from certify._embedding import DECODING, Encoder, Features, ItemData, Items, made_distinct

from .storing import Document, InvalidCertificate, require

MAX_FEATURES = 2**16
_MOST_DRIFT = 0.005
"""The l2 distance allowed between saved and fresh features. A GPU may multiply with few bits."""


@dataclass(frozen=True)
class EncoderRecord:
    """A certificate's entry "encoder"."""

    name: str
    revision: str
    column: str | None
    X: str
    """The digest of the items, as is `X_test`."""
    X_test: str | None
    decoding: int = 1
    """How images became pixels. A certificate that does not say was made in the first way."""

    @classmethod
    def of(cls, encoder: Encoder, item_data: ItemData) -> "EncoderRecord":
        test_digest = None if item_data.test_items is None else item_data.test_items.digest
        return cls(
            encoder.files.name,
            encoder.files.revision,
            item_data.column,
            item_data.items.digest,
            test_digest,
            DECODING,
        )

    @classmethod
    def stored_in(cls, document: Document) -> "EncoderRecord | None":
        if "encoder" not in document:
            return None
        try:
            record = cls(**document["encoder"])
            *names, decoding = asdict(record).values()
            if (
                re.fullmatch(r"(sha256:)?[0-9a-f]{40,64}", record.revision)
                and all(isinstance(name, str | None) for name in names)
                and decoding in (1, DECODING)
            ):
                return record
        except TypeError:
            pass
        raise InvalidCertificate('the certificate is malformed: its "encoder" is not valid')


def features_path(certificate: PathLike) -> Path:
    """Derive the path from the certificate's, so that checking one opens no file of its maker's choice."""
    return Path(certificate).with_suffix(".features.npz")


def write_features(certificate: PathLike, features: dict[str, Any]) -> None:
    require_replaceable(Path(certificate), Output.CERTIFICATE)
    with replacing(features_path(certificate), Output.FEATURES) as scratch:
        np.savez(scratch, **features)


def with_saved_features(
    certificate: PathLike, record: EncoderRecord, item_data: ItemData | None, encoder: PathLike | None
) -> tuple[Dataset | None, tuple[str, ...]]:
    """Return the data with the saved features as its rows, and what remains to be assumed about those."""
    named = f"{record.name!r:.100} at revision {record.revision}"
    if item_data is None:
        require(encoder is None, "to check the features with an encoder, give the texts or images as X")
        return None, (
            f"Not checked: that these features come from the encoder {named}.",
            Assumption.BLIND_ENCODER,
        )
    item_data = item_data.decoded_by(record.decoding)
    sides = {"X": item_data.items} | (
        {"X_test": item_data.test_items} if record.X_test and item_data.test_items else {}
    )
    for name, items in sides.items():
        require(
            items.digest == getattr(record, name),
            f"the {items.kind}s of {name} are not those that the certificate was made from",
        )
    saved = _read_features(features_path(certificate), sides)
    last_row = {key: row for row, key in enumerate(item_data.items.keys)}
    require(
        np.array_equal(
            made_distinct([saved["X"]], [item_data.items])[0],
            saved["X"][[last_row[key] for key in item_data.items.keys]],
        ),
        f"the saved features are not equal exactly where the {item_data.items.kind}s are",
    )
    if encoder is None:
        link = (
            f"Not checked: that the saved features are what the encoder {named} gives for these "
            f"{item_data.items.kind}s. Made-up features can prove any floor."
        )
    else:
        own = Encoder(encoder, item_data.items.kind, as_execution())
        drift = max(_drift(saved[name], own, items) for name, items in sides.items())
        link = (
            f"Nearness is that of the saved features. The encoder {own.files.name!r} at revision "
            f"{own.files.revision} gave the same here, to within {drift + 1e-6:.6f} in l2."
        )
    return item_data.dataset(saved["X"], saved.get("X_test")), (link, Assumption.BLIND_ENCODER)


def _read_features(path: Path, sides: dict[str, Items]) -> dict[str, Features]:
    if not path.is_file():
        raise FileNotFoundError(f"the certificate needs its features beside it, as {path}")
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as stored:
            assert stored.zip is not None
            require_zip_expansion(stored.zip, path)
            n_values = sum(entry.file_size for entry in stored.zip.infolist()) // 4
            n_rows = sum(map(len, sides.values()))
            require_count(n_values // (n_rows + 1), MAX_FEATURES, "features for each row", path)
            saved = {name: stored[name] for name in sides}
    except PastLimit as error:
        raise InvalidCertificate(str(error)) from None
    # An array's header can ask for any amount of memory, whatever the file holds.
    except (
        ValueError,
        LookupError,
        EOFError,
        BadZipFile,
        zlib.error,
        RuntimeError,
        MemoryError,
        OverflowError,
    ):
        raise InvalidCertificate(f"{path} does not hold the certificate's features") from None
    for name, rows in saved.items():
        is_table = getattr(rows, "dtype", None) == np.float32 and rows.ndim == 2
        require(
            is_table and len(rows) == len(sides[name]), f"{path} does not hold the certificate's features"
        )
    return saved


def _drift(saved: Features, encoder: Encoder, items: Items) -> float:
    gaps = encoder.distances_from(saved, items)
    require(
        bool(gaps.max() <= _MOST_DRIFT),
        f"the saved features are not what {encoder.files.name!r} gives for {items.name(int(gaps.argmax()))}",
    )
    return float(gaps.max())
