"""The prepared store: a disposable, random-access cache of each question's training rows.

A shard is three files:

    00000.array_record    a record for each question, which is its arrays end to end
    00000.json            the index: the arrays' names, types and lengths, and the held-out examples
    00000.sha256          a digest of both, written last

`manifest.json` lists every shard's digest, and marks the store as finished. Each file appears
whole, and its content follows from the folder's name. So several runs can fill one store at once,
and an interrupted one loses only the shards that it was writing.
"""

import collections
import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordWriter

from msmrc_jax import atomic, storage
from msmrc_jax.dataset.packing import Row, Unit
from msmrc_jax.example import Example
from msmrc_jax.formats.values import json_ready
from msmrc_jax.storage import default_cache_dir

logger = logging.getLogger(__name__)

_MANIFEST = "manifest.json"
# What reading an unfinished or damaged store raises.
_DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError)


class Shard(NamedTuple):
    """The rows of some questions, the examples held out from among them, and what happened."""

    questions: list[list[Row]]
    held_out: list[Example]
    counts: collections.Counter[str]
    weight: float = 1.0  # How many times an epoch has each of the questions.


class _ShardFiles(NamedTuple):
    records: Path
    index_file: Path
    digest: Path


class Store:
    """`store[i]` is question i's rows. Their lengths are known without reading them."""

    def __init__(self, folder: Path, digests: list[str]) -> None:
        """Checks each shard against its digest, and reads its index."""
        self.folder = folder
        self.counts: collections.Counter[str] = collections.Counter()
        self.held_out: list[Example] = []
        # For each array of a row: its name, its dtype, and 0 dimensions or 1.
        self._fields: list[tuple[str, str, int]] = []
        row_lengths: list[int] = []
        rows_per_question: list[int] = []
        target_lengths: list[int] = []
        weights: list[float] = []
        record_paths = []
        for number, digest in enumerate(digests):
            files = _verified_local_files(folder, number, digest)
            index = json.loads(files.index_file.read_bytes())
            self.counts.update(index["counts"])
            self.held_out += [Example(**fields) for fields in index["held_out"]]
            row_lengths += [length for question in index["lengths"] for length in question]
            rows_per_question += map(len, index["lengths"])
            target_lengths += index["target_lengths"]
            weights += [index["weight"]] * len(index["lengths"])
            if index["lengths"]:
                record_paths.append(str(files.records))
                self._fields = index["fields"]
        self._records = ArrayRecordDataSource(record_paths) if record_paths else None

        # Question i has the rows _first_rows[i]:_first_rows[i + 1].
        self._first_rows = np.concatenate([[0], np.cumsum(rows_per_question, dtype=np.int64)])
        self._row_lengths = np.array(row_lengths, np.int64)
        tokens_before_row = np.concatenate([[0], np.cumsum(self._row_lengths)])
        self.size = len(target_lengths)
        self.weights = np.array(weights, np.float64)
        self.target_lengths = np.array(target_lengths, np.int64)
        self.question_tokens = np.diff(tokens_before_row[self._first_rows]) + self.target_lengths
        self.longest_row = int(self._row_lengths.max(initial=0))
        self.longest_target = int(self.target_lengths.max(initial=0))

    @classmethod
    def open(cls, folder: Path) -> "Store | None":
        """Opens a finished store. None if it is unfinished or damaged."""
        try:
            return cls(folder, json.loads((folder / _MANIFEST).read_bytes())["shards"])
        except _DAMAGE as error:
            if (folder / _MANIFEST).exists():
                logger.warning("Mending the prepared data in %s: %s", folder, error)
            return None

    @classmethod
    def seal(cls, folder: Path, shards: int, write_manifest: bool = True) -> "Store | None":
        """Opens a store whose shards have just been written. None if one is missing or damaged.

        Of the hosts that share the folder, only one should write the manifest.
        """
        try:
            digests = [_shard_files(folder, number).digest.read_text() for number in range(shards)]
            store = cls(folder, digests)
        except _DAMAGE:
            return None
        path = folder / _MANIFEST
        manifest = json.dumps({"shards": digests}, indent=1)
        # Another run may just have written it, and Cloud Storage allows one write a second.
        if write_manifest and not (path.exists() and path.read_bytes() == manifest.encode()):
            atomic.write_text(path, manifest)
        return store

    def __getitem__(self, question: int) -> list[Row]:
        assert self._records is not None
        record = self._records[question]
        lengths, target_length = self.sizes(question)
        offset = 0
        rows = []
        for length in lengths:
            row = {}
            for name, dtype, dimensions in self._fields:
                size = target_length if name.startswith("target_") else length
                if size:
                    row[name] = np.ndarray((size,) * dimensions, dtype, record, offset)
                    offset += row[name].nbytes
            rows.append(row)
            target_length = 0  # Only the first row has the target.
        return rows

    def sizes(self, question: int) -> Unit:
        """The lengths of a question's rows, and of its target."""
        lengths = self._row_lengths[self._first_rows[question] : self._first_rows[question + 1]]
        return Unit(tuple(lengths.tolist()), int(self.target_lengths[question]))


