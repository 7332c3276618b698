"""The cache of features, which is one SQLite file for each encoder, keyed by the items' content."""

import hashlib
import sqlite3
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_VERSION = 2
"""Raise it with any change to how an item becomes features."""
_SECONDS_TO_WAIT = 60
_SIGNS_OF_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_READONLY")
_HEADER = struct.Struct("32s??")


class Entry(NamedTuple):
    """What the network made of one item."""

    features: NDArray[np.float32]
    input_digest: bytes
    """The hash of the tokens or pixels that reached the network."""
    is_cut: bool = False
    is_unknown: bool = False
    """Whether most of a text is not in the encoder's vocabulary."""


class Cache:
    """A cache that only its owner can open, since a text can be partly recovered from its features.

    A damaged file is started again. If the cache cannot be used at all, it warns once and holds nothing.
    """

    def __init__(self, encoder: str, *, is_on: bool) -> None:
        from huggingface_hub import constants

        name = hashlib.sha256(f"{_VERSION} {encoder}".encode()).hexdigest()[:32]
        self._path, self._is_on = Path(constants.HF_ASSETS_CACHE, "certify", f"{name}.sqlite"), is_on

    def read(self, keys: Iterable[bytes]) -> dict[bytes, Entry]:
        found, query = {}, "SELECT CAST(entry AS BLOB), checksum FROM items WHERE key = ?"

        def look_up(database: sqlite3.Connection) -> None:
            for key in keys:
                for stored, checksum in database.execute(query, [key]):
                    # SQLite does not notice damage inside a value.
                    if stored and zlib.crc32(key + stored) == checksum:
                        features = np.frombuffer(stored, "<f4", offset=_HEADER.size)
                        found[key] = Entry(features, *_HEADER.unpack_from(stored))

        self._use(look_up)
        return found

    def write(self, entries: dict[bytes, Entry]) -> None:
        rows = []
        for key, (features, *facts) in entries.items():
            stored = _HEADER.pack(*facts) + np.asarray(features, "<f4").tobytes()
            rows.append((key, stored, zlib.crc32(key + stored)))
        self._use(lambda database: database.executemany("REPLACE INTO items VALUES (?, ?, ?)", rows))

    def _use(self, action: Callable[[sqlite3.Connection], object]) -> None:
        if not self._is_on:
            return
        try:
            try:
                self._run(action)
            except sqlite3.DatabaseError as error:
                if not getattr(error, "sqlite_errorname", "").startswith(_SIGNS_OF_DAMAGE):
                    raise
                self._path.unlink(missing_ok=True)
                self._run(action)
        except (OSError, sqlite3.Error) as error:
            self._is_on = False
            warnings.warn(
                f"Features are not cached, because {self._path} cannot be used: {error}", stacklevel=1
            )

    def _run(self, action: Callable[[sqlite3.Connection], object]) -> None:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.parent.chmod(0o700)
        self._path.touch(0o600)  # SQLite gives its journal the permissions of this file.
        self._path.chmod(0o600)
        with closing(sqlite3.connect(self._path, _SECONDS_TO_WAIT)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, entry BLOB, checksum INT)"
            )
            action(database)
