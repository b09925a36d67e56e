"""From data files to the prepared store."""

import collections
import dataclasses
import hashlib
import importlib.metadata
import itertools
import json
import logging
from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict
from tqdm import tqdm

from msmrc_jax import __version__
from msmrc_jax.cache import default_cache_dir
from msmrc_jax.config import flatten
from msmrc_jax.data import reading, supervision
from msmrc_jax.data.example import Example
from msmrc_jax.data.formats.names import parse_columns
from msmrc_jax.data.packing import Row
from msmrc_jax.data.store import Shard, Store
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.base import Counts, Task

logger = logging.getLogger(__name__)

NO_DEV = "none"
# Raise this whenever the same data and settings would give other rows.
_FEATURES_VERSION = 1
_SHARD_QUESTIONS = 4096
_HOLD_OUT_ONE_IN, _MAX_HELD_OUT = 20, 2000
_FEATURE_KEYS = (
    "task",
    "model.max_",
    "model.window_overlap",
    "model.relevance_head",
    "model.yes_no_head",
    "model.fusion",
    "data.format",
    "data.columns",
    "data.references",
    "data.negatives",
    "data.borrow_share",
    "data.unanswerable_share",
)


def data_fingerprints(config: ConfigDict) -> dict[str, list[str]]:
    """What the data is, whatever its files are called."""
    if not config.data.train:
        raise InputError("there is no data to train on; add --config.data.train=FILE")
    dev = config.data.dev
    return {
        "data.train": [reading.fingerprint(source) for source in config.data.train],
        "data.dev": [dev if dev in ("", NO_DEV) else reading.fingerprint(dev)],
    }


def _read_source(config: ConfigDict, source: str) -> Iterator[Example]:
    columns = parse_columns(config.data.columns)
    return reading.read_examples(source, format=config.data.format or None, columns=columns)


def prepare(task: Task, fingerprints: dict[str, list[str]]) -> Store:
    """Opens the store for this data, tokenizer and settings, and builds it first if need be."""
    config = task.config
    identity = {
        "code": [__version__, _FEATURES_VERSION, importlib.metadata.version("spacy")],
        "data": [fingerprints["data.train"], config.data.dev == ""],
        "tokenizer": [task.tokenizer.fingerprint, task.architecture.decoder_prefix],
        "settings": {k: v for k, v in flatten(config).items() if k.startswith(_FEATURE_KEYS)},
        "boundaries": config.loss.boundary_weight > 0,
    }
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
    root = Path(config.data.cache_dir).expanduser() if config.data.cache_dir else None
    store = Store.open_or_write((root or default_cache_dir()) / "prepared" / key, _shards(task))
    summary = "; ".join(f"{name}: {count:,}" for name, count in store.counts.items() if count)
    if not len(store):
        raise InputError(
            f"{', '.join(config.data.train)}: no question to train on ({summary}); training needs"
            " questions with answers that their passages support"
        )
    logger.info("Prepared data. %s.", summary)
    return store


def dev_examples(config: ConfigDict, store: Store) -> list[Example]:
    if config.data.dev in ("", NO_DEV):
        return store.held_out
    examples = _read_source(config, config.data.dev)
    labelled = (with_references(example, config.data.references) for example in examples)
    return [example for example in labelled if example]


def _shards(task: Task) -> Iterator[Shard]:
    config, held_hashes, held_count = task.config, set(), 0
    examples = itertools.chain.from_iterable(_read_source(config, s) for s in config.data.train)
    examples = iter(tqdm(examples, desc="Preparing", unit=" questions", disable=None))
    while chunk := list(itertools.islice(examples, _SHARD_QUESTIONS)):
        counts: Counts = collections.Counter({"questions read": len(chunk)})
        kept, held_out = [], []
        for example in chunk:
            labelled = with_references(example, config.data.references)
            digest = supervision.question_hash(example)
            is_dev = config.data.dev == "" and digest % _HOLD_OUT_ONE_IN == 0
            if labelled is None:
                counts["dropped: no reference answer"] += 1
            elif is_dev and held_count < _MAX_HELD_OUT:
                held_out.append(labelled)
                held_hashes.add(digest)
                held_count += 1
            elif digest in held_hashes:
                counts["dropped: repeats a held-out question"] += 1
            else:
                kept.append(labelled)
        counts["held out for dev"] = len(held_out)
        questions = list(_labelled_rows(task, kept, counts))
        counts["questions to train on"] = len(questions)
        yield Shard(questions, held_out, counts)


def with_references(example: Example, kind: str) -> Example | None:
    """The example with `answers` of the wanted kind, or None if it has none."""
    if kind == "answers":
        return None if example.answers is None else example
    if not example.well_formed_answers:
        return None
    return dataclasses.replace(example, answers=example.well_formed_answers, gold_spans=())


def _labelled_rows(task: Task, examples: list[Example], counts: Counts) -> Iterator[list[Row]]:
    lessons = ((example, list(range(len(example.passages)))) for example in examples)
    if (sampling := task.sampling()) is not None:
        lessons = (lesson for lesson in supervision.lessons(examples, sampling, counts))
    for example, order in lessons:
        features = task.features(example, order)
        counts["questions with cut text"] += bool(features.warnings)
        if not features.rows:
            counts["dropped: no passage has any text"] += 1
        elif rows := task.label(features, counts):
            yield rows
