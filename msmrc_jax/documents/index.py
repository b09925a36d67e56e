"""`Documents`: a BM25 index of some files, kept in SQLite in the user's cache."""

import collections
import contextlib
import hashlib
import itertools
import json
import logging
import os
import re
import sqlite3
import threading
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from msmrc_jax import __version__, storage
from msmrc_jax.documents import files
from msmrc_jax.documents.quotes import Quote
from msmrc_jax.errors import InputError
from msmrc_jax.workers import WorkerPool, available_cores

logger = logging.getLogger(__name__)

# Raise this when files are read or cut in another way.
_INDEX_VERSION = 5
_SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, stamp, problem);
CREATE VIRTUAL TABLE IF NOT EXISTS quotes
    USING fts5 (terms, quote UNINDEXED, file UNINDEXED, tokenize = porter);
"""
_DELETE_ORPHANS = "DELETE FROM quotes WHERE file NOT IN (SELECT id FROM files)"
_LOCK_SECONDS = 120
_BYTES_BEFORE_WORKERS = 1_000_000
_MAX_WORKERS = 4
_MAX_TERMS = 64
_STOP_WORDS = """a an and are as at be by can could did do does for from has have how i if in is it
me my of on or s should t that the there to was we were what when where which who why will with
would you your"""
# Chinese and Japanese have no spaces, so each character is a term.
_IDEOGRAPH = re.compile("[\u3040-\u9fff]")


class _Content(NamedTuple):
    """A file's rows for the index, or why it has none."""

    rows: list[tuple[str, str]]
    problem: str | None


_CRASHED = _Content([], "it crashed the process that read it, so it may be broken")


