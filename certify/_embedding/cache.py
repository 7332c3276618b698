"""Features that were computed before, by their items' content: one SQLite file for each encoder."""

import hashlib
import sqlite3
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_VERSION = 1
"""Raise it with any change to how an item becomes features."""
_SECONDS_TO_WAIT = 60


class Entry(NamedTuple):
    features: NDArray[np.float32]
    is_cut: bool


class Cache:
    """If it cannot be used, it warns once and holds nothing."""

    def __init__(self, encoder: str) -> None:
        from huggingface_hub import constants

        name = hashlib.sha256(f"{_VERSION} {encoder}".encode()).hexdigest()[:32]
        self._path, self._works = Path(constants.HF_ASSETS_CACHE, "certify", f"{name}.sqlite"), True

    def read(self, keys: Iterable[bytes]) -> dict[bytes, Entry]:
        found = {}
        with self._opened() as database:
            for key in keys:
                for stored, is_cut in database.execute("SELECT vector, cut FROM items WHERE key = ?", [key]):
                    found[key] = Entry(np.frombuffer(stored, "<f4"), bool(is_cut))
        return found

    def write(self, entries: dict[bytes, Entry]) -> None:
        rows = [(key, entry.features.astype("<f4").tobytes(), entry.is_cut) for key, entry in entries.items()]
        with self._opened() as database:
            database.executemany("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", rows)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            database = self._connected()
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)
            database = self._connected()
        try:
            with closing(database), database:
                yield database
        except sqlite3.Error as error:
            self._give_up(error)

    def _connected(self) -> sqlite3.Connection:
        if self._works:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path if self._works else ":memory:", _SECONDS_TO_WAIT)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS items (key BLOB PRIMARY KEY, vector BLOB, cut INT)")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _give_up(self, error: Exception) -> None:
        self._works = False
        warnings.warn(f"Features are not cached, because {self._path} cannot be used: {error}", stacklevel=1)
