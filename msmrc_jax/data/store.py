"""The prepared store: a disposable, random-access cache of each question's training rows."""

import collections
import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from array_record.python.array_record_data_source import ArrayRecordDataSource
from array_record.python.array_record_module import ArrayRecordWriter

from msmrc_jax import atomic
from msmrc_jax.data.example import Example, GoldSpan
from msmrc_jax.data.packing import Row, Unit

logger = logging.getLogger(__name__)


class Shard(NamedTuple):
    """The rows of some questions, the examples held out from among them, and what happened."""

    questions: list[list[Row]]
    held_out: list[Example]
    counts: collections.Counter[str]


class Store:
    """`store[i]` is question i's rows; their lengths are known without reading them."""

    def __init__(self, folder: Path) -> None:
        manifest = _read_json(folder / "manifest.json")
        for name, digest in manifest.items():
            if _digest(folder / name) != digest:
                raise ValueError(f"{name} is damaged")
        self.folder = folder
        self.counts: collections.Counter[str] = collections.Counter()
        self.held_out: list[Example] = []
        lengths, row_counts, targets, paths = [], [], [], []
        for name in sorted(name for name in manifest if name.endswith(".json")):
            index = _read_json(folder / name)
            self.counts.update(index["counts"])
            self.held_out += [_example(fields) for fields in index["held_out"]]
            lengths += [length for question in index["lengths"] for length in question]
            row_counts += [len(question) for question in index["lengths"]]
            targets += index["target_lengths"]
            if index["lengths"]:
                paths.append(str((folder / name).with_suffix(".array_record")))
        self._records = ArrayRecordDataSource(paths) if paths else None
        self._lengths, self._targets = np.array(lengths, np.int64), np.array(targets, np.int64)
        self._bounds = np.concatenate([[0], np.cumsum(row_counts, dtype=np.int64)])
        totals = np.concatenate([[0], np.cumsum(self._lengths)])
        self.question_tokens = np.diff(totals[self._bounds]) + self._targets
        self.longest_row = int(self._lengths.max(initial=0))
        self.longest_target = int(self._targets.max(initial=0))

    @classmethod
    def open_or_write(cls, folder: Path, shards: Iterable[Shard]) -> "Store":
        """Opens the store. `shards` is only consumed if it is absent or damaged."""
        try:
            return cls(folder)
        except (OSError, ValueError, AttributeError) as error:
            if (folder / "manifest.json").exists():
                logger.warning("Rebuilding the prepared data in %s: %s", folder, error)
        # Every file is renamed into place, and its content follows from the folder's name, so
        # two runs can write the same store at once.
        manifest = {
            path.name: _digest(path)
            for number, shard in enumerate(shards)
            for path in _write_shard(folder / f"{number:05}", shard)
        }
        atomic.write_json(folder / "manifest.json", manifest)
        return cls(folder)

    def __len__(self) -> int:
        return len(self._targets)

    def __getitem__(self, question: int) -> list[Row]:
        assert self._records is not None
        rows: list[Row] = [{} for _ in self.sizes(question).lengths]
        for key, array in safetensors.numpy.load(self._records[question]).items():
            index, name = key.split("/")
            rows[int(index)][name] = array
        return rows

    def sizes(self, question: int) -> Unit:
        lengths = self._lengths[self._bounds[question] : self._bounds[question + 1]]
        return Unit(tuple(lengths.tolist()), int(self._targets[question]))


def _write_shard(stem: Path, shard: Shard) -> list[Path]:
    records, index = stem.with_suffix(".array_record"), stem.with_suffix(".json")
    with atomic.staged(records) as temporary:
        writer = ArrayRecordWriter(str(temporary), "group_size:1")
        for rows in shard.questions:
            arrays = {f"{i}/{name}": row[name] for i, row in enumerate(rows) for name in row}
            writer.write(safetensors.numpy.save(arrays))
        writer.close()
    contents = {
        "lengths": [[len(row["tokens"]) for row in rows] for rows in shard.questions],
        "target_lengths": [len(rows[0].get("target_tokens", ())) for rows in shard.questions],
        "held_out": [dataclasses.asdict(example) for example in shard.held_out],
        "counts": shard.counts,
    }
    atomic.write_json(index, contents)
    return [records, index]


def _example(fields: dict[str, Any]) -> Example:
    spans = tuple(GoldSpan(*span) for span in fields["gold_spans"])
    return Example(**{**fields, "gold_spans": spans})


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