def is_whole(folder: Path, number: int) -> bool:
    """Whether a shard was written to its end, and is undamaged."""
    files = _shard_files(folder, number)
    return files.digest.exists() and files.digest.read_bytes() == _digest(files).encode()


def write_shard(folder: Path, number: int, shard: Shard) -> None:
    files = _shard_files(folder, number)
    template = shard.questions[0][0] if shard.questions else {}
    index = {
        "fields": [(name, array.dtype.str, array.ndim) for name, array in template.items()],
        "lengths": [[len(row["tokens"]) for row in rows] for rows in shard.questions],
        "target_lengths": [len(rows[0].get("target_tokens", ())) for rows in shard.questions],
        "held_out": [json_ready(vars(example)) for example in shard.held_out],
        "weight": shard.weight,
        "counts": shard.counts,
    }
    with _staged(files.records) as records, _staged(files.index_file) as index_file:
        writer = ArrayRecordWriter(str(records), "group_size:1,snappy")
        for rows in shard.questions:
            writer.write(_record(rows, template))
        writer.close()
        index_file.write_text(json.dumps(index), encoding="utf-8")
        digest = _digest(files._replace(records=records, index_file=index_file))
    atomic.write_text(files.digest, digest)


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Stages a file of users' text, which only its owner may read."""
    storage.make_private_folder(path.parent)
    with atomic.staged(path) as temporary:
        temporary.touch(mode=0o600)
        yield temporary


def _record(rows: list[Row], template: Row) -> bytes:
    """A question's arrays end to end, in the order and with the types of `template`."""
    return b"".join(
        row[name].astype(array.dtype, copy=False, casting="same_kind").tobytes()
        for row in rows
        for name, array in template.items()
        if name in row
    )


def _shard_files(folder: Path, number: int) -> _ShardFiles:
    suffixes = ("array_record", "json", "sha256")
    return _ShardFiles(*(folder / f"{number:05}.{suffix}" for suffix in suffixes))


def _verified_local_files(folder: Path, number: int, digest: str) -> _ShardFiles:
    """A shard's files, checked. A remote shard is copied first: random access needs a disk."""
    files = _shard_files(folder, number)
    if storage.is_remote(folder):
        copies = _shard_files(default_cache_dir() / "prepared" / folder.name, number)
        if _digest(copies) == digest:
            return copies
        for original, copy in zip(files, copies, strict=True):
            with _staged(copy) as temporary:
                storage.copy_file(original, temporary)
        files = copies
    if _digest(files) != digest:
        raise ValueError(f"shard {number} is damaged")
    return files


def _digest(files: _ShardFiles) -> str:
    digest = hashlib.sha256()
    try:
        for path in (files.records, files.index_file):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)  # One digest runs over both.
    except FileNotFoundError:
        return "missing"
    return digest.hexdigest()
