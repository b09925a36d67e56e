"""Constituents on disk. Only ever a shortcut: any failure here costs a parse, and nothing more."""

import contextlib
import hashlib
import json
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

Sentence = tuple[str, ...]
Ranges = list[tuple[int, int]]

_log = logging.getLogger(__name__)


class ParseCache:
    """One SQLite file for one version of the parser, which threads and processes may share."""

    def __init__(self, folder: Path, version: str) -> None:
        self._path = folder.absolute() / f"constituents-{version}.sqlite"
        self._warned = False

    def read(self, sentences: Iterable[Sentence]) -> dict[Sentence, Ranges]:
        """The entries that are there and intact."""
        found = {}
        with contextlib.suppress(OSError, sqlite3.Error), self._connect("ro") as database:
            for sentence in sentences:
                key = _key(sentence)
                query = "SELECT CAST(ranges AS BLOB), crc FROM trees WHERE key = ?"
                ranges, crc = database.execute(query, [key]).fetchone() or (None, None)
                if ranges is not None and zlib.crc32(key + ranges) == crc:
                    found[sentence] = [(first, stop) for first, stop in json.loads(ranges)]
        return found

    def write(self, trees: Mapping[Sentence, Ranges]) -> None:
        """Stores the entries, or warns once that it can't."""
        rows = [(_key(sentence), json.dumps(ranges).encode()) for sentence, ranges in trees.items()]
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._connect("rwc") as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS trees (key PRIMARY KEY, ranges, crc) WITHOUT ROWID"
                )
                database.executemany(
                    "INSERT OR REPLACE INTO trees VALUES (?, ?, ?)",
                    [(key, ranges, zlib.crc32(key + ranges)) for key, ranges in rows],
                )
        except (OSError, sqlite3.Error) as error:
            if not self._warned:
                _log.warning("Parses are not being saved to %s: %s", self._path, error)
            self._warned = True

    @contextlib.contextmanager
    def _connect(self, mode: str) -> Iterator[sqlite3.Connection]:
        """A connection for each call, since one can't cross a thread or a fork."""
        database = sqlite3.connect(f"{self._path.as_uri()}?mode={mode}", uri=True, timeout=30)
        try:
            with contextlib.closing(database):
                yield database
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self._path.unlink(missing_ok=True)  # the next write starts afresh
            raise


def _key(sentence: Sentence) -> bytes:
    return hashlib.blake2b(json.dumps(sentence).encode(), digest_size=16).digest()
