"""A config's data files, read as the chunks that become shards and as the dev set."""

import collections
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from ml_collections import ConfigDict

from msmrc_jax.dataset import reading, supervision
from msmrc_jax.dataset.store import Store
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example, with_references
from msmrc_jax.formats.names import parse_columns
from msmrc_jax.tasks.features import Counts

logger = logging.getLogger(__name__)

NO_DEV = "none"
SKIPPED = "skipped: bad record"
_CHUNK_QUESTIONS, _CHUNK_CHARACTERS = 4096, 32_000_000
_HOLD_OUT_ONE_IN, _MAX_HELD_OUT = 20, 2000
_FAULTS_SHOWN = 5


class Chunk(NamedTuple):
    """Consecutive examples: those to train on, those held out, and what became of the rest."""

    examples: list[Example]
    held_out: list[Example]
    counts: Counts


def fingerprints(config: ConfigDict) -> dict[str, list[str]]:
    """What the data is, whatever its files are called."""
    if not config.data.train:
        raise InputError("there is no data to train on; add --config.data.train=FILE")
    dev = config.data.dev
    return {
        "data.train": [reading.fingerprint(source) for source in config.data.train],
        "data.dev": [dev if dev in ("", NO_DEV) else reading.fingerprint(dev)],
    }


def dev_examples(config: ConfigDict, store: Store) -> list[Example]:
    if config.data.dev in ("", NO_DEV):
        return store.held_out
    examples = (example for example in _read(config, config.data.dev) if example)
    labelled = (with_references(example, config.data.references) for example in examples)
    return [example for example in labelled if example]


def chunks(config: ConfigDict) -> Iterator[Chunk]:
    """Their bounds follow from the data alone, so any process can make any shard."""
    held_hashes, held_count = set(), 0
    chunk, characters = Chunk([], [], collections.Counter()), 0
    for example in itertools.chain.from_iterable(_read(config, s) for s in config.data.train):
        if example is None:
            chunk.counts[SKIPPED] += 1
            continue
        if chunk.counts["questions read"] == _CHUNK_QUESTIONS or characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = Chunk([], [], collections.Counter()), 0
        chunk.counts["questions read"] += 1
        characters += sum(map(len, example.passages))
        labelled = with_references(example, config.data.references)
        digest = supervision.question_hash(example)
        is_dev = config.data.dev == "" and digest % _HOLD_OUT_ONE_IN == 0
        if labelled is None:
            chunk.counts["dropped: no reference answer"] += 1
        elif is_dev and held_count < _MAX_HELD_OUT:
            chunk.held_out.append(labelled)
            chunk.counts["held out for dev"] += 1
            held_hashes.add(digest)
            held_count += 1
        elif digest in held_hashes:
            chunk.counts["dropped: repeats a held-out question"] += 1
        else:
            chunk.examples.append(labelled)
    yield chunk


def _read(config: ConfigDict, source: str) -> Iterator[Example | None]:
    """None stands for a bad record that was skipped."""
    format, columns = config.data.format or None, parse_columns(config.data.columns)
    faults = itertools.count()
    for record in reading.read_records(source, format=format, columns=columns, unique_ids=True):
        if isinstance(record, Example):
            yield record
            continue
        if not config.data.skip_bad_records:
            raise InputError(
                f"{record.message}. `msmrc check` lists every fault, and"
                " --config.data.skip_bad_records=true skips them"
            )
        if next(faults) < _FAULTS_SHOWN:
            logger.warning("Skipping %s", record.message)
        yield None
