"""Reads a config's data files: as chunks, each of which becomes a shard, and as the dev set."""

import collections
import dataclasses
import logging
from collections.abc import Iterator

from ml_collections import ConfigDict

from msmrc_jax.dataset import reading
from msmrc_jax.dataset.store import Store
from msmrc_jax.dataset.supervision import Counts, question_hash
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example, with_references
from msmrc_jax.formats.names import parse_columns

logger = logging.getLogger(__name__)

# The values of `data.dev` that name no file: hold out some training questions, or have no dev set.
HELD_OUT_DEV = ""
NO_DEV = "none"

QUESTIONS_READ = "questions read"
SKIPPED = "skipped: bad record"

_CHUNK_QUESTIONS = 4096
_CHUNK_CHARACTERS = 32_000_000
_HOLD_OUT_ONE_IN = 20
_MAX_HELD_OUT = 2000
_FAULTS_SHOWN = 5


@dataclasses.dataclass
class Chunk:
    """Consecutive examples: those to train on, those held out, and what became of the rest."""

    number: int
    examples: list[Example] = dataclasses.field(default_factory=list)
    held_out: list[Example] = dataclasses.field(default_factory=list)
    counts: Counts = dataclasses.field(default_factory=collections.Counter)


def fingerprints(config: ConfigDict) -> dict[str, list[str]]:
    """Digests of the contents of `data.train` and `data.dev`, whatever their files are called."""
    if not config.data.train:
        raise InputError("there is no data to train on; add --config.data.train=FILE")
    dev = config.data.dev
    return {
        "data.train": [reading.fingerprint(source) for source in config.data.train],
        "data.dev": [dev if dev in (HELD_OUT_DEV, NO_DEV) else reading.fingerprint(dev)],
    }


def dev_examples(config: ConfigDict, store: Store) -> list[Example]:
    """The labelled examples of `data.dev`, or else those that the store held out."""
    if config.data.dev in (HELD_OUT_DEV, NO_DEV):
        return store.held_out
    examples = (example for example in _read(config, config.data.dev) if example)
    labelled = (with_references(example, config.data.references) for example in examples)
    return [example for example in labelled if example]


def chunks(config: ConfigDict) -> Iterator[Chunk]:
    """Splits `data.train`. The bounds follow from the data alone, so every host finds the same."""
    held_out_hashes = set()
    held_out_count = 0
    chunk = Chunk(number=0)
    characters = 0
    for example in (example for source in config.data.train for example in _read(config, source)):
        if example is None:
            chunk.counts[SKIPPED] += 1
            continue
        if chunk.counts[QUESTIONS_READ] == _CHUNK_QUESTIONS or characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk = Chunk(chunk.number + 1)
            characters = 0
        chunk.counts[QUESTIONS_READ] += 1
        characters += sum(map(len, example.passages))

        labelled = with_references(example, config.data.references)
        digest = question_hash(example)
        is_dev = config.data.dev == HELD_OUT_DEV and digest % _HOLD_OUT_ONE_IN == 0
        if labelled is None:
            chunk.counts["dropped: no reference answer"] += 1
        elif is_dev and held_out_count < _MAX_HELD_OUT:
            chunk.held_out.append(labelled)
            chunk.counts["held out for dev"] += 1
            held_out_hashes.add(digest)
            held_out_count += 1
        elif digest in held_out_hashes:
            chunk.counts["dropped: repeats a held-out question"] += 1
        else:
            chunk.examples.append(labelled)
    yield chunk


def _read(config: ConfigDict, source: str) -> Iterator[Example | None]:
    """Yields a file's examples, with None for each bad record that was skipped."""
    records = reading.read_records(
        source,
        format=config.data.format or None,
        columns=parse_columns(config.data.columns),
        encoding=config.data.encoding or None,
        unique_ids=True,
    )
    skipped = 0
    for record in records:
        if isinstance(record, Example):
            yield record
            continue
        if not config.data.skip_bad_records:
            raise InputError(
                f"{record.message}. `msmrc check` lists every fault, and"
                " --config.data.skip_bad_records=true skips them"
            )
        skipped += 1
        if skipped <= _FAULTS_SHOWN:
            logger.warning("Skipping %s", record.message)
        yield None
