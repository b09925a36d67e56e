"""Keeps the results of `msmrc answer` as they come, so that the same command can resume.

The journal is a hidden folder beside the output. Each file has one entry a line, and is named for
its job and its first entry. A bucket's object appears only once closed, so one starts each minute.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msmrc_jax import __version__, atomic, storage
from msmrc_jax.artifacts.stored import StoredModel
from msmrc_jax.cli import destinations, flags
from msmrc_jax.dataset.named_splits import local_digest
from msmrc_jax.dataset.reading import fingerprint
from msmrc_jax.devices import hosts
from msmrc_jax.formats.files import DataFile
from msmrc_jax.plugins import source_fingerprint

_SECONDS_FOR_EACH_FILE = 60


class Entry(NamedTuple):
    """What the output holds for one record."""

    text: str
    is_fault: bool


@dataclasses.dataclass(frozen=True)
class Journal:
    """The entries of one job. `job` is a digest of all that they depend on."""

    folder: Path
    job: str

    def entries(self) -> Iterator[Entry]:
        """Yields those of the first records, as far as none is missing."""
        count = 0
        while (path := self.folder / f"{self.job}-{count}.jsonl").exists():
            first_number = count
            # A kill can leave the last line incomplete.
            with path.open("rb") as file, contextlib.suppress(ValueError, TypeError):
                for line in file:
                    yield Entry(*json.loads(line))
                    count += 1
            if count == first_number:
                return

    def recording(self, entries: Iterable[Entry], first_number: int) -> Iterator[Entry]:
        """Passes each entry on, once it is written."""
        deadline = 0.0
        with contextlib.ExitStack() as open_file:
            for number, entry in enumerate(entries, first_number):
                if time.monotonic() >= deadline:
                    open_file.close()
                    storage.make_private_folder(self.folder)
                    path = self.folder / f"{self.job}-{number}.jsonl"
                    file = open_file.enter_context(path.open("wb"))
                    deadline = time.monotonic() + _SECONDS_FOR_EACH_FILE
                file.write(json.dumps(entry).encode() + b"\n")
                file.flush()
                yield entry

    def remove(self) -> None:
        """Also removes what other jobs left for the same output."""
        if self.folder.exists():
            storage.remove_folder(self.folder)


def journal_of(arguments: argparse.Namespace, model: StoredModel, style: str) -> Journal | None:
    """The first process keeps one, if the input can be read again and the output is a file."""
    target = destinations.regular_file(arguments.output)
    if not (target and arguments.input and hosts.is_first()) or DataFile(arguments.input).is_pipe:
        return None
    job = {
        "version": __version__,
        "data": [fingerprint(arguments.input), local_digest(arguments.input)],
        "layout": flags.layout(arguments),
        "output": [style, arguments.no_abstain],
        "model": [model.spec, model.decoding, model.calibration],
        # A model's name is not enough: a run may have gone on.
        "weights": [part.weights_checksum for part in (model, *model.rankers.values())],
        "plugins": source_fingerprint(arguments.plugin_modules),
    }
    digest = hashlib.sha256(json.dumps(job, sort_keys=True, default=str).encode()).hexdigest()
    return Journal(target.parent / f"{atomic.hidden_name(target)}.journal", digest[:16])