class Documents:
    """Searches files by their words. Get one from `Documents.open`; threads may share it.

    Attributes:
        skipped: Why each file could not be read, by its name.
    """

    def __init__(self, database: Path, names: Mapping[Path, str]) -> None:
        """`names` has what the user calls each file, by its absolute path."""
        self.skipped: dict[str, str] = {}
        self._names: dict[int, str] = {}
        self._lock = threading.Lock()
        self._database = sqlite3.connect(database, _LOCK_SECONDS, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._update(names)

    @classmethod
    def open(cls, *paths: str | os.PathLike[str]) -> "Documents":
        """Opens files and folders, and reads whichever files are new or have changed."""
        roots = [Path(path).expanduser() for path in paths]
        names = _document_names(roots)
        identity = [__version__, _INDEX_VERSION, *sorted(str(root.resolve()) for root in roots)]
        folder = storage.default_cache_dir() / "documents"
        storage.make_private_folder(folder)
        database = folder / hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        try:
            documents = cls(database, names)
        except sqlite3.OperationalError as error:
            advice = "set MSMRC_CACHE_DIR to another folder"
            raise InputError(f"{database}: {error}; {advice}") from None
        except sqlite3.DatabaseError:  # It is damaged, and only a cache.
            database.unlink()
            documents = cls(database, names)
        for name, problem in documents.skipped.items():
            logger.warning("%s was not read: %s", name, problem)
        if len(documents.skipped) == len(names):
            raise InputError("none of the documents could be read")
        return documents

    def search(self, question: str, top_k: int = 20) -> list[dict[str, Any]]:
        """The passages most like the question, best first, as `Reader.answer` takes them."""
        return [quote.to_passage() for quote in self.quotes(question, top_k)]

    def quotes(self, question: str, top_k: int) -> list[Quote]:
        words = dict.fromkeys(re.findall(r"\w+", _spaced(question).lower()))
        terms = [word for word in words if word not in _STOP_WORDS.split()] or list(words)
        query = " OR ".join(f'"{term}"' for term in terms[:_MAX_TERMS]) or '""'
        select = "SELECT file, quote FROM quotes WHERE quotes MATCH ? ORDER BY rank LIMIT ?"
        with self._lock:
            rows = self._database.execute(select, (query, max(top_k, 0))).fetchall()
        quotes = []
        for number, stored in rows:
            text, headings, line, page = json.loads(stored)
            if name := self._names.get(number):  # Another process may add files.
                quotes.append(Quote(text, name, tuple(headings), line, page))
        return quotes

    def _update(self, names: Mapping[Path, str]) -> None:
        stamps = {os.fsencode(path): _stamp(path) for path in names}
        stored = dict(self._database.execute("SELECT path, stamp FROM files"))
        if stale := [(path,) for path in stored if stored[path] != stamps.get(path)]:
            with self._database:
                self._database.executemany("DELETE FROM files WHERE path = ?", stale)
                self._database.execute(_DELETE_ORPHANS)
        unread = [path for path in stamps if stamps[path] != stored.get(path)]
        contents = _read_all([Path(os.fsdecode(path)) for path in unread])
        bar = tqdm(contents, "Reading", len(unread), unit=" files", disable=None, delay=1)
        for path, content in zip(unread, bar, strict=True):
            # Lack of memory may be the cause of a crash, so the next start tries again.
            self._add(path, "" if content is _CRASHED else stamps[path], content)
        for number, path, problem in self._database.execute("SELECT id, path, problem FROM files"):
            if name := names.get(Path(os.fsdecode(path))):
                self._names[number] = name
                self.skipped |= {name: problem} if problem else {}

    def _add(self, path: bytes, stamp: str, content: _Content) -> None:
        with self._database:
            insert = "INSERT OR IGNORE INTO files VALUES (NULL, ?, ?, ?)"
            added = self._database.execute(insert, (path, stamp, content.problem))
            if added.rowcount:  # Or another process was first.
                rows = ((*row, added.lastrowid) for row in content.rows)
                self._database.executemany("INSERT INTO quotes VALUES (?, ?, ?)", rows)


def _read_all(paths: list[Path]) -> Iterator[_Content]:
    """In order. Workers share a large job, and read any PDF, since PDFium may crash."""
    is_large = sum(path.stat().st_size for path in paths) > _BYTES_BEFORE_WORKERS
    workers = min(available_cores(), len(paths), _MAX_WORKERS) if is_large else 1
    if workers == 1 and not any(path.suffix.lower() == ".pdf" for path in paths):
        yield from (_read(None, path) for path in paths)
        return
    contents = _read_until_crash(paths, workers)
    for index, path in enumerate(paths):
        content = next(contents, None)
        if content is None:  # Any file in flight may be the cause, so this one is tried alone.
            (content,) = list(_read_until_crash([path], 1)) or [_CRASHED]
            contents = _read_until_crash(paths[index + 1 :], workers)
        yield content
    contents.close()


def _read_until_crash(paths: list[Path], workers: int) -> Generator[_Content, None, None]:
    """The workers keep only a little ahead, which bounds the memory."""
    with WorkerPool(None, workers) as pool, contextlib.suppress(BrokenExecutor):
        futures = (pool.submit(_read, path) for path in paths)
        ahead = collections.deque(itertools.islice(futures, 4 * workers))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(itertools.islice(futures, 1))


def _read(_: None, path: Path) -> _Content:
    try:
        return _Content(list(map(_columns, files.read_quotes(path))), None)
    except ModuleNotFoundError as error:
        advice = 'In a clone of this project, run: pip install ".[documents]"'
        raise InputError(f"reading documents needs {error.name}. {advice}") from error
    except (InputError, OSError) as error:
        return _Content([], getattr(error, "strerror", str(error)))


def _document_names(roots: list[Path]) -> dict[Path, str]:
    names: dict[Path, str] = {}
    others: collections.Counter[str] = collections.Counter()
    for root in roots:
        if not (root.is_dir() or root.is_file()):
            raise InputError(f"{root}: no such file or folder; check the path")
        for path in files.find_files(root):
            if path.suffix.lower() in files.SUFFIXES:
                name = os.fsencode(path).decode(errors="backslashreplace")
                names.setdefault(Path(os.path.abspath(path)), name)
            else:
                others[path.suffix.lower() or path.name] += 1
    if others:
        kinds = ", ".join(kind for kind, _ in others.most_common(8))
        logger.info("Files of other kinds are not read: %d (%s).", others.total(), kinds)
    if not names:
        places = ", ".join(map(str, roots))
        raise InputError(f"no documents in {places}; the kinds are {' '.join(files.SUFFIXES)}")
    return names


def _stamp(path: Path) -> str:
    """Changes with the file's content, and with whether we may read it."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {os.access(path, os.R_OK)}"


def _columns(quote: Quote) -> tuple[str, str]:
    terms = _spaced(quote.to_passage()["text"])
    return terms, json.dumps([quote.text, quote.headings, quote.line, quote.page])


def _spaced(text: str) -> str:
    return text if text.isascii() else _IDEOGRAPH.sub(r" \g<0> ", text)
