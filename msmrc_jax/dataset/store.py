"""The prepared store: a disposable, random-access cache of each question's training rows.

A shard is its records, its index, and a digest of both, written last. The manifest lists every
shard's digest. Each file appears whole, and its content follows from the folder's name, so any
number of processes can fill one store, and an interrupted one loses only its open shards.

A record is one question's arrays, end to end. The index gives their names, types and lengths.
"""

import collections
import dataclasses
import hashlib
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordWriter

from msmrc_jax import atomic, storage
from msmrc_jax.cache import default_cache_dir
from msmrc_jax.dataset.packing import Row, Unit
from msmrc_jax.example import Example, GoldSpan

logger = logging.getLogger(__name__)

_MANIFEST = "manifest.json"


class Shard(NamedTuple):
    """The rows of some questions, the examples held out from among them, and what happened."""

    questions: list[list[Row]]
    held_out: list[Example]
    counts: collections.Counter[str]


class _Files(NamedTuple):
    records: Path
    index_file: Path
    digest: Path


class Store:
    """`store[i]` is question i's rows; their lengths are known without reading them."""

    def __init__(self, folder: Path, shards: list[_Files]) -> None:
        self.folder = folder
        self.counts: collections.Counter[str] = collections.Counter()
        self.held_out: list[Example] = []
        self._fields: list[tuple[str, str, int]] = []
        lengths, row_counts, targets, paths = [], [], [], []
        for files in shards:
            index = json.loads(files.index_file.read_bytes())
            self.counts.update(index["counts"])
            self.held_out += [_example(fields) for fields in index["held_out"]]
            lengths += [length for question in index["lengths"] for length in question]
            row_counts += [len(question) for question in index["lengths"]]
            targets += index["target_lengths"]
            if index["lengths"]:
                paths.append(str(files.records))
                self._fields = index["fields"]
        self._records = ArrayRecordDataSource(paths) if paths else None
        self._lengths, self.target_lengths = (
            np.array(lengths, np.int64),
            np.array(targets, np.int64),
        )
        self._bounds = np.concatenate([[0], np.cumsum(row_counts, dtype=np.int64)])
        totals = np.concatenate([[0], np.cumsum(self._lengths)])
        self.size = len(self.target_lengths)
        self.question_tokens = np.diff(totals[self._bounds]) + self.target_lengths
        self.longest_row = int(self._lengths.max(initial=0))
        self.longest_target = int(self.target_lengths.max(initial=0))

    @classmethod
    def open(cls, folder: Path) -> "Store | None":
        """None if the store is unfinished or damaged. A remote one is read through a local copy."""
        try:
            digests = json.loads((folder / _MANIFEST).read_bytes())["shards"]
            return cls(folder, [_verified(folder, *shard) for shard in enumerate(digests)])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            if (folder / _MANIFEST).exists():
                logger.warning("Mending the prepared data in %s: %s", folder, error)
            return None

    @classmethod
    def seal(cls, folder: Path, shards: int) -> "Store | None":
        """Declares the store finished, and opens it. None if a shard is still missing."""
        try:
            digests = [_files(folder, number).digest.read_text() for number in range(shards)]
        except (FileNotFoundError, UnicodeError):
            return None
        atomic.write_json(folder / _MANIFEST, {"shards": digests})
        return cls.open(folder)

    def __getitem__(self, question: int) -> list[Row]:
        assert self._records is not None
        record, offset, rows = self._records[question], 0, []
        lengths, target_length = self.sizes(question)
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
        lengths = self._lengths[self._bounds[question] : self._bounds[question + 1]]
        return Unit(tuple(lengths.tolist()), int(self.target_lengths[question]))


def is_whole(folder: Path, number: int) -> bool:
    files = _files(folder, number)
    return files.digest.exists() and files.digest.read_bytes() == _digest(files).encode()


def write_shard(folder: Path, number: int, shard: Shard) -> None:
    files = _files(folder, number)
    template = shard.questions[0][0] if shard.questions else {}
    index = {
        "fields": [(name, array.dtype.str, array.ndim) for name, array in template.items()],
        "lengths": [[len(row["tokens"]) for row in rows] for rows in shard.questions],
        "target_lengths": [len(rows[0].get("target_tokens", ())) for rows in shard.questions],
        "held_out": [dataclasses.asdict(example) for example in shard.held_out],
        "counts": shard.counts,
    }
    with atomic.staged(files.records) as records, atomic.staged(files.index_file) as index_file:
        writer = ArrayRecordWriter(str(records), "group_size:1,snappy")
        for rows in shard.questions:
            arrays = [
                row[name].astype(like.dtype, copy=False, casting="same_kind").tobytes()
                for row in rows
                for name, like in template.items()
                if name in row
            ]
            writer.write(b"".join(arrays))
        writer.close()
        index_file.write_text(json.dumps(index), encoding="utf-8")
        digest = _digest(files._replace(records=records, index_file=index_file))
    atomic.write_text(files.digest, digest)


def _files(folder: Path, number: int) -> _Files:
    return _Files(*(folder / f"{number:05}.{kind}" for kind in ("array_record", "json", "sha256")))


def _verified(folder: Path, number: int, digest: str) -> _Files:
    """A shard's files on the local disk, which random access needs."""
    source = _files(folder, number)
    remote = storage.is_remote(folder)
    files = _files(default_cache_dir() / "prepared" / folder.name, number) if remote else source
    if _digest(files) == digest:
        return files
    for original, copy in zip(source, files, strict=True) if remote else ():
        with atomic.staged(copy) as temporary:
            storage.copy_file(original, temporary)
    if _digest(files) != digest:
        raise ValueError(f"shard {number} is damaged")
    return files


def _digest(files: _Files) -> str:
    digest = hashlib.sha256()
    try:
        for path in (files.records, files.index_file):
            with path.open("rb") as file:
                while block := file.read(1 << 24):
                    digest.update(block)
    except FileNotFoundError:
        return "missing"
    return digest.hexdigest()


def _example(fields: dict[str, Any]) -> Example:
    spans = tuple(GoldSpan(*span) for span in fields["gold_spans"])
    return Example(**{**fields, "gold_spans": spans})
