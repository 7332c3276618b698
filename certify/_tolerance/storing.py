"""A model as an .npz file: plain arrays, and one of them the bytes of a JSON header."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from certify._core.labels import as_labels
from certify._core.options import option
from certify._core.saving import Output, PathLike, replacing
from certify._embedding import GRADIENTS

from .reading import Form, Reading

_FORMAT, _VERSION = "certify-votes", 1


@dataclass(frozen=True, eq=False)
class Stored:
    kind: str
    reading: Reading
    classes: NDArray[Any]
    settings: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


def write_stored(path: PathLike, stored: Stored) -> None:
    classes = [label.item() if isinstance(label, np.generic) else label for label in stored.classes.tolist()]
    if not all(isinstance(name, str | int | float) for name in (*classes, *(stored.reading.names or ()))):
        raise TypeError(
            "a model can be saved only if its labels and the names of its columns are text or numbers"
        )
    header = {"format": _FORMAT, "version": _VERSION, "kind": stored.kind, "classes": classes}
    text = json.dumps(header | {"reading": asdict(stored.reading), "settings": stored.settings})
    arrays: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **stored.arrays}
    with replacing(path, Output.MODEL) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


@contextmanager
def read_stored(path: PathLike, encoder: PathLike | None) -> Iterator[Stored]:
    """Open a file. Whatever does not fit, here or in the caller's block, gives one ValueError."""
    with open(path, "rb") as file:
        try:
            yield _parsed(file, encoder)
        except (
            ValueError,
            TypeError,
            LookupError,
            OverflowError,
            EOFError,
            RuntimeError,  # As for an encrypted entry, or a header that nests too deeply.
            MemoryError,
            zipfile.BadZipFile,
        ) as error:
            raise ValueError(f"cannot read {path} as a model of votes: {error}") from None


def _parsed(file: Any, encoder: PathLike | None) -> Stored:
    with zipfile.ZipFile(file) as archive:
        # Nothing is compressed, so no array can be larger than the file.
        if "header.npy" not in archive.namelist() or any(entry.compress_type for entry in archive.infolist()):
            raise ValueError("it is not a file that save wrote")
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }
    header = json.loads(arrays.pop("header").tobytes())
    if (header["format"], header["version"]) != (_FORMAT, _VERSION):
        raise ValueError(f"this release reads only version {_VERSION} of the format {_FORMAT!r}")
    entries: Any = {
        key: tuple(own) if isinstance(own, list) else own for key, own in dict(header["reading"]).items()
    }
    reading = Reading(**entries)
    if reading.form not in get_args(Form) or int(np.prod(reading.shape)) > sum(
        own.size for own in arrays.values()
    ):
        raise ValueError("its description of the rows does not fit its arrays")
    if encoder is not None:
        reading = replace(reading, encoder=os.fspath(encoder))
    elif reading.encoder not in (None, GRADIENTS):  # A file must not decide what is fetched or opened.
        raise ValueError(
            f"it needs its encoder; if you trust that, give {option('encoder', reading.encoder)}"
        )
    return Stored(
        header["kind"], reading, as_labels(header["classes"], None).values, header["settings"], arrays
    )
