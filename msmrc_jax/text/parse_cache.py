"""Constituents on disk. This is only a shortcut: any failure here costs a parse, and no more."""

import contextlib
import logging
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import diskcache
import filelock

Sentence = tuple[str, ...]
Ranges = list[tuple[int, int]]

logger = logging.getLogger(__name__)

# filelock raises NotImplementedError on a file system without locks.
_FAILURES = (OSError, NotImplementedError, sqlite3.Error, zlib.error, TypeError, diskcache.Timeout)
_LOCK_TIMEOUT_SECONDS = 60


class ParseCache:
    """The parses of one version of the parser. Threads and processes may share it."""

    def __init__(self, folder: Path, version: str) -> None:
        self._folder = folder.absolute() / f"constituents-{version}"
        self._has_warned = False

    def read(self, sentences: Iterable[Sentence]) -> dict[Sentence, Ranges]:
        """The entries that are there, up to the first that is damaged."""
        found = {}
        with contextlib.suppress(*_FAILURES), self._open() as cache:
            for sentence in sentences:
                if (ranges := cache.get(sentence)) is not None:
                    found[sentence] = [(first, stop) for first, stop in ranges]
        return found

    def write(self, trees: Mapping[Sentence, Ranges]) -> None:
        """Stores the entries, or warns once that it can't."""
        try:
            with self._open() as cache, cache.transact():
                for sentence, ranges in trees.items():
                    cache[sentence] = ranges
        except _FAILURES as error:
            if not self._has_warned:
                logger.warning("Parses are not being saved to %s: %s", self._folder, error)
            self._has_warned = True

    @contextlib.contextmanager
    def _open(self) -> Iterator[diskcache.Cache]:
        # While diskcache opens a database, it fails at once if another process is committing.
        with (
            filelock.FileLock(f"{self._folder}.lock", timeout=_LOCK_TIMEOUT_SECONDS),
            diskcache.Cache(
                self._folder,
                disk=_JsonOnly,
                disk_min_file_size=2**30,  # Every entry stays in the database.
                eviction_policy="none",
                sqlite_journal_mode="delete",  # WAL, the default, is unsafe on a network.
            ) as cache,
        ):
            yield cache


class _JsonOnly(diskcache.JSONDisk):
    """`JSONDisk` itself would unpickle an entry that is marked as a pickle."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return super().fetch(diskcache.core.MODE_RAW, None, value, read)
