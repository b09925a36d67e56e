"""Keeps the results of `msmrc answer` as they come, so that the same command can resume.

The journal is a hidden folder beside the output. Each of its files has one numbered entry a line.
A local file is flushed at every line, but an object in a bucket appears only once it is closed, so
a new file starts every minute.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from msmrc_jax import __version__, atomic, storage
from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.cli import destinations, flags
from msmrc_jax.config import Trait, values_without
from msmrc_jax.dataset.named_splits import local_digest, parse_split
from msmrc_jax.dataset.reading import fingerprint
from msmrc_jax.devices import hosts
from msmrc_jax.formats.files import DataFile

_SECONDS_FOR_EACH_FILE = 60


class Entry(NamedTuple):
    """What the output holds for one record."""

    text: str
    is_fault: bool


class Journal:
    """The entries of one job. `job` is all that they depend on, as a JSON value."""

    def __init__(self, output: Path, job: Any) -> None:
        self._output = output
        self._folder = output.parent / f"{atomic.hidden_name(output)}.journal"
        self._prefix = _digest(job)

    def entries(self) -> Iterator[Entry]:
        """Yields those of the first records, as far as none is missing."""
        count = 0
        for path in storage.children(self._folder):
            if path.name.startswith(self._prefix):
                for number, entry in _read(path):
                    if number == count:
                        count += 1
                        yield entry

    def recording(self, entries: Iterable[Entry], first_number: int) -> Iterator[Entry]:
        """Passes each entry on, once it is written."""
        deadline = 0.0
        with contextlib.ExitStack() as open_file:
            for number, entry in enumerate(entries, first_number):
                if time.monotonic() >= deadline:
                    open_file.close()
                    file = open_file.enter_context(self._new_file(number).open("wb"))
                    deadline = time.monotonic() + _SECONDS_FOR_EACH_FILE
                file.write(json.dumps([number, *entry]).encode() + b"\n")
                file.flush()
                yield entry

    def remove(self) -> None:
        """Also removes what other jobs left for the same output."""
        if self._folder.exists():
            storage.remove_folder(self._folder)
        atomic.remove_abandoned_files(self._output)

    def _new_file(self, number: int) -> Path:
        if not storage.is_remote(self._folder):
            self._folder.mkdir(mode=0o700, exist_ok=True)  # The output may be private.
        return self._folder / f"{self._prefix}-{number:012d}-{uuid.uuid4().hex[:8]}.jsonl"


def journal_of(arguments: argparse.Namespace, model: StoredModel, style: str) -> Journal | None:
    """The first process keeps one, if the input can be read again and the output is a file."""
    target = destinations.regular_file(arguments.output)
    if not target or not arguments.input or not hosts.is_first():
        return None
    if not parse_split(arguments.input) and DataFile(arguments.input).is_pipe:
        return None
    job = {
        "version": __version__,
        "data": [
            fingerprint(arguments.input),
            local_digest(arguments.input),
            flags.layout(arguments),
        ],
        "output": [style, arguments.no_abstain],
        "model": _identity(model, flags.reader_settings(arguments)),
        "plugins": [fingerprint(name) for name in arguments.plugin if Path(name).is_file()],
    }
    return Journal(target, job)


def _identity(model: StoredModel, settings: dict[str, Any]) -> list[Any]:
    """All that a model's answers depend on. Its name is not enough: a run may have gone on."""
    metadata = model.metadata
    weights = [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(model.params)]
    return [
        values_without(metadata.settings(settings), Trait.PER_HOST),
        "abstain_threshold" in settings,
        metadata.calibration and dataclasses.asdict(metadata.calibration),
        metadata.confidence_calibration and dataclasses.asdict(metadata.confidence_calibration),
        weights,
    ]


def _read(path: Path) -> Iterator[tuple[int, Entry]]:
    """Stops at a line that a kill or a crash has left incomplete."""
    with path.open("rb") as file, contextlib.suppress(ValueError, TypeError):
        for line in file:
            number, text, is_fault = json.loads(line)
            yield number, Entry(text, is_fault)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
